use super::{BLANK, Rule};
use crate::check::activemq::{Entry, SHARED_DLQ, Setup, Site};
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "shared-dlq",
    summary: "All queues share one dead-letter queue",
    explanation: "By default every failure goes to `ActiveMQ.DLQ`. One noisy queue then hides the others, nobody owns it, and whoever may
read it reads every team's messages.

**Fix.** Give each queue its own, with an `individualDeadLetterStrategy`.",
    activemq: Some(check),
    ..BLANK
};

fn check(setup: &Setup) -> Vec<Finding> {
    let finding = |site: &Site, shared: &str| {
        let message =
            format!("The dead letters of different queues go to {shared}, where one flood hides the others");
        let strategy =
            r#"<deadLetterStrategy><individualDeadLetterStrategy queuePrefix="DLQ."/></deadLetterStrategy>"#;
        Finding {
            paste: vec![strategy.into()],
            ..site.finding(Severity::Advice, message, "Put this in the queues' policy entry")
        }
    };
    let is_wide = |entry: &&Entry| entry.destination.name.contains(['*', '>']);
    let stated = setup
        .work_entries()
        .filter(is_wide)
        .filter_map(|entry| Some(finding(&entry.site, entry.keeping()?.shared.as_ref()?)));
    let seen = setup.live.iter().flat_map(|live| &live.queues).filter(|queue| queue.name == SHARED_DLQ);
    stated.chain(seen.map(|_| finding(&Site { queue: SHARED_DLQ.into(), place: None }, SHARED_DLQ))).collect()
}
