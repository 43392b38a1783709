use lazaret_topology::{Queue, Role};

use super::{BLANK, Rule};
use crate::check::Placeholders;
use crate::check::rabbitmq::{Scene, automatic_cause};
use crate::check::{Finding, Severity};
use crate::text::some_of;

pub(super) const RULE: Rule = Rule {
    name: "dead-letter-unroutable",
    severities: &[Severity::Loss, Severity::Loop],
    summary: "Dead letters have nowhere to go",
    explanation: "The dead-letter exchange does not exist, or none of its bindings matches. The broker accepts both, and drops the
message without a word. With no `dead-letter-routing-key` a message keeps its own key, so each key that the queue is
bound with must lead somewhere, and so must the way back from a wait queue.

With at-least-once dead-lettering it is a loop: the queue keeps the messages, tries again every three minutes, and fills.

A definitions file shows only what it holds. If your application declares the exchange, check the live broker.

**Fix.** Declare the exchange and bind a queue to it, or give it an alternate exchange.",
    rabbitmq: Some(check),
    ..BLANK
};

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    let exchange = queue.settings.dead_letter_exchange.as_deref()?;
    // A catch-all policy gives a dead-letter queue a route that nothing ever takes.
    if queue.role == Role::DeadLetter && automatic_cause(scene, queue).is_none() {
        return None;
    }
    if scene.flows.leaving(queue).any(|flow| flow.is_open) {
        scene.cannot_judge(
            "whether every dead letter is routed, as that depends on its own key or headers",
            queue,
        );
    }
    let lost: Vec<_> =
        scene.flows.leaving(queue).filter(|flow| flow.is_lost()).map(|flow| flow.key.text).collect();
    if lost.first().into_iter().chain([&exchange]).any(|name| Placeholders::is_open(name)) && !lost.is_empty()
    {
        scene.cannot_judge(
            "dead-letter routes with a placeholder; give its value with --set NAME=VALUE",
            queue,
        );
        return None;
    }
    let keys = some_of(lost.iter().map(|key| format!("{key:?}")), 5);
    let target = if queue.role == Role::Wait { "its work queue" } else { "a dead-letter queue" };
    let (fault, fix) = match exchange {
        _ if lost.is_empty() => return None,
        "" => (
            format!(
                "It dead-letters through the default exchange under the key {keys}, and no queue has that name"
            ),
            format!("Set its dead-letter-routing-key to the name of {target}, or declare the queue"),
        ),
        _ if !scene.topology.has_exchange(exchange) => (
            format!("Its dead-letter exchange {exchange} does not exist"),
            format!("Declare exchange {exchange}, and bind {target} to it for the key {keys}"),
        ),
        _ => (
            format!("No binding of its dead-letter exchange {exchange} leads to a queue for the key {keys}"),
            format!("Bind {target} to {exchange} for the key {keys}"),
        ),
    };
    let (severity, fate) = match queue.settings.at_least_once {
        true => (Severity::Loop, "stays in it and is tried again for ever"),
        false => (Severity::Loss, "is dropped"),
    };
    Some(Finding::new(
        severity,
        format!("{fault}, so a message that is rejected, expires or passes a limit {fate}"),
        fix,
    ))
}
