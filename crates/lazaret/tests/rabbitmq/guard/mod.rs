//! The guard, through the proxy and through the library.

mod both;
mod clients;
mod copies;
mod library;
mod operating;
mod proxy;
mod settling;
mod transparency;
mod wire;
mod worker;

use std::time::{Duration, Instant};

use lazaret_amqp::Content;
use lazaret_lab::{Vhost, message};
use serde_json::{Value, json};

use crate::{Shop, message_id};

/// Its id and its body are both `name`.
fn named(queue: &str, name: &str) -> Content {
    message("", queue, name, json!({ "message_id": name }))
}

fn healthy(count: u64) -> Vec<String> {
    (0..count).map(|number| format!("ok{number}")).collect()
}

/// Publishes `poison`, and behind it `neighbours` healthy messages.
fn poison(vhost: &Vhost, queue: &str, neighbours: u64) {
    vhost.publish(["poison".into()].into_iter().chain(healthy(neighbours)).map(|name| named(queue, &name)));
}

/// Declares a work queue whose dead letters go to `<name>.dlq`.
fn work_queue(vhost: &Vhost, name: &str, kind: &str, mut arguments: Value) {
    vhost.queue(&format!("{name}.dlq"), "classic", json!({}));
    arguments["x-dead-letter-exchange"] = "".into();
    arguments["x-dead-letter-routing-key"] = format!("{name}.dlq").into();
    vhost.queue(name, kind, arguments);
}

/// The arguments for a limit of the queue's own, where its type has one.
fn own_limit(kind: &str, limit: u64) -> Value {
    if kind == "quorum" { json!({ "x-delivery-limit": limit }) } else { json!({}) }
}

impl Shop {
    /// Waits for `queue` to exist and hold one message, and takes that.
    #[track_caller]
    fn await_one(&self, queue: &str) -> Content {
        self.await_queue(queue, 1);
        self.drain(queue).remove(0).content
    }

    #[track_caller]
    fn await_queue(&self, queue: &str, depth: u64) {
        lazaret_lab::wait_until(&format!("{queue} exists"), || self.has_queue(queue));
        self.await_depth(queue, depth);
    }

    fn has_queue(&self, name: &str) -> bool {
        let (mut connection, channel) = self.connect();
        lazaret_lab::block_on(async {
            let answer = connection.call(channel, lazaret_amqp::Request::InspectQueue { name }).await;
            connection.close().await;
            answer.is_ok()
        })
    }

    /// A timeout can also pass before the guard's ack, and then there are two copies.
    #[track_caller]
    fn await_timed_out_poison(&self, work: &str, dead: &str) -> Content {
        let mut stirred = Instant::now();
        lazaret_lab::wait_until("its timeouts have ended it", || {
            // 4.3 can fail to set its timer for the next timeout until the queue has something else to do.
            if stirred.elapsed() > Duration::from_secs(3) {
                let definition = json!({ "max-length": fastrand::u32(1000..1 << 30) });
                self.policy("policies", work, &format!("^{work}$"), definition);
                stirred = Instant::now();
            }
            self.has_queue(dead) && self.depth(dead) > 0
        });
        let first = self.drain(dead).remove(0).content;
        assert_eq!(message_id(&first), "poison", "{dead}");
        first
    }

    #[track_caller]
    fn await_poison_in(&self, queue: &str) {
        assert_eq!(message_id(&self.await_one(queue)), "poison", "{queue}");
    }
}
