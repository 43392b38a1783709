//! Trouble on both kinds of broker, for the console to show: dead letters on each, and a loop that is still running.

use std::time::Duration;

use lazaret_amqp::Content;
use serde_json::json;

use crate::{ActiveMq, Answer, Consumer, Vhost, message};

pub struct Incident {
    _looping: Consumer,
    /// It takes what is replayed to `orders`.
    pub mended: Consumer,
    /// A config file with the brokers `shop` and `legacy`.
    pub config: String,
}

impl Incident {
    /// `shop` has the queues of `lazaret demo`.
    pub fn stage(shop: &Vhost, legacy: &ActiveMq) -> Self {
        legacy.send_and_fail("invoices", 120, r#"{"invoice_id": #, "total": null}"#);
        shop.queue("shipments", "quorum", json!({}));
        let nack = |_: &Content| {
            std::thread::park_timeout(Duration::from_millis(10));
            Answer::Requeue
        };
        let looping = Consumer::start(shop, "shipments", nack);
        shop.publish(
            (0..3).map(|number| {
                message("", "shipments", json!({ "shipment_id": number }).to_string(), json!({}))
            }),
        );
        let broker = |name, url, management| {
            format!("[brokers.{name}]\nurl = {}\nmanagement = {}\n", json!(url), json!(management))
        };
        Self {
            _looping: looping,
            mended: Consumer::start(shop, "orders", |_| Answer::Ack),
            config: broker("shop", shop.url(), &shop.broker.management)
                + &broker("legacy", legacy.url(), &legacy.jolokia),
        }
    }
}
