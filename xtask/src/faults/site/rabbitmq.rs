use lazaret_amqp::{Content, Request};
use lazaret_lab::{Node, Vhost, block_on, message, wait_for, wait_until};
use serde_json::json;

use super::{Form, Order, Queues, Resource, Route, Site};

pub(in crate::faults) struct Rabbit {
    vhost: Vhost,
    node: Node,
    has_default_limit: bool,
}

fn content(order: Order, queue: &str, origin: Option<&str>, is_edited: bool) -> Content {
    // In the order into which the broker sorts headers, and 3.13 the parts of a death.
    let mut headers = json!({ "attempt": order.0, "nested": { "list": [true, "two", 3] }, "share": 0.25 });
    if let Some(origin) = origin {
        headers["x-death"] = json!([{
            "count": 1, "reason": "rejected", "queue": origin, "time": 1_790_000_000,
            "exchange": "shop", "routing-keys": ["order.created"],
        }]);
    }
    let mut properties = json!({ "headers": headers, "correlation_id": "c1", "timestamp": 1_790_000_000 });
    if order.is_binary() {
        properties["content_type"] = "application/octet-stream".into();
    }
    if order.0.is_multiple_of(2) {
        properties["message_id"] = format!("m{}", order.0).into();
    }
    message("", queue, order.body(is_edited), properties)
}

fn form_of(content: Content) -> Form {
    Form::of_amqp(&content.properties, content.body)
}

impl Rabbit {
    pub(in crate::faults) fn on(node: Node) -> Self {
        Self { vhost: node.broker.vhost(), has_default_limit: node.broker.version() >= (4, 0), node }
    }

    /// Only a get can tell that a quorum queue is empty.
    fn try_read(&self, queue: &str) -> Result<Vec<Form>, lazaret_amqp::Error> {
        let (mut connection, channel) = self.vhost.connect();
        block_on(async {
            let mut forms = Vec::new();
            while let Some(delivery) = connection.get(channel, queue).await? {
                forms.push(form_of(delivery.content));
            }
            if !forms.is_empty() {
                connection.send(channel, Request::Ack { tag: forms.len() as u64, multiple: true })?;
            }
            connection.close_channel(channel).await?;
            connection.close().await;
            Ok(forms)
        })
    }
}

impl Site for Rabbit {
    fn address(&self) -> String {
        self.node.broker.endpoint.address()
    }

    fn url(&self, address: &str) -> String {
        self.vhost.url().replace(&self.address(), address)
    }

    fn management(&self) -> String {
        self.node.broker.management.clone()
    }

    fn is_rabbitmq(&self) -> bool {
        true
    }

    fn declare(&self, Queues { work, dead, is_quorum, is_dead_quorum, route }: &Queues) {
        let kind = |is_quorum: &bool| if *is_quorum { "quorum" } else { "classic" };
        let unlimited = if *is_dead_quorum && self.has_default_limit {
            json!({ "x-delivery-limit": -1 })
        } else {
            json!({})
        };
        self.vhost.queue(dead, kind(is_dead_quorum), unlimited);
        let mut arguments = json!({});
        if *route != Route::Absent {
            arguments = json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead });
        }
        if *route == Route::AtLeastOnce {
            arguments["x-dead-letter-strategy"] = "at-least-once".into();
            arguments["x-overflow"] = "reject-publish".into();
        }
        self.vhost.queue(work, kind(is_quorum), arguments);
    }

    fn stage(&self, queue: &str, origin: Option<&str>, orders: &[Order]) {
        self.vhost.publish(orders.iter().map(|order| content(*order, queue, origin, false)));
    }

    fn form(&self, order: Order, origin: Option<&str>, is_edited: bool) -> Form {
        form_of(content(order, "", origin, is_edited))
    }

    fn read(&self, queue: &str) -> Vec<Form> {
        let most = self.vhost.drain(queue).into_iter().map(|delivery| form_of(delivery.content));
        most.chain(wait_for(&format!("{queue} can be read"), || self.try_read(queue).ok())).collect()
    }

    fn steal(&self, queue: &str) -> Form {
        form_of(self.vhost.get_and(queue, |tag| Request::Ack { tag, multiple: false }).unwrap().content)
    }

    fn delete(&self, queue: &str) {
        self.vhost.delete_queue(queue);
    }

    fn kill(&mut self) {
        self.node.kill();
    }

    fn boot(&mut self) {
        self.node.boot().unwrap();
    }

    fn starve(&self, resource: Resource, meanwhile: &dyn Fn()) {
        let (setter, [short, ample]) = match resource {
            Resource::Memory => ("vm_memory_monitor set_vm_memory_high_watermark", ["0.00001", "0.6"]),
            Resource::Disk => ("rabbit_disk_monitor set_disk_free_limit", [r#""1000000GB""#, r#""50MB""#]),
        };
        let set = |limit, is_alarm| {
            self.node.apply(&format!("{setter} [{limit}]"));
            wait_until("the alarm follows", || {
                self.node.apply("rabbit_alarm get_alarms []").contains("resource_limit") == is_alarm
            });
        };
        set(short, true);
        meanwhile();
        set(ample, false);
    }
}
