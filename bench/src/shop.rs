//! A work queue and its dead-letter queue on RabbitMQ.

use lazaret_amqp::Content;
use lazaret_lab::{Broker, Vhost};
use serde_json::json;

pub(crate) const WORK: &str = "orders";
pub(crate) const DEAD: &str = "orders.dlq";
pub(crate) const CAPTURE: &[&str] = &["capture", DEAD, "--yes"];
pub(crate) const REPLAY: &[&str] = &["replay", "--all", "--yes"];

/// The dead-letter queue has no limit, so that no figure holds the one-time wait for protection.
pub(crate) fn open(broker: &Broker, kind: &str) -> Vhost {
    let vhost = broker.vhost();
    vhost.exchange("shop", "topic");
    vhost.queue(WORK, kind, json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": DEAD }));
    vhost.queue(DEAD, kind, if kind == "quorum" { json!({ "x-delivery-limit": -1 }) } else { json!({}) });
    vhost.bind("shop", "order.#", WORK);
    vhost
}

/// Rejects so many messages of the work queue, and returns once they are dead letters.
pub(crate) fn reject(vhost: &Vhost, count: u64) {
    let before = vhost.depth(DEAD);
    vhost.reject(WORK, count);
    vhost.await_depth(DEAD, before + count);
}

/// Really dead-letters them, a part at a time.
pub(crate) fn kill(vhost: &Vhost, mut orders: impl Iterator<Item = Content>) {
    while let part @ [_, ..] = &orders.by_ref().take(50_000).collect::<Vec<_>>()[..] {
        vhost.publish(part.iter().cloned());
        reject(vhost, part.len() as u64);
    }
}
