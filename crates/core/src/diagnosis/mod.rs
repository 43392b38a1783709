//! Ranks the causes of a queue's trouble by the evidence at hand.

mod java;
mod letters;
mod loops;
mod onset;
mod selector;
mod steps;
mod symptoms;

use std::sync::Arc;

pub use java::suspicious_classes;
pub use onset::{Deploy, Onset};
pub use selector::{Selector, selector_without};
use serde::Serialize;
pub use symptoms::deserialization_error;

use crate::Millis;
use crate::class::{self, Claim};
use crate::redelivery::ClientPolicy;
use crate::text::shell_word;
use crate::watch::{Accounting, Consumer, Period, Profile};

/// Below this a cause is only possible.
const LIKELY: f64 = 0.55;
const SHORTEST_LOOK: Millis = 5000;
/// So many acks may not be counted yet.
const FEW: u64 = 5;
const CERTAIN: f64 = 0.8;
/// Rivals that are closer than this are not told apart.
const MARGIN: f64 = 0.08;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    SchemaMismatch,
    MessageShapeBug,
    DownstreamFailure,
    RetryBudgetTooSmall,
    Expiry,
    StackedRedelivery,
    UncountedNackLoop,
    ConsumerTimeoutLoop,
    ConsumerCrashLoop,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::SchemaMismatch => "schema-mismatch",
            Self::MessageShapeBug => "message-shape-bug",
            Self::DownstreamFailure => "downstream-failure",
            Self::RetryBudgetTooSmall => "retry-budget-too-small",
            Self::Expiry => "expiry",
            Self::StackedRedelivery => "stacked-redelivery",
            Self::UncountedNackLoop => "uncounted-nack-loop",
            Self::ConsumerTimeoutLoop => "consumer-timeout-loop",
            Self::ConsumerCrashLoop => "consumer-crash-loop",
        }
    }

    /// Some messages bring it about, so skipping them helps the rest.
    pub fn is_in_messages(self) -> bool {
        matches!(
            self,
            Self::SchemaMismatch | Self::MessageShapeBug | Self::StackedRedelivery | Self::ConsumerCrashLoop
        )
    }

    /// It says how a message comes back, not why it fails. One cause of each sort can be true at once.
    fn is_mechanism(self) -> bool {
        self >= Self::StackedRedelivery
    }
}

impl Serialize for Cause {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// One failure class of the queue, with what a sample of its letters shows.
#[derive(Debug, Clone, Default)]
pub struct ClassFacts {
    pub id: String,
    pub letters: u64,
    pub summary: String,
    pub cause: class::Cause,
    pub claims: Vec<Claim>,
    pub bystanders: u64,
    /// The first and the last.
    pub deaths: [Millis; 2],
    /// The longest run of sampled deaths with no pause of a minute.
    pub longest_burst: Millis,
    pub retries: Option<u64>,
    pub policy: Option<ClientPolicy>,
    /// They have been through ActiveMQ's redelivery plugin.
    pub was_rescheduled: bool,
    /// Of the sampled letters that were replayed unchanged: how many did not die again, and of how many.
    pub survived_replay: [u64; 2],
}

/// Deserialization errors in a consumer's log.
#[derive(Debug, Clone, Default, Serialize)]
pub struct LogFacts {
    pub lines: u64,
    pub errors: u64,
    /// The most frequent first.
    pub kinds: Vec<(String, u64)>,
}

#[derive(Debug, Clone, Default)]
pub struct Evidence {
    pub profile: Arc<Profile>,
    pub accounting: Accounting,
    /// From the first reading to the last.
    pub live: Period,
    pub first_deliveries: u64,
    /// A client took messages singly, so no consumer need be listed.
    pub was_fetched: bool,
    /// Every consumer that was seen, and whether it was still there at the last reading.
    pub consumers: Vec<(Consumer, bool)>,
    /// The oldest first.
    pub history: Vec<Period>,
    /// Of its dead-letter queues together.
    pub dead_depth: Option<u64>,
    pub dead_arrivals: Option<u64>,
    /// Messages in ActiveMQ's scheduler.
    pub scheduled: Option<u64>,
    /// The largest first.
    pub classes: Vec<ClassFacts>,
    pub log: Option<LogFacts>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Ranked {
    pub cause: Cause,
    /// Orders the causes. It is no probability.
    pub score: f64,
    /// `strong`, `likely` or `possible`.
    pub confidence: &'static str,
    pub evidence: Vec<String>,
    pub next: Vec<String>,
    /// The failure class that speaks most for it.
    pub class: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Ranking {
    pub causes: Vec<Ranked>,
    pub decided: bool,
    /// One sentence: the cause, or why none can be named.
    pub verdict: String,
}

/// One reason to believe in a cause.
struct Clue {
    cause: Cause,
    strength: f64,
    evidence: Vec<String>,
    /// The class that it comes from, and its share of the letters.
    class: Option<(String, f64)>,
}

impl Clue {
    fn new(cause: Cause, strength: f64, evidence: Vec<String>) -> Self {
        Self { cause, strength, evidence, class: None }
    }
}

impl Evidence {
    /// `clues` are all for one cause.
    fn combine(&self, clues: &[Clue]) -> Option<Ranked> {
        // Classes with one cause speak together, and a small class cannot outweigh a large one.
        let share: f64 = clues.iter().filter_map(|clue| Some(clue.class.as_ref()?.1)).sum();
        let weight =
            |clue: &Clue| clue.strength * if clue.class.is_some() { 0.5 + 0.5 * share.min(1.0) } else { 1.0 };
        let stronger = |a: &&Clue, b: &&Clue| weight(a).total_cmp(&weight(b));
        let best = clues.iter().rev().max_by(stronger)?;
        let of_letters = clues.iter().rev().filter(|clue| clue.class.is_some()).max_by(stronger);
        let is_corroborated = clues.iter().any(|clue| clue.class.is_some() != best.class.is_some());
        let score = (weight(best) + if is_corroborated { 0.04 } else { 0.0 }).min(1.0);
        let mut evidence = best.evidence.clone();
        for line in of_letters.into_iter().chain(clues.iter().take(4)).flat_map(|clue| &clue.evidence) {
            if !evidence.contains(line) {
                evidence.push(line.clone());
            }
        }
        let class = of_letters.and_then(|clue| Some(clue.class.clone()?.0));
        Some(Ranked {
            cause: best.cause,
            score: (score * 100.0).round() / 100.0,
            confidence: match score {
                CERTAIN.. => "strong",
                LIKELY.. => "likely",
                _ => "possible",
            },
            evidence,
            next: self.steps(best.cause, class.as_deref()),
            class,
        })
    }

    pub fn rank(&self) -> Ranking {
        let mut clues = self.clues_from_letters();
        clues.extend(self.clues_from_figures());
        clues.sort_by_key(|clue| clue.cause);
        let mut causes: Vec<_> =
            clues.chunk_by(|a, b| a.cause == b.cause).filter_map(|clues| self.combine(clues)).collect();
        causes.sort_by(|a, b| b.score.total_cmp(&a.score));
        let (decided, verdict) = match &causes[..] {
            [] => (false, self.nothing_found()),
            [first, ..] if first.score < LIKELY => (
                false,
                format!("The evidence does not decide: no cause is more than possible. {}", self.wanted()),
            ),
            [first, rest @ ..] => {
                let is_rival = |other: &&Ranked| {
                    other.cause.is_mechanism() == first.cause.is_mechanism()
                        && first.score - other.score < MARGIN
                };
                match rest.iter().find(is_rival).map(|rival| [first.cause.name(), rival.cause.name()]) {
                    Some([one, other]) => (
                        false,
                        format!("The evidence does not decide between {one} and {other}; there may be both."),
                    ),
                    None => (true, format!("The likeliest cause is {}.", first.cause.name())),
                }
            }
        };
        Ranking { causes, decided, verdict }
    }

    /// Whether anything is amiss, with or without a cause.
    pub fn shows_trouble(&self) -> bool {
        self.is_stuck()
            || self.is_rejecting()
            || self.has_loop()
            || self.dead_depth > Some(0)
            || !self.classes.is_empty()
    }

    fn nothing_found(&self) -> String {
        if self.is_stuck() {
            let why = match self.accounting {
                Accounting::Dequeues => {
                    "retrying inside the client, which the broker cannot see, hung or slow"
                }
                Accounting::Acks => "hung or slow",
            };
            format!(
                "The evidence does not decide: messages are held and none is finished, so the consumer is {why}. {}",
                self.wanted()
            )
        } else if self.has_loop() && self.profile.drops_at_limit {
            "The evidence does not decide why messages keep coming back, but at the delivery limit they are destroyed. \
             `lazaret check --fix` gives them a dead-letter queue."
                .into()
        } else if self.is_rejecting() {
            format!(
                "The evidence does not decide: messages are delivered and none is acknowledged, as when the consumer rejects them all. {}",
                self.wanted()
            )
        } else if self.shows_trouble() {
            format!("The evidence does not decide. {}", self.wanted())
        } else if self.live.redelivered.is_none() {
            "The evidence does not decide: the broker gives no figures for this queue, and the vault has none of its letters.".into()
        } else if self.live.to - self.live.from < SHORTEST_LOOK {
            "The evidence does not decide: the readings are too close together to show a loop.".into()
        } else {
            "No sign of failures was found.".into()
        }
    }

    /// What would decide.
    fn wanted(&self) -> String {
        match self.profile.dead_letters_to.first() {
            Some(dead) if self.dead_depth > Some(0) => {
                format!(
                    "Capture its dead letters with `lazaret capture {}`, and ask again.",
                    shell_word(dead)
                )
            }
            _ if self.log.is_none() => "Give the consumer's log with --log.".into(),
            _ if self.classes.is_empty() => "Take a thread dump of the consumer.".into(),
            _ => "Compare the letters with healthy messages, by `lazaret classes --baseline FILE`.".into(),
        }
    }

    /// Whether the queue's first message keeps the others waiting.
    pub fn is_held_up(&self) -> bool {
        self.is_stuck() || (self.live.completed == Some(0) && self.live.redelivered > Some(0))
    }

    fn is_stuck(&self) -> bool {
        let live = &self.live;
        live.in_flight > Some(0)
            && live.completed == Some(0)
            && live.redelivered == Some(0)
            && !self.is_dying()
            && !self.is_rejecting()
    }

    /// RabbitMQ counts no rejection, and a look is too short for the missing messages to show.
    fn is_rejecting(&self) -> bool {
        self.accounting == Accounting::Acks
            && self.live.completed == Some(0)
            && !self.was_fetched
            && self.live.prefetch.is_some_and(|most_held| self.first_deliveries > most_held + FEW)
    }

    fn is_dying(&self) -> bool {
        self.live.dead_lettered > Some(0)
            || (self.accounting == Accounting::Acks && self.dead_arrivals > Some(0))
    }
}
