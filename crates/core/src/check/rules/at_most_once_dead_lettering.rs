use lazaret_topology::{Layer, Queue, QueueKind};
use serde_json::json;

use super::{BLANK, Rule};
use crate::check::rabbitmq::Scene;
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "at-most-once-dead-lettering",
    summary: "A dead letter is lost if its target is away at that moment",
    explanation: "By default a queue forgets a message as it dead-letters it, and nothing confirms the arrival. A quorum queue can keep
the message until its target has it. That costs memory while the target is away, and a full queue then refuses
publishers. Classic queues cannot do it.

**Fix.** Set `dead-letter-strategy: at-least-once` with `overflow: reject-publish`.",
    rabbitmq: Some(check),
    ..BLANK
};

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    if queue.kind != QueueKind::Quorum || queue.settings.asks_at_least_once || !scene.has_way_on(queue) {
        return None;
    }
    let message = "It dead-letters at most once, so a message is lost if its target is full, down or being declared anew";
    let finding = Finding::new(
        Severity::Advice,
        message,
        "Set dead-letter-strategy to at-least-once and overflow to reject-publish",
    );
    let keys = json!({ "dead-letter-strategy": "at-least-once", "overflow": "reject-publish" });
    Some(scene.mend(finding, queue, (Layer::Overflow, keys), |settings| settings.at_least_once))
}
