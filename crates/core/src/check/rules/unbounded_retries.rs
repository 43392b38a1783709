use lazaret_topology::{Flow, Queue, QueueKind, Role};

use super::{BLANK, Rule};
use crate::check::rabbitmq::Scene;
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "unbounded-retries",
    summary: "Nothing on the broker bounds the retries of a failing message",
    explanation: "Classic queues have no delivery limit, and quorum queues have none by default before 4.0. Nor does the broker count
laps through a wait queue. A message that always fails then circles until somebody removes it, unless the consumer
counts for itself.

**Fix.** Use a quorum queue with a limit and a dead-letter queue, or put `lazaret guard` before the consumers. For a
wait loop, have the consumer read the count in `x-death` and park the message after some laps.",
    rabbitmq: Some(check),
    ..BLANK
};

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    if queue.role != Role::Work
        || queue.exclusive
        || queue.settings.delays_retries
        || scene.is_frameworks(queue)
    {
        return None;
    }
    let is_wait = |name: &&str| scene.topology.queue(name).is_some_and(|target| target.role == Role::Wait);
    let only_waits = |flow: &Flow<'_>| {
        flow.to.queues.first().filter(|_| flow.to.queues.iter().all(is_wait)).map(|name| (*name).to_owned())
    };
    let (message, fix) = match scene.flows.leaving(queue).find_map(only_waits) {
        Some(wait) => (
            format!(
                "A rejected message comes back through {wait} for ever, unless the consumer counts its laps"
            ),
            "Have the consumer park a message after some laps, by the count in x-death",
        ),
        None if queue.settings.delivery_limit.is_some() => return None,
        None if queue.kind == QueueKind::Quorum => (
            "It has no delivery limit, so a message that is requeued comes back for ever".into(),
            "Set a delivery-limit, with a dead-letter queue",
        ),
        None => (
            "A classic queue has no delivery limit, so a message that is requeued comes back for ever".into(),
            "Put `lazaret guard` before the consumers, or use a quorum queue with a limit and a dead-letter queue",
        ),
    };
    Some(Finding::new(Severity::Advice, message, fix))
}
