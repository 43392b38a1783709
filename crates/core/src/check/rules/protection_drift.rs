use std::collections::BTreeSet;

use lazaret_topology::{Layer, Policy, Queue, Settings};

use super::{BLANK, Rule};
use crate::check::rabbitmq::{Scene, Step};
use crate::check::{Finding, Severity};
use crate::text::some_of;

pub(super) const RULE: Rule = Rule {
    name: "protection-drift",
    severities: &[Severity::Loss, Severity::Advice],
    summary: "One of Lazaret's policies no longer matches the policy below it",
    explanation: "Only one policy applies to a queue. So `protect` and `check --fix` copy the keys of the policy that was in force into
their own. Later changes to that policy do not reach the queue.

It is a loss where the queue keeps a TTL or a length limit that you have taken away, or lacks a dead-letter route that
you have added.

**Fix.** Write Lazaret's policy again, by the command that the finding gives.",
    rabbitmq: Some(check),
    ..BLANK
};

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    let layers: Vec<_> =
        queue.policies.iter().map_while(|policy| Some((Layer::of(policy, &queue.name)?, policy))).collect();
    let (in_force, base) = (layers.first()?.1, queue.policies.get(layers.len()));
    let mut wanted = Policy {
        definition: base.map(|base| base.definition.clone()).unwrap_or_default(),
        ..in_force.clone()
    };
    let mut steps = Vec::new();
    for (layer, policy) in layers.into_iter().rev() {
        let own = layer.keys(policy);
        wanted.definition.retain(|key, _| !own.contains(&key.as_str()));
        wanted
            .definition
            .extend(policy.definition.clone().into_iter().filter(|(key, _)| own.contains(&key.as_str())));
        if wanted.definition != policy.definition {
            steps.push(Step::set_policy(
                queue,
                Policy { definition: wanted.definition.clone(), ..policy.clone() },
            ));
        }
    }
    let keys = wanted.definition.keys().chain(in_force.definition.keys());
    let drifted: BTreeSet<_> =
        keys.filter(|key| wanted.definition.get(*key) != in_force.definition.get(*key)).collect();
    if drifted.is_empty() {
        return None;
    }
    let (now, meant) = (&queue.settings, queue.settings_under(Some(&wanted), &scene.behaviour));
    let bounds = |settings: &Settings| {
        [settings.message_ttl, settings.expires, settings.max_length, settings.max_bytes]
            .map(|bound| bound.unwrap_or(u64::MAX))
    };
    let route =
        |settings: &Settings| (settings.dead_letter_exchange.clone(), settings.dead_letter_key.clone());
    let discards_sooner = bounds(now).into_iter().zip(bounds(&meant)).any(|(now, meant)| now < meant);
    let is_harmful = discards_sooner || (meant.dead_letter_exchange.is_some() && route(now) != route(&meant));
    let below = base.map_or_else(
        || "the policy that it was copied from is gone".into(),
        |base| format!("policy {} has changed", base.name),
    );
    let harm = if is_harmful { ". It drops messages that it is meant to keep" } else { "" };
    let message =
        format!("It runs under policy {}, but {below}, in {}{harm}", in_force.name, some_of(drifted, 10));
    let severity = if is_harmful { Severity::Loss } else { Severity::Advice };
    Some(
        scene.with_steps(
            Finding::new(severity, message, format!("Write policy {} again", in_force.name)),
            steps,
        ),
    )
}
