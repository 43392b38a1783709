//! Jolokia. Only reads are ever sent.

use std::collections::BTreeMap;

use lazaret_core::{Error, Result};
use lazaret_net::Node;
use lazaret_openwire::Endpoint;
use serde_json::{Value, json};

use crate::http::Http;

const DOMAIN: &str = "org.apache.activemq";
const QUEUE_ATTRIBUTES: [&str; 9] = [
    "Name",
    "QueueSize",
    "ConsumerCount",
    "DLQ",
    "DequeueCount",
    "DispatchCount",
    "InFlightCount",
    "ExpiredCount",
    "MemoryLimit",
];

/// One queue's attributes.
pub(super) struct Figures(pub(super) Value);

impl Figures {
    /// Jolokia 2 can be set to write a long as a string.
    pub(super) fn count(&self, attribute: &str) -> Option<u64> {
        let value = &self.0[attribute];
        value.as_i64().or_else(|| value.as_str()?.parse().ok()).map(|count| count.max(0) as u64)
    }
}

pub(super) struct Jolokia {
    http: Http,
    /// The broker's MBean, whose keys start those of its queues.
    pub(super) broker: String,
    /// Each queue's MBean, in whose name the broker has replaced some characters.
    beans: tokio::sync::Mutex<BTreeMap<String, String>>,
}

impl Jolokia {
    /// Checks that it belongs to the broker with `broker_id`.
    pub(super) async fn connect(endpoint: &Endpoint, urls: Option<&str>, broker_id: &str) -> Result<Self> {
        let usual = |node: &Node| format!("http://{}", Node { port: 8161, ..node.clone() });
        // The login of a TLS connection is not sent in the clear to a port that the user never named.
        let usual = endpoint.nodes.iter().filter(|_| !endpoint.secure).map(usual);
        if urls.is_none() && endpoint.secure {
            return Err(Error::unavailable("over TLS it is used only when --management gives its URL"));
        }
        let http = Http::new(urls, usual, (endpoint.user.clone(), endpoint.password.clone()), &endpoint.tls)?;
        let mut jolokia = Self { http, broker: String::new(), beans: Default::default() };
        let brokers = jolokia.read(&format!("{DOMAIN}:type=Broker,brokerName=*"), &["BrokerId"]).await?;
        let own =
            brokers.as_object().into_iter().flatten().find(|(_, broker)| broker["BrokerId"] == broker_id);
        let foreign = || {
            Error::input(format!(
                "the Jolokia at {} does not show this broker; give its own with --management",
                jolokia.http.address()
            ))
        };
        jolokia.broker = own.ok_or_else(foreign)?.0.clone();
        Ok(jolokia)
    }

    /// Null if there is no such MBean.
    pub(super) async fn read(&self, bean: &str, attributes: &[&str]) -> Result<Value> {
        let request = json!({ "type": "read", "mbean": bean, "attribute": attributes });
        // The stock policy refuses GET, and any request without an origin.
        let build = |client: &reqwest::Client, base: &str| {
            let url = if base.matches('/').count() > 2 {
                format!("{base}/")
            } else {
                format!("{base}/api/jolokia/")
            };
            client.post(url).header("Origin", "http://localhost").json(&request)
        };
        let failed = |what: String| {
            Error::unavailable(format!("Jolokia at {} {what}; check --management", self.http.address()))
        };
        let (status, bytes) =
            self.http.send(build).await.map_err(|cause| failed(format!("cannot be reached ({cause})")))?;
        let mut answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        // A refusal arrives as HTTP 200, with its real status in the body.
        match answer["status"].as_u64().unwrap_or(if status.is_success() {
            0
        } else {
            status.as_u16().into()
        }) {
            200 => Ok(answer["value"].take()),
            404 if answer["error_type"].as_str().is_some_and(|kind| kind.contains("InstanceNotFound")) => {
                Ok(Value::Null)
            }
            status @ (401 | 403) => Err(failed(format!(
                "refused user {:?} ({status} {})",
                self.http.user,
                answer["error"].as_str().unwrap_or("no reason given")
            ))),
            _ => Err(failed(format!(
                "gave no usable answer ({status} {})",
                answer["error"].as_str().unwrap_or("not Jolokia's JSON")
            ))),
        }
    }

    pub(super) async fn queues(&self) -> Result<BTreeMap<String, Figures>> {
        let found = self
            .read(&format!("{},destinationType=Queue,destinationName=*", self.broker), &QUEUE_ATTRIBUTES)
            .await?;
        let (mut queues, mut beans) = (BTreeMap::new(), self.beans.lock().await);
        for (bean, figures) in found.as_object().into_iter().flatten() {
            let Some(name) = figures["Name"].as_str() else { continue };
            beans.insert(name.into(), bean.clone());
            queues.insert(name.into(), Figures(figures.clone()));
        }
        Ok(queues)
    }

    pub(super) async fn queue(&self, name: &str) -> Result<Option<Figures>> {
        let known = self.beans.lock().await.get(name).cloned();
        match known {
            Some(bean) => {
                Ok(Some(self.read(&bean, &QUEUE_ATTRIBUTES).await?).filter(Value::is_object).map(Figures))
            }
            None => Ok(self.queues().await?.remove(name)),
        }
    }

    /// Messages that wait in the scheduler, where the redelivery plugin keeps them between rounds.
    pub(super) async fn scheduled(&self) -> Result<u64> {
        let scheduler = self
            .read(
                &format!("{},service=JobScheduler,name=JMS", self.broker),
                &["ScheduledMessageCount", "DelayedMessageCount"],
            )
            .await?;
        Ok(Figures(scheduler).count("ScheduledMessageCount").unwrap_or(0))
    }
}
