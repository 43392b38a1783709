use super::{BLANK, Rule};
use crate::check::activemq::{Entry, Setup, Site};
use crate::check::{Finding, Severity};
use crate::text::{counted, shell_word};

pub(super) const RULE: Rule = Rule {
    name: "dlq-pins-journals",
    summary: "Dead letters that nobody takes keep the store from shrinking",
    explanation: "KahaDB frees a journal file only when every message in it is gone. So a few small dead letters can hold many files of
32 MB each, until the store is full and the broker blocks its producers. By default they never expire.

**Fix.** Take them out as they come, with `lazaret capture --follow`. An `expiration` on the strategy also frees the
store, by deleting them.",
    activemq: Some(check),
    ..BLANK
};

fn check(setup: &Setup) -> Vec<Finding> {
    let stays = |entry: &&Entry| entry.keeping().is_some_and(|keeping| keeping.expiration.is(0));
    let is_stored = setup.config.as_ref().is_some_and(|config| !config.persistent.is(false));
    let stated = setup.work_entries().filter(stays).filter(|_| is_stored).map(|entry| {
        let message = "Dead letters never expire. Unless something reads them, each keeps a journal file on disk, until the store is full";
        entry.site.finding(Severity::Advice, message, "Read the dead-letter queues with `lazaret capture --follow`")
    });
    let seen =
        setup.live.iter().flat_map(|live| live.queues.iter().map(|queue| (queue, live.journals))).filter_map(
            |(queue, journals)| {
                let depth =
                    queue.depth.filter(|depth| queue.is_dead && *depth > 0 && queue.consumers == Some(0))?;
                let store = journals
                    .map(|journals| format!(". The store has {}", counted(journals, "journal file")))
                    .unwrap_or_default();
                let message = format!(
                    "It holds {} and has no reader. Each keeps its journal file on disk{store}",
                    counted(depth, "dead letter")
                );
                let finding = Site { queue: queue.name.clone(), place: None }.finding(
                    Severity::Advice,
                    message,
                    "Take them into the vault",
                );
                Some(Finding {
                    paste: vec![format!("lazaret capture {} --follow", shell_word(&queue.name))],
                    ..finding
                })
            },
        );
    stated.chain(seen).collect()
}
