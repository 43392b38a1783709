//! A watcher's dealings with the vault. Of several that watch one broker, one writes and the others only look.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lazaret_core::watch::{
    Alert, Finding, HOUR, Key, Kind, MINUTE, Reading, Recalled, SECOND, Silence, Watcher,
};
use lazaret_core::{Masker, Millis, Result, Source, now};
use lazaret_vault::{Claim, Observations, Vault, Watched};

use crate::context::Context;
use crate::ops::alerts::{AlertReport, alert_id};

const RECALL_EVERY: Millis = 3 * SECOND;
const HABITS_EVERY: Millis = 10 * MINUTE;
/// How long a class counts as new, unless its letters are dealt with sooner.
const NEW_FOR: Millis = HOUR;
const MOST_NEW_CLASSES: usize = 20;

/// By an alert's key and the time when it fired.
type Ids = BTreeMap<(Key, Millis), String>;

pub(super) struct Memory {
    context: Context,
    on: Watched,
    claim: Option<Claim>,
    /// Earlier keys of this broker, whose alerts another watcher still has.
    strays: Vec<String>,
    pub(super) watcher: Watcher,
    /// Of the alerts that the watcher was resumed with. The broker may have been renamed since they fired.
    ids: Ids,
    recalled: Recalled,
    silences: Vec<Silence>,
    /// Changes that the vault has not taken yet.
    unsaved: Vec<Alert>,
    recalled_at: Millis,
    figures_at: Millis,
    habits_at: Millis,
    has_fresh_figures: bool,
}

fn resume(vault: &Vault, on: &Watched) -> lazaret_vault::Result<(Watcher, Ids)> {
    let (mut firing, mut ids) = (Vec::new(), Ids::new());
    for stored in vault.alerts(None)?.into_iter().filter(|stored| stored.on.key == on.key) {
        let alert = stored.alert;
        ids.insert((alert.finding.key.clone(), alert.fired_at), alert_id(&stored.on, &alert));
        firing.push(alert);
    }
    Ok((Watcher::resume(firing, vault.habits(&on.key)?, now()), ids))
}

pub(super) fn claim_watch(vault: &Vault, key: &str) -> lazaret_vault::Result<Option<Claim>> {
    vault.claim(&format!("watch {key}"))
}

/// The other addresses under which alerts of a broker with this name are firing.
fn earlier_keys(vault: &Vault, on: &Watched) -> lazaret_vault::Result<Vec<String>> {
    // One without a name in the config file goes by its address, which its other vhosts share.
    let is_named = !on.key.starts_with(&format!("{}/", on.name));
    let earlier = vault.alerts(None)?.into_iter().map(|stored| stored.on);
    let earlier = earlier.filter(|other| is_named && other.name == on.name && other.key != on.key);
    Ok(BTreeSet::from_iter(earlier.map(|other| other.key)).into_iter().collect())
}

/// Takes over the alerts of those of `keys` that nobody watches, and leaves the others in it.
fn adopt_unwatched(vault: &Vault, on: &Watched, keys: &mut Vec<String>) -> lazaret_vault::Result<bool> {
    let before = keys.len();
    for key in std::mem::take(keys) {
        match claim_watch(vault, &key)? {
            Some(_unwatched) => vault.adopt_alerts(on, &key)?,
            None => keys.push(key),
        }
    }
    Ok(keys.len() < before)
}

fn recall(vault: &Vault, on: &Watched, source: &Source, masker: &Masker) -> lazaret_vault::Result<Recalled> {
    let mut new_classes = Vec::new();
    for sighting in
        vault.new_classes(&on.key, source, now() - NEW_FOR, now())?.into_iter().take(MOST_NEW_CLASSES)
    {
        let Some(class) = vault.find_classes(&sighting.class)?.pop() else { continue };
        new_classes.push(Finding {
            since: sighting.seen_at,
            summary: class.description.summary(&class.description.claims, masker),
            next: format!("lazaret classes --class {}", sighting.class),
            key: Key {
                kind: Kind::NewFailureClass,
                queue: Some(sighting.queue.into()),
                class: Some(sighting.class),
            },
        });
    }
    Ok(Recalled { budgets: vault.low_budgets(source)?, new_classes })
}

impl Memory {
    pub(super) async fn open(context: Context, on: Watched) -> Result<Self> {
        let own = on.clone();
        let (watcher, ids) = context.with_vault(move |vault| resume(vault, &own)).await?;
        let mut memory = Self {
            context,
            on,
            claim: None,
            strays: Vec::new(),
            watcher,
            ids,
            recalled: Recalled::default(),
            silences: Vec::new(),
            unsaved: Vec::new(),
            recalled_at: 0,
            figures_at: 0,
            habits_at: now(),
            has_fresh_figures: false,
        };
        memory.recall(None).await.map(|()| memory)
    }

    /// Takes over from a writer that has ended, and reads what other commands have written.
    pub(super) async fn recall(&mut self, source: Option<Source>) -> Result<()> {
        self.claim.take_if(|claim| !claim.is_held());
        let (on, has_claim, config) = (self.on.clone(), self.claim.is_some(), self.context.config.clone());
        let source = source.filter(|_| (now() - self.recalled_at).abs() >= RECALL_EVERY);
        let strays = if has_claim { self.strays.clone() } else { Vec::new() };
        let found = self.context.with_vault(move |vault| {
            let claim = if has_claim { None } else { claim_watch(vault, &on.key)? };
            let mut strays = if claim.is_some() { earlier_keys(vault, &on)? } else { strays };
            let has_adopted = adopt_unwatched(vault, &on, &mut strays)?;
            let resumed = (claim.is_some() || has_adopted).then(|| resume(vault, &on)).transpose()?;
            let recalled = source.map(|source| recall(vault, &on, &source, &config.masker)).transpose()?;
            Ok((claim, resumed, strays, recalled, vault.silences(now())?))
        });
        let (claim, resumed, strays, recalled, silences) = found.await?;
        (self.claim, self.strays) = (claim.or(self.claim.take()), strays);
        if let Some(resumed) = resumed {
            (self.watcher, self.ids) = resumed;
            // The resumed watcher does not know these, and finds again what still holds.
            self.unsaved.clear();
        }
        if let Some(recalled) = recalled {
            (self.recalled, self.recalled_at) = (recalled, now());
        }
        self.silences = silences.into_iter().map(|(_, silence)| silence).collect();
        Ok(())
    }

    pub(super) fn observe(&mut self, reading: &Reading) -> Vec<Alert> {
        self.has_fresh_figures = true;
        self.watcher.observe(reading, &self.recalled)
    }

    pub(super) async fn keep(&mut self, changes: &[Alert]) -> Result<()> {
        let (periods, at) = (self.watcher.take_periods(), now());
        if !self.claim.as_ref().is_some_and(Claim::is_held) {
            self.unsaved.clear();
            return Ok(());
        }
        self.unsaved.extend_from_slice(changes);
        let is_read = std::mem::take(&mut self.has_fresh_figures);
        let is_due = |last: Millis, every| is_read && (at - last).abs() >= every;
        let has_all_habits = is_due(self.habits_at, HABITS_EVERY);
        // An alert that rests on a habit must find it again after a crash.
        let is_alerted =
            |queue: &Arc<str>| changes.iter().any(|alert| alert.finding.key.queue.as_ref() == Some(queue));
        let habits = self.watcher.habits().filter(|(queue, _)| has_all_habits || is_alerted(queue));
        let new = Observations {
            alerts: self.unsaved.clone(),
            periods,
            broker: is_due(self.figures_at, MINUTE).then(|| (at, self.watcher.broker_signals())),
            habits: habits.map(|(queue, habits)| (queue.clone(), habits.clone())).collect(),
            has_all_habits,
        };
        if new.alerts.is_empty() && new.periods.is_empty() && new.broker.is_none() && !has_all_habits {
            return Ok(());
        }
        let (on, has_figures) = (self.on.clone(), new.broker.is_some());
        self.context.with_vault(move |vault| vault.record_observations(&on, &new)).await?;
        self.unsaved.clear();
        self.figures_at = if has_figures { at } else { self.figures_at };
        self.habits_at = if has_all_habits { at } else { self.habits_at };
        Ok(())
    }

    pub(super) async fn close(&mut self) -> Result<()> {
        self.watcher.close_periods();
        // A watcher that never read the broker knows no queue, and must not replace the habits with none.
        let has_read = self.watcher.habits().next().is_some();
        (self.has_fresh_figures, self.habits_at) = (has_read, 0);
        self.keep(&[]).await
    }

    pub(super) fn report(&self, alert: &Alert) -> AlertReport {
        let mut report = AlertReport::new(&self.on, alert, &self.silences);
        if let Some(id) = self.ids.get(&(alert.finding.key.clone(), alert.fired_at)) {
            report.id.clone_from(id);
        }
        report
    }

    pub(super) fn firing(&self) -> Vec<AlertReport> {
        self.watcher.firing().map(|alert| self.report(alert)).collect()
    }
}
