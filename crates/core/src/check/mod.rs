//! Finds the settings that lose or loop messages.

pub mod activemq;
mod finding;
pub mod rabbitmq;
mod rules;
mod source;

pub use finding::{Acceptance, Accepted, Finding, Place, Report, Severity};
pub use rabbitmq::policy_command;
pub use rules::{RULES, Rule, find_rule};
pub use source::{Edit, Placeholders, SourceFile};
