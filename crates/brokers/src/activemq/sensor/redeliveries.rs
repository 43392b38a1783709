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
    highest: u64,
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
            let highest =
                dispatched.saturating_sub(dequeued.saturating_sub(expired) + in_flight).max(before.highest);
            let listed = gathered.consumers.iter().filter_map(|all| all.get(name)).flatten();
            let mut consumers: Vec<_> = listed.map(|consumer| consumer.id.clone()).collect();
            consumers.sort_unstable();
            let has_one_left = match departures {
                Some(departures) => departures.has_seen_one_leave(name),
                // One can come and go unseen. But what it returns soon goes to a consumer that stays, if there is any.
                None => consumers.is_empty() || consumers != before.consumers,
            };
            let redelivered = before.redelivered + if has_one_left { highest - before.highest } else { 0 };
            self.0.insert(name.clone(), Estimate { dispatched, highest, redelivered, consumers });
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

    #[test]
    fn without_advisories_dispatches_beside_a_consumer_that_stays_are_a_browsers() {
        let mut redeliveries = Redeliveries::default();
        let estimates = [(5, "a"), (105, "a"), (110, "b"), (210, "b")].map(|(dispatched, id)| {
            let (dispatched, dequeued, expired, in_flight) = (Some(dispatched), Some(0), Some(0), Some(5));
            let consumer = Consumer { id: id.into(), ..Consumer::default() };
            let gathered = Gathered {
                queues: [("q".into(), Raw { dispatched, dequeued, expired, in_flight, ..Raw::default() })]
                    .into(),
                consumers: Some([("q".into(), vec![consumer])].into_iter().collect()),
                deaths: None,
            };
            redeliveries.update(&gathered, None);
            redeliveries.of("q")
        });
        assert_eq!(estimates, [0, 0, 5, 5].map(Some));
    }
}
