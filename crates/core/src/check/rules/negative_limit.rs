use lazaret_topology::{Queue, QueueKind};

use super::{BLANK, Rule};
use crate::check::rabbitmq::Scene;
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "negative-limit",
    severities: &[Severity::Loss],
    summary: "A delivery limit of -1 acts as 0 before 4.0",
    explanation: "From 4.0, -1 means no limit. 3.x accepts it as an argument and treats it as 0, so the first return of a message ends
it, even a look in the management UI. It refuses a policy with -1, and so a definitions file that holds one.

**Fix.** Set no limit, which 3.x takes for none, or 1,000,000, which means the same after an upgrade.",
    rabbitmq: Some(check),
    ..BLANK
};

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    let mut limits = queue
        .policies_in_force()
        .map(|policy| policy.definition.get("delivery-limit"))
        .chain([queue.arguments.get("x-delivery-limit")]);
    let limit = limits.find_map(|limit| limit?.as_i64().filter(|limit| *limit < 0))?;
    if scene.behaviour.negative_is_unlimited || queue.kind != QueueKind::Quorum {
        return None;
    }
    let fate = if scene.has_way_on(queue) { "dead-letters" } else { "deletes" };
    let message =
        format!("Its delivery limit of {limit} acts as 0 here, so the first return of a message {fate} it");
    let fix = format!("Set no limit, or {}", scene.behaviour.lifted_limit);
    Some(scene.mend(Finding::new(Severity::Loss, message, fix), queue, scene.lifted(), |settings| {
        settings.delivery_limit != Some(0)
    }))
}
