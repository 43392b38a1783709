use lazaret_topology::{Queue, Role};

use super::{BLANK, Rule};
use crate::check::rabbitmq::Scene;
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "dlq-delivery-limit",
    severities: &[Severity::Loss, Severity::Advice],
    summary: "A quorum dead-letter queue has a delivery limit",
    explanation: r#"Since 4.0 every quorum queue has a limit, 20 unless one is set. On a dead-letter queue, looking spends it.

- Up to 4.2 each look counts, so the 21st "Get messages" destroys a message.
- From 4.3 a message brings its count along. One that died by a limit arrives over this queue's, and the first look
  destroys it. That holds for dead letters from before the upgrade too.

It is advice where the queue dead-letters onward, so that a look moves messages and destroys none.

**Fix.** From 4.3, set `delivery-limit` to -1. Before that, set it to 1,000,000: no limit at all piles up segment files
and lets a look reorder the queue, and 3.x takes -1 for 0. Or use a classic queue, which has no limit. The lowest limit
wins, so no policy lifts one that an argument or an operator policy sets."#,
    rabbitmq: Some(check),
    ..BLANK
};

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    let limit = queue
        .settings
        .delivery_limit
        .filter(|limit| queue.role == Role::DeadLetter && !scene.reach.is_safe(Some(*limit)))?;
    let severity = if scene.has_way_on(queue) { Severity::Advice } else { Severity::Loss };
    let highest = scene.flows.sources(queue).filter_map(|source| source.settings.delivery_limit).max();
    let fate = if severity == Severity::Loss { "destroys" } else { "moves on" };
    let when = match highest {
        Some(highest) if scene.behaviour.carried_count_spends && highest >= limit => format!(
            "Messages that died by their own limit arrive over it, and the first look at the queue {fate} them"
        ),
        _ if scene.behaviour.nack_counts => {
            format!("Every look at the queue counts, and look {} {fate} a message", limit + 1)
        }
        _ => format!(
            "Failures that a message brings along count, as does each read that is rejected or cut off, and number {} {fate} it",
            limit + 1
        ),
    };
    let lifted = match scene.behaviour.lifted_limit {
        ..0 => "Take the limit off with delivery-limit -1".into(),
        high => format!("Raise delivery-limit to {high}"),
    };
    let message = format!("This dead-letter queue has a delivery limit of {limit}. {when}");
    let finding = Finding::new(severity, message, format!("{lifted}, or use a classic queue"));
    Some(scene.mend_dead_letter_queue(finding, queue, scene.lifted(), |settings| {
        scene.reach.is_safe(settings.delivery_limit)
    }))
}
