//! One vhost, or one ActiveMQ broker.

use std::cell::OnceCell;
use std::sync::Arc;

use foldhash::HashMap;
use lazaret_topology::Role;

use super::deaths::Sources;
use super::ledger::Ledger;
use super::looping::Loop;
use super::store::BrokerTracker;
use super::tracker::{LONGEST_GAP, Tracker};
use super::{
    Accounting, Alert, BrokerSignals, Finding, Habits, Key, Kind, Lately, MINUTE, PeekedBudget, Period,
    QueueSignals, Reading,
};
use crate::Millis;

/// A queue can drop out of a list that is read page by page.
const FORGOTTEN_AFTER: Millis = 30 * super::SECOND;

/// What the vault knows and the broker does not.
#[derive(Debug, Clone, Default)]
pub struct Recalled {
    /// By queue. Only low ones.
    pub budgets: HashMap<String, PeekedBudget>,
    pub new_classes: Vec<Finding>,
}

#[derive(Default)]
pub struct Watcher {
    queues: HashMap<Arc<str>, Tracker>,
    /// Of queues that have not been read since a restart.
    remembered: HashMap<String, Habits>,
    broker: BrokerTracker,
    ledger: Ledger,
    read_at: Option<Millis>,
    minute_start: Option<Millis>,
    periods: Vec<(Arc<str>, Period)>,
}

/// Which queues feed each dead-letter queue, worked out only if somebody asks.
struct Feeds<'a> {
    queues: &'a HashMap<Arc<str>, Tracker>,
    known: OnceCell<HashMap<&'a str, Vec<&'a Tracker>>>,
}

impl<'a> Feeds<'a> {
    fn work(&self) -> impl Iterator<Item = &'a Tracker> + use<'a> {
        self.queues.values().filter(|queue| queue.role() == Role::Work)
    }

    fn known(&self, dead: &str) -> Option<&Vec<&'a Tracker>> {
        let find = || {
            let mut known: HashMap<_, Vec<_>> = HashMap::default();
            for source in self.work() {
                let targets = source.latest.profile.dead_letters_to.iter();
                targets.for_each(|target| known.entry(&**target).or_default().push(source));
            }
            known
        };
        self.known.get_or_init(find).get(dead)
    }

    /// Where a framework publishes its failures itself, any work queue may be the source.
    fn of(&self, dead: &str) -> Sources<'a> {
        match self.known(dead) {
            Some(sources) => Sources { queues: sources.clone(), is_guess: false },
            None => Sources { queues: self.work().collect(), is_guess: true },
        }
    }
}

impl Watcher {
    /// Goes on from where an earlier one stopped.
    pub fn resume(firing: Vec<Alert>, habits: HashMap<String, Habits>, now: Millis) -> Self {
        Self { ledger: Ledger::restore(firing, now), remembered: habits, ..Self::default() }
    }

    fn feeds(&self) -> Feeds<'_> {
        Feeds { queues: &self.queues, known: OnceCell::new() }
    }

    /// Gives the alerts that fired or were resolved.
    pub fn observe(&mut self, reading: &Reading, recalled: &Recalled) -> Vec<Alert> {
        let now = reading.at;
        let earlier = self.read_at.replace(now).filter(|last| (0..=LONGEST_GAP).contains(&(now - last)));
        if earlier.is_none() {
            self.ledger.note_gap(now);
        }
        self.broker.update(reading);
        let (expiries, mut findings) = (self.broker.has_expiries(), recalled.new_classes.clone());
        for queue in reading.queues.iter().filter(|queue| queue.profile.role != Role::Stream) {
            let name = &queue.profile.name;
            let tracker = self.queues.entry(name.clone()).or_insert_with(|| {
                let looping = self.ledger.get(&Key::on(Kind::RedeliveryLoop, name));
                let habits = self.remembered.remove(&**name).unwrap_or_default();
                let mut tracker = Tracker::new(
                    habits,
                    looping.map(|alert| Loop::resumed(alert.finding.since)).unwrap_or_default(),
                );
                // ActiveMQ makes a dead-letter queue for its first letters, and those must count.
                if let Some(at) = earlier.filter(|_| reading.accounting == Accounting::Dequeues) {
                    let (accounting, epoch) = (reading.accounting, reading.epoch);
                    tracker.update(
                        &Reading { at, accounting, epoch, ..Reading::default() },
                        &queue.as_new(),
                        None,
                    );
                }
                tracker
            });
            tracker.update(reading, queue, expiries);
        }
        self.queues.retain(|_, tracker| (0..=FORGOTTEN_AFTER).contains(&(now - tracker.now())));
        if !(0..MINUTE).contains(&(now - *self.minute_start.get_or_insert(now))) {
            self.close_minute(now);
        }
        findings.extend(self.queues.values_mut().filter_map(Tracker::judge_loop));
        self.judge(recalled, &mut findings);
        self.ledger.update(now, findings, |_| true)
    }

    /// For when no reading could be had. Other alerts stay as they are.
    pub fn miss(&mut self, now: Millis, cause: &str) -> Vec<Alert> {
        let (key, next) = (Key::broker(Kind::BrokerUnreachable), "lazaret queues".into());
        self.read_at = None;
        let finding = Finding { key, since: now, summary: cause.into(), next };
        self.ledger.update(now, vec![finding], |_| false)
    }

    fn judge(&self, recalled: &Recalled, findings: &mut Vec<Finding>) {
        let (feeds, destroyed) = (self.feeds(), self.broker.destroyed_lately());
        let is_quiet = self.ledger.firing().next().is_none();
        for (name, queue) in &self.queues {
            let is_firing = |kind| !is_quiet && self.ledger.get(&Key::on(kind, name)).is_some();
            if queue.role() == Role::DeadLetter {
                findings.extend(queue.judge_growth(|| feeds.of(name)));
            }
            findings.extend(queue.judge_stall(is_firing(Kind::Stalled)));
            findings.extend(queue.judge_age(is_firing(Kind::OldMessages)));
            findings.extend(queue.judge_budget(recalled.budgets.get(&**name)));
            findings.extend(queue.judge_expiry());
            findings.extend(queue.judge_destruction(destroyed));
            findings.extend(self.broker.judge_stuck(queue, is_firing(Kind::StorePinned)));
        }
        let is_firing = self.ledger.get(&Key::broker(Kind::MessagesDestroyed)).is_some();
        if is_firing || findings.iter().all(|finding| finding.key.kind != Kind::MessagesDestroyed) {
            findings.extend(self.broker.judge_destruction(is_firing));
        }
        let pinned = self.firing().map(|alert| &alert.finding.key).find(|key| key.kind == Kind::StorePinned);
        findings.extend(
            self.broker.judge_journals(self.queues.values(), pinned.and_then(|key| key.queue.as_deref())),
        );
    }

    /// Teaches each queue's habits, and adds to the history.
    fn close_minute(&mut self, now: Millis) {
        let feeds = self.feeds();
        let is_fed = |queue: &&Tracker| {
            queue.role() == Role::DeadLetter
                && (queue.series.last().totals.enqueued > 0
                    || queue.habits.deaths.anomaly().is_some()
                    || feeds.known(&queue.latest.profile.name).is_some())
        };
        let traffic = |queue: &Tracker| {
            let name = &queue.latest.profile.name;
            (name.clone(), feeds.of(name).traffic(now - queue.period_start.at))
        };
        let fed: HashMap<_, _> = self.queues.values().filter(is_fed).map(traffic).collect();
        for (name, queue) in &mut self.queues {
            let minute = queue.since(&queue.period_start);
            let (from, counts) = (minute.from, minute.counts);
            let is_firing = |kind| self.ledger.get(&Key::on(kind, name)).is_some();
            let (is_work, habits) = (queue.role() == Role::Work, &mut queue.habits);
            habits.handling.fade(minute.length);
            habits.waiting.fade(minute.length);
            if let Some(traffic) = fed.get(name) {
                habits.deaths.close_minute(
                    from,
                    counts.enqueued,
                    *traffic,
                    is_firing(Kind::DeadLetterGrowth),
                );
            }
            if is_work {
                let expired = counts.expired.saturating_sub(counts.belated);
                habits.expiries.close_minute(from, expired, counts.traffic(), is_firing(Kind::ExpirySurge));
            }
            // A minute with a deploy in it says nothing about retries.
            if is_work && (counts.departures == 0 || counts.redelivered == 0) {
                let unexcused = counts.redelivered.saturating_sub(counts.excused);
                habits.redeliveries.close_minute(
                    from,
                    unexcused,
                    counts.completed,
                    is_firing(Kind::RedeliveryLoop),
                );
            }
        }
        self.close_periods();
        self.minute_start = Some(now);
    }

    /// Also for the end of a watch, so that its last seconds are kept.
    pub fn close_periods(&mut self) {
        for (name, queue) in &mut self.queues {
            let (period, start) = (queue.open_period(), queue.period_start);
            if period.to > period.from && (period.is_eventful() || start.depth != queue.depth()) {
                self.periods.push((name.clone(), period));
            }
            queue.period_start = queue.series.last();
        }
    }

    /// Those that have ended since the last call. A queue in which nothing happened has none.
    pub fn take_periods(&mut self) -> Vec<(Arc<str>, Period)> {
        std::mem::take(&mut self.periods)
    }

    /// The last `length` of a queue.
    pub fn lately(&self, queue: &str, length: Millis) -> Option<Lately> {
        Some(self.queues.get(queue)?.lately(length))
    }

    pub fn habits(&self) -> impl Iterator<Item = (&Arc<str>, &Habits)> {
        self.queues.iter().map(|(name, queue)| (name, &queue.habits))
    }

    pub fn firing(&self) -> impl Iterator<Item = &Alert> {
        self.ledger.firing()
    }

    /// The worst first: by alerts, then by failures, then by backlog.
    pub fn signals(&self) -> Vec<QueueSignals> {
        let feeds = self.feeds();
        let mut alerts: HashMap<&str, Vec<Kind>> = HashMap::default();
        for Key { kind, queue, .. } in self.firing().map(|alert| &alert.finding.key) {
            queue.iter().for_each(|queue| alerts.entry(queue).or_default().push(*kind));
        }
        let of = |(name, queue): (&Arc<str>, &Tracker)| QueueSignals {
            alerts: alerts.remove(&**name).unwrap_or_default(),
            ..queue.signals(|| feeds.of(name))
        };
        let mut all: Vec<_> = self.queues.iter().map(of).collect();
        all.sort_by_cached_key(|own| {
            let load = ((own.failures() * 100.0) as u64, own.depth, own.enqueued.map(|rate| rate as u64));
            (own.alerts.is_empty(), own.alerts.first().copied(), std::cmp::Reverse(load), own.queue.clone())
        });
        all
    }

    pub fn broker_signals(&self) -> BrokerSignals {
        let seconds_until_full = self.broker.time_until_full().map(|time| (time / super::SECOND) as f64);
        BrokerSignals { reading: self.broker.latest.clone(), seconds_until_full }
    }
}
