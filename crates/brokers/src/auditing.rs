//! A broker's settings: reading them, mending them, and measuring what they do.

use async_trait::async_trait;
use lazaret_core::Result;
use lazaret_core::check::activemq::Setup;
use lazaret_core::check::rabbitmq::{Step, Vhost};
use lazaret_topology::{Behaviour, Policy, Version};
use serde::Serialize;

pub enum Configuration {
    RabbitMq {
        version: Version,
        vhosts: Vec<Vhost>,
        /// Vhosts that were asked for and could not be read, each with the reason.
        hidden: Vec<String>,
        unjudged: Vec<String>,
    },
    ActiveMq(Box<Setup>),
}

/// Takes a fix back.
#[derive(Debug, Default)]
pub struct Undoing {
    /// By name, what to put back. `None` deletes the policy.
    pub policies: Vec<(String, Option<Policy>)>,
    pub(crate) queues: Vec<String>,
}

/// Whether each way to return a message spends its budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Counted {
    pub nack: bool,
    pub reject: bool,
    pub close: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Probed {
    pub counts: Counted,
    pub peek_drops_over_limit: bool,
}

impl From<Behaviour> for Probed {
    fn from(behaviour: Behaviour) -> Self {
        Self {
            counts: Counted { nack: behaviour.nack_counts, reject: true, close: true },
            peek_drops_over_limit: behaviour.carried_count_spends,
        }
    }
}

/// What only RabbitMQ offers, whose settings can change while it runs.
#[async_trait]
pub trait Tuner: Send + Sync {
    fn version(&self) -> Version;

    /// Refuses if the user may not write policies.
    fn check_rights(&self) -> Result<()>;

    async fn take_step(&self, step: &Step) -> Result<()>;

    /// Waits until each queue reports its new settings, and gives those that never did.
    async fn unconfirmed(&self, steps: &[Step]) -> Result<Vec<String>>;

    /// Refuses if that would expose messages, or if the policies have changed since.
    async fn plan_undo(&self, steps: &[Step]) -> Result<Undoing>;

    async fn undo(&self, undoing: &Undoing) -> Result<()>;

    /// Works on queues whose names start with `scratch`. May be dropped at any point.
    async fn probe(&self, scratch: &str) -> Result<Probed>;

    async fn remove_scratch(&self, scratch: &str) -> Result<()>;
}
