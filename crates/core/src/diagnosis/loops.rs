//! What the broker's figures say about how messages come back.

use super::{Cause, Clue, Evidence};
use crate::Millis;
use crate::text::{counted, thousands};
use crate::watch::{Accounting, Period, figure, roughly};

/// Redeliveries over some time.
#[derive(Default)]
struct Laps {
    length: Millis,
    redelivered: u64,
    completed: u64,
    departures: u64,
    held: u64,
}

impl Laps {
    fn over<'a>(periods: impl Iterator<Item = &'a Period>) -> Self {
        periods.fold(Self::default(), |sum, period| Self {
            length: sum.length + period.to - period.from,
            redelivered: sum.redelivered + period.redelivered.unwrap_or(0),
            completed: sum.completed + period.completed.unwrap_or(0),
            departures: sum.departures + period.departures.unwrap_or(0),
            held: sum.held.max(period.in_flight.unwrap_or(0)),
        })
    }

    fn is_loop(&self) -> bool {
        self.redelivered >= 2 * self.held.clamp(1, 10) && self.redelivered * 20 > self.completed
    }

    /// How long a message takes to come round.
    fn lap(&self) -> Millis {
        (self.length as f64 * self.held.max(1) as f64 / self.redelivered.max(1) as f64) as Millis
    }

    fn in_words(&self) -> String {
        let rate = |count: u64| figure(count as f64 * 1000.0 / self.length.max(1) as f64);
        format!(
            "{} redeliveries a second against {} completed, over {}",
            rate(self.redelivered),
            rate(self.completed),
            roughly(self.length)
        )
    }
}

impl Evidence {
    /// Between the readings. A slow loop shows only in the history since the last completion.
    fn laps(&self) -> Option<Laps> {
        let live = Laps::over([&self.live].into_iter());
        if live.is_loop() || live.completed > 0 || self.live.depth == Some(0) {
            return Some(live).filter(Laps::is_loop);
        }
        let earlier = self.history.iter().rev().filter(|period| period.to <= self.live.from);
        let fruitless = earlier.take_while(|period| period.completed == Some(0));
        // One that should have come round between the readings, and did not, is over.
        let goes_on = |laps: &Laps| live.redelivered > 0 || laps.lap() > live.length;
        Some(Laps::over(fruitless.chain([&self.live]))).filter(Laps::is_loop).filter(goes_on)
    }

    /// More than a few retries that succeed.
    pub(super) fn has_loop(&self) -> bool {
        let may_reach_limit =
            |laps: &Laps| self.profile.delivery_limit.is_some_and(|limit| laps.redelivered >= limit);
        self.laps().is_some_and(|laps| laps.completed == 0 || may_reach_limit(&laps))
    }

    fn loop_clues(&self, laps: &Laps) -> Vec<Clue> {
        let mut connections: Vec<_> = self.consumers.iter().map(|(own, _)| own.connection.as_str()).collect();
        connections.sort_unstable();
        connections.dedup();
        let stayed = self.consumers.iter().filter(|(_, is_there)| *is_there);
        let staying =
            stayed.clone().next().map(|(own, _)| format!("connection {} stays open", own.connection));
        let timeout =
            self.consumers.iter().filter_map(|(own, _)| own.timeout).min().or(self.profile.consumer_timeout);
        let with = |fact: String| vec![laps.in_words(), fact];
        // The gauge of what is held lags, so the lap is known only roughly.
        if let Some(timeout) = timeout.filter(|timeout| laps.lap() * 3 >= *timeout) {
            let fact = format!(
                "a message comes round about every {}, and the consumer timeout is {}",
                roughly(laps.lap()),
                roughly(timeout)
            );
            return vec![Clue::new(Cause::ConsumerTimeoutLoop, 0.93, with(fact))];
        }
        let is_listed = self.live.departures.is_some();
        let is_unseen =
            is_listed && stayed.count() == 0 && !self.was_fetched && self.live.redelivered > Some(0);
        if laps.departures >= 2 || is_unseen {
            let fact = match laps.departures {
                0 => "no consumer stays long enough to be listed".into(),
                gone => format!(
                    "{} went away meanwhile, of {} seen",
                    counted(gone, "consumer"),
                    counted(connections.len() as u64, "connection")
                ),
            };
            return vec![Clue::new(Cause::ConsumerCrashLoop, 0.93, with(fact))];
        }
        let crash = Clue::new(
            Cause::ConsumerCrashLoop,
            0.5,
            with("the broker dispatches a message again only when its consumer has gone".into()),
        );
        if self.accounting == Accounting::Dequeues {
            return vec![crash];
        } else if is_listed && staying.is_none() && !self.was_fetched {
            return vec![Clue::new(Cause::ConsumerCrashLoop, 0.5, with("it has no consumer now".into()))];
        }
        let why_uncounted = match self.profile.delivery_limit {
            None => "the queue has no delivery limit, so no return is counted".into(),
            Some(limit) if !self.profile.nack_counts && !self.is_dying() => {
                format!(
                    "nothing is dead-lettered, as this version does not count basic.nack toward the delivery limit of {limit}"
                )
            }
            // The returns are counted, and each loop ends by itself.
            Some(limit)
                if self.profile.nack_counts
                    || laps.redelivered <= limit.saturating_mul(2 * self.dead_arrivals.unwrap_or(0)) =>
            {
                return Vec::new();
            }
            Some(limit) => {
                format!("messages come back far more often than the delivery limit of {limit} allows")
            }
        };
        let mut facts = with(why_uncounted);
        facts.extend(staying);
        if is_listed {
            return vec![Clue::new(Cause::UncountedNackLoop, 0.95, facts)];
        }
        let unlisted = "its consumers cannot be listed, so reconnects would not show".to_owned();
        vec![
            Clue::new(Cause::UncountedNackLoop, 0.6, facts),
            Clue::new(Cause::ConsumerCrashLoop, 0.55, with(unlisted)),
        ]
    }

    pub(super) fn clues_from_figures(&self) -> Vec<Clue> {
        let mut clues = self.laps().map(|laps| self.loop_clues(&laps)).unwrap_or_default();
        let recent = || self.history.iter().rev().take(15).chain([&self.live]);
        let sum = |count: fn(&Period) -> Option<u64>| recent().filter_map(count).sum::<u64>();
        let (expired, completed) = (sum(|period| period.expired), sum(|period| period.completed));
        if expired >= 5 && expired * 20 > completed {
            let about = if self.accounting == Accounting::Acks { "about " } else { "" };
            let fact = format!(
                "lately {about}{} expired unread, and {} completed",
                thousands(expired),
                thousands(completed)
            );
            clues.push(Clue::new(Cause::Expiry, 0.85, vec![fact]));
        }
        if let Some(scheduled @ 1..) = self.scheduled.filter(|_| self.shows_trouble()) {
            let fact = format!(
                "the scheduler holds {}, as it does between the redelivery plugin's rounds",
                counted(scheduled, "message")
            );
            clues.push(Clue::new(Cause::StackedRedelivery, 0.3, vec![fact]));
        }
        clues
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watch::{Consumer, MINUTE, Profile};

    /// An hour in which five messages are held, and `redelivered` gives each minute's returns.
    fn first_cause(redelivered: fn(i64) -> u64) -> Option<Cause> {
        let period = |from, to, redelivered| Period {
            from,
            to,
            redelivered: Some(redelivered),
            completed: Some(0),
            departures: Some(0),
            depth: Some(5),
            in_flight: Some(5),
            ..Period::default()
        };
        let evidence = Evidence {
            history: (0..61).map(|at| period(at * MINUTE, (at + 1) * MINUTE, redelivered(at))).collect(),
            live: period(61 * MINUTE, 61 * MINUTE + 7000, 0),
            consumers: vec![(Consumer { timeout: Some(30 * MINUTE), ..Consumer::default() }, true)],
            ..Evidence::default()
        };
        evidence.rank().causes.first().map(|first| first.cause)
    }

    #[test]
    fn the_history_shows_a_slow_loop_but_not_one_that_is_over() {
        assert_eq!(
            first_cause(|minute| if minute % 30 == 29 { 5 } else { 0 }),
            Some(Cause::ConsumerTimeoutLoop)
        );
        assert_eq!(first_cause(|_| 6000), None);
    }

    /// Seven seconds on a quorum queue of RabbitMQ 4.2 without a dead-letter queue, with a consumer that stays.
    fn with_steady_consumer(first_deliveries: u64, redelivered: u64) -> Evidence {
        let [completed, departures, in_flight, prefetch] = [0, 0, 1, 10].map(Some);
        let live = Period {
            to: 7000,
            redelivered: Some(redelivered),
            completed,
            departures,
            in_flight,
            prefetch,
            ..Period::default()
        };
        let profile = Profile {
            delivery_limit: Some(20),
            nack_counts: true,
            drops_at_limit: true,
            ..Profile::default()
        };
        let (accounting, consumers) = (Accounting::Acks, vec![(Consumer::default(), true)]);
        Evidence {
            profile: profile.into(),
            accounting,
            live,
            first_deliveries,
            consumers,
            ..Evidence::default()
        }
    }

    #[test]
    fn failures_that_leave_no_letter_are_trouble() {
        for (first_deliveries, redelivered, said) in
            [(3, 60, "destroyed"), (700, 0, "rejects"), (1, 0, "hung")]
        {
            let evidence = with_steady_consumer(first_deliveries, redelivered);
            assert!(evidence.shows_trouble() && evidence.rank().verdict.contains(said), "{said}");
        }
        let mut retrying = with_steady_consumer(30, 2);
        retrying.live.completed = Some(30);
        assert!(!retrying.shows_trouble());
    }

    #[test]
    fn letters_that_die_beside_a_consumer_that_stays_did_not_crash_it() {
        let cause = crate::class::Cause { reason: "delivery_limit".into(), ..Default::default() };
        let class = super::super::ClassFacts { letters: 970, bystanders: 900, cause, ..Default::default() };
        let first = |dead_arrivals| {
            let evidence =
                Evidence { classes: vec![class.clone()], dead_arrivals, ..with_steady_consumer(0, 0) };
            evidence.rank().causes[0].cause
        };
        assert_eq!([Some(50), Some(0)].map(first), [Cause::DownstreamFailure, Cause::ConsumerCrashLoop]);
    }
}
