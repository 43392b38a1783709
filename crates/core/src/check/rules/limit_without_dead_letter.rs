use lazaret_topology::{Layer, Queue, Role, own_name};
use serde_json::json;

use super::{BLANK, Rule};
use crate::check::rabbitmq::{Scene, Step};
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "limit-without-dead-letter",
    severities: &[Severity::Loss, Severity::Advice],
    summary: "A quorum queue drops messages at its delivery limit",
    explanation: "With no dead-letter exchange, a message that fails once more than the limit is deleted, and nothing says which. The
limit is 20 from 4.0 on, even where nobody set one. A consumer that crashes spends it for every message it had fetched.

It is advice for an NServiceBus queue with that framework's own limit, which parks a message long before.

**Fix.** Give the queue a dead-letter queue that has no limit of its own.",
    rabbitmq: Some(check),
    ..BLANK
};

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    let limit = Scene::work_limit(queue).filter(|_| queue.settings.dead_letter_exchange.is_none())?;
    let is_parked_first = scene.is_frameworks(queue) && scene.reach.is_safe(Some(limit));
    let severity = if is_parked_first { Severity::Advice } else { Severity::Loss };
    let message = format!(
        "It has a delivery limit of {limit} and no dead-letter exchange, so a message is deleted at failed delivery {}",
        limit + 1
    );
    let target = dead_letter_queue(scene, queue);
    let arguments = json!({ "x-queue-type": "quorum", "x-delivery-limit": scene.behaviour.lifted_limit });
    let is_new = scene.topology.queue(&target).is_none();
    let mut fix = match is_new {
        true => format!("Declare queue {target} with {arguments}, and dead-letter into it"),
        false => format!("Dead-letter into {target}"),
    };
    if queue.settings.message_ttl.is_some()
        || (queue.settings.has_length_limit() && !queue.settings.may_refuse())
    {
        fix += ". What expires or overflows will then go there too";
    }
    let keys = json!({ "dead-letter-exchange": "", "dead-letter-routing-key": target });
    let mut finding =
        scene.mend(Finding::new(severity, message, fix), queue, (Layer::Route, keys), |settings| {
            settings.dead_letter_key.as_ref() == Some(&target)
        });
    if is_new && !finding.steps.is_empty() {
        finding.steps.insert(0, Step::Declare { queue: target, arguments: arguments.as_object()?.clone() });
    }
    Some(finding)
}

/// The usual name, unless that is too long or somebody's work.
fn dead_letter_queue(scene: &Scene<'_>, queue: &Queue) -> String {
    let usual = format!("{}.dlq", queue.name);
    let is_free = scene.topology.queue(&usual).is_none_or(|taken| taken.role == Role::DeadLetter);
    if is_free && usual.len() <= 255 { usual } else { own_name("dlq", &queue.name) }
}
