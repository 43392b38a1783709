//! The Prometheus endpoints. Each node counts only its own channels, so they serve only if all nodes answer.

use std::borrow::Cow;
use std::collections::BTreeSet;

use bytes::Bytes;
use foldhash::HashMap;
use lazaret_core::watch::{BrokerReading, Counters};
use lazaret_core::{Error, Result};
use lazaret_net::Secret;
use reqwest::{StatusCode, Url};
use serde_json::Value;

use super::super::Rabbit;
use crate::http::{Http, below, split_urls};

pub(super) const NO_TRAFFIC: Counters = Counters {
    enqueued: Some(0),
    delivered: Some(0),
    fetched: Some(0),
    redelivered: Some(0),
    finished: Some(0),
    expired: None,
    dead_lettered: None,
};

pub(super) struct Prometheus(Vec<Http>);

/// One line of the text format.
struct Sample<'a> {
    name: &'a str,
    labels: &'a str,
    value: u64,
}

impl<'a> Sample<'a> {
    fn all(text: &'a str) -> impl Iterator<Item = Self> {
        text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            Some(Self {
                name,
                labels,
                value: value.parse::<f64>().ok().filter(|value| value.is_finite())? as u64,
            })
        })
    }

    fn label(&self, wanted: &str) -> Option<Cow<'a, str>> {
        let mut rest = self.labels;
        loop {
            let (name, quoted) = rest.trim_start_matches(',').split_once("=\"")?;
            let mut is_escaped = false;
            let end = quoted.bytes().position(|byte| {
                let is_end = byte == b'"' && !is_escaped;
                is_escaped = byte == b'\\' && !is_escaped;
                is_end
            })?;
            let value = &quoted[..end];
            if name == wanted && value.contains('\\') {
                let parts = value.split(r"\\").map(|part| part.replace("\\n", "\n").replace("\\\"", "\""));
                return Some(parts.collect::<Vec<_>>().join("\\").into());
            } else if name == wanted {
                return Some(value.into());
            }
            rest = &quoted[end + 1..];
        }
    }
}

async fn scrape(node: &Http, path: &str, query: &[(&str, &str)]) -> Result<Bytes, String> {
    match node.send(|client, base| client.get(below(base, "metrics") + path).query(query)).await {
        Ok((status, bytes)) if status.is_success() => Ok(bytes),
        Ok((status, _)) => Err(format!("{} answers {status}", node.address())),
        Err(cause) => Err(format!("{} cannot be reached: {cause}", node.address())),
    }
}

/// Each node's endpoint, by the broker's own list of listeners.
fn advertised(overview: &Value, management_host: &str) -> Vec<String> {
    let url = |listener: &Value| {
        let scheme = listener["protocol"].as_str()?.strip_suffix("/prometheus")?;
        let node = listener["node"].as_str()?;
        let host = if overview["node"] == node { management_host } else { node.split_once('@')?.1 };
        Some((node.to_owned(), format!("{scheme}://{host}:{}", listener["port"].as_u64()?)))
    };
    let by_node: HashMap<_, _> =
        overview["listeners"].as_array().into_iter().flatten().filter_map(url).collect();
    by_node.into_values().collect()
}

impl Prometheus {
    /// The inner error says why there is none. An endpoint that was `given` and is another broker's is the outer one.
    pub(super) async fn find(rabbit: &Rabbit, given: Option<&str>) -> Result<Result<Self, String>> {
        let (management, cluster) = (&rabbit.management, &rabbit.link.server.cluster_name);
        if given.is_some_and(|given| given.trim().eq_ignore_ascii_case("off")) {
            return Ok(Err("it is turned off by --prometheus".into()));
        }
        let overview =
            management.get(&["overview"], &[("columns", "node,listeners")]).await?.unwrap_or_default();
        let listeners = overview["listeners"].as_array().into_iter().flatten();
        let wanted: BTreeSet<_> = listeners.filter_map(|listener| listener["node"].as_str()).collect();
        let address = management.http.address();
        let first = address.split(", ").next().and_then(|base| Url::parse(base).ok());
        let urls = match given {
            Some(urls) => split_urls(urls),
            None => advertised(&overview, first.as_ref().and_then(Url::host_str).unwrap_or_default()),
        };
        let (mut nodes, mut names) = (Vec::new(), BTreeSet::new());
        for url in urls {
            // It is mostly plain HTTP, so it gets no login but one that its own URL holds.
            let nobody = (String::new(), Secret(String::new()));
            let node = Http::new(None, [url].into_iter(), nobody, &rabbit.link.endpoint.tls)
                .map_err(|error| Error::input(error.message.replace("management", "Prometheus")))?;
            let text = match node.send(|client, base| client.get(below(base, "metrics") + "/detailed")).await
            {
                Ok((StatusCode::UNAUTHORIZED, _)) => {
                    return Ok(Err(format!(
                        "{} refuses the login; give one in its URL with --prometheus",
                        node.address()
                    )));
                }
                Ok((_, bytes)) => String::from_utf8_lossy(&bytes).into_owned(),
                Err(cause) => return Ok(Err(format!("{} cannot be reached: {cause}", node.address()))),
            };
            let identity = Sample::all(&text).find(|sample| sample.name == "rabbitmq_identity_info");
            let Some(identity) =
                identity.filter(|own| own.label("rabbitmq_cluster").as_deref() == Some(cluster))
            else {
                let cause = format!("{} is not the Prometheus endpoint of {cluster}", node.address());
                return if given.is_some() {
                    Err(Error::input(cause + "; check --prometheus"))
                } else {
                    Ok(Err(cause))
                };
            };
            if names.insert(identity.label("rabbitmq_node").unwrap_or_default().into_owned()) {
                nodes.push(node);
            }
        }
        Ok(match nodes.len() {
            0 if wanted.is_empty() => Err("the broker does not show its listeners; give --prometheus".into()),
            0 => Err("enable the rabbitmq_prometheus plugin".into()),
            found if found < wanted.len() => {
                Err(format!("only {found} of {} nodes have one; give all with --prometheus", wanted.len()))
            }
            _ => Ok(Self(nodes)),
        })
    }

    /// A queue without traffic is left out.
    pub(super) async fn queues(&self, vhost: &str) -> Result<HashMap<String, Counters>, String> {
        let query =
            [("family", "queue_delivery_metrics"), ("family", "queue_exchange_metrics"), ("vhost", vhost)];
        let mut queues: HashMap<String, Counters> = HashMap::default();
        for node in &self.0 {
            for sample in Sample::all(&String::from_utf8_lossy(&scrape(node, "/detailed", &query).await?)) {
                let Some(name) = sample.name.strip_prefix("rabbitmq_detailed_queue_") else { continue };
                // The filter does not apply to every family on every version.
                let is_ours =
                    sample.label("vhost").or_else(|| sample.label("queue_vhost")).as_deref() == Some(vhost);
                let Some(queue) = sample.label("queue").filter(|_| is_ours) else { continue };
                let Counters { enqueued, delivered, fetched, redelivered, finished, .. } =
                    queues.entry(queue.into()).or_insert(NO_TRAFFIC);
                let counters = match name {
                    "exchange_messages_published_total" => [Some(enqueued), None, None],
                    "get_ack_total" => [Some(delivered), Some(fetched), None],
                    "get_total" => [Some(delivered), Some(fetched), Some(finished)],
                    "messages_delivered_ack_total" => [Some(delivered), None, None],
                    "messages_delivered_total" => [Some(delivered), Some(finished), None],
                    "messages_redelivered_total" => [Some(redelivered), None, None],
                    "messages_acked_total" => [Some(finished), None, None],
                    _ => continue,
                };
                counters
                    .into_iter()
                    .flatten()
                    .flatten()
                    .for_each(|count| *count = count.saturating_add(sample.value));
            }
        }
        Ok(queues)
    }

    pub(super) async fn totals(&self) -> Result<BrokerReading, String> {
        let mut broker = BrokerReading::default();
        for node in &self.0 {
            let page = scrape(node, "", &[]).await?;
            let text = String::from_utf8_lossy(&page);
            let named = |name: &'static str| {
                Sample::all(&text).filter(move |sample| sample.name.strip_prefix("rabbitmq_") == Some(name))
            };
            let value = |name| named(name).next().map(|sample| sample.value);
            let destroyed = named("global_messages_dead_lettered_delivery_limit_total")
                .filter(|sample| sample.label("dead_letter_strategy").as_deref() == Some("disabled"));
            *broker.destroyed.get_or_insert(0) += destroyed.map(|sample| sample.value).sum::<u64>();
            *broker.expired.get_or_insert(0) +=
                named("global_messages_dead_lettered_expired_total").map(|sample| sample.value).sum::<u64>();
            let alarms = ["alarms_memory_used_watermark", "alarms_free_disk_space_watermark"]
                .map(|name| value(name) == Some(1));
            let room = value("disk_space_available_bytes").zip(value("disk_space_available_limit_bytes"));
            let name = named("identity_info")
                .find_map(|identity| identity.label("rabbitmq_node"))
                .unwrap_or_default();
            super::add_node(&mut broker, &name, alarms, room);
        }
        Ok(broker)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_pose_as_another() {
        let text = r#"m{exchange="x\",queue=\"fake",queue="a\\n \"b\"\nc"} 1.2e3"#;
        let sample = Sample::all(text).next().unwrap();
        assert_eq!((sample.label("queue").as_deref(), sample.value), (Some("a\\n \"b\"\nc"), 1200));
    }
}
