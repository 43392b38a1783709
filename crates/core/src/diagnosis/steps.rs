//! What to do about each cause.

use super::{Cause, Evidence};
use crate::watch::Accounting;

impl Evidence {
    /// `class` is the one that speaks for `cause`. Of several that do not, none is named.
    pub(super) fn steps(&self, cause: Cause, class: Option<&str>) -> Vec<String> {
        let selection = match (class, &self.classes[..]) {
            (Some(class), _) => class,
            (None, [only]) => &only.id,
            (None, _) => "ID",
        };
        let replay = format!("lazaret replay --class {selection}");
        let on_activemq = self.accounting == Accounting::Dequeues;
        let guard = "lazaret guard --listen 127.0.0.1:5673";
        match cause {
            Cause::SchemaMismatch => vec![
                "Roll the producer back, or deploy a consumer that reads the new format.".into(),
                format!("Then `{replay}`; `lazaret edit` can repair the bodies first."),
            ],
            Cause::MessageShapeBug => vec![
                format!("See them with `lazaret list --class {selection}`, and mend the handler or the producer."),
                format!("Then `{replay}`."),
            ],
            Cause::DownstreamFailure => vec![
                "Restore what the handler depends on. The messages need no repair.".into(),
                format!("Then `{replay} --rate 100`, so as not to swamp it."),
            ],
            Cause::RetryBudgetTooSmall if on_activemq => vec![
                "Raise jms.redeliveryPolicy.maximumRedeliveries, and turn on useExponentialBackOff.".into(),
                format!("`{replay}` can run now."),
            ],
            Cause::RetryBudgetTooSmall => vec![
                format!("Retry for longer and with a delay: through a wait queue, or with `{guard} --backoff 1s`."),
                format!("`{replay}` can run now."),
            ],
            Cause::Expiry => vec![
                "Start or add consumers, or lengthen the time to live.".into(),
                "Replay only what is still wanted: these messages were meant to go stale.".into(),
            ],
            Cause::StackedRedelivery => vec![
                "Keep one layer: set jms.redeliveryPolicy.maximumRedeliveries=0, or remove the broker's plugin.".into(),
                "See `lazaret explain stacked-redelivery`.".into(),
            ],
            Cause::UncountedNackLoop => vec![
                format!("Point the consumer at `{guard}`, which bounds the retries with no change to its code."),
                "Or have it reject without requeue; see `lazaret explain uncounted-returns`.".into(),
            ],
            Cause::ConsumerTimeoutLoop => vec![
                "Raise the consumer timeout above the time for a whole prefetch, or lower the prefetch.".into(),
                "Check for duplicates: work that ends after the timeout is done again.".into(),
            ],
            Cause::ConsumerCrashLoop => vec![
                "Look at why the consumer's process ends, such as for lack of memory.".into(),
                "Run it with a prefetch of 1 meanwhile, so that only the message that kills it is dead-lettered.".into(),
            ],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{ClassFacts, LogFacts};
    use super::*;
    use crate::class;

    #[test]
    fn a_log_never_points_the_replay_at_a_class_that_failed_for_another_cause() {
        let step = |classes: &[(&str, u64, &str)]| {
            let facts = |(id, letters, exception): &(&str, u64, &str)| ClassFacts {
                id: (*id).into(),
                letters: *letters,
                cause: class::Cause { exception_type: Some((*exception).into()), ..class::Cause::default() },
                ..ClassFacts::default()
            };
            let log = Some(LogFacts { errors: 900, ..LogFacts::default() });
            let evidence =
                Evidence { classes: classes.iter().map(facts).collect(), log, ..Evidence::default() };
            let causes = evidence.rank().causes;
            causes.into_iter().find(|ranked| ranked.cause == Cause::SchemaMismatch).unwrap().next.remove(1)
        };
        let large = ("large", 900, "ConnectException");
        assert!(step(&[large, ("small", 100, "JsonParseException")]).contains("--class small`"));
        assert!(step(&[large, ("small", 100, "KeyError")]).contains("--class ID`"));
        assert!(step(&[("only", 100, "Exception")]).contains("--class only`"));
    }
}
