//! What is usual for one queue. An incident teaches it nothing.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::HOUR;
use crate::Millis;

/// A share is learned from blocks of at least this many messages, so that quiet hours do not teach a zero.
const BLOCK: u64 = 200;
const FEWEST_BLOCKS: usize = 5;
const MOST_BLOCKS: usize = 60;
const ODD_MINUTES: u32 = 5;
const CALM_MINUTES: u32 = 3;
const HALF_LIFE: Millis = 72 * HOUR;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Habits {
    pub(super) redeliveries: Baseline,
    pub(super) deaths: Baseline,
    pub(super) expiries: Baseline,
    /// How long a consumer holds messages without finishing one.
    pub(super) handling: Patience,
    /// How long a message stays in the queue.
    pub(super) waiting: Patience,
    /// Every message that was in the queue at this time has left.
    pub(super) turned_over: Millis,
}

/// The usual share of some failure in a queue's traffic, by its moving median and median deviation.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Baseline {
    /// In parts of 10,000.
    shares: VecDeque<u16>,
    block: (u64, u64),
    odd_minutes: u32,
    calm_minutes: u32,
    odd_since: Millis,
}

fn median(values: &mut [u16]) -> u16 {
    *values.select_nth_unstable(values.len() / 2).1
}

impl Baseline {
    pub(super) fn usual(&self) -> Option<(f64, f64)> {
        let mut shares = Vec::from_iter(self.shares.iter().copied());
        let middle = (shares.len() >= FEWEST_BLOCKS).then(|| median(&mut shares))?;
        shares.iter_mut().for_each(|share| *share = share.abs_diff(middle));
        Some((f64::from(middle) / 1e4, f64::from(median(&mut shares)) / 1e4))
    }

    fn is_odd(&self, failures: u64, traffic: u64) -> bool {
        failures > 5
            && self.usual().is_some_and(|(share, deviation)| {
                let expected = traffic as f64 * (2.0 * share + 3.0 * deviation + 0.002);
                failures as f64 > expected + 4.0 * expected.sqrt() + 5.0
            })
    }

    /// Judges the minute that began at `from`, and learns from it if nothing is amiss.
    pub(super) fn close_minute(&mut self, from: Millis, failures: u64, traffic: u64, is_incident: bool) {
        if self.is_odd(failures, traffic) {
            if self.odd_minutes == 0 {
                self.odd_since = from;
            }
            (self.odd_minutes, self.calm_minutes) = (self.odd_minutes.saturating_add(1), 0);
            return;
        }
        self.calm_minutes = self.calm_minutes.saturating_add(1);
        if self.odd_minutes < ODD_MINUTES || self.calm_minutes >= CALM_MINUTES {
            self.odd_minutes = 0;
        }
        if is_incident {
            return;
        }
        self.block = (self.block.0 + failures, self.block.1 + traffic);
        if self.block.1 >= BLOCK {
            let (failures, traffic) = std::mem::take(&mut self.block);
            if self.shares.len() == MOST_BLOCKS {
                self.shares.pop_front();
            }
            self.shares.push_back((failures as f64 / traffic as f64 * 1e4) as u16);
        }
    }

    /// Ends an anomaly without waiting for calm minutes, if these figures are usual.
    pub(super) fn reconsider(&mut self, failures: u64, traffic: u64) {
        if !self.is_odd(failures, traffic) {
            self.odd_minutes = 0;
        }
    }

    /// Since when the share has been unusual, and the usual one in words.
    pub(super) fn anomaly(&self) -> Option<(Millis, String)> {
        let (share, _) = (self.odd_minutes >= ODD_MINUTES).then(|| self.usual())??;
        Some((self.odd_since, format!("; {:.1}% is usual here", share * 100.0)))
    }
}

/// The two longest waits that ended well. It goes by the second, so that one incident is no habit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Patience([Millis; 2]);

impl Patience {
    pub(super) fn learn(&mut self, wait: Millis) {
        let [longest, second] = self.0;
        self.0 = [longest.max(wait), second.max(wait.min(longest))];
    }

    pub(super) fn fade(&mut self, elapsed: Millis) {
        let kept = 0.5_f64.powf(elapsed as f64 / HALF_LIFE as f64);
        self.0 = self.0.map(|wait| (wait as f64 * kept).round() as Millis);
    }

    pub(super) fn limit(&self, least: Millis) -> Millis {
        least.max(3 * self.0[1])
    }
}
