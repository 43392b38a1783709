//! Who consumes each queue.

use foldhash::HashMap;
use lazaret_core::Result;
use lazaret_core::text::shorten;
use lazaret_core::watch::{Consumer, QueueReading};
use lazaret_topology::Behaviour;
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
}

struct Listed {
    consumer: Consumer,
    user: String,
}

/// `None` until its channel has reported.
fn read<'c>(consumer: &'c Value, behaviour: &Behaviour) -> Option<(&'c str, Listed)> {
    // What the API gives as its timeout is only the queue's or the broker's.
    let asked =
        consumer["arguments"]["x-consumer-timeout"].as_i64().filter(|_| behaviour.consumer_argument_timeout);
    let channel = &consumer["channel_details"];
    let own = Consumer {
        id: format!("{} {}", channel["name"].as_str()?, consumer["consumer_tag"]),
        connection: channel["connection_name"].as_str().filter(|name| *name != "unknown")?.into(),
        prefetch: consumer["prefetch_count"].as_u64().unwrap_or(0),
        timeout: asked.or(consumer["consumer_timeout"].as_i64()),
        progress: None,
    };
    Some((
        consumer["queue"]["name"].as_str()?,
        Listed { consumer: own, user: channel["user"].as_str()?.into() },
    ))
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
        for queue in queues {
            let (name, redelivered) = (&queue.profile.name, queue.counters.redelivered.unwrap_or(0));
            let is_suspect = counts.get(name).copied().unwrap_or(0) < redelivered;
            self.redelivered.extend((redelivered > 0).then(|| (name.clone(), redelivered)));
            let mut consumers = Vec::new();
            for Listed { consumer, user } in by_queue.remove(&**name).unwrap_or_default() {
                let connection = &consumer.connection;
                self.labels.extend(earlier.remove_entry(connection));
                if is_suspect && lookups < LOOKUPS_A_READING && !self.labels.contains_key(connection) {
                    lookups += 1;
                    self.labels.insert(connection.clone(), label(management, connection).await);
                }
                let connection = match self.labels.get(connection).and_then(Option::as_ref) {
                    Some(label) => format!("{connection} (\"{label}\", user {user})"),
                    None => format!("{connection} (user {user})"),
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
