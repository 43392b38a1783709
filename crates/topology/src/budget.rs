//! How many more failed deliveries a message survives.

use std::fmt;

use serde::Serialize;

use crate::{Behaviour, Queue, Role, Topology};

/// What one delivery says about earlier ones.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counts {
    pub redelivered: bool,
    /// `x-delivery-count`
    pub delivery: Option<u64>,
    /// `x-acquired-count`
    pub acquired: Option<u64>,
    /// Whether the message has been dead-lettered, and so may carry a count.
    pub has_died: bool,
}

impl Counts {
    /// The returns held against the message in its present queue, at most.
    pub fn spent(&self, behaviour: &Behaviour) -> u64 {
        // The broker sets no count on a first delivery, so one that is there came from the publisher.
        let delivery = self.delivery.filter(|_| self.redelivered).unwrap_or(0);
        // After nacks alone the publisher's count still shows, and gives itself away by being too high.
        let forged =
            !behaviour.nack_counts && !self.has_died && self.acquired.is_some_and(|own| delivery > own);
        if forged { 0 } else { delivery }
    }

    /// Whether [`Counts::spent`] may be a carried count that does not count here. Only a second
    /// delivery tells, since it shows the queue's own count.
    pub fn is_ambiguous(&self, behaviour: &Behaviour) -> bool {
        behaviour.carried_count_shows
            && !behaviour.carried_count_spends
            && self.has_died
            && self.spent(behaviour) > 0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Dropped,
    DeadLettered,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Budget {
    pub limit: u64,
    /// Failed deliveries that the message survives.
    pub left: u64,
    /// False where `left` is only the least that it can be.
    pub exact: bool,
    /// What the failure after those does.
    pub then: Fate,
}

impl Budget {
    pub fn is_low(&self) -> bool {
        self.left <= 2
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bound = if self.exact { "" } else { "at least " };
        let then = match self.then {
            Fate::Dropped => "dropped",
            Fate::DeadLettered => "dead-lettered",
        };
        write!(f, "{bound}{} of {} left, then {then}", self.left, self.limit)
    }
}

/// A limit this high outlasts any number of looks that people will take.
const OUT_OF_REACH: u64 = 1000;

/// Tells a delivery limit that a read could reach from one that it could not.
#[derive(Debug, Clone, Copy)]
pub struct Reach {
    /// The highest count that a dead letter can bring along, where that counts.
    carried: u64,
}

impl Reach {
    pub fn new(topology: &Topology) -> Self {
        let feeders = topology
            .queues()
            .filter(|queue| queue.role != Role::DeadLetter && queue.settings.dead_letter_exchange.is_some());
        let highest = feeders.filter_map(|queue| queue.settings.delivery_limit).max().unwrap_or(0);
        Self { carried: if topology.behaviour.carried_count_spends { highest } else { 0 } }
    }

    pub fn is_safe(self, limit: Option<u64>) -> bool {
        limit.is_none_or(|limit| limit >= OUT_OF_REACH.max(self.carried.saturating_mul(2)))
    }
}

impl Topology {
    /// What a read of `queue` can cost.
    pub fn limit_risk(&self, queue: &Queue, limit: u64) -> String {
        let fate = if self.catches_deaths_of(queue) { "dead-letters" } else { "drops" };
        match self.behaviour.carried_count_spends && queue.receives_dead_letters {
            true => {
                format!(
                    "its delivery limit of {limit} {fate} a message that arrives over it at the first look"
                )
            }
            false if self.behaviour.nack_counts => {
                format!("every look counts toward its delivery limit of {limit}, which {fate} the message")
            }
            false => format!(
                "a look that is cut off counts toward its delivery limit of {limit}, which {fate} the message"
            ),
        }
    }
}
