//! Logins, TLS, failover, and what a slip in the command line gives.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use lazaret_amqp::frame::HEARTBEAT;
use lazaret_amqp::{Connection, Endpoint, Event, Request};
use lazaret_lab::relay::{self, Direction};
use lazaret_lab::{Broker, block_on, free_port, wait_until};
use serde_json::json;

use crate::support::{Cli, column};
use crate::{Shop, cli_for, order, own_node};

#[test]
fn each_slip_gives_one_clear_line_and_the_right_status() {
    let shop = Shop::new();
    let (url, address, closed) =
        (shop.url(), shop.broker.endpoint.address(), format!("127.0.0.1:{}", free_port()));
    let web = shop.broker.management.trim_start_matches("http://");
    shop.cli.write("notes.txt", "not a vault, and long enough to hold a header\n".repeat(9));
    let cases = [
        (format!("queues --broker {}", shop.url_as("guest", "hunter2")), 4, "refused the login"),
        (format!("queues --broker {}", url.replace(&address, &closed)), 4, "cannot reach"),
        (format!("queues --broker {}", url.replace(&address, web)), 4, "check the host and port"),
        (format!("queues --broker {url}-not"), 4, "cannot open vhost"),
        (format!("queues --broker {}", url.replace("amqp:", "amqps:")), 4, "TLS"),
        ("queues --broker amqp://guest:hunter2".into(), 2, "port"),
        ("queues --broker prod".into(), 2, "neither a URL nor a name"),
        (format!("queues --management http://guest:hunter2@{closed}"), 4, "cannot reach the management API"),
        (format!("queues --management http://guest:hunter2@{web}"), 4, "refused user guest"),
        ("capture dql --yes".into(), 2, "there is no queue dql"),
        ("capture dlq --yes --vault notes.txt".into(), 2, "is not a Lazaret vault"),
        ("classes --vault typo.db".into(), 2, "there is no vault"),
    ];
    for (line, status, words) in cases {
        let ran = shop.cli.run(&line).exits(status).says(words).never_says("hunter2");
        assert_eq!((ran.err.lines().count(), ran.out.as_str()), (1, ""), "{}", ran.err);
    }
    shop.cli.run("queues amqp://guest:hunter2@host").exits(2).never_says("hunter2");
    assert!(
        shop.cli.read("notes.txt").starts_with("not a vault")
            && !shop.names("queues").contains(&"dql".into())
    );
}

#[test]
fn it_fails_over_among_nodes_and_takes_a_broker_by_name() {
    let shop = Shop::new();
    let (address, closed) = (shop.broker.endpoint.address(), format!("127.0.0.1:{}", free_port()));
    let url = shop.url().replace(&address, &format!("{closed},{address}"));
    let cli = Cli::new().on_file().with_config(&format!(
        "[brokers.prod]\nurl = '{url}'\nmanagement = 'http://{closed},{}/#/queues'",
        shop.broker.management
    ));
    shop.kill([order(0)]);
    assert_eq!(cli.ok("capture dlq --broker prod")["captured"], 1);
    let stored = String::from_utf8_lossy(&std::fs::read(cli.path("vault.db")).unwrap()).into_owned();
    assert!(stored.contains(&address) && !stored.contains(&format!(":{}@", shop.broker.endpoint.password.0)));
}

#[test]
fn vhosts_that_differ_by_a_slash_are_kept_apart_also_behind_a_proxy_that_decodes() {
    let (broker, name) = (Broker::from_environment(), format!("app{}", fastrand::u32(..)));
    let vhosts = [broker.vhost_named(&name), broker.vhost_named(&format!("/{name}"))];
    for (vhost, queue) in vhosts.iter().zip(["plain", "slashed"]) {
        vhost.queue(queue, "classic", json!({}));
        assert_eq!(column(cli_for(vhost).ok("queues")["queues"].as_array().unwrap(), "name"), json!([queue]));
    }
    let root = vhosts[0].url().replace(&name, "%2F");
    cli_for(&vhosts[0])
        .run(&format!("queues --broker {root}"))
        .exits(0)
        .says("vhost /:")
        .never_says("slashed");

    let port = relay::start(broker.management.trim_start_matches("http://"), |direction, piece| {
        if direction == Direction::ToServer {
            *piece = String::from_utf8_lossy(piece).replace("%2F", "/").into();
        }
        true
    });
    for url in [vhosts[1].url(), root] {
        cli_for(&vhosts[0])
            .run(&format!("queues --broker {url} --management 127.0.0.1:{port}"))
            .exits(4)
            .says("turns %2F into /");
    }
}

#[test]
fn tls_with_a_ca_file_system_roots_or_a_client_certificate() {
    let node = own_node("");
    let shop = Shop::on(node.broker.vhost(), "classic", json!({}));
    shop.kill((0..3).map(order));
    let (folder, secure) = (node.folder().display(), format!("localhost:{}/{}", node.tls_port, shop.name));
    let cli = || {
        Cli::new().with("LAZARET_MANAGEMENT", format!("https://guest:guest@localhost:{}", node.https_port))
    };
    let capture = |login: &str, options: &str| {
        format!("capture dlq --limit 1 --broker 'amqps://{login}{secure}?{options}'")
    };

    cli().run(&capture("guest:guest@", "")).exits(4).says("TLS");
    assert_eq!(
        cli().with("SSL_CERT_FILE", format!("{folder}/ca.pem")).ok(&capture("guest:guest@", ""))["captured"],
        1
    );
    let ca = format!("cacertfile={folder}/ca.pem");
    assert_eq!(cli().ok(&capture("guest:guest@", &ca))["captured"], 1);
    cli()
        .run(&capture("guest:guest@", &ca).replace("localhost", "127.0.0.1"))
        .exits(4)
        .says("not valid for name");
    let certificate =
        format!("{ca}&certfile={folder}/client.pem&keyfile={folder}/client.key&auth_mechanism=external");
    assert_eq!(cli().ok(&capture("nobody:wrong@", &certificate))["captured"], 1);

    let elsewhere = Broker::from_environment().management;
    shop.cli.run(&format!("queues --management {elsewhere}")).exits(2).says("belongs to");
}

#[test]
fn heartbeats_keep_an_idle_connection_and_reveal_a_dead_one() {
    let shop = Shop::new();
    let (beats, is_stalled) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
    let (counted, stalled) = (beats.clone(), is_stalled.clone());
    let port = relay::start(&shop.broker.endpoint.address(), move |direction, piece| {
        counted
            .fetch_add(u64::from(direction == Direction::ToServer && piece == HEARTBEAT), Ordering::Relaxed);
        piece.retain(|_| direction == Direction::ToServer || !stalled.load(Ordering::Relaxed));
        true
    });
    let mut endpoint = Endpoint { heartbeat: 2, ..shop.url().parse().unwrap() };
    endpoint.nodes[0].port = port;
    let mut connection = block_on(Connection::open(&endpoint, "idle")).unwrap();
    // The broker hangs up after two or three silent intervals, which eight beats outlast.
    wait_until("it has been idle for long", || beats.load(Ordering::Relaxed) >= 8);
    let channel = block_on(connection.open_channel()).unwrap();
    block_on(connection.call(channel, Request::Consume { queue: "dlq", tag: "t" })).unwrap();
    shop.delete_queue("dlq");
    assert!(matches!(block_on(connection.event()), Ok(Event::ConsumerCancelled)));
    is_stalled.store(true, Ordering::Relaxed);
    assert_eq!(
        block_on(connection.event()).unwrap_err().to_string(),
        "the broker did not answer for 6 seconds"
    );
}
