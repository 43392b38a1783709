//! Turns findings, which come at every reading, into alerts that fire once and resolve once.

use std::collections::BTreeMap;

use super::{Alert, Finding, Key, Kind};
use crate::Millis;

struct Firing {
    alert: Alert,
    found_at: Millis,
    /// It has not been found since the readings were last interrupted.
    is_after_gap: bool,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// When each was first found, and when it began.
    pending: BTreeMap<Key, (Millis, Millis)>,
    firing: BTreeMap<Key, Firing>,
}

impl Ledger {
    pub(super) fn restore(alerts: Vec<Alert>, now: Millis) -> Self {
        let entry =
            |alert: Alert| (alert.finding.key.clone(), Firing { alert, found_at: now, is_after_gap: true });
        Self { pending: BTreeMap::new(), firing: alerts.into_iter().map(entry).collect() }
    }

    pub(super) fn firing(&self) -> impl Iterator<Item = &Alert> {
        self.firing.values().map(|firing| &firing.alert)
    }

    pub(super) fn get(&self, key: &Key) -> Option<&Alert> {
        self.firing.get(key).map(|firing| &firing.alert)
    }

    /// Time without readings is no evidence either way.
    pub(super) fn note_gap(&mut self, now: Millis) {
        self.pending.retain(|key, _| key.kind == Kind::BrokerUnreachable);
        self.firing.values_mut().for_each(|firing| (firing.found_at, firing.is_after_gap) = (now, true));
    }

    /// Gives the alerts that changed. Only kinds that pass `is_judged` can resolve.
    pub(super) fn update(
        &mut self,
        now: Millis,
        findings: Vec<Finding>,
        is_judged: impl Fn(Kind) -> bool,
    ) -> Vec<Alert> {
        let (mut changes, earlier) = (Vec::new(), std::mem::take(&mut self.pending));
        let mut found = std::collections::BTreeSet::new();
        for finding in findings {
            let key = finding.key.clone();
            found.insert(key.clone());
            if let Some(firing) = self.firing.get_mut(&key) {
                (firing.found_at, firing.is_after_gap) = (now, false);
                continue;
            }
            let (first, since) = earlier.get(&key).copied().unwrap_or((now, finding.since));
            if now - first < key.kind.hold() {
                self.pending.insert(key, (first, since));
                continue;
            }
            let alert = Alert { finding: Finding { since, ..finding }, fired_at: now, resolved_at: None };
            changes.push(alert.clone());
            self.firing.insert(key, Firing { alert, found_at: now, is_after_gap: false });
        }
        let is_over = |key: &Key, firing: &mut Firing| {
            is_judged(key.kind)
                && !found.contains(key)
                && now - firing.found_at >= key.kind.linger(firing.is_after_gap)
        };
        let over = self.firing.extract_if(.., is_over);
        changes.extend(over.map(|(_, firing)| Alert { resolved_at: Some(now), ..firing.alert }));
        changes.sort_by(|a, b| a.finding.key.cmp(&b.finding.key));
        changes
    }
}
