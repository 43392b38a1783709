use lazaret_topology::Queue;

use super::{BLANK, Rule};
use crate::check::rabbitmq::Scene;
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "ineffective-consumer-timeout",
    summary: "A consumer timeout is set where this version ignores or refuses it",
    explanation: "| Set by | Up to 4.2 | 4.3, quorum | 4.3, classic |
|---|---|---|---|
| the queue's argument | works | works | the declare fails |
| a policy | works | works | ignored |
| the consumer's argument | ignored | works | the consume fails |

**Fix.** Set it where it works, or use a quorum queue.",
    rabbitmq: Some(check),
    ..BLANK
};

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    let has_none = !scene.behaviour.times_out(queue.kind);
    let by_consumer = scene.consumers(queue).any(|consumer| consumer.sets_timeout);
    let by_policy =
        queue.policies.first().filter(|policy| policy.definition.contains_key("consumer-timeout"));
    let (message, fix) = match by_policy {
        _ if has_none && (by_consumer || queue.arguments.contains_key("x-consumer-timeout")) => (
            "A classic queue refuses x-consumer-timeout here, so the application's declare or consume fails with 406".into(),
            "Take the argument out, or use a quorum queue",
        ),
        Some(policy) if has_none => (
            format!("A classic queue ignores the consumer-timeout of policy {} here, so a hung consumer holds its messages for ever", policy.name),
            "Use a quorum queue",
        ),
        _ if by_consumer && !scene.behaviour.consumer_argument_timeout => (
            "A consumer sets x-consumer-timeout, which this version ignores".into(),
            "Set consumer-timeout by a policy",
        ),
        _ => return None,
    };
    Some(Finding::new(Severity::Advice, message, fix))
}
