use bytes::Bytes;
use lazaret_core::jms;
use lazaret_lab::{ActiveMq, block_on};
use lazaret_openwire::primitive::{BOOLEAN, Builder, INT, Primitive, STRING};
use lazaret_openwire::schema::{ACK, BYTES_MESSAGE, CONSUMER_INFO, QUEUE, TEXT_MESSAGE};
use lazaret_openwire::{Event, Object, java};
use serde_json::json;

use super::{Form, Order, Queues, Resource, Site};

const STANDARD_ACK: i64 = 2;
const CAUSE: &[u8] = b"java.lang.Throwable: Delivery[7] exceeds redelivery policy limit:RedeliveryPolicy {maximumRedeliveries = 6}, cause:null";

fn message(order: Order, origin: Option<&str>, is_edited: bool) -> Object {
    let mut properties = Builder::default();
    properties.push(Some(b"attempt"), Primitive { kind: INT, data: &order.0.to_be_bytes() });
    properties.push(Some(b"urgent"), Primitive { kind: BOOLEAN, data: &[1] });
    properties.push(Some(jms::CAUSE.as_bytes()), Primitive { kind: STRING, data: CAUSE });
    let (kind, mut content) = (if order.is_binary() { BYTES_MESSAGE } else { TEXT_MESSAGE }, Vec::new());
    match order.is_binary() {
        true => content = order.body(is_edited),
        false => java::put_counted(&mut content, 4, &order.body(is_edited)),
    }
    Object::new(kind)
        .with("original_destination", origin.map(|origin| Object::destination(QUEUE, origin)))
        .with("persistent", true)
        .with("priority", 4)
        .with("timestamp", 1_790_000_000_123)
        .with("correlation_id", "c1")
        .with("type", "Order")
        .with("properties", Bytes::from(properties.finish()))
        .with("content", Bytes::from(content))
}

impl Site for ActiveMq {
    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    fn url(&self, address: &str) -> String {
        self.url().replace(&self.address(), address)
    }

    fn management(&self) -> String {
        self.jolokia.clone()
    }

    fn is_rabbitmq(&self) -> bool {
        false
    }

    fn declare(&self, queues: &Queues) {
        for queue in [&queues.work, &queues.dead] {
            self.manage(json!({ "type": "exec", "operation": "addQueue", "arguments": [queue] }));
        }
    }

    fn stage(&self, queue: &str, origin: Option<&str>, orders: &[Order]) {
        let mut connection = self.connect().unwrap();
        block_on(async {
            let transaction = connection.begin();
            for order in orders {
                let message = message(*order, origin, false);
                connection
                    .produce(&transaction, message.with("destination", Object::destination(QUEUE, queue)));
            }
            let commit = connection.commit(&transaction);
            connection.answer(commit).await.unwrap();
            connection.close().await;
        });
    }

    fn form(&self, order: Order, origin: Option<&str>, is_edited: bool) -> Form {
        Form::of_openwire(&message(order, origin, is_edited))
    }

    fn read(&self, queue: &str) -> Vec<Form> {
        let mut connection = self.connect().unwrap();
        let browser = Object::new(CONSUMER_INFO)
            .with("browser", true)
            .with("destination", Object::destination(QUEUE, queue))
            .with("prefetch", i64::from(i32::MAX));
        block_on(async {
            connection.consume(browser).await.unwrap();
            let mut forms = Vec::new();
            while let Event::Dispatch { message: Some(message), .. } = connection.event().await.unwrap() {
                forms.push(Form::of_openwire(&message));
            }
            connection.close().await;
            forms
        })
    }

    fn steal(&self, queue: &str) -> Form {
        let mut stolen = Form::default();
        self.take_one(queue, |mut connection, consumer, message| {
            let id = message.get("message_id");
            let ack = Object::new(ACK)
                .with("destination", Object::destination(QUEUE, queue))
                .with("ack_type", STANDARD_ACK)
                .with("first", id.clone())
                .with("last", id.clone())
                .with("count", 1);
            connection.acknowledge(consumer, ack);
            block_on(connection.close());
            stolen = Form::of_openwire(&message);
        });
        stolen
    }

    fn delete(&self, queue: &str) {
        self.manage(json!({ "type": "exec", "operation": "removeQueue", "arguments": [queue] }));
    }

    fn kill(&mut self) {
        self.kill();
    }

    fn boot(&mut self) {
        self.boot().unwrap();
    }

    fn starve(&self, resource: Resource, meanwhile: &dyn Fn()) {
        let limit = if resource == Resource::Memory { "MemoryLimit" } else { "StoreLimit" };
        let ample = self.manage(json!({ "type": "write", "attribute": limit, "value": 1 }));
        meanwhile();
        self.manage(json!({ "type": "write", "attribute": limit, "value": ample }));
    }
}
