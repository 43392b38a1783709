//! One RabbitMQ vhost as data: its queues and their effective settings, where messages go, what each
//! queue is for, and what each broker version does. No I/O.

mod behaviour;
mod budget;
mod definitions;
mod exchanges;
mod flows;
mod model;
mod overlaps;
mod own;
mod policy;
mod roles;
mod routing;
mod settings;
mod topic;

pub use behaviour::{Behaviour, Version};
pub use budget::{Budget, Counts, Fate, Reach};
pub use definitions::{Arguments, Binding, Definitions, ExchangeSpec, Policy, QueueKind, QueueSpec};
pub use flows::{Flow, Flows, Key};
pub use model::{Queue, Topology};
pub use own::{Layer, OWN_PREFIX, is_own, own_name};
pub use policy::{exact_pattern, is_readable_pattern};
pub use roles::{Role, is_named_dead, named_after};
pub use routing::{Destinations, Headers, NoHeaders};
pub use settings::{Overflow, Settings};

#[cfg(test)]
mod tests;
