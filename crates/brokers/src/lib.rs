//! Message brokers behind one interface, so that capture and replay are written once.

mod activemq;
mod auditing;
mod http;
mod rabbitmq;
mod reading;
mod sending;
mod sensing;

use std::sync::Arc;

use async_trait::async_trait;
pub use auditing::{Configuration, Counted, Probed, Tuner, Undoing};
pub use http::{http_client, root_cause};
use lazaret_core::replay::Activity;
use lazaret_core::{Error, Result, Source};
use lazaret_topology::Role;
pub use rabbitmq::guarding;
pub use reading::{
    Arrival, Change, PeekRequest, Peeked, Purpose, ReadPlan, Reader, Shortfall, WIDEST_WINDOW,
};
pub use sending::{Courier, Errand, Outcome, Room, Route};
pub use sensing::{Sensor, SensorOptions, locate};
use serde::Serialize;

#[derive(Debug, Clone, Serialize)]
pub struct QueueReport {
    pub name: String,
    pub vhost: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub role: Role,
    /// `None` where the broker would not say.
    pub depth: Option<u64>,
    pub consumers: Option<u64>,
    pub delivery_limit: Option<u64>,
    pub protected: bool,
    pub safe_to_read: bool,
    /// What a read could cost, if it is not safe.
    pub risk: Option<String>,
    pub warnings: Vec<String>,
}

/// Where `demo` staged its incident.
#[derive(Debug, Clone, Serialize)]
pub struct Demo {
    pub vhost: Option<String>,
    pub queue: String,
    pub staged: u64,
}

#[async_trait]
pub trait Broker: Send + Sync {
    /// Product, version, address and vhost, without the login.
    fn describe(&self) -> String;

    fn source(&self, queue: &str) -> Source;

    /// What Lazaret cannot know about this broker.
    fn caveats(&self) -> Vec<String>;

    async fn queues(&self) -> Result<Vec<QueueReport>>;

    /// Works out how `queue` can be read without loss, or refuses. Changes nothing.
    async fn plan_read(&self, queue: &str, purpose: Purpose<'_>) -> Result<ReadPlan>;

    /// For a queue that counts consumers. False if they have left, which may take a moment to tell.
    async fn keeps_consumers(&self, _queue: &str) -> Result<bool> {
        Ok(true)
    }

    /// `None` if the queue is not protected. Refuses unless it is empty.
    async fn plan_unprotect(&self, queue: &str) -> Result<Option<Change>>;

    /// Returns only once the change is confirmed to be in force.
    async fn apply(&self, change: &Change) -> Result<()>;

    /// Shows messages to `on_message` until it returns false, and gives back all that it fetched.
    /// Returns the queue's depth afterwards, if that is known.
    async fn peek(
        &self,
        plan: &ReadPlan,
        request: PeekRequest,
        on_message: &mut (dyn FnMut(Peeked) -> Result<bool> + Send),
    ) -> Result<Option<u64>>;

    /// Refuses while another capture holds the queue.
    async fn reader(&self, plan: &ReadPlan, follow: bool) -> Result<Box<dyn Reader>>;

    async fn courier(&self, errand: Errand) -> Result<Box<dyn Courier>>;

    /// Ready messages, and 0 if there is no such queue. `None` if it may hold some, and the broker does not say.
    async fn depth(&self, queue: &str) -> Result<Option<u64>>;

    /// `None` if there is no such queue.
    async fn room(&self, queue: &str) -> Result<Option<Room>>;

    /// `None` if the broker keeps no statistics. `waits` are the wait queues on its failure path.
    async fn activity(&self, queue: &str, waits: &[String]) -> Result<Option<Activity>>;

    /// For [`Activity::first_held`], on a broker whose counters do not show a consumer's retries.
    async fn first_replayed(&self, _queue: &str) -> Result<Option<u64>> {
        Ok(None)
    }

    /// All that `check` judges. Reads no message.
    async fn configuration(&self, all_vhosts: bool) -> Result<Configuration>;

    fn tuner(&self) -> Option<&dyn Tuner>;

    async fn sensor(&self, options: &SensorOptions) -> Result<Box<dyn Sensor>>;

    /// What [`Broker::stage_demo`] would make.
    fn describe_demo(&self) -> String;

    async fn stage_demo(&self) -> Result<Demo>;

    /// Says goodbye, so that the broker logs no warning.
    async fn close(&self);
}

fn invalid_url(cause: impl std::fmt::Display) -> Error {
    Error::input(format!(
        "the broker URL cannot be used: {cause}; write it as amqp://user:password@host:5672/vhost, or for ActiveMQ tcp://user:password@host:61616"
    ))
}

pub async fn connect(url: &str, management: Option<&str>) -> Result<Arc<dyn Broker>> {
    Ok(match lazaret_openwire::Endpoint::is_meant_by(url) {
        true => Arc::new(activemq::ActiveMq::connect(url.parse().map_err(invalid_url)?, management).await?),
        false => Arc::new(rabbitmq::Rabbit::connect(url.parse().map_err(invalid_url)?, management).await?),
    })
}

fn explain_net(cause: &lazaret_net::Error, address: &str) -> Error {
    Error::unavailable(match cause {
        lazaret_net::Error::Unreachable(_) => {
            format!("{cause}; check the host and port in --broker, and that the broker is up")
        }
        lazaret_net::Error::Tls(_) => format!(
            "{cause}; check that the port takes TLS, and the cacertfile, certfile and keyfile options"
        ),
        _ => format!("{cause} ({address})"),
    })
}
