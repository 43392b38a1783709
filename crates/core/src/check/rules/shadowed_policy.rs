use std::sync::Arc;

use lazaret_topology::Queue;

use super::{BLANK, Rule};
use crate::check::rabbitmq::Scene;
use crate::check::{Finding, Severity};
use crate::text::some_of;

pub(super) const RULE: Rule = Rule {
    name: "shadowed-policy",
    summary: "A policy matches a queue and does not do what it says",
    explanation: "A queue's own argument beats a policy's dead-letter settings, and of two limits the lower wins. The management UI still
shows the policy's value. Also, the broker passes over a whole policy that has one key which the queue's type lacks: a
policy with `delivery-limit` gives a classic queue nothing, not even its dead-letter exchange.

**Fix.** Declare the queue without the argument, or write one policy for each queue type.",
    rabbitmq: Some(check),
    ..BLANK
};

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    let has_route = queue.settings.dead_letter_exchange.is_some();
    if let Some(policy) = queue
        .passed_over
        .iter()
        .find(|policy| !has_route && policy.definition.contains_key("dead-letter-exchange"))
    {
        let key = policy.key_unknown_to(queue.kind, &scene.behaviour)?;
        let message = format!(
            "Policy {} matches it, but is passed over whole, as this type of queue has no {key}. So it has no dead-letter exchange",
            policy.name
        );
        return Some(Finding::new(
            Severity::Advice,
            message,
            format!("Give this type of queue a policy without {key}"),
        ));
    }
    let policy = queue.policies.first()?;
    let overrides = |argument: &&String| {
        let mut without = queue.clone();
        Arc::make_mut(&mut without.arguments).shift_remove(*argument);
        without.settings_under(Some(policy), &scene.behaviour) != queue.settings
    };
    let is_in_both = |argument: &&String| {
        argument.strip_prefix("x-").is_some_and(|key| policy.definition.contains_key(key))
    };
    let arguments: Vec<_> = queue.arguments.keys().filter(is_in_both).filter(overrides).collect();
    let arguments = Some(some_of(arguments, 10)).filter(|arguments| !arguments.is_empty())?;
    let message = format!(
        "Its argument {arguments} overrides policy {}, which therefore does not do what it shows",
        policy.name
    );
    Some(Finding::new(
        Severity::Advice,
        message,
        format!("Declare the queue without {arguments}, or take the key out of the policy"),
    ))
}
