//! What the dead letters and the consumer's log say about why messages fail.

use super::symptoms::{Symptom, symptom};
use super::{Cause, ClassFacts, Clue, Evidence};
use crate::Millis;
use crate::redelivery::{plugin_limits, stacked_attempts};
use crate::text::{counted, thousands};
use crate::watch::{MINUTE, SECOND, roughly};

/// Retries that are over sooner than this do not outlast a restart or a failover.
const SHORT_BUDGET: Millis = 30 * SECOND;
/// No sensible budget would have outlasted a longer failure.
const LONGEST_BLIP: Millis = 2 * MINUTE;
const UNREADABLE_BODIES: [&str; 4] =
    ["though declared so", "malformed", "cannot be read", "does not inflate"];

type Reason = (Cause, f64, Vec<String>);

impl ClassFacts {
    /// The strongest reason that lies in the letters' content, if there is one.
    fn blames_content(&self, symptom: Option<Symptom>) -> Vec<Reason> {
        let body = self.cause.body.as_deref().unwrap_or_default();
        let about_body = || self.claims.iter().filter(|claim| !claim.statement.contains("header `"));
        // The same field as another type, or another version, is what a changed producer sends.
        let is_new_schema = self.claims.iter().any(|claim| {
            claim.statement.contains(", not ") || claim.field.to_ascii_lowercase().contains("version")
        });
        let is_odd = about_body().any(|claim| !claim.statement.starts_with("with producer"));
        let said = |cause, strength, text: &str| (cause, strength, vec![text.to_owned()]);
        let (schema, shape) = (Cause::SchemaMismatch, Cause::MessageShapeBug);
        match symptom {
            Some(Symptom::Deserialization) => {
                vec![said(schema, 0.92, "the consumer could not deserialize them")]
            }
            Some(Symptom::Downstream) => Vec::new(),
            _ if UNREADABLE_BODIES.iter().any(|words| body.contains(words)) => {
                vec![said(schema, 0.85, "their bodies are not in the format that they claim")]
            }
            _ if is_new_schema => vec![
                said(schema, 0.78, "they differ from the others in a field's type or in their version"),
                said(shape, 0.5, "the handler may accept too few forms of that field"),
            ],
            Some(Symptom::Shape) if is_odd => {
                vec![said(shape, 0.9, "the handler trips over what sets them apart")]
            }
            Some(Symptom::Shape) => {
                vec![said(shape, 0.7, "that exception comes from a value that the handler did not expect")]
            }
            None if is_odd => vec![said(shape, 0.75, "their bodies share something that the others lack")],
            None => Vec::new(),
        }
    }

    fn stacking(&self) -> Option<Reason> {
        let client = self.policy?.maximum_redeliveries.filter(|limit| *limit > 0 && self.was_rescheduled)?;
        let limits = plugin_limits(client, self.retries.map_or(0, |retries| retries + 1));
        let [least, most] = limits.map(|plugin| stacked_attempts(client, plugin));
        let range = |[least, most]: [u64; 2]| {
            if least == most { thousands(least) } else { format!("{least} to {most}") }
        };
        let evidence = format!(
            "the client redelivers {} and the broker's plugin {} more, so each letter ran {} times, not {}",
            counted(client, "time"),
            range(limits),
            range([least, most]),
            client + 1
        );
        Some((Cause::StackedRedelivery, 0.85, vec![evidence]))
    }
}

impl Evidence {
    /// The retries that a letter of `class` had, in words, if they were over quickly.
    fn short_budget(&self, class: &ClassFacts) -> Option<String> {
        match (class.policy, class.cause.reason.as_str(), class.retries) {
            _ if class.was_rescheduled => None,
            (Some(policy), ..) => {
                let time = policy.retry_time().filter(|time| *time < SHORT_BUDGET)?;
                let attempts = counted(policy.maximum_redeliveries? + 1, "attempt");
                Some(format!("the client gives up after {attempts}, with {} of delay in all", roughly(time)))
            }
            (None, "delivery_limit", _) => Some(format!(
                "the delivery limit of {} counts returns, however quickly they come",
                self.profile.delivery_limit?
            )),
            (None, _, Some(retries @ ..=3)) => {
                Some(format!("they were given up after {}", counted(retries + 1, "attempt")))
            }
            (None, "rejected", None) => Some("they were rejected with no sign of a retry".into()),
            _ => None,
        }
    }

    /// For letters with nothing wrong in them: was the failure an outage, or a blip that retries should have covered?
    fn blames_surroundings(&self, class: &ClassFacts, is_transient: bool) -> Vec<Reason> {
        let [survived, replayed] = class.survived_replay;
        let (completed, is_dying) = (self.live.completed.unwrap_or(0), self.is_dying());
        let dying = self.live.dead_lettered.max(self.dead_arrivals).unwrap_or(0);
        let is_total = is_dying && completed <= dying;
        let replay_works = replayed > 0 && survived * 5 >= replayed * 4;
        let mut facts = vec![match is_transient {
            true => "that exception comes from something that the handler calls".to_owned(),
            false => "nothing in their bodies stands out".to_owned(),
        }];
        if is_total {
            facts.push(format!(
                "it is still going on: {} died and {completed} completed between the readings",
                thousands(dying)
            ));
        } else if completed > 0 {
            facts.push(format!(
                "other messages succeed: {} completed between the readings",
                thousands(completed)
            ));
        }
        if replayed > 0 {
            facts.push(format!("{survived} of {replayed} that were replayed unchanged have not come back"));
        }
        let is_passing = !is_total && (replay_works || (is_transient && completed > 0));
        let budget = self.short_budget(class).filter(|_| class.longest_burst <= LONGEST_BLIP && !is_total);
        let outage = match (is_transient, is_passing && budget.is_some()) {
            (true, false) => 0.88,
            (true, true) => 0.62,
            (false, false) if is_total || replay_works => 0.6,
            (false, _) => 0.35,
        };
        let too_small = budget.map(|budget| {
            let burst = format!("the failures lasted {} at most", roughly(class.longest_burst.max(SECOND)));
            let strength = if is_passing { 0.82 } else { 0.35 };
            (Cause::RetryBudgetTooSmall, strength, [facts.clone(), vec![budget, burst]].concat())
        });
        [(Cause::DownstreamFailure, outage, facts)].into_iter().chain(too_small).collect()
    }

    fn dies_without_crashes(&self) -> bool {
        self.is_dying()
            && self.live.departures == Some(0)
            && self.consumers.iter().any(|(_, is_there)| *is_there)
    }

    fn reasons(&self, class: &ClassFacts) -> Vec<Reason> {
        let cause = &class.cause;
        let crashes =
            |strength, text: &str| vec![(Cause::ConsumerCrashLoop, strength, vec![text.to_owned()])];
        match cause.reason.as_str() {
            "expired" => {
                let consumers =
                    self.live.consumers.map(|count| format!("the queue has {}", counted(count, "consumer")));
                let ttl =
                    self.profile.message_ttl.map(|ttl| format!("its messages live for {}", roughly(ttl)));
                return vec![(Cause::Expiry, 0.92, consumers.into_iter().chain(ttl).collect())];
            }
            "maxlen" | "duplicate" | "quarantined" | "skipped" => return Vec::new(),
            "crash_loop" => {
                return crashes(0.9, "each was dispatched again and again to consumers that vanished");
            }
            _ if class.bystanders > 0 && !self.dies_without_crashes() => {
                return crashes(
                    0.7,
                    "ordinary letters reached the limit together with an odd one, as after a crash",
                );
            }
            _ => {}
        }
        let symptom = symptom(cause.exception_type.as_deref(), cause.exception_message.as_deref());
        let mut reasons = class.blames_content(symptom);
        if reasons.is_empty() {
            reasons = self.blames_surroundings(class, symptom == Some(Symptom::Downstream));
        }
        reasons.extend(class.stacking());
        reasons
    }

    pub(super) fn clues_from_letters(&self) -> Vec<Clue> {
        let all: u64 = self.classes.iter().map(|class| class.letters).sum();
        let mut clues = Vec::new();
        for class in &self.classes {
            let heading = format!(
                "{} of {}, class {}: {}",
                thousands(class.letters),
                counted(all, "letter"),
                class.id,
                class.summary
            );
            clues.extend(self.reasons(class).into_iter().map(|(cause, strength, facts)| Clue {
                cause,
                strength,
                evidence: [vec![heading.clone()], facts].concat(),
                class: Some((class.id.clone(), class.letters as f64 / all.max(1) as f64)),
            }));
        }
        if let Some(log) = self.log.as_ref().filter(|log| log.errors > 0) {
            let kinds: Vec<_> = log
                .kinds
                .iter()
                .take(3)
                .map(|(kind, count)| format!("{kind} {}", thousands(*count)))
                .collect();
            let evidence = format!(
                "the log has {} ({})",
                counted(log.errors, "deserialization error"),
                kinds.join(", ")
            );
            // A few such errors in a long log are background, and explain no large number of letters.
            let strength = if log.errors >= (all / 2).max(3) { 0.8 } else { 0.45 };
            clues.push(Clue::new(Cause::SchemaMismatch, strength, vec![evidence]));
        }
        clues
    }
}
