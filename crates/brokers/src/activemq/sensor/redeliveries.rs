//! Estimates redeliveries, which the broker does not count, from dispatches that are neither finished nor in flight.
//!
//! What is shown to a browser is such a dispatch too. But a message goes back to its queue only when its consumer
//! leaves, so a rise with no departure is a browser's.

use foldhash::HashMap;

use super::Gathered;
use super::advisories::DepartureWatch;

#[derive(Default)]
struct Estimate {
    dispatched: u64,
    /// The attributes are not read at one instant, so their difference wavers, and only a new high counts.
    highest: i64,
    /// A purge or a move lowers it for good, and below zero.
    difference: Option<i64>,
    redelivered: u64,
    /// The ids of those that were listed, in order.
    consumers: Vec<String>,
}

/// By queue.
#[derive(Default)]
pub(super) struct Redeliveries(HashMap<String, Estimate>);

impl Redeliveries {
    pub(super) fn update(&mut self, gathered: &Gathered, departures: Option<&DepartureWatch>) {
        let mut earlier = std::mem::take(&mut self.0);
        for (name, raw) in &gathered.queues {
            let (Some(dispatched), Some(dequeued), Some(expired), Some(in_flight)) =
                (raw.dispatched, raw.dequeued, raw.expired, raw.in_flight)
            else {
                continue;
            };
            let before =
                earlier.remove(name).filter(|before| before.dispatched <= dispatched).unwrap_or_default();
            let difference = dispatched as i64 - (dequeued.saturating_sub(expired) + in_flight) as i64;
            let is_steady = before.difference.map_or(difference < 0, |earlier| earlier == difference);
            let highest = if is_steady { difference } else { difference.max(before.highest) };
            let listed = gathered.consumers.iter().filter_map(|all| all.get(name)).flatten();
            let mut consumers: Vec<_> = listed.map(|consumer| consumer.id.clone()).collect();
            consumers.sort_unstable();
            let has_one_left = match departures {
                Some(departures) => departures.has_seen_one_leave(name),
                // One can come and go unseen. But what it returns soon goes to a consumer that stays, if there is any.
                None => consumers.is_empty() || consumers != before.consumers,
            };
            let rise = if has_one_left { (highest - before.highest).max(0) as u64 } else { 0 };
            let (redelivered, difference) = (before.redelivered + rise, Some(difference));
            self.0.insert(name.clone(), Estimate { dispatched, highest, difference, redelivered, consumers });
        }
    }

    pub(super) fn of(&self, queue: &str) -> Option<u64> {
        self.0.get(queue).map(|estimate| estimate.redelivered)
    }
}

#[cfg(test)]
mod tests {
    use lazaret_core::watch::Consumer;

    use super::super::Raw;
    use super::*;

    /// Each reading has the dispatches, the dequeues and the one consumer.
    fn estimates<const N: usize>(readings: [(u64, u64, &str); N]) -> [u64; N] {
        let mut redeliveries = Redeliveries::default();
        readings.map(|(dispatched, dequeued, id)| {
            let [dispatched, dequeued, expired, in_flight] = [dispatched, dequeued, 0, 5].map(Some);
            let consumer = Consumer { id: id.into(), ..Consumer::default() };
            let gathered = Gathered {
                queues: [("q".into(), Raw { dispatched, dequeued, expired, in_flight, ..Raw::default() })]
                    .into(),
                consumers: Some([("q".into(), vec![consumer])].into_iter().collect()),
                deaths: None,
            };
            redeliveries.update(&gathered, None);
            redeliveries.of("q").unwrap()
        })
    }

    #[test]
    fn without_advisories_dispatches_beside_a_consumer_that_stays_are_a_browsers() {
        assert_eq!(estimates([(5, 0, "a"), (105, 0, "a"), (110, 0, "b"), (210, 0, "b")]), [0, 0, 5, 5]);
    }

    #[test]
    fn a_purge_hides_no_later_loop() {
        assert_eq!(estimates([(5, 5000, "a"), (105, 5000, "b")]), [0, 100]);
        assert_eq!(
            estimates([(5, 0, "a"), (5, 5000, "a"), (5, 5000, "a"), (105, 5000, "b")]),
            [0, 0, 0, 100]
        );
    }
}
