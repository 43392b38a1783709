use lazaret_topology::{Layer, Overflow, Queue, Role, Settings};
use serde_json::{Value, json};

use super::{BLANK, Rule};
use crate::check::rabbitmq::Scene;
use crate::check::{Finding, Severity};
use crate::text::{byte_size, counted, span};

pub(super) const RULE: Rule = Rule {
    name: "dlq-discards",
    severities: &[Severity::Loss],
    summary: "A dead-letter queue throws its own messages away",
    explanation: "A TTL or a length limit deletes dead letters unless the queue dead-letters onward. `expires` deletes the whole queue
once it has gone unused for that long, and dead-letters nothing; a queue that nobody reads is always unused. The usual
cause is a catch-all policy that was meant for work queues.

With `reject-publish`, a full queue refuses new dead letters, which are lost unless their queue dead-letters at least
once. A quorum queue can also grow far past such a limit, so do not count on it as a bound.

**Fix.** Take these settings off the queue, and keep it short with `lazaret capture --follow`.",
    rabbitmq: Some(check),
    ..BLANK
};

fn losses(scene: &Scene<'_>, queue: &Queue, settings: &Settings) -> Vec<String> {
    let is_end = !scene.has_way_on(queue);
    let bound =
        settings.max_length.map(|most| counted(most, "message")).or(settings.max_bytes.map(byte_size));
    let is_held = |source: &Queue| source.settings.at_least_once;
    let overflow = bound.and_then(|bound| match settings.overflow {
        Overflow::DropHead => is_end.then(|| format!("drops its oldest dead letters beyond {bound}")),
        Overflow::RejectPublish => (!scene.flows.sources(queue).all(is_held))
            .then(|| format!("can refuse, and so lose, new dead letters beyond {bound}")),
    });
    let ttl = settings
        .message_ttl
        .filter(|_| is_end)
        .map(|ttl| format!("deletes each dead letter after {}", span(ttl)));
    let expiry = settings
        .expires
        .map(|unused| format!("is deleted with all that it holds after {} without a reader", span(unused)));
    [ttl, overflow, expiry].into_iter().flatten().collect()
}

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    let found = (queue.role == Role::DeadLetter)
        .then(|| losses(scene, queue, &queue.settings))
        .filter(|found| !found.is_empty())?;
    let message = format!("This dead-letter queue {}", found.join(", and "));
    let mut keys = json!({ "expires": null, "max-length": null, "max-length-bytes": null });
    let fix = if scene.has_way_on(queue) {
        "Take the expiry and length limit off it"
    } else {
        keys["message-ttl"] = Value::Null;
        "Take the TTL, expiry and length limit off it"
    };
    let finding = Finding::new(Severity::Loss, message, fix);
    Some(scene.mend_dead_letter_queue(finding, queue, (Layer::Keep, keys), |settings| {
        losses(scene, queue, settings).is_empty()
    }))
}
