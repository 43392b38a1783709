//! What `check` needs of a live RabbitMQ.

use foldhash::HashMap;
use lazaret_core::check::rabbitmq::{Consumer, Counter, Observed, Vhost};
use lazaret_core::text::some_of;
use lazaret_core::{ErrorKind, Result};
use serde_json::Value;

use super::Rabbit;
use super::management::{Management, Statistics};
use crate::Configuration;

const CONSUMER_COLUMNS: &str = "queue,channel_details.connection_name,ack_required,prefetch_count,arguments";

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn observed(statistics: &Statistics) -> Observed {
    let counter = |name: &str| Counter {
        total: statistics.message_stats[name].as_u64().unwrap_or(0),
        per_second: statistics.message_stats[format!("{name}_details")]["rate"].as_f64().unwrap_or(0.0),
    };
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
        let paths = [["consumers", &self.vhost, ""], ["vhosts", &self.vhost, "connections"]];
        let (consumers, connections) = tokio::try_join!(
            self.get(&paths[0][..2], &[("columns", CONSUMER_COLUMNS)]),
            self.get(&paths[1], &[("columns", "name,client_properties")]),
        )?;
        let [consumers, connections] =
            [&consumers, &connections].map(|list| list.iter().filter_map(Value::as_array).flatten());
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
        Ok(consumers.map(consumer).collect())
    }

    async fn audited_vhost(&self) -> Result<Vhost> {
        let ((definitions, statistics), consumers) = tokio::try_join!(self.definitions(), self.consumers())?;
        let observed =
            statistics.into_iter().map(|(name, statistics)| (name, observed(&statistics))).collect();
        let mut vhost = Vhost { name: self.vhost.clone(), definitions, observed };
        for (queue, consumer) in consumers {
            vhost.observed.entry(queue).or_default().consumers.push(consumer);
        }
        Ok(vhost)
    }
}

impl Rabbit {
    pub(super) async fn read_configuration(&self, all_vhosts: bool) -> Result<Configuration> {
        let management = &self.management;
        let (own, listed) = tokio::try_join!(
            management.audited_vhost(),
            management.get(&["vhosts"], &[("columns", "name"), ("disable_stats", "true")])
        )?;
        let listed = listed.iter().filter_map(Value::as_array).flatten().map(|vhost| text(&vhost["name"]));
        let others: Vec<_> = listed.filter(|name| *name != own.name).collect();
        let (mut vhosts, mut hidden, mut unjudged) = (vec![own], Vec::new(), Vec::new());
        for name in others.iter().filter(|_| all_vhosts) {
            match (Management { vhost: (*name).into(), ..management.clone() }).audited_vhost().await {
                Ok(vhost) => vhosts.push(vhost),
                Err(error) if error.kind == ErrorKind::Refused || name.contains('/') => {
                    hidden.push((*name).into())
                }
                Err(error) => return Err(error),
            }
        }
        if !all_vhosts && !others.is_empty() {
            unjudged.push(format!("the other vhosts; pass --all-vhosts ({})", some_of(others, 3)));
        }
        if !management.has_statistics {
            unjudged.push("consumers and running loops, as the broker's statistics are turned off".into());
        } else if !management.has_tag("monitoring") && !management.has_tag("administrator") {
            unjudged.push("other users' clients and vhosts, as this user lacks the monitoring tag".into());
        }
        Ok(Configuration::RabbitMq { version: self.version, vhosts, hidden, unjudged })
    }
}
