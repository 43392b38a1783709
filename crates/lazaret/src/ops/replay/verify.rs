//! Watching one target, step by step, for whether its letters stay alive.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use lazaret_core::LetterId;
use lazaret_core::replay::{Activity, Ramp, Verdict, Waiting, Watch};

/// How long a running capture takes to store what has reached its queue.
const CAPTURE_LAG: Duration = Duration::from_millis(500);

/// A quorum queue's depth reaches the statistics in two steps of five seconds, and later on a busy broker.
/// Giving up sooner would stop a good replay, or name the wrong reason.
const LEAST_PATIENCE: Duration = Duration::from_secs(20);

/// What is to be done about the present step.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Ruling {
    Wait,
    /// So many letters are presumed to have been processed.
    Passed(u64),
    Looping(Vec<u32>),
    /// One of several classes loops. Each now gets a canary by itself.
    Isolating,
    NoEvidence(&'static str),
}

/// The dead-letter queues' backlog, and how far their captures have got.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Catchers {
    /// `None` if it is unknown, and may be more than 0.
    pub(super) depth: Option<u64>,
    pub(super) captured: u64,
}

/// A step looks alive, and the captures must get to the end of their queues before that counts.
struct Awaited {
    needed: u64,
    reached_at: Option<Instant>,
    /// The captures' count, and since when it has stood there.
    progress: (u64, Instant),
}

struct Step {
    watch: Watch,
    started: Instant,
    /// Where its letters start in `Verifier::sent`.
    start: usize,
    /// The classes of which a letter has arrived.
    arrived: BTreeSet<u32>,
    /// When its last letter was confirmed.
    sent_at: Option<Instant>,
    progress: (u64, Instant),
    awaited: Option<Awaited>,
}

pub(super) struct Verifier {
    settle: Duration,
    step: Option<Step>,
    /// The classes that have yet to be tried alone.
    suspects: VecDeque<u32>,
    beside_loop: bool,
    /// Every letter that has left, with its class in the plan. A capture may give it another in the vault.
    sent: Vec<(LetterId, u32)>,
}

impl Verifier {
    pub(super) fn new(settle: Duration) -> Self {
        Self { settle, step: None, suspects: VecDeque::new(), beside_loop: false, sent: Vec::new() }
    }

    pub(super) fn is_in_step(&self) -> bool {
        self.step.is_some()
    }

    /// Releases the next step. False if there is none.
    pub(super) fn begin(&mut self, ramp: &mut Ramp, before: Activity) -> bool {
        let is_released = std::iter::from_fn(|| self.suspects.pop_front())
            .any(|class| ramp.release(Some(class)))
            || ramp.release(None);
        let (watch, now) =
            (Watch { before, sent: 0, died: 0, beside_loop: self.beside_loop }, Instant::now());
        self.step = is_released.then(|| Step {
            watch,
            started: now,
            start: self.sent.len(),
            arrived: BTreeSet::new(),
            sent_at: None,
            progress: (before.progress(), now),
            awaited: None,
        });
        is_released
    }

    pub(super) fn on_confirmed(&mut self, letter: &Waiting) {
        if let Some(step) = &mut self.step {
            step.watch.sent += 1;
            step.arrived.insert(letter.class);
        }
    }

    pub(super) fn on_leaving(&mut self, letter: &Waiting) {
        self.sent.push((letter.id, letter.class));
    }

    /// Gives the classes of those of `dead` that went to this target, and how many were of earlier steps.
    pub(super) fn on_deaths(&mut self, dead: &HashSet<LetterId>) -> (BTreeSet<u32>, u64) {
        let (mut classes, mut earlier) = (BTreeSet::new(), 0);
        for (at, (_, class)) in self.sent.iter().enumerate().filter(|(_, (id, _))| dead.contains(id)) {
            classes.insert(*class);
            match &mut self.step {
                Some(step) if at >= step.start => step.watch.died += 1,
                _ => earlier += 1,
            }
        }
        (classes, earlier)
    }

    /// Whether the queue's counters alone would let the step pass now.
    pub(super) fn looks_alive(&self, activity: &Activity) -> bool {
        self.step.as_ref().is_some_and(|step| {
            step.sent_at.is_some_and(|at| at.elapsed() >= self.settle)
                && step.watch.judge(activity, step.started.elapsed()) == Verdict::Alive
        })
    }

    /// `is_sent` says that all of the step's letters have an answer.
    pub(super) fn rule(
        &mut self,
        ramp: &mut Ramp,
        is_sent: bool,
        activity: &Activity,
        catchers: Catchers,
    ) -> Ruling {
        let Some(step) = &mut self.step else { return Ruling::Wait };
        let now = Instant::now();
        if is_sent {
            step.sent_at.get_or_insert(now);
        }
        if activity.progress() != step.progress.0 {
            step.progress = (activity.progress(), now);
        }
        let (alive, waited) =
            (step.watch.sent.saturating_sub(step.watch.died), step.sent_at.map(|at| now - at));
        let is_settled = waited.is_some_and(|waited| waited >= self.settle || alive == 0);
        let patience = self.settle.max(LEAST_PATIENCE);
        let is_overdue = waited.is_some_and(|waited| waited >= self.settle + patience);
        let ruling = match step.watch.judge(activity, now - step.started) {
            Verdict::Looping if is_settled || (!is_sent && !self.beside_loop) => self.blame(ramp),
            _ if !is_settled => Ruling::Wait,
            Verdict::Alive if alive == 0 || step.is_witnessed(catchers, now) => {
                // A step of which nothing arrived proves nothing about its classes.
                ramp.pass(step.arrived.iter().copied());
                Ruling::Passed(alive)
            }
            Verdict::Alive
                if step.awaited.as_ref().is_some_and(|awaited| now - awaited.progress.1 > patience) =>
            {
                Ruling::NoEvidence("its dead-letter queue holds messages that cannot be captured")
            }
            Verdict::Alive => Ruling::Wait,
            Verdict::Pending if now - step.progress.1 < patience => Ruling::Wait,
            _ if !is_overdue => Ruling::Wait,
            _ if self.beside_loop && activity.backlog > step.watch.before.backlog => self.blame(ramp),
            Verdict::Unknown(why) => Ruling::NoEvidence(why),
            Verdict::Pending | Verdict::Looping => {
                Ruling::NoEvidence("its consumers have stopped acknowledging them")
            }
        };
        if ruling != Ruling::Wait {
            self.step = None;
        }
        ruling
    }

    /// Redeliveries are counted for the queue, not for a class. A second canary, alone, tells which it is.
    fn blame(&mut self, ramp: &Ramp) -> Ruling {
        let classes = ramp.classes_in_step();
        let may_isolate = !self.beside_loop
            && classes.len() > 1
            && classes.iter().all(|class| ramp.is_untried(*class))
            && !ramp.is_ordered();
        self.beside_loop = true;
        if may_isolate && ramp.peek().is_none() && ramp.unsent() > 0 {
            self.suspects = classes.into();
            return Ruling::Isolating;
        }
        Ruling::Looping(classes)
    }
}

impl Step {
    /// Whether all that was in the dead-letter queues when the step first looked alive has been captured.
    fn is_witnessed(&mut self, catchers: Catchers, now: Instant) -> bool {
        let Catchers { depth, captured } = catchers;
        // No depth counts what a capture has fetched and not yet stored. One that keeps up with a trickle has fetched little.
        let needed =
            depth.map_or(u64::MAX, |depth| captured + depth + lazaret_brokers::WIDEST_WINDOW.min(depth * 8));
        let awaited =
            self.awaited.get_or_insert(Awaited { needed, reached_at: None, progress: (captured, now) });
        awaited.needed = awaited.needed.min(needed);
        if captured >= awaited.needed {
            awaited.reached_at.get_or_insert(now);
        }
        if captured != awaited.progress.0 || awaited.reached_at.is_some() {
            awaited.progress = (captured, now);
        }
        awaited.reached_at.is_some_and(|at| now - at >= CAPTURE_LAG)
    }
}
