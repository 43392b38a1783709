use std::collections::BTreeSet;

use lazaret_topology::Queue;

use super::{BLANK, Rule};
use crate::check::rabbitmq::Scene;
use crate::check::{Finding, Severity};
use crate::text::some_of;

pub(super) const RULE: Rule = Rule {
    name: "ambiguous-policies",
    summary: "Two policies of equal priority match a queue",
    explanation: "Only one policy applies to a queue, and among equals the broker's choice is not defined. It can change at a restart,
and take the dead-letter exchange with it. Other findings assume the one that a live broker reports, or the first in a file.

**Fix.** Give them different priorities, and put every key that the queue needs into the higher one.",
    rabbitmq: Some(check),
    ..BLANK
};

fn check(_: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    let (first, others) = queue.policies.split_first()?;
    let rival = others
        .iter()
        .find(|other| other.priority == first.priority && other.definition != first.definition)?;
    let keys = first.definition.keys().chain(rival.definition.keys());
    let differing: BTreeSet<_> =
        keys.filter(|key| first.definition.get(*key) != rival.definition.get(*key)).collect();
    let message = format!(
        "Policies {} and {} both match it at priority {}, so it is not defined which applies. They differ in {}",
        first.name,
        rival.name,
        first.priority,
        some_of(differing, 10)
    );
    Some(Finding::new(
        Severity::Advice,
        message,
        "Raise the priority of the one that is meant, and give it every key that the queue needs",
    ))
}
