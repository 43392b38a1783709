use lazaret_topology::{Layer, Queue};
use serde_json::json;

use super::{BLANK, Rule};
use crate::check::rabbitmq::Scene;
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "at-least-once-overflow",
    severities: &[Severity::Loss],
    summary: "At-least-once dead-lettering is asked for, and not in force",
    explanation: "`dead-letter-strategy: at-least-once` needs `overflow: reject-publish`, even on a queue with no length limit. Without
it the broker logs one line and falls back to at most once. A dead letter is then lost whenever its target is missing,
full or down.

**Fix.** Add `overflow: reject-publish`.",
    rabbitmq: Some(check),
    ..BLANK
};

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    let settings = &queue.settings;
    if !settings.asks_at_least_once || settings.at_least_once || settings.dead_letter_exchange.is_none() {
        return None;
    }
    let message = "It asks for at-least-once dead-lettering, which is not in force without reject-publish. A dead letter is lost whenever its target is missing, full or down";
    let finding = Finding::new(Severity::Loss, message, "Set overflow to reject-publish");
    Some(scene.mend(finding, queue, (Layer::Overflow, json!({ "overflow": "reject-publish" })), |settings| {
        settings.at_least_once
    }))
}
