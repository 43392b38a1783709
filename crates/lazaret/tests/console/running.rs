//! Secrets, reloading, the log, and a vault that is down or full.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lazaret_lab::{Postgres, free_port, message, relay, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::Cli;
use crate::{Server, TOKEN, config_for, shop};

#[test]
fn a_hangup_reloads_a_sound_config_and_keeps_the_old_one_otherwise() {
    let (first, second) = (shop(0), shop(3));
    let cli = Cli::new()
        .with("LAZARET_TOKEN", TOKEN)
        .with("LAZARET_LOG_FORMAT", "json")
        .with("SECOND", second.url());
    let mut server = Server::with_config(cli, &config_for(&first));
    let brokers = |server: &Server| server.get("/brokers")["brokers"].as_array().unwrap().len();
    let more = "[brokers.second]\nurl = '${SECOND}'\nmanagement = '${file:address}'\ncapture = ['dlq']\n";
    server.cli.write("config.toml", config_for(&first) + more);
    server.signal(Signal::HUP);
    wait_until("it refuses", || server.log().contains("was not reloaded"));
    assert!(server.log().contains("address") && brokers(&server) == 1, "{}", server.log());

    server.cli.write("address", format!("{}\r\n", second.broker.management));
    server.signal(Signal::HUP);
    wait_until("the new queue is captured", || server.cli.count("waiting") == 3);
    assert_eq!(brokers(&server), 2);
    server.send("GET", "/readyz", &[], "").is(200);

    server.signal(Signal::TERM);
    server.running.take().unwrap().wait().exits(0);
    let entries: Vec<Value> = server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(entries.iter().any(|entry| entry["level"] == "warning" && entry["time"].is_string()));
    assert_eq!(server.cli.ok("jobs")["jobs"][0]["state"], "done");
}

#[test]
fn an_alert_ends_once_the_address_is_mended_and_a_capture_that_is_cut_off_is_not_up() {
    let (vhost, is_open) = (shop(1), Arc::new(AtomicBool::new(true)));
    let (address, passes) = (vhost.broker.endpoint.address(), is_open.clone());
    let port = relay::start(&address, move |_, _| passes.load(Ordering::Relaxed));
    let mistyped = format!("[brokers.shop]\nurl = 'amqp://127.0.0.1:{}'\n", free_port());
    let server = Server::with_config(Cli::new().with("LAZARET_TOKEN", TOKEN), &mistyped);
    let is_firing = || server.cli.run("alerts --json").out.contains("broker-unreachable");
    wait_until("it fires", is_firing);
    let mended = config_for(&vhost).replace(&address, &format!("127.0.0.1:{port}"));
    server.cli.write("config.toml", mended + "capture = ['dlq']");
    server.signal(Signal::HUP);
    wait_until("it has ended", || !is_firing());

    for (is_up, ending) in [(true, " 1.0"), (false, " 0.0"), (true, " 1.0")] {
        is_open.store(is_up, Ordering::Relaxed);
        wait_until("the metric follows", || {
            let page =
                server.send("GET", "/metrics", &[("authorization", &format!("Bearer {TOKEN}"))], "").text;
            page.lines().any(|line| line.starts_with("lazaret_capture_up") && line.ends_with(ending))
        });
    }
}

#[test]
fn while_the_vault_is_down_messages_stay_on_the_broker_and_it_is_alive_but_not_ready() {
    let (vhost, mut postgres) = (shop(5), Postgres::start("").unwrap());
    let url = format!("{}?sslrootcert={}", postgres.database(), postgres.folder().join("ca.pem").display());
    let cli = Cli::new().with("LAZARET_TOKEN", TOKEN).with("LAZARET_VAULT", &url);
    let config = config_for(&vhost) + "capture = ['dlq']";
    let server = Server::with_config(cli, &config);
    wait_until("the first are captured", || server.cli.count("waiting") == 5 && vhost.depth("dlq") == 0);
    let plain = "SELECT count(*) FROM pg_stat_activity JOIN pg_stat_ssl USING (pid) WHERE application_name = 'lazaret' AND NOT ssl";
    let unchecked = url.split('?').next().unwrap();
    assert_eq!(postgres.sql(unchecked, plain), "0");
    server
        .cli
        .run(&format!("list --vault '{unchecked}?sslmode=require'"))
        .exits(4)
        .says("certificate")
        .never_says("s3cret");

    postgres.crash();
    vhost.publish((0..7).map(|number| message("", "dlq", format!("{number}"), json!({}))));
    wait_until("it says why", || server.log().contains("is not being captured: cannot reach the vault"));
    assert_eq!(vhost.inspect("dlq"), (7, 0));
    server.send("GET", "/readyz", &[], "").is(503).says("vault");
    server.send("GET", "/healthz", &[], "").is(200);
    server.cli.run("capture dlq --yes").exits(4).says("that PostgreSQL is up").never_says("s3cret");

    postgres.boot().unwrap();
    wait_until("the rest are captured", || server.cli.count("waiting") == 12);
    wait_until("it is ready", || server.send("GET", "/readyz", &[], "").status == 200);
    assert!(!server.log().contains("s3cret"));

    // A pause outlasts a restart of the vault after which another replica has the queue.
    let other =
        Server::with_config(Cli::new().with("LAZARET_TOKEN", TOKEN).with("LAZARET_VAULT", &url), &config);
    wait_until("the other is at work", || other.log().contains("Watching"));
    server.cli.ok(&format!("jobs pause {}", server.cli.ok("jobs")["jobs"][0]["id"]));
    wait_until("it is paused", || server.log().contains("was paused"));
    vhost.publish([message("", "dlq", "late", json!({}))]);
    server.signal(Signal::STOP);
    postgres.crash();
    postgres.boot().unwrap();
    wait_until("the other keeps the pause", || other.log().contains("was paused"));
    assert_eq!(vhost.inspect("dlq"), (1, 0));
    other.signal(Signal::HUP);
    vhost.await_depth("dlq", 0);
}

#[test]
fn a_server_whose_files_cannot_grow_acks_nothing_that_it_has_not_stored() {
    let (vhost, postgres) = (shop(0), Postgres::start("").unwrap());
    let cli = Cli::new().with("LAZARET_VAULT", postgres.database()).with_config(&config_for(&vhost));
    cli.ok("capture dlq");
    let noise = |_| message("", "dlq", (0..200_000).map(|_| fastrand::u8(..)).collect::<Vec<_>>(), json!({}));
    vhost.publish((0..150).map(noise));
    // Above a log segment's 16 MiB, so that it is the table which cannot grow.
    postgres.limit_files(Some(17 << 20));
    cli.run("capture dlq --yes").exits(4).says("disk is full");
    postgres.limit_files(None);
    assert!(cli.count("captured") < 150);
    cli.ok("capture dlq");
    assert_eq!((cli.count("waiting"), vhost.depth("dlq")), (150, 0));
    assert_eq!(cli.ok("vault copy copy.db")["copied"], cli.count("captured"));
}
