//! Staging on a running RabbitMQ.

use std::sync::Mutex;
use std::time::Instant;

use lazaret_amqp::{
    Channel, Connection, Content, Delivery, Endpoint, Event, Reply, Request, Table, TableBuilder,
};
use lazaret_core::json::{put, to_properties};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::{block_on, wait_for, wait_until};

/// These point the tests at a broker that is already running. Its user must be an administrator.
pub const BROKER_VARIABLE: &str = "LAZARET_TEST_BROKER";
pub const MANAGEMENT_VARIABLE: &str = "LAZARET_TEST_MANAGEMENT";
const PUBLISH_WINDOW: u64 = 2000;

fn encode(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

/// A persistent JSON message. `properties` are by name, as in the management API.
pub fn message(exchange: &str, key: &str, body: impl Into<Vec<u8>>, properties: Value) -> Content {
    let mut all =
        json!({ "delivery_mode": 2, "content_type": "application/json" }).as_object().unwrap().clone();
    all.extend(properties.as_object().unwrap().clone());
    let properties = to_properties(&all).unwrap().into();
    Content {
        exchange: exchange.to_owned().into(),
        routing_key: key.to_owned().into(),
        properties,
        body: body.into().into(),
    }
}

#[derive(Clone)]
pub struct Broker {
    pub endpoint: Endpoint,
    pub management: String,
}

impl Broker {
    pub fn new(url: &str, management: &str) -> Self {
        Self { endpoint: url.parse().unwrap(), management: management.trim_end_matches('/').into() }
    }

    pub fn from_environment() -> Self {
        let url = std::env::var(BROKER_VARIABLE).unwrap_or_else(|_| {
            panic!("this test needs a broker: run `cargo xtask test`, or set {BROKER_VARIABLE}")
        });
        let usual = || format!("http://{}:15672", url.parse::<Endpoint>().unwrap().nodes[0].host);
        Self::new(&url, &std::env::var(MANAGEMENT_VARIABLE).unwrap_or_else(|_| usual()))
    }

    fn try_api(&self, method: &str, path: &[&str], body: Value) -> reqwest::Result<Value> {
        let url = format!(
            "{}/api/{}",
            self.management,
            path.iter().map(|part| encode(part)).collect::<Vec<_>>().join("/")
        );
        let request = crate::http()
            .request(method.parse().unwrap(), url)
            .basic_auth(&self.endpoint.user, Some(&self.endpoint.password.0));
        let request = if body.is_null() { request } else { request.json(&body) };
        block_on(async {
            Ok(serde_json::from_slice(&request.send().await?.error_for_status()?.bytes().await?)
                .unwrap_or_default())
        })
    }

    #[track_caller]
    pub fn api(&self, method: &str, path: &[&str], body: Value) -> Value {
        self.try_api(method, path, body).unwrap()
    }

    /// Fetches a page of the API, and does nothing with it.
    pub fn download(&self, url: &str) {
        let request = crate::http().get(url).basic_auth(&self.endpoint.user, Some(&self.endpoint.password.0));
        block_on(async { request.send().await?.error_for_status()?.bytes().await }).unwrap();
    }

    pub(crate) fn is_up(&self) -> bool {
        // The API listens before its statistics have started, and until then this page fails.
        self.try_api("GET", &["overview"], Value::Null).is_ok()
            && block_on(Connection::open(&self.endpoint, "lab")).is_ok()
    }

    pub fn version(&self) -> (u32, u32) {
        let connection = block_on(Connection::open(&self.endpoint, "lab")).unwrap();
        let mut numbers = connection.server().version.split('.').map(|number| number.parse().unwrap());
        (numbers.next().unwrap(), numbers.next().unwrap())
    }

    /// With a name of its own, so that tests run side by side.
    pub fn vhost(&self) -> Vhost {
        self.vhost_named(&format!("lab-{:08x}", fastrand::u32(..)))
    }

    pub fn vhost_named(&self, name: &str) -> Vhost {
        self.api("PUT", &["vhosts", name], json!({}));
        self.api(
            "PUT",
            &["permissions", name, &self.endpoint.user],
            json!({ "configure": ".*", "write": ".*", "read": ".*" }),
        );
        Vhost { broker: self.clone(), name: name.into(), link: Mutex::default(), users: Mutex::default() }
    }
}

/// Deleted when dropped, with the users made for it.
pub struct Vhost {
    pub broker: Broker,
    pub name: String,
    link: Mutex<Option<(Connection, Channel)>>,
    users: Mutex<Vec<String>>,
}

impl Drop for Vhost {
    fn drop(&mut self) {
        let _ = self.broker.try_api("DELETE", &["vhosts", &self.name], Value::Null);
        for user in self.users.get_mut().iter().flat_map(|users| users.iter()) {
            let _ = self.broker.try_api("DELETE", &["users", user], Value::Null);
        }
    }
}

impl Vhost {
    pub fn url(&self) -> String {
        self.url_as(&self.broker.endpoint.user, &self.broker.endpoint.password.0)
    }

    pub fn url_as(&self, user: &str, password: &str) -> String {
        format!(
            "amqp://{}:{}@{}/{}",
            encode(user),
            encode(password),
            self.broker.endpoint.address(),
            encode(&self.name)
        )
    }

    /// Gives the URL of a new user with these tags, and these patterns to configure, write and read.
    pub fn user(&self, tags: &str, rights: Option<[&str; 3]>) -> String {
        let name = format!("lab-{:08x}", fastrand::u32(..));
        self.broker.api("PUT", &["users", &name], json!({ "password": "s3cret-pw", "tags": tags }));
        if let Some([configure, write, read]) = rights {
            self.api(
                "PUT",
                "permissions",
                &[&name],
                json!({ "configure": configure, "write": write, "read": read }),
            );
        }
        self.users.lock().unwrap().push(name.clone());
        self.url_as(&name, "s3cret-pw")
    }

    #[track_caller]
    pub fn api(&self, method: &str, kind: &str, rest: &[&str], body: Value) -> Value {
        self.broker.api(method, &[&[kind, &self.name], rest].concat(), body)
    }

    pub fn connect(&self) -> (Connection, Channel) {
        block_on(async {
            let endpoint = Endpoint { vhost: self.name.clone(), ..self.broker.endpoint.clone() };
            let mut connection = Connection::open(&endpoint, "lab").await.unwrap();
            let channel = connection.open_channel().await.unwrap();
            (connection, channel)
        })
    }

    /// A connection that a broker restart has broken is replaced once.
    #[track_caller]
    fn call(&self, request: Request<'_>) -> Reply {
        let mut link = self.link.lock().unwrap();
        if let Some(Ok(reply)) =
            link.as_mut().map(|(connection, channel)| block_on(connection.call(*channel, request)))
        {
            return reply;
        }
        let (connection, channel) = link.insert(self.connect());
        block_on(connection.call(*channel, request)).unwrap()
    }

    pub fn queue(&self, name: &str, kind: &str, arguments: Value) {
        let mut table = TableBuilder::default();
        table.text("x-queue-type", kind);
        arguments.as_object().unwrap().iter().for_each(|(name, value)| put(&mut table, name, value).unwrap());
        self.call(Request::DeclareQueue { name, exclusive: false, arguments: table.as_table() });
    }

    pub fn delete_queue(&self, name: &str) {
        self.call(Request::DeleteQueue { name, if_empty: false });
    }

    pub fn exchange(&self, name: &str, kind: &str) {
        self.call(Request::DeclareExchange {
            name,
            kind,
            durable: true,
            auto_delete: false,
            arguments: Table::default(),
        });
    }

    pub fn bind(&self, exchange: &str, key: &str, queue: &str) {
        self.call(Request::Bind { queue, exchange, key: key.as_bytes() });
    }

    /// `list` is `policies` or `operator-policies`.
    pub fn policy(&self, list: &str, name: &str, pattern: &str, definition: Value) {
        self.api(
            "PUT",
            list,
            &[name],
            json!({ "pattern": pattern, "definition": definition, "apply-to": "queues" }),
        );
    }

    /// The names in one of the vhost's lists, such as `policies`.
    pub fn names(&self, list: &str) -> Vec<String> {
        let items = self.api("GET", list, &[], Value::Null);
        items.as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap().into()).collect()
    }

    /// Ready messages and consumers.
    pub fn inspect(&self, name: &str) -> (u64, u64) {
        wait_for(&format!("{name} answers in time"), || {
            let asked_at = Instant::now();
            let Reply::Queue { ready, consumers } = self.call(Request::InspectQueue { name }) else {
                panic!("no answer about {name}")
            };
            // The broker gives a quorum queue as empty and unused once it has waited 250 ms for it.
            let is_sure = (ready, consumers) != (0, 0) || asked_at.elapsed().as_millis() < 250;
            is_sure.then_some((ready.into(), consumers.into()))
        })
    }

    pub fn depth(&self, queue: &str) -> u64 {
        self.inspect(queue).0
    }

    #[track_caller]
    pub fn await_depth(&self, queue: &str, depth: u64) {
        wait_until(&format!("{queue} holds {depth}"), || self.depth(queue) == depth);
    }

    /// Returns once all are confirmed and routed.
    pub fn publish(&self, messages: impl IntoIterator<Item = Content>) {
        let (mut connection, channel) = self.connect();
        block_on(async {
            connection.call(channel, Request::SelectConfirms).await.unwrap();
            let (mut messages, mut unconfirmed) =
                ((1_u64..).zip(messages).peekable(), std::collections::BTreeSet::new());
            while messages.peek().is_some() || !unconfirmed.is_empty() {
                for (tag, message) in
                    messages.by_ref().take((PUBLISH_WINDOW as usize).saturating_sub(unconfirmed.len()))
                {
                    connection.publish(channel, &message).unwrap();
                    unconfirmed.insert(tag);
                }
                match connection.event().await.unwrap() {
                    Event::Confirm { tag, multiple: true, accepted: true } => {
                        unconfirmed = unconfirmed.split_off(&(tag + 1))
                    }
                    Event::Confirm { tag, accepted: true, .. } => _ = unconfirmed.remove(&tag),
                    Event::Blocked(_) | Event::Unblocked => {}
                    other => panic!("a message was not taken: {other:?}"),
                }
            }
            connection.close().await;
        });
    }

    /// Takes `count` messages, and settles them in batches by the method that `settle` gives for the last tag.
    fn consume(
        &self,
        queue: &str,
        count: u64,
        mut visit: impl FnMut(Delivery),
        settle: fn(u64) -> Request<'static>,
    ) {
        let (mut connection, channel) = self.connect();
        block_on(async {
            let window = count.clamp(1, 8000);
            connection.call(channel, Request::Prefetch(window as u16)).await.unwrap();
            connection.call(channel, Request::Consume { queue, tag: "lab" }).await.unwrap();
            for tag in 1..=count {
                match tokio::time::timeout(crate::DEADLINE, connection.event()).await {
                    Ok(Ok(Event::Delivery(delivery))) => visit(delivery),
                    other => panic!("message {tag} of {count} did not come from {queue}: {other:?}"),
                }
                if tag % 2000 == 0 && tag + window <= count || tag + window == count {
                    connection.send(channel, settle(tag)).unwrap();
                }
            }
            connection.cancel(channel, "lab").await.unwrap();
            if count > 0 {
                connection.send(channel, settle(count)).unwrap();
            }
            connection.close_channel(channel).await.unwrap();
            connection.close().await;
        });
    }

    /// Dead-letters `count` messages as rejected.
    pub fn reject(&self, queue: &str, count: u64) {
        self.consume(queue, count, drop, |tag| Request::Nack { tag, multiple: true, requeue: false });
    }

    pub fn discard(&self, queue: &str, count: u64) {
        self.consume(queue, count, drop, |tag| Request::Ack { tag, multiple: true });
    }

    /// Takes out all that is ready now.
    pub fn drain(&self, queue: &str) -> Vec<Delivery> {
        let mut taken = Vec::new();
        self.consume(
            queue,
            self.depth(queue),
            |delivery| taken.push(delivery),
            |tag| Request::Ack { tag, multiple: true },
        );
        taken
    }

    /// Gets the first message and answers with `answer`. When this returns, the broker has applied that.
    pub fn get_and(&self, queue: &str, answer: fn(u64) -> Request<'static>) -> Option<Delivery> {
        let (mut connection, channel) = self.connect();
        block_on(async {
            let delivery = connection.get(channel, queue).await.unwrap()?;
            connection.send(channel, answer(delivery.tag)).unwrap();
            connection.close_channel(channel).await.unwrap();
            connection.close().await;
            Some(delivery)
        })
    }

    /// Gets the first message and closes the channel on it, `times` over, as a crashing consumer does.
    pub fn abandon(&self, queue: &str, times: u64) {
        let (mut connection, _) = self.connect();
        for _ in 0..times {
            let channel = block_on(connection.open_channel()).unwrap();
            wait_until("the message is back", || block_on(connection.get(channel, queue)).unwrap().is_some());
            block_on(connection.close_channel(channel)).unwrap();
        }
    }

    /// Fails the queue's only message, in the way that counts on every version, until it is gone.
    /// Gives the number of failures that it survived.
    pub fn fail_until_gone(&self, queue: &str) -> u64 {
        let (mut connection, channel) = self.connect();
        block_on(async {
            let mut deliveries = 0;
            while let Some(delivery) = connection.get(channel, queue).await.unwrap() {
                connection.send(channel, Request::Reject { tag: delivery.tag, requeue: true }).unwrap();
                deliveries += 1;
                assert!(deliveries < 1000, "{queue} has no limit");
            }
            deliveries - 1
        })
    }
}
