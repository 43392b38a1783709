//! A client hears the same bytes with the proxy as without it.

use lazaret_amqp::frame::{Frame, HEARTBEAT, Kind};
use lazaret_amqp::{Request, Table};
use lazaret_lab::{Vhost, message};
use serde_json::json;

use super::named;
use super::proxy::Proxy;
use super::wire::{FRAME_MAX, Wire};
use crate::Shop;

/// Gets the URL and a fresh, empty queue `q`, and gives all that it heard.
type Scenario = fn(&Vhost, &str) -> Vec<Frame>;

fn refused_logins(vhost: &Vhost, url: &str) -> Vec<Frame> {
    let wrong_password = Wire::log_in(&url.replacen('@', "x@", 1), "wire");
    let mut wrong_vhost = Wire::log_in(url, "wire");
    wrong_vhost.send(Request::TuneOk { channel_max: 9, frame_max: FRAME_MAX as u32, heartbeat: 0 });
    wrong_vhost.call(Request::Open { vhost: &format!("{}-not", vhost.name) });
    [wrong_password.heard, wrong_vhost.heard].concat()
}

fn confirms_returns_and_other_methods(_: &Vhost, url: &str) -> Vec<Frame> {
    let mut wire = Wire::open(url);
    wire.call(Request::DeclareExchange {
        name: "x",
        kind: "direct",
        durable: false,
        auto_delete: false,
        arguments: Table::default(),
    });
    wire.call(Request::Bind { queue: "q", exchange: "x", key: b"k" });
    wire.call(Request::SelectConfirms);
    for size in [0, 1, FRAME_MAX - 8, FRAME_MAX * 40] {
        wire.publish(&message("", "q", vec![b'a'; size], json!({ "headers": { "n": [1, "x"] } })));
        wire.next();
        let got = wire.get("q").unwrap();
        wire.nack(got.tag, false);
        let again = wire.get("q").unwrap();
        wire.ack(again.tag, false);
    }
    wire.publish(&named("nowhere", "returned"));
    (0..4).for_each(|_| _ = wire.next());
    assert!(wire.get("q").is_none());
    // channel.flow, queue.purge, queue.unbind and exchange.bind
    for payload in [
        &b"\0\x14\0\x14\x01"[..],
        b"\0\x32\0\x1e\0\0\x01q\0",
        b"\0\x32\0\x32\0\0\x01q\x01x\x01k\0\0\0\0",
        b"\0\x28\0\x1e\0\0\x01x\x0aamq.direct\0\0\0\0\0\0",
    ] {
        wire.send_raw(payload);
        wire.next();
    }
    wire.call(Request::DeleteExchange { name: "x" });
    wire.close()
}

fn every_way_to_settle(vhost: &Vhost, url: &str) -> Vec<Frame> {
    vhost.publish((0..9).map(|number| named("q", &number.to_string())));
    let mut wire = Wire::open(url);
    wire.call(Request::InspectQueue { name: "q" });
    // An empty name is the queue that was declared last.
    wire.consume("");
    (0..9).for_each(|_| _ = wire.delivery());
    wire.ack(3, true);
    wire.send(Request::Reject { tag: 4, requeue: false });
    for request in
        [Request::Reject { tag: 5, requeue: true }, Request::Nack { tag: 6, multiple: true, requeue: true }]
    {
        wire.send(request);
        wire.delivery();
    }
    wire.send(Request::Nack { tag: 8, multiple: true, requeue: false });
    wire.call(Request::Cancel { tag: "c" });
    wire.ack(10, true);
    wire.call(Request::Recover);
    let recovered = wire.get("q").unwrap();
    wire.ack(0, true);
    // A second ack closes the channel, whose number can then be used again.
    wire.call(Request::Ack { tag: recovered.tag, multiple: false });
    wire.send(Request::CloseChannelOk);
    wire.call(Request::OpenChannel);
    wire.close()
}

fn transactions(_: &Vhost, url: &str) -> Vec<Frame> {
    let mut wire = Wire::open(url);
    wire.call(Request::SelectTransactions);
    for (id, end) in [("undone", Request::Rollback), ("kept", Request::Commit)] {
        wire.publish(&named("q", id));
        wire.call(end);
    }
    let got = wire.get("q").unwrap();
    for end in [Request::Rollback, Request::Commit] {
        wire.nack(got.tag, false);
        wire.call(end);
    }
    let again = wire.get("q").unwrap();
    for end in [Request::Rollback, Request::Commit] {
        wire.ack(again.tag, true);
        wire.call(end);
    }
    assert!(wire.get("q").is_none());
    wire.close()
}

fn no_ack_and_a_deleted_queue(vhost: &Vhost, url: &str) -> Vec<Frame> {
    vhost.publish(["a", "b"].map(|id| named("q", id)));
    let mut wire = Wire::open(url);
    wire.send_raw(b"\0\x3c\0\x46\0\0\x01q\x01");
    wire.delivery();
    wire.consume_as("q", "auto", true, true);
    wire.delivery();
    vhost.delete_queue("q");
    wire.next();
    wire.call(Request::Get { queue: "q" });
    wire.heard
}

fn oversized_headers(vhost: &Vhost, url: &str) -> Vec<Frame> {
    let large = message("", "q", "body", json!({ "headers": { "trace": "t".repeat(100_000) } }));
    vhost.publish([large.clone()]);
    let mut wire = Wire::open(url);
    wire.consume("q");
    let got = wire.delivery();
    wire.nack(got.tag, false);
    wire.delivery();
    // The broker delivers such a frame, and closes the connection when it is sent one.
    wire.publish(&message("", "q", "", json!({ "headers": { "trace": "t".repeat(FRAME_MAX) } })));
    wire.next();
    wire.heard
}

fn heartbeats(_: &Vhost, url: &str) -> Vec<Frame> {
    let mut wire = Wire::open_as(url, "wire", 3);
    for _ in 0..2 {
        wire.write(HEARTBEAT);
        assert_eq!(wire.next_or_heartbeat().unwrap().kind, Kind::Heartbeat);
    }
    // The broker hangs up on a client that falls silent, so the proxy must send no heartbeats of its own.
    wire.await_hang_up();
    wire.heard
}

#[test]
fn a_client_hears_the_same_frames() {
    let shop = Shop::new();
    shop.queue("q", "classic", json!({}));
    let proxy = Proxy::start(&shop, "--backoff 0", "");
    let scenarios: [Scenario; _] = [
        refused_logins,
        confirms_returns_and_other_methods,
        every_way_to_settle,
        transactions,
        no_ack_and_a_deleted_queue,
        oversized_headers,
    ];
    for (index, scenario) in scenarios.into_iter().enumerate() {
        let [direct, proxied] = [&shop.url(), &proxy.url].map(|url| {
            shop.delete_queue("q");
            shop.queue("q", "classic", json!({}));
            scenario(&shop, url)
        });
        assert_eq!(direct.len(), proxied.len(), "scenario {index}");
        direct
            .iter()
            .zip(&proxied)
            .for_each(|(direct, proxied)| assert_eq!(direct, proxied, "scenario {index}"));
    }
}

#[test]
fn heartbeats_pass_both_ways() {
    if crate::version() < (4, 3) {
        return;
    }
    let shop = Shop::new();
    let proxy = Proxy::start(&shop, "", "");
    std::thread::scope(|scope| {
        let direct = scope.spawn(|| heartbeats(&shop, &shop.url()));
        assert_eq!(heartbeats(&shop, &proxy.url), direct.join().unwrap());
    });
}
