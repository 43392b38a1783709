//! What `check` needs of a live RabbitMQ.

use foldhash::HashMap;
use lazaret_core::Result;
use lazaret_core::check::rabbitmq::{Consumer, Counter, Observed, Vhost};
use serde_json::Value;

use super::Rabbit;
use super::management::{Management, Statistics};
use crate::Configuration;

const CONSUMER_COLUMNS: &str = "queue,channel_details.connection_name,ack_required,prefetch_count,arguments";

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn observed(statistics: &Statistics) -> Observed {
    let counter = |name| Counter { total: statistics.count(name), per_second: statistics.per_second(name) };
    Observed {
        depth: statistics.messages.unwrap_or(0),
        deliveries: counter("deliver_get"),
        redeliveries: counter("redeliver"),
        consumers: Vec::new(),
    }
}

impl Management {
    /// Each with the name of its queue.
    async fn consumers(&self) -> Result<Vec<(String, Consumer)>> {
        if !self.has_statistics {
            return Ok(Vec::new());
        }
        let path = ["vhosts", &self.vhost, "connections"];
        let (consumers, connections) = tokio::try_join!(
            self.list::<Value>("consumers", &[("columns", CONSUMER_COLUMNS)]),
            self.get(&path, &[("columns", "name,client_properties")]),
        )?;
        let connections = connections.iter().filter_map(Value::as_array).flatten();
        let libraries: HashMap<_, _> = connections
            .map(|connection| (text(&connection["name"]), &connection["client_properties"]))
            .collect();
        let consumer = |consumer: &Value| {
            let connection = text(&consumer["channel_details"]["connection_name"]);
            let words = libraries
                .get(connection)
                .into_iter()
                .flat_map(|own| ["product", "platform", "connection_name"].map(|key| text(&own[key])));
            let found = Consumer {
                connection: connection.into(),
                library: words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "),
                acknowledges: consumer["ack_required"] != false,
                prefetch: consumer["prefetch_count"].as_u64().unwrap_or(0),
                sets_timeout: consumer["arguments"].get("x-consumer-timeout").is_some(),
            };
            (text(&consumer["queue"]["name"]).to_owned(), found)
        };
        Ok(consumers.iter().map(consumer).collect())
    }

    async fn audited_vhost(&self, unjudged: &mut Vec<String>) -> Result<Vhost> {
        let (definitions, consumers) = tokio::join!(self.definitions(), self.consumers());
        let (definitions, statistics) = definitions?;
        let observed =
            statistics.into_iter().map(|(name, statistics)| (name, observed(&statistics))).collect();
        let mut vhost = Vhost { name: self.vhost.clone(), definitions, observed };
        unjudged.extend(consumers.as_ref().err().map(|error| format!("consumers: {error}")));
        for (queue, consumer) in consumers.unwrap_or_default() {
            vhost.observed.entry(queue).or_default().consumers.push(consumer);
        }
        Ok(vhost)
    }

    async fn other_vhosts(&self) -> Result<Vec<String>> {
        let listed = self.get(&["vhosts"], &[("columns", "name"), ("disable_stats", "true")]).await?;
        let names = listed.iter().filter_map(Value::as_array).flatten().map(|vhost| text(&vhost["name"]));
        Ok(names.filter(|name| *name != self.vhost).map(Into::into).collect())
    }
}

impl Rabbit {
    pub(super) async fn read_configuration(&self, all_vhosts: bool) -> Result<Configuration> {
        let (management, mut hidden, mut unjudged) = (&self.management, Vec::new(), Vec::new());
        let (own, others) = tokio::join!(management.audited_vhost(&mut unjudged), management.other_vhosts());
        let mut vhosts = vec![own?];
        match others {
            others if all_vhosts => {
                for vhost in others? {
                    let other = management.for_other_vhost(vhost);
                    match other.audited_vhost(&mut unjudged).await {
                        Ok(vhost) => vhosts.push(vhost),
                        Err(error) => hidden.push(format!("vhost {}: {error}", other.vhost)),
                    }
                }
            }
            Ok(others) if others.is_empty() => {}
            _ => unjudged.push("the other vhosts; pass --all-vhosts".into()),
        }
        if !management.has_statistics {
            unjudged.push("consumers and running loops, as the broker's statistics are turned off".into());
        } else if management.has_rates_off {
            unjudged.push(format!("running loops, as {}", management.why_uncounted()));
        }
        if management.has_statistics && !management.may_monitor() {
            unjudged.push("other users' clients and vhosts, as this user lacks the monitoring tag".into());
        }
        Ok(Configuration::RabbitMq { version: self.version, vhosts, hidden, unjudged })
    }
}
