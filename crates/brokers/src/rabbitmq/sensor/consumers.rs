//! Who consumes each queue.

use foldhash::HashMap;
use lazaret_core::Result;
use lazaret_core::text::shorten;
use lazaret_core::watch::{Consumer, Counters, QueueReading};
use lazaret_topology::{Behaviour, Role};
use serde_json::Value;

use super::super::management::Management;

const COLUMNS: &str = "consumer_tag,prefetch_count,consumer_timeout,arguments,queue.name,queue.vhost,\
    channel_details.name,channel_details.connection_name,channel_details.user";
/// A connection's own name takes a request, so it is fetched only where there are redeliveries.
const LOOKUPS_A_READING: usize = 3;

#[derive(Default)]
pub(super) struct Consumers {
    /// What clients call their connections, by the broker's name for them.
    labels: HashMap<String, Option<String>>,
    redelivered: HashMap<std::sync::Arc<str>, u64>,
    /// Some queue is consumed only in protocols whose traffic the broker does not count for each queue.
    pub(super) has_uncounted: bool,
}

struct Listed {
    consumer: Consumer,
    /// `None` for an AMQP 1.0 link, of whose connection the API says nothing.
    user: Option<String>,
    /// It has a channel of AMQP 0-9-1. Only those count deliveries and acks.
    is_counted: bool,
}

/// `None` until its channel has reported.
fn read<'c>(consumer: &'c Value, behaviour: &Behaviour) -> Option<(&'c str, Listed)> {
    // What the API gives as its timeout is only the queue's or the broker's.
    let asked =
        consumer["arguments"]["x-consumer-timeout"].as_i64().filter(|_| behaviour.consumer_argument_timeout);
    let (channel, tag) = (&consumer["channel_details"], &consumer["consumer_tag"]);
    // A link has no channel that could ever report, and its tag is the number of its handle.
    let is_link = tag.as_str().is_some_and(|tag| tag.parse::<u32>().is_ok());
    let (connection, user) = match channel["connection_name"].as_str().filter(|name| *name != "unknown") {
        Some(connection) => (connection, Some(channel["user"].as_str()?.into())),
        None if is_link => ("of an AMQP 1.0 client, which the broker does not name", None),
        None => return None,
    };
    let own = Consumer {
        // In MQTT the channel has no name, and all tags are alike.
        id: format!("{connection} {} {tag}", channel["name"]),
        connection: connection.into(),
        prefetch: consumer["prefetch_count"].as_u64().unwrap_or(0),
        timeout: asked.or(consumer["consumer_timeout"].as_i64()),
        progress: None,
    };
    let is_counted = user.is_some() && channel["name"] != "";
    Some((consumer["queue"]["name"].as_str()?, Listed { consumer: own, user, is_counted }))
}

async fn label(management: &Management, connection: &str) -> Option<String> {
    let columns = [("columns", "client_properties.connection_name,client_properties.product")];
    let found = management.get(&["connections", connection], &columns).await.ok()??;
    let told = &found["client_properties"];
    Some(shorten(told["connection_name"].as_str().or(told["product"].as_str())?, 80).into())
}

impl Consumers {
    pub(super) async fn attach(
        &mut self,
        management: &Management,
        behaviour: &Behaviour,
        queues: &mut [QueueReading],
    ) -> Result<()> {
        // Others are shown only their own consumers, which would pass for all.
        if !management.may_monitor() || !management.has_statistics {
            return Ok(());
        }
        let mut by_queue: HashMap<String, Vec<Listed>> = HashMap::default();
        let keep = |consumer: Value| {
            if let Some((queue, listed)) = read(&consumer, behaviour) {
                by_queue.entry(queue.into()).or_default().push(listed);
            }
        };
        management.each("consumers", &[("columns", COLUMNS)], keep).await?;
        let (mut earlier, mut lookups) = (std::mem::take(&mut self.labels), 0);
        let counts = std::mem::take(&mut self.redelivered);
        self.has_uncounted = false;
        for queue in queues {
            let (name, redelivered) = (&queue.profile.name, queue.counters.redelivered.unwrap_or(0));
            let is_suspect = counts.get(name).copied().unwrap_or(0) < redelivered;
            self.redelivered.extend((redelivered > 0).then(|| (name.clone(), redelivered)));
            let (listed, mut consumers) = (by_queue.remove(&**name).unwrap_or_default(), Vec::new());
            // Zeros would make a consumer that works look hung, and what it has finished look lost.
            if !listed.is_empty() && !listed.iter().any(|own| own.is_counted) {
                queue.counters = Counters::default();
                self.has_uncounted |= queue.profile.role != Role::Stream;
            }
            for Listed { consumer, user, .. } in listed {
                let connection = &consumer.connection;
                self.labels.extend(earlier.remove_entry(connection));
                if is_suspect
                    && user.is_some()
                    && lookups < LOOKUPS_A_READING
                    && !self.labels.contains_key(connection)
                {
                    lookups += 1;
                    self.labels.insert(connection.clone(), label(management, connection).await);
                }
                let connection = match (self.labels.get(connection).and_then(Option::as_ref), user) {
                    (_, None) => connection.clone(),
                    (Some(label), Some(user)) => format!("{connection} (\"{label}\", user {user})"),
                    (None, Some(user)) => format!("{connection} (user {user})"),
                };
                let timeout = consumer.timeout.filter(|_| !queue.profile.has_no_timeouts);
                consumers.push(Consumer { connection, timeout, ..consumer });
            }
            consumers.sort_by(|a, b| a.id.cmp(&b.id));
            queue.consumers = Some(consumers.into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn mqtt_consumers_are_told_apart_and_not_counted() {
        let [first, second] = ["first", "second"].map(|connection| {
            let channel = json!({ "name": "", "connection_name": connection, "user": "u" });
            let consumer =
                json!({ "consumer_tag": "mqtt", "channel_details": channel, "queue": { "name": "q" } });
            read(&consumer, &Behaviour::LATEST).unwrap().1
        });
        assert!(first.consumer.id != second.consumer.id && !first.is_counted);
    }
}
