//! What a broker says at one moment. `None` is always "it does not say", never zero.

use std::sync::Arc;

use lazaret_topology::{Budget, Role};
use serde::{Deserialize, Serialize};

use crate::Millis;

/// What [`Counters::finished`] counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Accounting {
    /// RabbitMQ. Nothing counts a queue's deaths, so they are worked out from what is missing.
    #[default]
    Acks,
    /// ActiveMQ: every way of leaving the queue. Redeliveries are an estimate.
    Dequeues,
}

#[derive(Debug, Clone, Default)]
pub struct Reading {
    pub at: Millis,
    pub accounting: Accounting,
    /// Counters of different epochs cannot be compared.
    pub epoch: u64,
    /// The counters are current, and do not move in steps of several seconds.
    pub is_live: bool,
    pub queues: Vec<QueueReading>,
    pub broker: BrokerReading,
    /// What cannot be seen, and how to get it.
    pub blind_spots: Vec<String>,
}

/// A queue's settings, which seldom change.
#[derive(Debug, Clone, Default)]
pub struct Profile {
    pub name: Arc<str>,
    pub role: Role,
    /// The dead-letter queues that its failures can reach.
    pub dead_letters_to: Vec<Arc<str>>,
    pub delivery_limit: Option<u64>,
    /// No queue catches what passes that limit.
    pub drops_at_limit: bool,
    /// Whether a nack with requeue spends budget.
    pub nack_counts: bool,
    /// Of a dead-letter queue: the least that its settings leave a new arrival.
    pub arrival_budget: Option<Budget>,
    pub message_ttl: Option<Millis>,
    /// Of a queue that the broker itself dead-letters into.
    pub max_length: Option<u64>,
    /// Its own, if it sets one.
    pub consumer_timeout: Option<Millis>,
    /// Its type lets a consumer hold a message for ever, whatever is set.
    pub has_no_timeouts: bool,
}

/// Each only rises, until the broker resets it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Counters {
    pub enqueued: Option<u64>,
    /// Redeliveries included.
    pub delivered: Option<u64>,
    /// Of those, the ones that a client asked for singly, without being a consumer.
    pub fetched: Option<u64>,
    pub redelivered: Option<u64>,
    pub finished: Option<u64>,
    pub expired: Option<u64>,
    pub dead_lettered: Option<u64>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Consumer {
    pub id: String,
    /// In words, for finding the process.
    pub connection: String,
    /// 0 is no limit.
    pub prefetch: u64,
    pub timeout: Option<Millis>,
    /// What it holds now, and its count of finished messages.
    pub progress: Option<(u64, u64)>,
}

#[derive(Debug, Clone, Default)]
pub struct QueueReading {
    pub profile: Arc<Profile>,
    /// Those in flight included.
    pub depth: Option<u64>,
    pub in_flight: Option<u64>,
    pub bytes: Option<u64>,
    pub consumer_count: Option<u64>,
    /// `None` where they cannot be listed.
    pub consumers: Option<Arc<[Consumer]>>,
    /// The timestamp of the first message.
    pub head_time: Option<Millis>,
    /// At-least-once dead letters that no target has taken.
    pub stuck: Option<u64>,
    pub counters: Counters,
}

impl QueueReading {
    /// As it was when it was made.
    pub(super) fn as_new(&self) -> Self {
        let zero = |count: Option<u64>| count.map(|_| 0);
        let own = self.counters;
        let counters = Counters {
            enqueued: zero(own.enqueued),
            delivered: zero(own.delivered),
            fetched: zero(own.fetched),
            redelivered: zero(own.redelivered),
            finished: zero(own.finished),
            expired: zero(own.expired),
            dead_lettered: zero(own.dead_lettered),
        };
        Self { profile: self.profile.clone(), depth: zero(self.depth), counters, ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Store {
    pub journal_files: Option<u64>,
    pub bytes: Option<u64>,
    pub limit: Option<u64>,
    pub percent_used: Option<u64>,
    /// On RabbitMQ, what is left before the disk alarm.
    pub disk_free: Option<u64>,
}

impl Store {
    /// The bytes that it can still take.
    pub fn room(&self) -> Option<u64> {
        let below_limit = self.limit.filter(|limit| *limit > 0).zip(self.bytes);
        below_limit.map(|(limit, bytes)| limit.saturating_sub(bytes)).into_iter().chain(self.disk_free).min()
    }

    /// If it goes on as it has since `before`. `None` if neither it has grown nor its room shrunk.
    pub fn time_until_full(&self, before: &Self, elapsed: Millis) -> Option<Millis> {
        let room = self.room()?;
        // Others on the same disk may have freed more than the store took.
        let grown = self.bytes.zip(before.bytes).and_then(|(now, then)| now.checked_sub(then));
        let used = before.room()?.checked_sub(room).max(grown).filter(|used| *used > 0 && elapsed > 0)?;
        Some((room as f64 / used as f64 * elapsed as f64) as Millis)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerReading {
    /// Messages that passed a delivery limit with nowhere to go, in all vhosts, since the nodes started.
    pub destroyed: Option<u64>,
    /// Messages that expired, likewise.
    pub expired: Option<u64>,
    pub alarms: Option<Vec<String>>,
    pub scheduled: Option<u64>,
    pub store: Store,
}

/// The lowest budget that the last peek at a queue saw.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PeekedBudget {
    pub at: Millis,
    pub left: u64,
    pub limit: u64,
}
