use lazaret_topology::is_named_dead;

use super::{BLANK, Rule};
use crate::check::Edit;
use crate::check::activemq::{DEFAULT_ENTRY, Setup, Site, Strategy};
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "dead-letters-discarded",
    severities: &[Severity::Loss, Severity::Advice],
    summary: "Failed messages are thrown away instead of dead-lettered",
    explanation: "Three settings do this, and none logs which message went:

- the `discardingDLQBrokerPlugin`, which drops everything unless `dropAll` is false;
- the `discarding` dead-letter strategy;
- the `redeliveryPlugin` with `sendToDlqIfMaxRetriesExceeded` false, or with `fallbackToDeadLetter` false for a queue
  that has no policy in it.

It is advice where the strategy covers dead-letter queues only.

**Fix.** Remove the plugin, choose a strategy that keeps messages, or set both flags to true.",
    activemq: Some(check),
    ..BLANK
};

const KEEPING: &str = r#"individualDeadLetterStrategy queuePrefix="DLQ."/>"#;

fn check(setup: &Setup) -> Vec<Finding> {
    let mut found = Vec::new();
    let mut add = |site: Site, severity, message: &str, fix: &str, edit: Option<Edit>| {
        found.push(Finding { edits: edit.into_iter().collect(), ..site.finding(severity, message, fix) });
    };
    for (plugin, dropped) in setup.config.iter().flat_map(|config| &config.discarding) {
        let message = "The discarding plugin deletes a message when it has used up its retries or expires";
        add(
            plugin.site(dropped),
            Severity::Loss,
            message,
            "Remove the discardingDLQBrokerPlugin",
            plugin.replace(""),
        );
    }
    for entry in setup.entries().filter(|entry| matches!(entry.strategy, Strategy::Discards)) {
        let severity = if is_named_dead(&entry.destination.name) { Severity::Advice } else { Severity::Loss };
        let message = "The discarding strategy deletes a message when it has used up its retries or expires";
        let edit = entry.element.as_ref().and_then(|element| element.replace(KEEPING));
        add(entry.site.clone(), severity, message, &format!("Put <{KEEPING} in its place"), edit);
    }
    if let Some(plugin) = setup.redelivery() {
        let (exhausted, unmatched) = (&plugin.keeps_exhausted, &plugin.keeps_unmatched);
        for rounds in plugin.rounds.iter().filter(|rounds| exhausted.is(false) && !rounds.most.is(-1)) {
            let message = "The redelivery plugin deletes a message after its last round";
            add(
                exhausted.site(&rounds.site.queue),
                Severity::Loss,
                message,
                "Set sendToDlqIfMaxRetriesExceeded to true",
                exhausted.set(true),
            );
        }
        if unmatched.is(false)
            && !plugin.rounds.iter().any(|rounds| [">", DEFAULT_ENTRY].contains(&&*rounds.site.queue))
        {
            let message =
                "The redelivery plugin deletes a failed message from any queue that it has no policy for";
            add(
                unmatched.site(">"),
                Severity::Loss,
                message,
                "Set fallbackToDeadLetter to true",
                unmatched.set(true),
            );
        }
    }
    found
}
