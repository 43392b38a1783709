use lazaret_topology::Queue;

use super::{BLANK, Rule};
use crate::check::activemq::{Prefetch, Setup};
use crate::check::rabbitmq::Scene;
use crate::check::{Finding, Severity};
use crate::text::counted;

pub(super) const RULE: Rule = Rule {
    name: "large-prefetch",
    summary: "One poison message can take many healthy ones with it",
    explanation: "When a consumer crashes, every message that it had fetched counts a failed delivery. A message that crashes it again
and again so takes all its neighbours to the dead-letter queue. On ActiveMQ, whose default prefetch is 1,000, they also
wait behind it while the client retries, out of reach of other consumers.

**Fix.** Fetch no more than 250 messages at a time, and far fewer where handling is slow.",
    rabbitmq: Some(check),
    activemq: Some(check_activemq),
    ..BLANK
};

/// Spring AMQP's default is the largest in common use.
const LARGEST_USUAL: u64 = 250;

fn check(scene: &Scene<'_>, queue: &Queue) -> Option<Finding> {
    let limit = Scene::work_limit(queue).filter(|limit| !scene.reach.is_safe(Some(*limit)))?;
    let greedy = scene
        .consumers(queue)
        .find(|consumer| consumer.acknowledges && !(1..=LARGEST_USUAL).contains(&consumer.prefetch))?;
    let held = if greedy.prefetch == 0 {
        "any number of messages".into()
    } else {
        counted(greedy.prefetch, "message")
    };
    let message = format!(
        "Consumer {} holds {held} at a time. If it crashes {} times, all of them reach the delivery limit",
        greedy.connection,
        limit + 1
    );
    Some(Finding::new(
        Severity::Advice,
        message,
        format!("Set its prefetch (basic.qos) to {LARGEST_USUAL} or less"),
    ))
}

fn check_activemq(setup: &Setup) -> Vec<Finding> {
    let finding = |prefetch: &Prefetch| {
        let message = format!(
            "A consumer fetches {} at a time. They wait behind one that is being retried, and share its fate if it crashes the consumer",
            counted(prefetch.messages, "message")
        );
        let fix = "Set queuePrefetch on the policy entry, or add this to the client's URL";
        Finding {
            paste: vec!["jms.prefetchPolicy.queuePrefetch=10".into()],
            ..prefetch.site.finding(Severity::Advice, message, fix)
        }
    };
    setup.prefetches.iter().filter(|prefetch| prefetch.messages > LARGEST_USUAL).map(finding).collect()
}
