use super::{BLANK, Rule};
use crate::check::activemq::Setup;
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "endless-redelivery",
    severities: &[Severity::Loop],
    summary: "A failing message is retried for ever",
    explanation: "With `maximumRedeliveries` at -1 a message never reaches a dead-letter queue. In a client it also blocks all that lies
behind it, and the broker's counters show nothing but a stall.

**Fix.** Set a number.",
    activemq: Some(check),
    ..BLANK
};

const BOUNDED: i64 = 6;

fn check(setup: &Setup) -> Vec<Finding> {
    let fix = format!("Set maximumRedeliveries to a number, such as {BOUNDED}");
    let endless =
        setup.redelivery().into_iter().flat_map(|plugin| &plugin.rounds).filter(|rounds| rounds.most.is(-1));
    // A bound alone would turn the loop into a loss.
    let deletes = setup.redelivery().map(|plugin| &plugin.keeps_exhausted).filter(|keeps| !keeps.is(true));
    let also = if deletes.is_some() { ", and sendToDlqIfMaxRetriesExceeded to true" } else { "" };
    let by_plugin = endless.map(|rounds| {
        let message = "The redelivery plugin brings a failing message back for ever";
        Finding {
            edits: rounds
                .most
                .set(BOUNDED)
                .into_iter()
                .chain(deletes.and_then(|flag| flag.set(true)))
                .collect(),
            ..rounds.site.finding(Severity::Loop, message, &(fix.clone() + also))
        }
    });
    let by_client =
        setup.clients.iter().filter(|client| client.policy.maximum_redeliveries.is_none()).map(|client| {
            let message = format!(
                "By {}, a client retries a failing message for ever, and all behind it waits",
                client.seen_in
            );
            client.site.finding(Severity::Loop, message, &fix)
        });
    by_plugin.chain(by_client).collect()
}
