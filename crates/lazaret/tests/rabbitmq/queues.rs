//! `queues`, and the topology model against what the broker really does.

use std::sync::Once;

use lazaret_lab::{Broker, message, relay};
use serde_json::{Value, json};

use crate::support::column;
use crate::{Shop, cli_for, order, version};

fn queue(listing: &Value, name: &str) -> Value {
    listing["queues"].as_array().unwrap().iter().find(|queue| queue["name"] == name).unwrap().clone()
}

#[test]
fn lists_role_current_depth_and_risk_without_the_administrator_tag() {
    let shop = Shop::with_exposed_dlq();
    shop.queue("billing_error", "classic", json!({ "x-message-ttl": 60_000 }));
    shop.kill((0..7).map(order));
    let listing =
        shop.cli.ok(&format!("queues --broker {}", shop.user("management", Some(["^$", "^$", ".*"]))));
    let queues = listing["queues"].as_array().unwrap();
    assert_eq!(column(queues, "name"), json!(["dlq", "billing_error", "orders"]));
    assert_eq!(column(queues, "role"), json!(["dead-letter", "dead-letter", "work"]));
    assert_eq!(column(queues, "depth"), json!([7, 0, 0]));
    assert_eq!(column(queues, "safe_to_read"), json!([false, true, false]));
    assert!(queues[1]["warnings"][0].as_str().unwrap().contains("expire"));
}

#[test]
fn the_limit_shown_is_the_one_in_force() {
    let vhost = Broker::from_environment().vhost();
    let mut cases = vec![
        [Some(3), Some(9), None],
        [Some(9), Some(7), Some(5)],
        [None, Some(30), None],
        [Some(-1), Some(3), None],
        [None, None, Some(4)],
    ];
    if version() >= (4, 0) {
        cases.extend([[None, None, None], [Some(3), Some(-1), None], [None, Some(-1), Some(2)]]);
    }
    for (index, [argument, policy, operator]) in cases.iter().enumerate() {
        for (list, limit) in [("policies", policy), ("operator-policies", operator)] {
            limit.inspect(|limit| {
                vhost.policy(
                    list,
                    &format!("p{index}"),
                    &format!("^q{index}$"),
                    json!({ "delivery-limit": limit }),
                )
            });
        }
        vhost.queue(
            &format!("q{index}"),
            "quorum",
            argument.map_or(json!({}), |limit| json!({ "x-delivery-limit": limit })),
        );
    }
    let listing = cli_for(&vhost).ok("queues");
    for name in (0..cases.len()).map(|index| format!("q{index}")) {
        vhost.publish([message("", &name, "x", json!({}))]);
        assert_eq!(queue(&listing, &name)["delivery_limit"], vhost.fail_until_gone(&name), "{name}");
    }
}

#[test]
fn a_queue_of_the_vhosts_default_type_is_judged_as_that_type() {
    let vhost = Broker::from_environment().vhost();
    vhost.broker.api("PUT", &["vhosts", &vhost.name], json!({ "default_queue_type": "quorum" }));
    vhost.policy("policies", "limit", "", json!({ "delivery-limit": 2 }));
    vhost.api("PUT", "queues", &["untyped.dlq"], json!({ "durable": true }));
    let shown = queue(&cli_for(&vhost).ok("queues"), "untyped.dlq");
    assert_eq!((&shown["type"], &shown["safe_to_read"]), (&json!("quorum"), &json!(false)));
}

/// A relay to the management API, as a URL.
fn relayed(broker: &Broker, edit: impl Fn(String) -> String + Send + Sync + 'static) -> String {
    let port = relay::start(broker.management.trim_start_matches("http://"), move |_, piece| {
        *piece = edit(String::from_utf8_lossy(piece).into()).into();
        true
    });
    format!("http://127.0.0.1:{port}")
}

#[test]
fn no_queue_is_missed_when_others_go_while_the_pages_are_read() {
    let vhost = Broker::from_environment().vhost();
    (0..1001).for_each(|number| vhost.queue(&format!("q{number:04}"), "classic", json!({})));
    let (broker, name, once) = (vhost.broker.clone(), vhost.name.clone(), Once::new());
    let management = relayed(&vhost.broker, move |text| {
        if text.contains("page=3&") {
            once.call_once(|| {
                for queue in ["q0000", "q0001"] {
                    broker.api("DELETE", &["queues", &name, queue], Value::Null);
                }
            });
        }
        text
    });
    let listing = cli_for(&vhost).ok(&format!("queues --management {management}"));
    assert_eq!((listing["queues"].as_array().unwrap().len(), vhost.names("queues").len()), (1001, 999));
}

#[test]
fn a_redirect_and_a_broker_that_counts_nothing_are_named() {
    let vhost = Broker::from_environment().vhost();
    let answering = |old: &'static str, new: &'static str| {
        let management = relayed(&vhost.broker, move |text| text.replace(old, new));
        cli_for(&vhost).run(&format!("check --management {management}"))
    };
    answering("200 OK\r\n", "302 Found\r\nlocation: https://sso.example/in?state=s3cret\r\n")
        .exits(4)
        .says("redirects to https://sso.example/in,")
        .never_says("s3cret");
    answering(r#""rates_mode":"basic""#, r#""rates_mode": "none""#)
        .says("replays cannot be verified")
        .says("Not judged: running loops");
}

#[test]
fn empty_lists_for_lack_of_rights_are_not_an_empty_vhost() {
    let shop = Shop::new();
    let monitor: lazaret_amqp::Endpoint = shop.user("monitoring", None).parse().unwrap();
    let management =
        shop.broker.management.replace("://", &format!("://{}:{}@", monitor.user, monitor.password.0));
    shop.cli
        .run(&format!("queues --management {management}"))
        .exits(3)
        .says("cannot see vhost")
        .never_says(&monitor.password.0);
}

#[test]
fn a_delay_ladder_is_made_of_wait_queues_and_is_left_alone() {
    let shop = Shop::new();
    for (level, next) in [(0, "shop".to_owned()), (1, "level-0".to_owned())] {
        let name = format!("nsb.v2.delay-level-0{level}");
        shop.exchange(&format!("level-{level}"), "fanout");
        shop.queue(&name, "quorum", json!({ "x-message-ttl": 600_000, "x-dead-letter-exchange": next }));
        shop.bind(&format!("level-{level}"), "", &name);
    }
    shop.publish([message("level-1", "order.late", "{}", json!({}))]);
    let listing = shop.cli.ok("queues");
    assert_eq!(
        ["nsb.v2.delay-level-00", "nsb.v2.delay-level-01", "orders"]
            .map(|name| queue(&listing, name)["role"].clone()),
        ["wait", "wait", "work"]
    );
    shop.cli.run("capture nsb.v2.delay-level-01 --yes").exits(3).says("wait queue");
    assert_eq!(shop.depth("nsb.v2.delay-level-01"), 1);
}

#[test]
fn any_legal_name_works_and_is_shown_as_text() {
    let broker = Broker::from_environment();
    let vhost = broker.vhost_named(&format!("/ü {}?#%2F", fastrand::u32(..)));
    vhost.policy("policies", "limits", "", json!({ "delivery-limit": 20 }));
    let cli = cli_for(&vhost);
    for name in ["dead/ü (x)+[1]? \u{1b}[2J 100%", "..", &"dlq.".repeat(63)] {
        vhost.queue(name, if name.len() < 100 && name != ".." { "quorum" } else { "classic" }, json!({}));
        vhost.publish([message("", name, "{}", json!({}))]);
        cli.run("queues").exits(0).never_says("\u{1b}");
        assert_eq!(cli.ok(&format!("capture '{name}' --force"))["captured"], 1, "{name}");
        assert_eq!(cli.ok(&format!("restore --queue '{name}'"))["restored"], 1, "{name}");
        assert_eq!(vhost.depth(name), 1);
    }
}

#[test]
fn the_demo_incident_is_captured_whole_and_explained() {
    let broker = Broker::from_environment();
    drop(broker.vhost_named("lazaret-demo"));
    let host = broker.vhost();
    let cli = cli_for(&host);
    assert_eq!(cli.ok("demo")["staged"], 5000);
    cli.run("demo --yes").exits(3).says("exists already");
    let vhost = broker.vhost_named("lazaret-demo");
    let cli = cli_for(&vhost);
    assert_eq!(cli.ok("capture shop.dlq")["captured"], 5000);
    let classes = cli.classes("");
    assert_eq!(column(&classes, "count"), json!([2600, 984, 700, 416, 300]));
    for (class, words) in classes.iter().zip([
        "JSON without `customer_id`",
        "not JSON though declared so",
        "expired unread",
        "`amount` a string",
        "hit the delivery limit",
    ]) {
        assert!(class["summary"].as_str().unwrap().contains(words), "{class}");
    }
}
