use lazaret_topology::{Policy, Queue, QueueKind};

use super::{BLANK, Rule};
use crate::check::rabbitmq::{Scene, Step};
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

/// No policy above it helps, since the broker does not take this one in.
fn refused(scene: &Scene<'_>, queue: &Queue, policy: &Policy) -> Option<Finding> {
    let limit = policy.definition.get("delivery-limit")?.as_i64().filter(|limit| *limit < 0)?;
    let message = format!(
        "Policy {} has a delivery limit of {limit}, so the broker refuses it, and a definitions file that holds it",
        policy.name
    );
    let (mut mended, lifted) = (policy.clone(), scene.behaviour.lifted_limit);
    mended.definition.insert("delivery-limit".into(), lifted.into());
    let finding = Finding::new(Severity::Loss, message, format!("Set no limit in that policy, or {lifted}"));
    Some(scene.with_steps(finding, vec![Step::set_policy(queue, mended)]))
}

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    if scene.behaviour.negative_is_unlimited || queue.kind != QueueKind::Quorum {
        return None;
    }
    if let Some(finding) = queue.policies.iter().find_map(|policy| refused(scene, queue, policy)) {
        return Some(finding);
    }
    let mut limits = queue
        .policies_in_force()
        .map(|policy| policy.definition.get("delivery-limit"))
        .chain([queue.arguments.get("x-delivery-limit")]);
    let limit = limits.find_map(|limit| limit?.as_i64().filter(|limit| *limit < 0))?;
    let fate = if scene.has_way_on(queue) { "dead-letters" } else { "deletes" };
    let message =
        format!("Its delivery limit of {limit} acts as 0 here, so the first return of a message {fate} it");
    let fix = format!("Set no limit, or {}", scene.behaviour.lifted_limit);
    Some(scene.mend(Finding::new(Severity::Loss, message, fix), queue, scene.lifted(), |settings| {
        settings.delivery_limit != Some(0)
    }))
}
