use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lazaret_lab::relay::{self, Direction};
use lazaret_lab::wait_until;
use serde_json::{Value, json};

use crate::{Shop, version};

fn find(piece: &[u8], text: &[u8]) -> Option<usize> {
    piece.windows(text.len()).position(|window| window == text)
}

fn through(shop: &Shop, edit: impl Fn(Direction, &mut Vec<u8>) + Send + Sync + 'static) -> String {
    let address = shop.broker.endpoint.address();
    let port = relay::start(&address, move |direction, piece| {
        edit(direction, piece);
        true
    });
    format!("--broker {}", shop.url().replace(&address, &format!("127.0.0.1:{port}")))
}

#[test]
fn it_agrees_with_the_table_leaves_nothing_behind_and_notices_another_version() {
    let shop = Shop::new();
    shop.policy("policies", "all", "", json!({ "dead-letter-exchange": "dlx" }));
    shop.cli.run("probe").exits(3).says("--yes");
    let (report, is_new) = (shop.cli.ok("probe"), version() >= (4, 3));
    assert_eq!(report["counts"], json!({ "nack": !is_new, "reject": true, "close": true }));
    assert_eq!((&report["peek_drops_over_limit"], &report["agrees"]), (&json!(is_new), &json!(true)));
    assert_eq!((shop.names("queues"), shop.depth("dlq")), (vec!["dlq".into(), "orders".into()], 0));

    // The same broker, but its greeting claims a version from the other side of the change.
    let disguised = through(&shop, move |_, piece| {
        if let Some(at) = find(piece, b"\x07versionS").map(|at| at + 13) {
            piece[at..at + 3].copy_from_slice(if is_new { b"4.2" } else { b"4.3" });
        }
    });
    shop.cli.run(&format!("probe --yes {disguised}")).exits(1).says("does not behave as Lazaret expects");
}

#[test]
fn ctrl_c_removes_its_queues() {
    let (shop, is_stuck) = (Shop::new(), Arc::new(AtomicBool::new(false)));
    let stuck = is_stuck.clone();
    // The delivery of its first message never arrives.
    let stalling = through(&shop, move |direction, piece| {
        if direction == Direction::ToClient && find(piece, b"probe\xce").is_some() {
            piece.clear();
            stuck.store(true, Ordering::Relaxed);
        }
    });
    let probe = shop.cli.spawn(&format!("probe --yes {stalling}"));
    wait_until("it is at work", || is_stuck.load(Ordering::Relaxed));
    let queues = shop.api("GET", "queues", &[], Value::Null);
    let expiring =
        queues.as_array().unwrap().iter().filter(|queue| queue["arguments"]["x-expires"] == 60_000);
    assert_eq!(expiring.count(), 3, "so that they go even after kill -9");
    probe.interrupt().exits(3).says("stopped");
    assert_eq!(shop.names("queues"), ["dlq", "orders"]);
}
