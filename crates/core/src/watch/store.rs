//! The broker as a whole: its own counters, and `store-pinned`.

use std::collections::VecDeque;

use lazaret_topology::Role;

use super::series::LAG;
use super::tracker::{LONGEST_GAP, Tracker};
use super::{BrokerReading, Finding, HOUR, Key, Kind, MINUTE, Reading, SECOND, Store, roughly};
use crate::Millis;
use crate::text::{byte_size, counted};

/// A store at rest has one or two, and one more for each that is being compacted.
const FEWEST_PINNED_FILES: u64 = 5;
/// The store is this many times as large as the work that waits in it.
const LEAST_BLOAT: u64 = 4;
/// Longer than the broker's own retry of an at-least-once dead letter takes to come round.
const LONGEST_STUCK: Millis = 4 * MINUTE;
const SPACING: Millis = 10 * SECOND;

#[derive(Default)]
pub(super) struct BrokerTracker {
    pub(super) latest: BrokerReading,
    at: Millis,
    epoch: u64,
    /// When its count of destroyed messages rose in the last minute, and by how much.
    destructions: VecDeque<(Millis, u64)>,
    expired_at: Option<Millis>,
    /// Over the last hour.
    stores: VecDeque<(Millis, Store)>,
}

impl BrokerTracker {
    pub(super) fn update(&mut self, reading: &Reading) {
        let (at, new) = (reading.at, &reading.broker);
        let is_continuous = self.epoch == reading.epoch && at - self.at <= LONGEST_GAP;
        let rise = |old: Option<u64>, new: Option<u64>| {
            new?.checked_sub(old?).filter(|rise| is_continuous && *rise > 0)
        };
        self.destructions.extend(rise(self.latest.destroyed, new.destroyed).map(|rise| (at, rise)));
        self.destructions.retain(|(when, _)| at - when <= MINUTE);
        self.expired_at = rise(self.latest.expired, new.expired).map(|_| at).or(self.expired_at);
        (self.latest, self.at, self.epoch) = (new.clone(), at, reading.epoch);
        if self.latest.store.room().is_some()
            && self.stores.back().is_none_or(|(last, _)| at - last >= SPACING)
        {
            self.stores.retain(|(when, _)| at - when <= HOUR);
            self.stores.push_back((at, self.latest.store));
        }
    }

    /// At the pace of the last hour.
    pub(super) fn time_until_full(&self) -> Option<Millis> {
        let (then, before) = self.stores.front()?;
        self.latest.store.time_until_full(before, self.at - then)
    }

    pub(super) fn destroyed_lately(&self) -> Option<u64> {
        self.latest.destroyed.map(|_| self.destructions.iter().map(|(_, rise)| rise).sum())
    }

    pub(super) fn has_expiries(&self) -> Option<bool> {
        self.latest.expired.map(|_| self.expired_at.is_some_and(|at| self.at - at <= MINUTE))
    }

    /// For when no watched queue explains the count, once their figures have had time to.
    pub(super) fn judge_destruction(&self, is_firing: bool) -> Option<Finding> {
        let (since, _) =
            *self.destructions.front().filter(|(first, _)| is_firing || self.at - first >= LAG)?;
        let summary = format!(
            "the broker destroyed {} in the last minute, at a delivery limit with no dead-letter exchange; \
             it counts them for all vhosts together",
            counted(self.destroyed_lately()?, "message")
        );
        Some(Finding {
            key: Key::broker(Kind::MessagesDestroyed),
            since,
            summary,
            next: "lazaret check".into(),
        })
    }

    fn outlook(&self) -> String {
        match (self.time_until_full(), self.latest.store.room()) {
            (Some(time), _) => format!("the store is full in about {} at this pace", roughly(time)),
            (None, Some(room)) => format!("the store is not growing now, and has {} left", byte_size(room)),
            (None, None) => "the time until the store is full is unknown".into(),
        }
    }

    /// `named` is the queue of the alert that is firing, which it keeps for as long as it can.
    pub(super) fn judge_journals<'a>(
        &self,
        queues: impl Iterator<Item = &'a Tracker> + Clone,
        named: Option<&str>,
    ) -> Option<Finding> {
        let store = &self.latest.store;
        let (files, bytes) =
            store.journal_files.zip(store.bytes).filter(|(files, _)| *files >= FEWEST_PINNED_FILES)?;
        let is_dead = |queue: &&Tracker| queue.role() == Role::DeadLetter;
        let work: u64 =
            queues.clone().filter(|queue| !is_dead(queue)).filter_map(|queue| queue.latest.bytes).sum();
        let dead = queues.filter(is_dead).filter(|queue| queue.depth() > 0 && bytes >= LEAST_BLOAT * work);
        let name = |queue: &&'a Tracker| &*queue.latest.profile.name;
        let pinning = dead.max_by_key(|queue| (Some(name(queue)) == named, queue.depth(), name(queue)))?;
        let summary = format!(
            "its {} most likely keep {} ({}) from being freed; {}",
            counted(pinning.depth(), "dead letter"),
            counted(files, "journal file"),
            byte_size(bytes),
            self.outlook()
        );
        Some(Finding::on(Kind::StorePinned, &pinning.latest.profile.name, self.at, summary))
    }

    pub(super) fn judge_stuck(&self, queue: &Tracker, is_firing: bool) -> Option<Finding> {
        let since = queue.stuck_since.filter(|since| is_firing || self.at - since >= LONGEST_STUCK)?;
        let summary = format!(
            "no target takes its {}, which keep its log from being cut; {}",
            counted(queue.latest.stuck?, "at-least-once dead letter"),
            self.outlook()
        );
        let finding = Finding::on(Kind::StorePinned, &queue.latest.profile.name, since, summary);
        Some(Finding { next: "lazaret check".into(), ..finding })
    }
}
