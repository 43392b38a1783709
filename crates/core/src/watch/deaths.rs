//! `dead-letter-growth`, `expiry-surge` and `messages-destroyed`.

use lazaret_topology::Role;

use super::series::{LAG, Totals, Window};
use super::tracker::Tracker;
use super::{Accounting, Finding, Kind, MINUTE, roughly};
use crate::Millis;
use crate::text::{counted, thousands};

/// The share of a queue's traffic that may die without anyone being called.
const TOLERATED: f64 = 0.05;
const WINDOWS: [Millis; 2] = [MINUTE, 5 * MINUTE];
const MOST_NAMED: usize = 3;

/// True from five of five on.
fn is_surge(failures: u64, traffic: u64) -> bool {
    failures as f64 - TOLERATED * traffic as f64 > 2.0 + (failures as f64).sqrt()
}

fn share_in_words(failures: u64, traffic: u64) -> String {
    match traffic {
        0 => String::new(),
        _ => format!(", {:.1}% of the traffic", 100.0 * failures as f64 / traffic.max(failures) as f64),
    }
}

/// The queues whose failures reach one dead-letter queue.
pub(super) struct Sources<'a> {
    pub(super) queues: Vec<&'a Tracker>,
    /// No route is known, so they give the scale and are never named.
    pub(super) is_guess: bool,
}

impl Sources<'_> {
    pub(super) fn traffic(&self, length: Millis) -> u64 {
        self.queues.iter().map(|source| source.tried(length)).sum()
    }

    /// By their own estimates.
    fn sent(&self, length: Millis) -> u64 {
        let of = |source: &&Tracker| {
            let counts = source.series.window(length).counts;
            source.deaths(&counts).saturating_sub(counts.belated)
        };
        self.queues.iter().filter(|_| !self.is_guess).map(of).sum()
    }

    /// Who sent `arrivals` over the last `length`, the largest first.
    pub(super) fn shares(&self, length: Millis, arrivals: u64) -> Vec<(&Tracker, u64)> {
        let sent = |source: &Tracker| source.deaths(&source.series.window(length).counts).min(arrivals);
        let mut shares: Vec<_> = match self.queues[..] {
            _ if self.is_guess => Vec::new(),
            [only] => vec![(only, arrivals)],
            _ => self.queues.iter().map(|source| (*source, sent(source))).collect(),
        };
        shares.retain(|(_, sent)| *sent > 0);
        shares.sort_by_key(|(source, sent)| (std::cmp::Reverse(*sent), source.latest.profile.name.clone()));
        shares
    }
}

impl Tracker {
    /// What it has sent to a dead-letter queue.
    fn deaths(&self, counts: &Totals) -> u64 {
        match self.accounting {
            Accounting::Acks => counts.dead + counts.expired,
            Accounting::Dequeues => counts.dead,
        }
    }

    /// The messages that could have died over the last `length`.
    fn tried(&self, length: Millis) -> u64 {
        let counts = self.series.window(length).counts;
        match self.accounting {
            // What has left is known only late, so what has arrived stands in for it.
            Accounting::Acks => counts.traffic(),
            // A client that retries holds up all behind it, and what still waits says nothing yet.
            Accounting::Dequeues => counts.completed + counts.dead.max(counts.expired),
        }
    }

    /// Deaths show later than the traffic that they came from, so that is taken over a longer time.
    pub(super) fn judge_growth<'a>(&self, sources: impl FnOnce() -> Sources<'a>) -> Option<Finding> {
        let (seen, anomaly) =
            (|length| self.series.window(length).counts.enqueued, self.habits.deaths.anomaly());
        // The depth of a full queue stands still, whatever arrives.
        let hides_arrivals = self.latest.profile.max_length.is_some_and(|most| self.depth() >= most);
        if !is_surge(seen(WINDOWS[1]), 0) && anomaly.is_none() && !hides_arrivals {
            return None;
        }
        let sources = sources();
        let arrivals = |length| seen(length).max(if hides_arrivals { sources.sent(length) } else { 0 });
        let is_surging = |length: &Millis| {
            let wider = self.series.window(*length).length + 2 * LAG;
            // A quiet queue that loses everything must not hide behind a busy one.
            let of_one = |(source, sent): &(&Tracker, u64)| {
                let belated = source.series.window(*length).counts.belated;
                is_surge(sent.saturating_sub(belated), source.tried(wider))
            };
            is_surge(arrivals(*length), sources.traffic(wider))
                || sources.shares(*length, arrivals(*length)).iter().any(of_one)
        };
        let (length, (since, usual)) = match WINDOWS.into_iter().find(is_surging) {
            Some(length) => (length, (self.series.onset(length, |totals| totals.enqueued), String::new())),
            None => (WINDOWS[1], anomaly?),
        };
        let shares = sources.shares(length, arrivals(length));
        let named = |(source, sent): &(&Tracker, u64)| {
            format!("{} ({})", source.latest.profile.name, thousands(*sent))
        };
        let names: Vec<_> = shares.iter().take(MOST_NAMED).map(named).collect();
        let summary = format!(
            "{} in {}{}{usual}{}{}",
            counted(arrivals(length), "dead letter"),
            roughly(self.series.window(length).length),
            share_in_words(arrivals(length), sources.traffic(length)),
            if names.is_empty() { "" } else { "; from " },
            names.join(", ")
        );
        Some(Finding::on(Kind::DeadLetterGrowth, &self.latest.profile.name, since, summary))
    }

    pub(super) fn judge_expiry(&self) -> Option<Finding> {
        if self.role() != Role::Work || self.series.last().totals.expired == 0 {
            return None;
        }
        let traffic = |length| self.series.window(length).counts.traffic();
        let is_surging = |length: &Millis| {
            let Window { length, counts, .. } = self.series.window(*length);
            is_surge(counts.expired.saturating_sub(counts.belated), traffic(length + 2 * LAG))
        };
        let (length, (since, usual)) = match WINDOWS.into_iter().find(is_surging) {
            Some(length) => (length, (self.series.onset(length, |totals| totals.expired), String::new())),
            None => (WINDOWS[1], self.habits.expiries.anomaly()?),
        };
        let window = self.series.window(length);
        let summary = format!(
            "{}{} expired unread in {}{}{usual}, with {}",
            if self.accounting == Accounting::Acks { "about " } else { "" },
            counted(window.counts.expired, "message"),
            roughly(window.length),
            share_in_words(window.counts.expired, traffic(length)),
            counted(self.latest.consumer_count.unwrap_or(0), "consumer")
        );
        Some(Finding::on(Kind::ExpirySurge, &self.latest.profile.name, since, summary))
    }

    /// `destroyed` is the rise of the broker's own count over the last minute, where it has one.
    pub(super) fn judge_destruction(&self, destroyed: Option<u64>) -> Option<Finding> {
        let profile = &self.latest.profile;
        let limit = profile.delivery_limit.filter(|_| profile.drops_at_limit && destroyed != Some(0))?;
        let counts = self.series.window(MINUTE + LAG).counts;
        // A dead letter can arrive with its budget already spent.
        let needed = profile.arrival_budget.map_or(limit, |budget| budget.left);
        if counts.redelivered < needed || counts.delivered <= counts.completed {
            return None;
        }
        let what = match destroyed {
            Some(count) => format!(
                "the broker destroyed {} in the last minute, most likely here",
                counted(count, "message")
            ),
            None if counts.dead > 0 && counts.redelivered >= needed * counts.dead / 2 => {
                format!("about {} vanished after being returned", counted(counts.dead, "message"))
            }
            None => return None,
        };
        let summary =
            format!("{what}: it has a delivery limit of {limit}, and no queue catches what passes it");
        let since = self.series.onset(MINUTE + LAG, |totals| totals.delivered);
        Some(Finding {
            next: "lazaret check".into(),
            ..Finding::on(Kind::MessagesDestroyed, &profile.name, since, summary)
        })
    }
}
