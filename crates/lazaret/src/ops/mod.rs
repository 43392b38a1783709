//! What Lazaret does, apart from how it is asked and how it answers.

pub mod access;
pub mod alerts;
pub mod capture;
pub mod check;
pub mod classes;
pub mod diagnose;
pub mod document;
pub mod edit;
pub mod jobs;
pub mod peek;
pub mod probe;
pub mod protect;
pub mod records;
pub mod replay;
pub mod serve;
pub mod upkeep;
pub mod watch;

use std::collections::BTreeMap;

/// Reasons can quote a letter, so their number is bounded.
const MOST_REASONS: usize = 50;

/// Counts `letters` as skipped for `reason`.
fn tally_reason(reasons: &mut BTreeMap<String, u64>, reason: &str, letters: u64) {
    if letters > 0 {
        let reason = if reasons.len() < MOST_REASONS || reasons.contains_key(reason) {
            reason
        } else {
            "other reasons"
        };
        *reasons.entry(reason.into()).or_default() += letters;
    }
}
