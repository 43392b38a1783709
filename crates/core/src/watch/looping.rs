//! `redelivery-loop`: more redeliveries than retries, restarts and deploys can explain.

use lazaret_topology::Role;

use super::series::{LAG, Totals, Window};
use super::tracker::Tracker;
use super::{Accounting, Finding, Kind, MINUTE, SECOND, figure};
use crate::Millis;

/// Redeliveries for each completion that pass as ordinary retries.
const TOLERATED: f64 = 0.05;
const WINDOWS: [Millis; 4] = [3 * SECOND, 15 * SECOND, MINUTE, LONGEST];
const LONGEST: Millis = 5 * MINUTE;
const SHORTEST_CALM: Millis = 15 * SECOND;
/// With the margin for chance this comes to 33, above what one message can do within the default delivery limit.
const NOISE: f64 = 15.0;
/// With nothing completed, so many separate returns are a loop however slow it is.
const FRUITLESS_LAPS: u64 = 5;

#[derive(Default)]
pub(super) struct Loop {
    /// `Some` while the signature holds.
    since: Option<Millis>,
    /// Redeliveries before this belong to a loop that is over.
    ended: Millis,
    /// The usual time between its redeliveries.
    pace: Millis,
}

impl Loop {
    /// One that was firing before a restart, and whose pace is not yet known.
    pub(super) fn resumed(since: Millis) -> Self {
        Self { since: Some(since), ended: 0, pace: 10 * SECOND }
    }

    pub(super) fn holds(&self) -> bool {
        self.since.is_some()
    }
}

impl Tracker {
    fn tolerated(&self, counts: &Totals) -> f64 {
        // A dead letter's first delivery can be marked as a redelivery.
        let carried = if self.role() == Role::DeadLetter { counts.completed } else { counts.excused };
        TOLERATED * counts.completed as f64 + carried as f64
    }

    fn shows_loop(&self, length: Millis) -> bool {
        let counts = self.series.window(length).counts;
        let redelivered = counts.redelivered as f64;
        let excess = redelivered - self.tolerated(&counts) - NOISE - 3.0 * redelivered.sqrt();
        let is_fruitless = counts.completed + counts.dead == 0 && counts.rises >= FRUITLESS_LAPS;
        if (excess <= 0.0 && !is_fruitless) || (self.is_live && counts.rises < 3) {
            return false;
        }
        let points = self.series.points(length + LAG);
        let (deepest, held) =
            points.fold((0, 0), |(depth, held), point| (point.depth.max(depth), point.in_flight.max(held)));
        if is_fruitless && counts.redelivered >= FRUITLESS_LAPS * held.max(1) && self.has_lasted(length) {
            return true;
        }
        let around = self.series.window(length + LAG).counts;
        let existing = deepest + around.enqueued;
        // One look at the queue, or one unseen consumer, returns each message once and all at one time.
        let is_calm = self.holders.present.is_some()
            && self.holders.changed_at.is_none_or(|changed| self.now() - changed > length + LAG);
        let step = self.series.points(length).skip(1).map(|point| point.step).max().unwrap_or(0);
        let lump = step.min(2 * deepest + if is_calm { 0 } else { around.enqueued });
        let deployed = around.departures.min(self.holders.most_in_a_deploy());
        let returned = deployed * existing.min(self.holders.largest_prefetch());
        excess > (lump.max(returned) + 2 * held) as f64
    }

    /// A few quick retries of a lone message are not yet a slow loop.
    fn has_lasted(&self, length: Millis) -> bool {
        let now = self.now();
        now - self.series.onset(length, |totals| totals.redelivered) >= LAG && self.depth() > 0
    }

    fn has_calmed(&self) -> bool {
        let calm = (3 * self.looping.pace).clamp(SHORTEST_CALM, LONGEST);
        let Window { length, counts, .. } = self.series.window(calm);
        let is_moving = counts.completed + counts.dead > 0 || self.depth() == 0;
        let long = self.series.window(LONGEST);
        let is_below =
            |counts: &Totals, share: f64| counts.redelivered as f64 <= share * self.tolerated(counts);
        // Half the share that starts one, so that a loop on the edge does not come and go.
        (length >= calm && is_moving && is_below(&counts, 0.5))
            || (long.length >= LONGEST && is_below(&long.counts, 0.8) && is_below(&counts, 1.0))
    }

    pub(super) fn judge_loop(&mut self) -> Option<Finding> {
        let now = self.now();
        // People look at a dead-letter queue, and each look returns what it saw.
        let can_loop =
            self.role() != Role::DeadLetter || self.holders.changed_at.is_none_or(|at| now - at > MINUTE);
        let can_loop = can_loop && (self.role() == Role::Work || self.latest.consumer_count > Some(0));
        if self.looping.holds() {
            let recent = self.series.window(LONGEST.min(now - self.looping.since.unwrap_or(now)));
            if self.series.last().step > 0 && recent.counts.rises > 1 {
                self.looping.pace = recent.length / recent.counts.rises as Millis;
            }
            if self.has_calmed() {
                self.looping = Loop { ended: now, ..Loop::default() };
                let calm = self.series.window(SHORTEST_CALM).counts;
                self.habits.redeliveries.reconsider(calm.redelivered, calm.completed);
            }
        } else if can_loop && self.series.last().step > 0 {
            let lengths = WINDOWS.map(|length| length.min(now - self.looping.ended - LAG.min(length / 5)));
            if let Some(length) = lengths.into_iter().find(|length| self.shows_loop(*length)) {
                let since = self.series.onset(length.max(SHORTEST_CALM), |totals| totals.redelivered);
                let rises = self.series.window(now - since).counts.rises.max(1);
                self.looping = Loop { since: Some(since), ended: 0, pace: (now - since) / rises as Millis };
            }
        }
        let (since, usual) = match self.looping.since {
            Some(since) => (since, String::new()),
            None => self.habits.redeliveries.anomaly()?,
        };
        let window = self.series.window(MINUTE.min(now - since));
        let about = if self.accounting == Accounting::Dequeues { "about " } else { "" };
        let summary = format!(
            "{about}{} redeliveries a second against {} completed{usual}; {}",
            figure(window.rate(window.counts.redelivered)),
            figure(window.rate(window.counts.completed)),
            self.holders.in_words(self.accounting == Accounting::Acks && now - since <= LAG)
        );
        Some(Finding::on(Kind::RedeliveryLoop, &self.latest.profile.name, since, summary))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watch::{Counters, HOUR, QueueReading, Reading};

    #[test]
    fn an_empty_list_of_consumers_is_no_sign_of_crashes_while_it_can_lag() {
        let mut tracker = Tracker::default();
        let mut judge = |second: u64| {
            let counters =
                Counters { redelivered: Some(second * 1000), finished: Some(0), ..Counters::default() };
            let queue = QueueReading {
                depth: Some(1),
                consumers: Some([].into()),
                counters,
                ..QueueReading::default()
            };
            let reading =
                Reading { at: HOUR + second as Millis * SECOND, is_live: true, ..Reading::default() };
            tracker.update(&reading, &queue, None);
            tracker.judge_loop()
        };
        let found: Vec<_> = (0..30).filter_map(&mut judge).map(|finding| finding.summary).collect();
        assert!(found[0].ends_with("lists no consumer yet"), "{found:?}");
        assert!(found[found.len() - 1].ends_with("no consumer stays long enough to be listed"), "{found:?}");
    }
}
