//! A queue's figures as they are shown, and as they are kept. `None` is unavailable.

use std::sync::Arc;

use lazaret_topology::Role;
use serde::{Deserialize, Serialize};

use super::deaths::Sources;
use super::series::{LAG, Point, Window};
use super::tracker::Tracker;
use super::{Accounting, BrokerReading, Kind, MINUTE, SECOND};
use crate::Millis;

/// Three of the management API's steps.
const RATE_OVER: Millis = 15 * SECOND;
/// Over less than two of them, a counter that stands still says nothing, and one that moves says too much.
const SHORTEST_STEPPED: Millis = 10 * SECOND;

/// Rates are for each second.
#[derive(Debug, Clone, Default, Serialize)]
pub struct QueueSignals {
    pub queue: Arc<str>,
    pub role: Role,
    pub depth: Option<u64>,
    pub in_flight: Option<u64>,
    /// Of all consumers together. `None` also where one has no limit.
    pub prefetch: Option<u64>,
    pub consumers: Option<u64>,
    pub enqueued: Option<f64>,
    /// Acknowledged, and neither dead-lettered nor expired.
    pub completed: Option<f64>,
    pub redelivered: Option<f64>,
    pub dead_lettered: Option<f64>,
    pub expired: Option<f64>,
    pub oldest_seconds: Option<f64>,
    pub stuck: Option<u64>,
    /// Of a dead-letter queue: its arrivals as a share of its sources' traffic, over a minute.
    pub share_of_traffic: Option<f64>,
    /// Of a dead-letter queue: the rate from each source, over a minute.
    pub sources: Vec<(Arc<str>, f64)>,
    /// The fields above that are estimates.
    pub estimated: Vec<&'static str>,
    #[serde(skip)]
    pub alerts: Vec<Kind>,
}

impl QueueSignals {
    /// All that goes wrong in it, for each second.
    pub fn failures(&self) -> f64 {
        let arrivals = self.enqueued.filter(|_| self.role == Role::DeadLetter);
        let expired = self.expired.filter(|_| self.role == Role::Work);
        [self.redelivered, self.dead_lettered, expired, arrivals].into_iter().flatten().sum()
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BrokerSignals {
    pub reading: BrokerReading,
    pub seconds_until_full: Option<f64>,
}

/// What a queue did between two times, and how it stood at the second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    pub from: Millis,
    pub to: Millis,
    pub enqueued: Option<u64>,
    pub completed: Option<u64>,
    pub redelivered: Option<u64>,
    pub dead_lettered: Option<u64>,
    pub expired: Option<u64>,
    /// Consumers that went away.
    pub departures: Option<u64>,
    pub depth: Option<u64>,
    pub in_flight: Option<u64>,
    pub prefetch: Option<u64>,
    pub consumers: Option<u64>,
    pub oldest_seconds: Option<u64>,
}

impl Period {
    pub fn is_eventful(&self) -> bool {
        [
            self.enqueued,
            self.completed,
            self.redelivered,
            self.dead_lettered,
            self.expired,
            self.departures,
            self.in_flight,
        ]
        .iter()
        .any(|count| *count > Some(0))
    }
}

/// What a short look at a queue shows.
pub struct Lately {
    pub period: Period,
    pub first_deliveries: u64,
    /// A client took messages singly.
    pub was_fetched: bool,
}

impl Tracker {
    fn period(&self, window: Window) -> Period {
        let (latest, counts) = (&self.latest, window.counts);
        let (counters, by_acks) = (latest.counters, self.accounting == Accounting::Acks);
        let is_dead = self.role() == Role::DeadLetter;
        let has_arrivals = counters.enqueued.is_some() || (by_acks && is_dead && latest.depth.is_some());
        let has_deaths =
            counters.dead_lettered.is_some() || (by_acks && !is_dead && counters.enqueued.is_some());
        Period {
            from: window.from,
            to: window.from + window.length,
            enqueued: has_arrivals.then_some(counts.enqueued),
            completed: counters.finished.map(|_| counts.completed),
            redelivered: counters.redelivered.map(|_| counts.redelivered),
            dead_lettered: has_deaths.then_some(counts.dead),
            expired: self.knows_expiry.then_some(counts.expired),
            departures: latest.consumers.as_ref().map(|_| counts.departures),
            depth: latest.depth,
            in_flight: latest.in_flight,
            prefetch: self.holders.capacity().filter(|capacity| *capacity < u64::MAX),
            consumers: latest.consumer_count,
            oldest_seconds: self.oldest().map(|(age, _)| (age / SECOND) as u64),
        }
    }

    pub(super) fn since(&self, start: &Point) -> Window {
        let last = self.series.last();
        Window { from: start.at, length: last.at - start.at, counts: last.totals - start.totals }
    }

    pub(super) fn open_period(&self) -> Period {
        self.period(self.since(&self.period_start))
    }

    /// What is worked out from missing messages shows only after the lag.
    fn knows_losses(&self) -> bool {
        self.accounting != Accounting::Acks || self.now() - self.started > LAG
    }

    pub(super) fn lately(&self, length: Millis) -> Lately {
        let window = self.series.window(length);
        let period = self.period(window);
        let known = |lost: Option<u64>| lost.filter(|lost| *lost > 0 || self.knows_losses());
        Lately {
            period: Period {
                dead_lettered: known(period.dead_lettered),
                expired: known(period.expired),
                ..period
            },
            first_deliveries: window.counts.delivered.saturating_sub(window.counts.redelivered),
            was_fetched: self.fetched_at > Some(period.from),
        }
    }

    pub(super) fn signals<'a>(&self, sources: impl FnOnce() -> Sources<'a>) -> QueueSignals {
        let watched = self.now() - self.started;
        let window = self.series.window(RATE_OVER.min(watched));
        let period = self.period(window);
        let has_rates = window.length > 0 && (self.is_live || watched >= SHORTEST_STEPPED);
        let rate = |count: Option<u64>| count.filter(|_| has_rates).map(|count| window.rate(count));
        let (by_acks, is_dead) = (self.accounting == Accounting::Acks, self.role() == Role::DeadLetter);
        let estimates = [
            ("enqueued", by_acks && is_dead),
            ("redelivered", !by_acks),
            ("dead_lettered", by_acks),
            ("expired", by_acks),
            ("sources", by_acks && is_dead),
            ("oldest_seconds", self.oldest().is_some_and(|(_, is_least)| is_least)),
        ];
        let mut signals = QueueSignals {
            queue: self.latest.profile.name.clone(),
            role: self.role(),
            depth: period.depth,
            in_flight: period.in_flight,
            prefetch: period.prefetch,
            consumers: period.consumers,
            enqueued: rate(period.enqueued),
            completed: rate(period.completed),
            redelivered: rate(period.redelivered),
            dead_lettered: rate(period.dead_lettered).filter(|_| self.knows_losses()),
            expired: rate(period.expired).filter(|_| self.knows_losses()),
            oldest_seconds: period.oldest_seconds.map(|seconds| seconds as f64),
            stuck: self.latest.stuck,
            estimated: estimates.into_iter().filter_map(|(name, is)| is.then_some(name)).collect(),
            ..QueueSignals::default()
        };
        let minute = self.series.window(MINUTE);
        if let arrivals @ 1.. = minute.counts.enqueued
            && is_dead
        {
            let sources = sources();
            let traffic = Some(sources.traffic(MINUTE)).filter(|traffic| *traffic > 0);
            signals.share_of_traffic = traffic.map(|traffic| arrivals as f64 / traffic.max(arrivals) as f64);
            let rated =
                |(source, sent): (&Tracker, u64)| (source.latest.profile.name.clone(), minute.rate(sent));
            signals.sources = sources.shares(MINUTE, arrivals).into_iter().map(rated).collect();
        } else if is_dead {
            signals.share_of_traffic = signals.enqueued.map(|_| 0.0);
        }
        signals
    }
}
