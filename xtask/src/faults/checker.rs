//! Whether every message is accounted for, byte for byte, and every duplicate is marked. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use lazaret_core::State;

use super::order::{Form, Order};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Violation {
    /// It is neither on the broker nor in the vault.
    Lost(Order),
    /// Its letter counts as replayed, and it never reached its queue.
    NeverArrived(Order),
    /// It has two letters that are not marked as a second delivery.
    CapturedTwice(Order),
    /// It reached its queue more than once, or although no letter of it counts as sent or in doubt.
    SentUnmarked(Order),
    /// It is marked as a second delivery of something that it is not.
    WrongTwin(Order),
    Altered(Order),
    /// Something that was never staged.
    Stranger,
    /// A consumer got it again, and was not told so.
    DeliveredUnmarked(Order),
    TooManyAttempts(Order, usize),
}

pub(super) struct Staged {
    pub(super) form: Form,
    pub(super) edited: Form,
}

pub(super) struct Letter {
    pub(super) uid: String,
    pub(super) state: State,
    pub(super) twin: Option<String>,
    pub(super) delivered: Form,
    /// At the revision in force.
    pub(super) current: Form,
}

impl Letter {
    pub(super) fn is_second_delivery(&self) -> bool {
        self.state == State::InDoubt && self.twin.is_some()
    }
}

fn are_twins_among(letters: &[&Letter]) -> bool {
    let mut twins = letters.iter().filter(|letter| letter.is_second_delivery());
    twins.all(|twin| letters.iter().any(|other| twin.twin.as_ref() == Some(&other.uid)))
}

/// What became of dead letters that were captured, edited and replayed.
#[derive(Default)]
pub(super) struct Journey {
    pub(super) staged: BTreeMap<Order, Staged>,
    pub(super) letters: Vec<Letter>,
    pub(super) still_dead: Vec<Form>,
    pub(super) arrived: Vec<Form>,
    /// In the dead-letter queue when that was deleted, and never acknowledged.
    pub(super) deleted_dead: BTreeSet<Order>,
    /// Handed to the broker, and not yet confirmed, when the work queue was deleted.
    pub(super) deleted_arriving: BTreeSet<Order>,
}

fn by_order<'a, T>(
    items: &'a [T],
    form: impl Fn(&T) -> &Form,
    is_staged: impl Fn(&Order) -> bool,
    found: &mut BTreeSet<Violation>,
) -> BTreeMap<Order, Vec<&'a T>> {
    let mut grouped: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for item in items {
        match form(item).order().filter(&is_staged) {
            Some(order) => grouped.entry(order).or_default().push(item),
            None => _ = found.insert(Violation::Stranger),
        }
    }
    grouped
}

impl Journey {
    pub(super) fn check(&self) -> BTreeSet<Violation> {
        let (mut found, is_staged) = (BTreeSet::new(), |order: &Order| self.staged.contains_key(order));
        let mut letters = by_order(&self.letters, |letter| &letter.delivered, is_staged, &mut found);
        let mut still_dead = by_order(&self.still_dead, |form| form, is_staged, &mut found);
        let mut arrived = by_order(&self.arrived, |form| form, is_staged, &mut found);
        for (&order, Staged { form, edited }) in &self.staged {
            let letters = letters.remove(&order).unwrap_or_default();
            let [dead, arrived] =
                [&mut still_dead, &mut arrived].map(|all| all.remove(&order).unwrap_or_default());
            let firsts: Vec<&Letter> =
                letters.iter().copied().filter(|letter| !letter.is_second_delivery()).collect();
            let has_arrived = |letter: &Letter| arrived.iter().any(|form| form.letter() == Some(&letter.uid));
            let is_missed = |letter: &&Letter| letter.state == State::Replayed && !has_arrived(letter);
            let sent = firsts.iter().filter(|letter| letter.state != State::Captured && has_arrived(letter));
            let is_intact = letters.iter().all(|letter| letter.delivered == *form)
                && letters.iter().all(|letter| [form, edited].contains(&&letter.current))
                && dead.iter().all(|left| *left == form)
                && arrived.iter().all(|sent| (*sent).clone().unmarked() == edited.clone().alive());
            let findings = [
                (
                    letters.is_empty() && dead.is_empty() && !self.deleted_dead.contains(&order),
                    Violation::Lost(order),
                ),
                (
                    firsts.iter().any(is_missed) && !self.deleted_arriving.contains(&order),
                    Violation::NeverArrived(order),
                ),
                (firsts.len() > 1, Violation::CapturedTwice(order)),
                (arrived.len() > sent.count(), Violation::SentUnmarked(order)),
                (!are_twins_among(&letters), Violation::WrongTwin(order)),
                (!is_intact, Violation::Altered(order)),
            ];
            found.extend(findings.into_iter().filter_map(|(holds, violation)| holds.then_some(violation)));
        }
        found
    }
}

#[derive(Clone)]
pub(super) struct Attempt {
    pub(super) form: Form,
    pub(super) is_redelivered: bool,
    pub(super) has_failed: bool,
}

/// What became of messages whose consumer stood behind the guard.
#[derive(Default)]
pub(super) struct Guarded {
    pub(super) staged: BTreeMap<Order, Form>,
    pub(super) attempts: Vec<Attempt>,
    /// Dead-lettered or parked, and then captured.
    pub(super) removed: Vec<Letter>,
    /// It dead-letters at least once, and so may itself do it twice.
    pub(super) broker_may_repeat: bool,
    /// In the work queue when that was deleted, and never acknowledged.
    pub(super) deleted: BTreeSet<Order>,
    pub(super) most_failures: usize,
}

impl Guarded {
    pub(super) fn check(&self) -> BTreeSet<Violation> {
        let (mut found, is_staged) = (BTreeSet::new(), |order: &Order| self.staged.contains_key(order));
        let mut attempts = by_order(&self.attempts, |attempt| &attempt.form, is_staged, &mut found);
        let mut removed = by_order(&self.removed, |letter| &letter.delivered, is_staged, &mut found);
        for (&order, form) in &self.staged {
            let (attempts, removed) =
                (attempts.remove(&order).unwrap_or_default(), removed.remove(&order).unwrap_or_default());
            let failures = attempts.iter().filter(|attempt| attempt.has_failed).count();
            let is_intact = attempts.iter().all(|attempt| attempt.form == *form)
                && removed.iter().all(|dead| dead.delivered.clone().unmarked().alive() == *form);
            let firsts = removed.iter().filter(|letter| !letter.is_second_delivery()).count();
            let findings = [
                (
                    failures == attempts.len() && removed.is_empty() && !self.deleted.contains(&order),
                    Violation::Lost(order),
                ),
                (
                    attempts.iter().skip(1).any(|attempt| !attempt.is_redelivered),
                    Violation::DeliveredUnmarked(order),
                ),
                (firsts > 1 && !self.broker_may_repeat, Violation::CapturedTwice(order)),
                (!are_twins_among(&removed), Violation::WrongTwin(order)),
                (failures > self.most_failures, Violation::TooManyAttempts(order, failures)),
                (!is_intact, Violation::Altered(order)),
            ];
            found.extend(findings.into_iter().filter_map(|(holds, violation)| holds.then_some(violation)));
        }
        found
    }
}
