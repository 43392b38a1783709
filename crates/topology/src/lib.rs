//! One RabbitMQ vhost as data: its queues and their effective settings, where messages go, what each
//! queue is for, and what each broker version does. No I/O.

mod behaviour;
mod budget;
mod definitions;
mod model;
mod policy;
mod roles;
mod routing;
mod settings;

pub use behaviour::{Behaviour, Version};
pub use budget::{Budget, Counts, Fate};
pub use definitions::{Arguments, Binding, Definitions, ExchangeSpec, Policy, QueueKind, QueueSpec};
pub use model::{Queue, Topology};
pub use policy::exact_pattern;
pub use roles::{OWN_PREFIX, Role, is_named_dead};
pub use routing::{Destinations, Headers, NoHeaders};
pub use settings::{Overflow, Settings};

#[cfg(test)]
mod tests;
