//! A queue's consumers: who comes and goes, and who holds messages without finishing any.

use std::sync::Arc;

use foldhash::HashMap;

use super::Consumer;
use super::habits::Patience;
use crate::Millis;
use crate::text::some_of;

const MOST_NAMED: usize = 3;

/// Since when messages have been held with no progress.
#[derive(Debug, Clone, Copy)]
pub(super) struct Hold {
    pub(super) since: Millis,
    /// It was so at the first reading, and may have begun long before.
    pub(super) is_inherited: bool,
}

#[derive(Default)]
pub(super) struct Holders {
    pub(super) present: Option<Arc<[Consumer]>>,
    /// The last that there were, for naming a consumer that is between two crashes.
    latest: Arc<[Consumer]>,
    pub(super) changed_at: Option<Millis>,
    /// By consumer id, where the broker counts for each.
    holds: HashMap<String, Hold>,
    whole_queue: Option<Hold>,
}

pub(super) struct Progress {
    pub(super) at: Millis,
    pub(super) is_first: bool,
    pub(super) is_holding: bool,
    pub(super) has_moved: bool,
    /// What moved was completed.
    pub(super) is_sound: bool,
}

fn advance(hold: Option<Hold>, progress: &Progress, patience: &mut Patience) -> Option<Hold> {
    if let Some(hold) = hold.filter(|_| progress.has_moved && progress.is_sound) {
        patience.learn(progress.at - hold.since);
    }
    let fresh = Hold { since: progress.at, is_inherited: progress.is_first };
    progress.is_holding.then(|| hold.filter(|_| !progress.has_moved).unwrap_or(fresh))
}

fn prefetch(consumer: &Consumer) -> u64 {
    if consumer.prefetch == 0 { u64::MAX } else { consumer.prefetch }
}

impl Holders {
    /// Gives the number of consumers that have left.
    pub(super) fn update(
        &mut self,
        consumers: Option<&Arc<[Consumer]>>,
        queue: &Progress,
        patience: &mut Patience,
    ) -> u64 {
        if queue.is_first {
            (self.present, self.whole_queue) = (None, None);
            self.holds.clear();
        }
        let before = std::mem::replace(&mut self.present, consumers.cloned());
        let (old, new) = (before.as_deref().unwrap_or_default(), consumers.map_or(&[][..], |new| new));
        let is_counted_singly = new.iter().any(|consumer| consumer.progress.is_some());
        let mut departures = 0;
        if is_counted_singly || !old.iter().map(|old| &old.id).eq(new.iter().map(|new| &new.id)) {
            let mut gone: HashMap<&str, _> = old.iter().map(|old| (old.id.as_str(), old.progress)).collect();
            let mut holds = HashMap::default();
            for consumer in new {
                let earlier = gone.remove(consumer.id.as_str()).flatten();
                let Some((held, finished)) = consumer.progress else { continue };
                let has_moved = earlier.is_some_and(|(_, earlier)| earlier != finished);
                let own = Progress { is_holding: held > 0, has_moved, ..*queue };
                let hold = advance(self.holds.get(&consumer.id).copied(), &own, patience);
                holds.extend(hold.map(|hold| (consumer.id.clone(), hold)));
            }
            self.holds = holds;
            if before.is_some() && consumers.is_some() && (!gone.is_empty() || old.len() != new.len()) {
                (self.changed_at, departures) = (Some(queue.at), gone.len() as u64);
            }
            self.latest = consumers.filter(|new| !new.is_empty()).unwrap_or(&self.latest).clone();
        }
        // A restarted consumer that finishes the message shows nothing about how long that takes.
        let is_undisturbed = |hold: Hold| self.changed_at.is_none_or(|changed| changed < hold.since);
        let is_sound = queue.is_sound && !is_counted_singly && self.whole_queue.is_some_and(is_undisturbed);
        self.whole_queue = advance(self.whole_queue, &Progress { is_sound, ..*queue }, patience);
        departures
    }

    fn hold_of(&self, consumer: &Consumer) -> Option<Hold> {
        self.holds.get(&consumer.id).copied()
    }

    /// The longest hold, and whose it is if that is known.
    pub(super) fn longest(&self) -> Option<(Hold, Option<&Consumer>)> {
        let own = |consumer| self.hold_of(consumer).map(|hold| (hold, Some(consumer)));
        let singly = self.latest.iter().filter(|_| !self.holds.is_empty()).filter_map(own);
        singly.chain(self.whole_queue.map(|hold| (hold, None))).min_by_key(|(hold, _)| hold.since)
    }

    /// What all may hold together; `u64::MAX` for no limit.
    pub(super) fn capacity(&self) -> Option<u64> {
        self.present.as_ref().map(|present| present.iter().map(prefetch).fold(0, u64::saturating_add))
    }

    pub(super) fn largest_prefetch(&self) -> u64 {
        self.latest.iter().map(prefetch).max().unwrap_or(0)
    }

    /// A deploy replaces each consumer once. More than three rounds of that are crashes.
    pub(super) fn most_in_a_deploy(&self) -> u64 {
        3 * self.latest.len() as u64
    }

    /// `may_lag` says that a consumer may be too new for the broker's list.
    pub(super) fn in_words(&self, may_lag: bool) -> String {
        let mut names: Vec<_> = self.latest.iter().map(|consumer| consumer.connection.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        match (names.len(), &self.present) {
            (0, None) => "its consumers cannot be listed".into(),
            (0, Some(_)) if may_lag => "the broker lists no consumer yet".into(),
            (0, Some(_)) => "no consumer stays long enough to be listed".into(),
            (1, _) => format!("connection {}", names[0]),
            _ => format!("connections {}", some_of(names, MOST_NAMED)),
        }
    }
}
