//! Ends the alerts of brokers that no process on this vault watches any more, as nothing would resolve them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use lazaret_core::now;
use lazaret_vault::Vault;

use super::memory::claim_watch;
use super::{Event, Events};
use crate::context::{Context, Stop};
use crate::ops::alerts::AlertReport;

const LOOK_EVERY: Duration = Duration::from_secs(10);
/// Longer than a server takes to restart, or a second watcher to take over.
const GRACE: Duration = Duration::from_secs(300);

/// By a broker's key, since when every look has found it unwatched.
type Unwatched = BTreeMap<String, Instant>;

fn look(
    vault: &Vault,
    earlier: &Unwatched,
    at: Instant,
    events: &Events,
) -> lazaret_vault::Result<Unwatched> {
    let mut unwatched = Unwatched::new();
    for key in BTreeSet::from_iter(vault.alerts(None)?.into_iter().map(|stored| stored.on.key)) {
        // Held meanwhile, so that a watcher which starts now does not go on from alerts that then end.
        let Some(_claim) = claim_watch(vault, &key)? else { continue };
        let since = earlier.get(&key).copied().unwrap_or(at);
        if at.duration_since(since) < GRACE {
            unwatched.insert(key, since);
            continue;
        }
        for ended in vault.end_unwatched_alerts(&key, now())? {
            let _ = events.send(Event::Alert(Box::new(AlertReport::stored(&ended, &[]))));
        }
    }
    Ok(unwatched)
}

/// Until `stop`.
pub async fn end_unwatched_alerts(context: Context, events: Events, stop: Stop) {
    let mut unwatched = Unwatched::new();
    while !stop.is_requested() {
        let events = events.clone();
        let found = context.with_vault(move |vault| look(vault, &unwatched, Instant::now(), &events));
        // A vault that fails takes the watchers' claims with it, so the time starts again. The watch tells of it.
        unwatched = found.await.unwrap_or_default();
        stop.pause(LOOK_EVERY).await;
    }
}

#[cfg(test)]
mod tests {
    use lazaret_core::watch::{Alert, Finding, Key, Kind};
    use lazaret_vault::{Observations, Watched};

    use super::*;

    #[test]
    fn an_alert_ends_only_once_nobody_has_watched_its_broker_for_a_while() {
        let folder = tempfile::tempdir().unwrap();
        let vault = Vault::open_or_create(&folder.path().join("vault")).unwrap();
        let finding = Finding {
            key: Key::broker(Kind::Stalled),
            since: 0,
            summary: String::new(),
            next: String::new(),
        };
        let alerts = vec![Alert { finding, fired_at: 1, resolved_at: None }];
        let on = Watched { key: "mq/shop".into(), ..Watched::default() };
        vault.record_observations(&on, &Observations { alerts, ..Observations::default() }).unwrap();

        let (events, mut inbox) = tokio::sync::mpsc::unbounded_channel();
        let (mut unwatched, mut at) = (Unwatched::new(), Instant::now());
        for (is_watched, firing) in [(false, 1), (true, 1), (false, 1), (false, 0)] {
            let _watcher = is_watched.then(|| claim_watch(&vault, &on.key).unwrap().unwrap());
            unwatched = look(&vault, &unwatched, at, &events).unwrap();
            assert_eq!(vault.alerts(None).unwrap().len(), firing);
            at += GRACE;
        }
        assert!(matches!(inbox.try_recv(), Ok(Event::Alert(report)) if report.state == "unwatched"));
    }
}
