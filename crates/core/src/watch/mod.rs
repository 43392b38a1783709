//! From a broker's readings to signals and alerts. Time comes only with the readings.
//!
//! A [`Watcher`] keeps a tracker for each queue. Signatures judge its last minutes by fixed rules, and so
//! need no history. Habits are what it has learned of the queue, and only ever add findings or lengthen a wait.

mod alert;
mod deaths;
mod habits;
mod holders;
mod ledger;
mod looping;
mod reading;
mod series;
mod signals;
mod store;
mod tracker;
mod waiting;
mod watcher;

pub use alert::{Alert, Finding, Key, Kind, Silence};
pub use habits::Habits;
pub use reading::{
    Accounting, BrokerReading, Consumer, Counters, PeekedBudget, Profile, QueueReading, Reading, Store,
};
pub use signals::{BrokerSignals, Lately, Period, QueueSignals};
pub use watcher::{Recalled, Watcher};

use crate::Millis;

pub const SECOND: Millis = 1000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;

/// `45 s`, `12 min`, `3 h`, `2 days`
pub fn roughly(time: Millis) -> String {
    match time {
        ..SECOND => format!("{} ms", time.max(0)),
        _ if time < 2 * MINUTE => format!("{} s", time / SECOND),
        _ if time < 2 * HOUR => format!("{} min", time / MINUTE),
        _ if time < 48 * HOUR => format!("{} h", time / HOUR),
        _ => format!("{} days", time / (24 * HOUR)),
    }
}

/// `0.4`, `1,200`
pub fn figure(rate: f64) -> String {
    match rate {
        0.0 => "0".into(),
        ..0.1 => format!("{rate:.2}"),
        ..10.0 => format!("{rate:.1}"),
        _ => crate::text::thousands(rate.round() as u64),
    }
}
