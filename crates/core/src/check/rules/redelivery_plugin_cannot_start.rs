use super::{BLANK, Rule};
use crate::check::activemq::Setup;
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "redelivery-plugin-cannot-start",
    severities: &[Severity::Loss],
    summary: "The redelivery plugin keeps the broker from starting",
    explanation: r#"The plugin keeps messages in the scheduler between rounds. Without `schedulerSupport="true"`, or with a delay under one
second, the broker refuses to start, and takes no message until that is mended.

**Fix.** Turn the scheduler on, and make both delays at least 1000."#,
    activemq: Some(check),
    ..BLANK
};

const SHORTEST_DELAY: i64 = 1000;

fn check(setup: &Setup) -> Vec<Finding> {
    let Some((config, plugin)) = setup.config.as_ref().zip(setup.redelivery()) else { return Vec::new() };
    let scheduler = config.scheduler.is(false).then(|| {
        let message = "The redelivery plugin needs the scheduler, which is off, so the broker will not start";
        let finding = plugin.element.site(">").finding(
            Severity::Loss,
            message,
            "Set schedulerSupport to true on the broker",
        );
        Finding { edits: config.scheduler.set(true).into_iter().collect(), ..finding }
    });
    let delays =
        plugin.rounds.iter().flat_map(|rounds| rounds.delays.iter().map(|delay| (&rounds.site.queue, delay)));
    let too_short = delays.filter_map(|(queue, delay)| {
        let short = delay.value.filter(|delay| *delay < SHORTEST_DELAY)?;
        let message =
            format!("The redelivery plugin refuses a delay of {short} ms, so the broker will not start");
        let finding =
            delay.site(queue).finding(Severity::Loss, message, format!("Make it at least {SHORTEST_DELAY}"));
        Some(Finding { edits: delay.set(SHORTEST_DELAY).into_iter().collect(), ..finding })
    });
    scheduler.into_iter().chain(too_short).collect()
}
