use super::{BLANK, Rule};
use crate::check::activemq::{Config, Entry, Setup, Strategy};
use crate::check::{Finding, Severity};
use crate::text::{some_of, span};

pub(super) const RULE: Rule = Rule {
    name: "expiring-dlqs",
    severities: &[Severity::Loss, Severity::Loop, Severity::Advice],
    summary: "Dead letters expire into other dead-letter queues",
    explanation: "A strategy's `expiration` gives dead letters a TTL, and what expires is dead-lettered by the policy of the queue that
it lies in.

| That policy leads | Then |
|---|---|
| to the same queue, or nowhere | the letter is deleted (advice) |
| to a queue that keeps it | its origin and cause are overwritten (advice) |
| to a longer name, as `DLQ.DLQ.orders` | it moves on for ever, and makes a new queue each time (loop) |
| back to a queue that it has been in | it is dropped there as a duplicate (loss) |

**Fix.** Take the expiration off, and keep the queues short with `lazaret capture --follow`.",
    activemq: Some(check),
    ..BLANK
};

const LONGEST_CHAIN: usize = 16;

fn judge(setup: &Setup, config: &Config, entry: &Entry) -> Option<Finding> {
    let first = entry.keeping()?;
    let after = span(first.expiration.value.filter(|expiration| *expiration > 0)?.unsigned_abs());
    let mut chain = vec![first.target(&entry.destination.example())];
    let (severity, fate) = loop {
        let (here, names) = (chain.last()?, || some_of(chain.iter().map(|queue| &queue.name), 3));
        let governing =
            config.entry_for(here).filter(|entry| !matches!(entry.strategy, Strategy::Unknown))?;
        // Before 5.17.4 one audit serves all the queues of a strategy, and takes the letter's return for a duplicate.
        let is_audited =
            std::ptr::eq(governing, entry) && first.audits.is(true) && !setup.is_since([5, 17, 4]);
        let onward = governing.keeping().filter(|keeping| !keeping.takes_expired.is(false) && !is_audited);
        let Some((keeping, next)) =
            onward.map(|keeping| (keeping, keeping.target(here))).filter(|(_, next)| next != here)
        else {
            break (Severity::Advice, "is then deleted".into());
        };
        if chain.contains(&next) {
            break (Severity::Loss, format!("goes round {}, where it is dropped as a duplicate", names()));
        }
        if keeping.expiration.value? <= 0 {
            break (
                Severity::Advice,
                format!("then moves to {}, where its origin and cause are overwritten", next.name),
            );
        }
        if chain.len() == LONGEST_CHAIN {
            break (
                Severity::Loop,
                format!(
                    "moves on for ever, into a new queue each time: {}",
                    some_of(chain.iter().take(3).map(|queue| &queue.name), 3)
                ),
            );
        }
        chain.push(next);
    };
    let message = format!("A dead letter expires after {after}, and {fate}");
    let finding = entry.site.finding(
        severity,
        message,
        "Set the strategy's expiration to 0, and capture the dead letters",
    );
    Some(Finding { edits: first.expiration.set(0).into_iter().collect(), ..finding })
}

fn check(setup: &Setup) -> Vec<Finding> {
    setup.entries().filter_map(|entry| judge(setup, setup.config.as_ref()?, entry)).collect()
}
