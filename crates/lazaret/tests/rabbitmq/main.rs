//! The command line against a real RabbitMQ. `cargo xtask test` runs these on each supported version.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod alerts;
mod alerts_served;
mod bytes;
mod canary;
mod capture;
mod check;
mod cluster;
mod connecting;
mod crashes;
mod diagnose;
mod frameworks;
mod guard;
mod jobs;
mod peek;
mod probe;
mod protect;
mod queues;
mod replay;
mod rights;
#[path = "../support/mod.rs"]
mod support;
mod unanswered;

use lazaret_amqp::Content;
use lazaret_core::{Message, json};
use lazaret_lab::{Broker, Node, Series, Vhost, message};
use serde_json::{Value, json};
use support::Cli;

fn version() -> (u32, u32) {
    Broker::from_environment().version()
}

/// A node for one test alone, to be restarted or configured at will.
fn own_node(settings: &str) -> Node {
    Node::start(Series::of(version()), settings).unwrap()
}

fn cli_for(vhost: &Vhost) -> Cli {
    Cli::new().with("LAZARET_BROKER", vhost.url()).with("LAZARET_MANAGEMENT", &vhost.broker.management)
}

fn order(number: u64) -> Content {
    let body = json!({ "order_id": number, "customer_id": "c1", "amount": 5 }).to_string();
    message("shop", "order.created", body, json!({ "message_id": format!("m{number}") }))
}

fn headers(content: &Content) -> Value {
    json::headers(&Message::from(content.clone()).view()).into()
}

fn message_id(content: &Content) -> String {
    Message::from(content.clone()).view().message_id().unwrap().into()
}

fn message_ids(numbers: impl IntoIterator<Item = u64>) -> Vec<String> {
    numbers.into_iter().map(|number| format!("m{number}")).collect()
}

/// Topic exchange `shop` leads to the quorum queue `orders`, which dead-letters through `dlx` into `dlq`.
struct Shop {
    vhost: Vhost,
    cli: Cli,
}

impl std::ops::Deref for Shop {
    type Target = Vhost;

    fn deref(&self) -> &Vhost {
        &self.vhost
    }
}

impl Shop {
    fn on_file(self) -> Self {
        Self { cli: self.cli.on_file(), ..self }
    }

    /// With a classic DLQ, which needs no protection and so no wait for it.
    fn new() -> Self {
        Self::with_dlq("classic", json!({}))
    }

    fn with_dlq(kind: &str, arguments: Value) -> Self {
        Self::on(Broker::from_environment().vhost(), kind, arguments)
    }

    /// With a quorum DLQ that has no limit, on every version.
    fn with_unlimited_dlq() -> Self {
        Self::with_dlq(
            "quorum",
            if version() < (4, 0) { json!({}) } else { json!({ "x-delivery-limit": -1 }) },
        )
    }

    /// With a quorum DLQ that has a limit of 20, by default where the version has a default.
    fn with_exposed_dlq() -> Self {
        let shop = Self::with_dlq("quorum", json!({}));
        if version() < (4, 0) {
            shop.policy("policies", "limits", "^dlq$", json!({ "delivery-limit": 20 }));
        }
        shop
    }

    fn on(vhost: Vhost, kind: &str, arguments: Value) -> Self {
        vhost.exchange("shop", "topic");
        vhost.exchange("dlx", "fanout");
        vhost.queue("orders", "quorum", json!({ "x-dead-letter-exchange": "dlx", "x-delivery-limit": 20 }));
        vhost.queue("dlq", kind, arguments);
        vhost.bind("shop", "order.#", "orders");
        vhost.bind("dlx", "", "dlq");
        Self { cli: cli_for(&vhost), vhost }
    }

    /// Publishes them, and has `queue` reject them into `dlq`.
    fn kill_in(&self, queue: &str, messages: impl IntoIterator<Item = Content>) {
        let (messages, before): (Vec<_>, _) = (messages.into_iter().collect(), self.depth("dlq"));
        let count = messages.len() as u64;
        self.publish(messages);
        self.reject(queue, count);
        self.await_depth("dlq", before + count);
    }

    fn kill(&self, messages: impl IntoIterator<Item = Content>) {
        self.kill_in("orders", messages);
    }

    /// Has each die by the delivery limit, and so arrive in `dlq` with a count of 21.
    fn kill_by_limit(&self, numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            let before = self.depth("dlq");
            self.publish([order(number)]);
            self.abandon("orders", 21);
            self.await_depth("dlq", before + 1);
        }
    }

    fn kill_and_capture(&self, messages: impl IntoIterator<Item = Content>) {
        self.kill(messages);
        assert_eq!(self.cli.ok("capture dlq")["remaining"], 0);
    }

    fn drain_ids(&self, queue: &str) -> Vec<String> {
        self.drain(queue).iter().map(|delivery| message_id(&delivery.content)).collect()
    }
}
