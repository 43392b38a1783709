//! What the harness itself does on a broker.

mod activemq;
mod rabbitmq;

pub(super) use rabbitmq::Rabbit;

use super::order::{Form, Order};

pub(super) struct Queues {
    pub(super) work: String,
    pub(super) dead: String,
    /// For RabbitMQ, as are the next.
    pub(super) is_quorum: bool,
    pub(super) is_dead_quorum: bool,
    pub(super) route: Route,
}

/// How `work` dead-letters into `dead`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Absent,
    /// RabbitMQ's default.
    AtMostOnce,
    /// For a quorum queue only.
    AtLeastOnce,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Resource {
    Memory,
    Disk,
}

pub(super) trait Site: Send + Sync {
    fn address(&self) -> String;

    /// For a client that reaches the broker by way of `address`.
    fn url(&self, address: &str) -> String;

    fn management(&self) -> String;

    fn is_rabbitmq(&self) -> bool;

    /// Makes those that are missing.
    fn declare(&self, queues: &Queues);

    /// Returns once they are on the broker's disk. With an `origin`, they are as if they had died there.
    fn stage(&self, queue: &str, origin: Option<&str>, orders: &[Order]);

    /// What [`Site::stage`] sends.
    fn form(&self, order: Order, origin: Option<&str>, is_edited: bool) -> Form;

    /// All that a queue holds. RabbitMQ's is then empty.
    fn read(&self, queue: &str) -> Vec<Form>;

    /// Takes the first message away.
    fn steal(&self, queue: &str) -> Form;

    fn delete(&self, queue: &str);

    /// As `kill -9`.
    fn kill(&mut self);

    fn boot(&mut self);

    /// The broker is short of `resource` while `meanwhile` runs.
    fn starve(&self, resource: Resource, meanwhile: &dyn Fn());
}
