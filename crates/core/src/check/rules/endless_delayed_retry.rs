use lazaret_topology::Queue;

use super::{BLANK, Rule};
use crate::check::rabbitmq::Scene;
use crate::check::{Finding, Severity};
use crate::text::span;

pub(super) const RULE: Rule = Rule {
    name: "endless-delayed-retry",
    summary: "Delayed retry slows a loop down and does not end it",
    explanation: "From 4.3 a quorum queue can delay a returned message. The delay grows, and the limit comes nearer, only with returns
that count. A nacked message is retried at the shortest delay for ever, slowly enough to go unnoticed. With no limit,
so is any other. Versions before 4.3 ignore the arguments and refuse the policy.

**Fix.** Keep a delivery limit, and return with `basic.reject` or through `lazaret guard`.",
    rabbitmq: Some(check),
    ..BLANK
};

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    let settings = &queue.settings;
    let is_asked = queue.arguments.contains_key("x-delayed-retry-type")
        || queue.policies.first().is_some_and(|policy| policy.definition.contains_key("delayed-retry-type"));
    let (message, fix) = match settings.uncounted_retry_delay {
        _ if is_asked && !scene.behaviour.delayed_retry => (
            "This version has no delayed retry, so a failed message comes back at once".into(),
            "Retry through a wait queue, or through `lazaret guard`",
        ),
        _ if settings.delays_retries && settings.delivery_limit.is_none() => (
            "It delays retries and has no delivery limit, so a failing message is retried for ever".into(),
            "Set a delivery-limit, with a dead-letter queue",
        ),
        delay => (
            format!(
                "A message that is nacked is retried every {} for ever: the delay does not grow, and the limit is never reached",
                span(delay?)
            ),
            "Return with basic.reject, or put `lazaret guard` before the consumers",
        ),
    };
    Some(Finding::new(Severity::Advice, message, fix))
}
