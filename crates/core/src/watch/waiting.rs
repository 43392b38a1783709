//! `stalled`, `old-messages` and `budget-low`: messages that stay where they are.

use lazaret_topology::Role;

use super::tracker::Tracker;
use super::{Accounting, Finding, HOUR, Kind, MINUTE, PeekedBudget, SECOND, roughly};
use crate::Millis;
use crate::text::counted;

const LEAST_STALL: Millis = 45 * SECOND;
const LEAST_OLD: Millis = 30 * MINUTE;
const PEEK_COUNTS_FOR: Millis = 7 * 24 * HOUR;

impl Tracker {
    pub(super) fn judge_stall(&self, is_firing: bool) -> Option<Finding> {
        let (hold, holder) = self.holders.longest().filter(|_| self.role() == Role::Work)?;
        let held_for = self.now() - hold.since;
        let is_stalled =
            held_for >= self.habits.handling.limit(LEAST_STALL) || (is_firing && hold.is_inherited);
        if !is_stalled || self.looping.holds() {
            return None;
        }
        let held = holder.and_then(|holder| holder.progress).map(|(held, _)| held).or(self.latest.in_flight);
        let why = match self.accounting {
            Accounting::Dequeues => "retrying inside the client, or hung",
            Accounting::Acks => "hung, or very slow",
        };
        let summary = format!(
            "{} in flight and none finished for {}: {why}; {}",
            counted(held.unwrap_or(0), "message"),
            roughly(held_for),
            holder.map_or_else(
                || self.holders.in_words(false),
                |holder| format!("connection {}", holder.connection)
            )
        );
        Some(Finding::on(Kind::Stalled, &self.latest.profile.name, hold.since, summary))
    }

    pub(super) fn judge_age(&self, is_firing: bool) -> Option<Finding> {
        let (age, is_least) = self.oldest().filter(|_| self.role() == Role::Work && self.depth() > 0)?;
        let is_unchanged = is_firing && is_least && self.cohort.is_some_and(|cohort| cohort.is_inherited);
        if age < self.habits.waiting.limit(LEAST_OLD) && !is_unchanged {
            return None;
        }
        // A backlog that is being worked off needs nobody, even if another burst has just added to it.
        let is_shrinking = self.shrank_at.is_some_and(|at| self.now() - at < LEAST_OLD / 2);
        let summary = format!(
            "the oldest of {} has waited {}{}, with {}",
            counted(self.depth(), "message"),
            if is_least { "at least " } else { "" },
            roughly(age),
            counted(self.latest.consumer_count.unwrap_or(0), "consumer")
        );
        (is_firing || !is_shrinking)
            .then(|| Finding::on(Kind::OldMessages, &self.latest.profile.name, self.now() - age, summary))
    }

    pub(super) fn judge_budget(&self, peeked: Option<&PeekedBudget>) -> Option<Finding> {
        let (profile, now) = (&self.latest.profile, self.now());
        let limit = profile.delivery_limit.filter(|_| self.depth() > 0)?;
        let then = if profile.drops_at_limit { "destroyed" } else { "dead-lettered" };
        let still_holds = |peeked: &&PeekedBudget| {
            peeked.limit == limit && peeked.at > self.habits.turned_over && now - peeked.at < PEEK_COUNTS_FOR
        };
        let (since, summary) = match (peeked.filter(still_holds), profile.arrival_budget) {
            (Some(PeekedBudget { at, left, .. }), _) => (
                *at,
                format!(
                    "a peek {} ago saw a message with {left} of {limit} returns left, after which it is {then}",
                    roughly(now - at)
                ),
            ),
            (None, Some(budget)) if budget.is_low() => (
                now,
                format!(
                    "it holds {}, and its settings leave a dead letter as few as {} of {limit} returns before it is {then}; \
                     a look in the management UI is a return",
                    counted(self.depth(), "message"),
                    budget.left
                ),
            ),
            _ => return None,
        };
        let finding = Finding::on(Kind::BudgetLow, &profile.name, since, summary);
        Some(match self.role() {
            Role::DeadLetter => finding,
            _ => Finding { next: "lazaret check".into(), ..finding },
        })
    }
}
