//! The copies that the guard publishes.

use lazaret_amqp::Request;
use lazaret_amqp::passing::Interjection;
use lazaret_lab::{block_on, message, wait_for};
use serde_json::json;

use super::proxy::Proxy;
use super::wire::Wire;
use super::worker::{Worker, fail_poison};
use super::{named, own_limit, work_queue};
use crate::Shop;
use crate::support::column;

#[test]
fn a_copy_made_again_after_a_lost_ack_is_in_doubt_and_identical_orders_are_not() {
    const PARKED: &str = "lazaret.parked.work";
    let shop = Shop::new();
    shop.queue("work", "classic", json!({}));
    let proxy = Proxy::start(&shop, "--limit 1 --backoff 1ms", "");
    let work_until = |parked| {
        let _worker = Worker::through(&proxy.url, "work", fail_poison);
        shop.await_queue(PARKED, parked);
    };
    shop.publish([(); 2].map(|()| message("", "work", "identical", json!({ "message_id": "poison" }))));
    work_until(2);

    shop.publish([named("work", "poison")]);
    for parked in [3, 4] {
        let mut wire = Wire::open(&proxy.url);
        let first = wait_for("it is there", || wire.get("work"));
        wire.nack(first.tag, false);
        let (tag, mut bytes) = (wait_for("it is back", || wire.get("work")).tag, Vec::new());
        // The guard's ack must wait for the end of this publish, which never comes.
        Interjection::Request(Request::Nack { tag, multiple: false, requeue: true }).write(&mut bytes, 1);
        bytes.extend(wire.encode(&message("", "dlq", vec![7; 200], json!({}))));
        wire.write(&bytes[..bytes.len() - 100]);
        shop.await_depth(PARKED, parked);
    }
    work_until(5);

    // The first twin is met in its own run, and the second in an earlier one.
    for (options, captured) in [("--limit 4", 4), ("", 1)] {
        let report = shop.cli.ok(&format!("capture {PARKED} {options}"));
        assert_eq!((&report["captured"], &report["in_doubt"]), (&json!(captured), &json!(1)));
    }
    assert_eq!(column(&shop.cli.list("--state in_doubt"), "id"), json!(["L4", "L5"]));
    assert_eq!(["L4", "L5"].map(|id| shop.cli.ok(&format!("show {id}"))["twin"].clone()), ["L3", "L4"]);
}

#[test]
fn without_the_right_to_publish_it_warns_once_and_lets_the_broker_dead_letter() {
    let shop = Shop::new();
    work_queue(&shop, "work", "classic", json!({}));
    shop.publish([(); 2].map(|()| named("work", "poison")));
    let login = shop.user("management", Some(["^$"; 3]));
    let proxy = Proxy::start(&shop, &format!("--broker '{login}' --limit 0"), "");
    let _worker = Worker::through(&proxy.url, "work", fail_poison);
    shop.await_depth("work.dlq", 2);
    let log = wait_for("both are told", || {
        Some(proxy.cli.read("log")).filter(|log| log.matches("Dead-lettered").count() == 2)
    });
    assert_eq!(log.matches("to amq.default, for which lab-").count(), 1, "{log}");
}

#[test]
fn headers_too_large_to_park_keep_a_message_unacknowledged_at_the_brokers_limit() {
    let shop = Shop::new();
    shop.queue("bare", "quorum", own_limit("quorum", 0));
    shop.queue("lazaret.parked.bare", "classic", json!({}));
    let traced =
        |size: usize| message("", "bare", "poison", json!({ "headers": { "trace": "t".repeat(size) } }));
    let (mut connection, _) = shop.connect();
    // It fits a frame, but not with the guard's headers.
    shop.publish([traced(connection.max_properties() - traced(0).properties.len() - 50)]);
    block_on(connection.close());
    let proxy = Proxy::start(&shop, "", "");
    let mut wire = Wire::open(&proxy.url);
    wire.consume("bare");
    let tag = wire.delivery().tag;
    wire.send(Request::Reject { tag, requeue: true });
    let log =
        wait_for("it has tried", || Some(proxy.cli.read("log")).filter(|log| log.contains("over the limit")));
    assert!(log.contains("so it stays unacknowledged"), "{log}");
}
