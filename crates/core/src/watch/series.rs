//! A queue's last minutes, in bounded memory.

use std::collections::VecDeque;
use std::ops::Sub;

use super::{MINUTE, SECOND};
use crate::Millis;

/// How much older than its counters a queue's gauges can be, or the other way round.
pub(super) const LAG: Millis = 20 * SECOND;
const KEPT: Millis = 7 * MINUTE;

/// Since watching began. Unlike the broker's counters, these never fall.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Totals {
    pub(super) enqueued: u64,
    pub(super) delivered: u64,
    pub(super) redelivered: u64,
    /// Readings at which `redelivered` rose.
    pub(super) rises: u64,
    pub(super) completed: u64,
    pub(super) dead: u64,
    pub(super) expired: u64,
    /// Of those two, the ones that may have happened long before they showed.
    pub(super) belated: u64,
    /// Consumers that went away.
    pub(super) departures: u64,
    /// Completions of messages that a restart or a departure had marked as redelivered.
    pub(super) excused: u64,
}

impl Sub for Totals {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            enqueued: self.enqueued - earlier.enqueued,
            delivered: self.delivered - earlier.delivered,
            redelivered: self.redelivered - earlier.redelivered,
            rises: self.rises - earlier.rises,
            completed: self.completed - earlier.completed,
            dead: self.dead - earlier.dead,
            expired: self.expired - earlier.expired,
            belated: self.belated - earlier.belated,
            departures: self.departures - earlier.departures,
            excused: self.excused - earlier.excused,
        }
    }
}

impl Totals {
    /// The messages that could have failed.
    pub(super) fn traffic(&self) -> u64 {
        self.enqueued.max(self.completed + self.dead)
    }
}

/// Beyond [`LAG`], a point stands for several readings and its gauges are their peaks.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Point {
    pub(super) at: Millis,
    pub(super) totals: Totals,
    pub(super) depth: u64,
    pub(super) in_flight: u64,
    /// The rise of `redelivered` in one reading.
    pub(super) step: u64,
}

/// What happened between two points.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Window {
    pub(super) from: Millis,
    pub(super) length: Millis,
    pub(super) counts: Totals,
}

impl Window {
    pub(super) fn rate(&self, count: u64) -> f64 {
        count as f64 * 1000.0 / self.length.max(1) as f64
    }
}

#[derive(Default)]
pub(super) struct Series(VecDeque<Point>);

impl Series {
    pub(super) fn push(&mut self, point: Point) {
        let points = &mut self.0;
        while points.get(1).is_some_and(|second| point.at - second.at >= KEPT) {
            points.pop_front();
        }
        let mut old = points.partition_point(|old| point.at - old.at > LAG);
        while old >= 3 && points[old - 1].at - points[old - 3].at <= LAG {
            let gone = points.remove(old - 2).unwrap_or_default();
            old -= 1;
            let kept = &mut points[old - 1];
            (kept.depth, kept.in_flight) = (kept.depth.max(gone.depth), kept.in_flight.max(gone.in_flight));
            kept.step = kept.step.max(gone.step);
        }
        // Doubling would waste megabytes over thousands of queues.
        if points.len() == points.capacity() {
            points.reserve_exact(4);
        }
        points.push_back(point);
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn last(&self) -> Point {
        self.0.back().copied().unwrap_or_default()
    }

    fn start(&self, length: Millis) -> usize {
        let from = self.0.back().map_or(0, |last| last.at) - length;
        self.0.partition_point(|point| point.at <= from).saturating_sub(1)
    }

    /// At least `length` long, if the series reaches back so far.
    pub(super) fn window(&self, length: Millis) -> Window {
        let (Some(first), Some(last)) = (self.0.get(self.start(length)), self.0.back()) else {
            return Window::default();
        };
        Window { from: first.at, length: last.at - first.at, counts: last.totals - first.totals }
    }

    /// Those of the same window, with its first.
    pub(super) fn points(&self, length: Millis) -> impl DoubleEndedIterator<Item = &Point> + Clone {
        self.0.range(self.start(length)..)
    }

    /// The last moment of that window before `count` rose.
    pub(super) fn onset(&self, length: Millis, count: fn(&Totals) -> u64) -> Millis {
        let mut points = self.points(length).peekable();
        let start = points.peek().map(|first| count(&first.totals));
        points.take_while(|point| Some(count(&point.totals)) == start).last().map_or(0, |point| point.at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_under_five_kilobytes_at_any_pace() {
        for pace in (SECOND..MINUTE).step_by(100) {
            let mut series = Series::default();
            (0..3 * KEPT / pace)
                .for_each(|reading| series.push(Point { at: reading * pace, ..Point::default() }));
            assert!(series.0.capacity() * size_of::<Point>() < 5000, "a reading every {pace} ms");
        }
    }
}
