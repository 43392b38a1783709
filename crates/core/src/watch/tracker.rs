//! One queue's readings as totals that survive resets, with estimates for what its broker does not count.

use lazaret_topology::Role;

use super::holders::{Holders, Progress};
use super::looping::Loop;
use super::series::{LAG, Point, Series, Totals};
use super::{Accounting, Counters, Habits, MINUTE, QueueReading, Reading, SECOND};
use crate::Millis;

/// After a longer silence, what happened meanwhile is not held against the queue.
pub(super) const LONGEST_GAP: Millis = 90 * SECOND;

const ORDINARY_LOSS: f64 = 0.01;

/// A count that is known only to lie between two bounds. It moves when it must, so lag never adds to it.
#[derive(Default)]
struct Residue(Option<i64>);

impl Residue {
    fn rise(&mut self, [least, most]: [i64; 2], is_settled: bool) -> u64 {
        let level = self.0.filter(|_| is_settled).unwrap_or(most).min(most);
        self.0 = Some(level.max(least));
        (least - level).max(0) as u64
    }
}

/// Messages that were in the queue at one time and cannot all have left.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Cohort {
    pub(super) since: Millis,
    left: u64,
    /// It was there at the first reading.
    pub(super) is_inherited: bool,
}

#[derive(Default)]
pub(super) struct Tracker {
    pub(super) latest: QueueReading,
    pub(super) accounting: Accounting,
    pub(super) is_live: bool,
    epoch: u64,
    pub(super) series: Series,
    /// The first reading that the present counters can be compared with.
    pub(super) started: Millis,
    pub(super) holders: Holders,
    pub(super) habits: Habits,
    pub(super) looping: Loop,
    pub(super) cohort: Option<Cohort>,
    emptied_at: Option<Millis>,
    /// When its backlog was last clearly smaller than five minutes before.
    pub(super) shrank_at: Option<Millis>,
    /// Whether its expiries are counted or can be estimated.
    pub(super) knows_expiry: bool,
    pub(super) fetched_at: Option<Millis>,
    pub(super) stuck_since: Option<Millis>,
    /// Messages that will arrive marked as redelivered through no fault of their own.
    marked: u64,
    /// Deaths that were counted before their dequeues.
    owed: u64,
    residue: Residue,
    /// Ordinary losses that the lag can be hiding, to show all at once when a backlog ends.
    hidden: f64,
    started_empty: bool,
    /// Where the period that is not yet in the history began.
    pub(super) period_start: Point,
}

fn rises(old: &Counters, new: &Counters) -> Option<[u64; 7]> {
    let all = |counters: &Counters| {
        let Counters { enqueued, delivered, fetched, redelivered, finished, expired, dead_lettered } =
            *counters;
        [enqueued, delivered, fetched, redelivered, finished, expired, dead_lettered]
    };
    let mut rises = [0; 7];
    for (rise, pair) in rises.iter_mut().zip(all(old).into_iter().zip(all(new))) {
        match pair {
            (Some(old), Some(new)) => *rise = new.checked_sub(old)?,
            (None, None) => {}
            _ => return None,
        }
    }
    Some(rises)
}

impl Tracker {
    pub(super) fn new(habits: Habits, looping: Loop) -> Self {
        Self { habits, looping, ..Self::default() }
    }

    pub(super) fn role(&self) -> Role {
        self.latest.profile.role
    }

    pub(super) fn now(&self) -> Millis {
        self.series.last().at
    }

    pub(super) fn depth(&self) -> u64 {
        self.latest.depth.unwrap_or(0)
    }

    /// `expiries` is whether the broker's own count of them has risen lately, where it has one.
    pub(super) fn update(&mut self, reading: &Reading, queue: &QueueReading, expiries: Option<bool>) {
        let (at, last) = (reading.at, self.series.last());
        let is_fresh = self.series.is_empty() || !(0..=LONGEST_GAP).contains(&(at - last.at));
        let is_continuous =
            !is_fresh && self.epoch == reading.epoch && self.latest.depth.is_some() == queue.depth.is_some();
        let risen = rises(&self.latest.counters, &queue.counters).filter(|_| is_continuous);
        let (depth, in_flight) = (queue.depth.unwrap_or(0), queue.in_flight.unwrap_or(0));
        if is_fresh {
            self.series.clear();
        }
        if risen.is_none() {
            // A restart marks all that a classic queue holds as redelivered.
            (self.started, self.marked, self.started_empty) =
                (at, depth.max(last.depth), is_fresh && depth == 0);
            (self.residue, self.owed, self.cohort, self.emptied_at) = Default::default();
        }
        (self.accounting, self.is_live, self.epoch) = (reading.accounting, reading.is_live, reading.epoch);
        self.latest = queue.clone();
        let [enqueued, delivered, fetched, redelivered, finished, expired, dead] = risen.unwrap_or_default();
        self.stuck_since = (queue.stuck > Some(0)).then(|| self.stuck_since.unwrap_or(at));
        if fetched > 0 {
            self.fetched_at = Some(at);
        }
        let mut point = Point { at, totals: last.totals, depth, in_flight, step: redelivered };
        let totals = &mut point.totals;
        totals.delivered += delivered;
        totals.redelivered += redelivered;
        totals.rises += u64::from(redelivered > 0);
        let left = match self.accounting {
            Accounting::Dequeues => {
                self.knows_expiry = queue.counters.expired.is_some();
                // An expired message is dead-lettered too, unless it is not persistent.
                self.owed += dead.max(expired);
                let failed = self.owed.min(finished);
                self.owed -= failed;
                totals.enqueued += enqueued;
                totals.completed += finished - failed;
                totals.dead += dead;
                totals.expired += expired;
                finished
            }
            Accounting::Acks if self.role() == Role::DeadLetter => {
                totals.completed += finished;
                point.totals.enqueued += self.arrivals(&point);
                finished
            }
            Accounting::Acks => {
                totals.enqueued += enqueued;
                totals.completed += finished;
                let may_expire = expiries.unwrap_or(queue.profile.message_ttl.is_some());
                self.knows_expiry = queue.counters.enqueued.is_some() && (may_expire || expiries.is_some());
                let [rejected, unread] = self.losses(&mut point, finished);
                point.totals.dead += rejected;
                point.totals.expired += if may_expire { unread } else { 0 };
                finished + rejected + unread
            }
        };
        let completed = point.totals.completed - last.totals.completed;
        let progress = Progress {
            at,
            is_first: risen.is_none(),
            is_holding: in_flight > 0 && queue.consumer_count != Some(0) && queue.counters.finished.is_some(),
            has_moved: finished > expired
                || (self.accounting == Accounting::Acks
                    && self.has_rejected(&point, delivered > redelivered)),
            is_sound: completed > 0 && dead == 0,
        };
        let departures = self.holders.update(queue.consumers.as_ref(), &progress, &mut self.habits.handling);
        point.totals.departures += departures;
        point.totals.excused += self.excuse(&point, departures, completed);
        self.follow_cohort(at, left, completed > 0, risen.is_none());
        self.series.push(point);
        if is_fresh {
            self.period_start = point;
        }
    }

    /// RabbitMQ counts no rejection. The next delivery shows one, unless the consumers only hold ever more.
    fn has_rejected(&self, now: &Point, has_new_deliveries: bool) -> bool {
        let is_hoarding = || {
            let held = self.series.points(2 * MINUTE).chain([now]).map(|point| point.in_flight);
            held.clone().next() < Some(now.in_flight) && held.is_sorted()
        };
        now.totals.dead > self.series.last().totals.dead || (has_new_deliveries && !is_hoarding())
    }

    /// How many of `completed` may have come as redeliveries only because of a restart or a deploy.
    fn excuse(&mut self, now: &Point, departures: u64, completed: u64) -> u64 {
        let is_deploy = || self.series.window(5 * MINUTE).counts.departures < self.holders.most_in_a_deploy();
        if departures > 0 && is_deploy() {
            let existing = self.bounds(now, |point| point.depth as i64)[1] as u64
                + (now.totals.enqueued
                    - self.series.points(LAG).next().map_or(0, |start| start.totals.enqueued));
            self.marked = self
                .marked
                .saturating_add(departures.saturating_mul(self.holders.largest_prefetch()))
                .min(existing);
        }
        let is_calm = now.at - self.started.max(self.holders.changed_at.unwrap_or(0)) > LAG;
        let excused = self.marked.min(completed);
        self.marked = (self.marked - excused).min(if is_calm { now.depth } else { u64::MAX });
        excused
    }

    /// The least and the most that `value` has been while the gauges lagged.
    fn bounds(&self, now: &Point, value: impl Fn(&Point) -> i64) -> [i64; 2] {
        let recent = self.series.points(LAG).map(&value);
        recent.fold([value(now); 2], |[least, most], value| [least.min(value), most.max(value)])
    }

    /// RabbitMQ does not count what is dead-lettered into a queue, so it is what is there plus what was taken.
    fn arrivals(&mut self, now: &Point) -> u64 {
        let taken = self.bounds(now, |point| point.totals.completed as i64);
        let [_, deepest] = self.bounds(now, |point| point.depth as i64);
        let is_settled = now.at - self.started > LAG || taken[0] == taken[1];
        self.residue.rise([taken[0] + now.depth as i64, taken[1] + deepest], is_settled)
    }

    /// What was published, is not acknowledged and is no longer there: after a delivery, and without one.
    fn losses(&mut self, now: &mut Point, finished: u64) -> [u64; 2] {
        if self.latest.counters.enqueued.is_none() || self.latest.depth.is_none() {
            return [0; 2];
        }
        let open = self.bounds(now, |point| point.totals.enqueued as i64 - point.totals.completed as i64);
        let depth = self.bounds(now, |point| point.depth as i64);
        let is_settled = now.at - self.started > LAG || self.started_empty;
        let (least, most) = (open[0] - depth[1], open[1] - depth[0]);
        let lost = self.residue.rise([least, most], is_settled);
        let belated = (self.hidden as u64).min(lost);
        now.totals.belated += belated;
        self.hidden =
            (self.hidden - belated as f64 + ORDINARY_LOSS * finished as f64).min((most - least) as f64);
        let Some(start) = (lost > 0).then(|| self.series.points(MINUTE).next()).flatten() else {
            return [0; 2];
        };
        let Totals { enqueued, delivered, redelivered, completed, .. } = now.totals - start.totals;
        let first_deliveries = delivered.saturating_sub(redelivered);
        let ready = |point: &Point| point.depth.saturating_sub(point.in_flight);
        let rejected = (first_deliveries + start.in_flight).saturating_sub(completed + now.in_flight);
        let unread = (enqueued + ready(start)).saturating_sub(first_deliveries + ready(now));
        let share = rejected as f64 / (rejected + unread).max(1) as f64;
        let rejected = (lost as f64 * share).round() as u64;
        [rejected, lost - rejected]
    }

    fn follow_cohort(&mut self, at: Millis, left: u64, is_working: bool, is_first: bool) {
        let Some(depth) = self.latest.depth else { return };
        if depth > 0
            && self.series.points(5 * MINUTE).next().is_some_and(|then| then.depth > depth + depth / 50)
        {
            self.shrank_at = Some(at);
        }
        if let Some(cohort) = &mut self.cohort {
            cohort.left = cohort.left.saturating_sub(left).min(depth);
            if cohort.left > 0 {
                return;
            }
            if is_working {
                self.habits.waiting.learn(at - cohort.since);
            }
            self.habits.turned_over = cohort.since;
        }
        if depth == 0 {
            (self.habits.turned_over, self.emptied_at) = (at - LAG, Some(at));
        }
        self.cohort = (depth > 0).then_some(Cohort { since: at, left: depth, is_inherited: is_first });
    }

    /// The age of the oldest message, and whether that is only the least that it can be.
    pub(super) fn oldest(&self) -> Option<(Millis, bool)> {
        let now = self.now();
        match (self.latest.depth?, self.latest.head_time.filter(|time| *time <= now)) {
            (0, _) => Some((0, false)),
            // The publisher's clock may be wrong, and no message is older than the queue's last empty moment.
            (_, Some(time)) => {
                Some((now - self.emptied_at.map_or(time, |emptied| time.max(emptied - LAG)), false))
            }
            (_, None) => self.cohort.map(|cohort| (now - cohort.since, true)),
        }
    }
}
