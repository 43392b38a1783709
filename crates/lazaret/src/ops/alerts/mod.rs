//! Alerts as people and programs see them, and silences.

pub mod delivery;
pub mod receiver;

use lazaret_core::watch::{Alert, Finding, Key, Kind, Silence};
use lazaret_core::{Error, Millis, Result, now};
use lazaret_vault::{StoredAlert, Watched};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::context::Context;
use crate::time::rfc3339;

const UNKNOWN: &str = "nothing watches its broker any more, so it is not known to be over";

#[derive(Debug, Clone, Serialize)]
pub struct AlertReport {
    pub alert: &'static str,
    pub state: &'static str,
    pub queue: Option<String>,
    pub vhost: String,
    pub broker: String,
    pub severity: &'static str,
    pub summary: String,
    /// A shell command.
    pub next: String,
    pub class: Option<String>,
    /// The same when it fires and when it is resolved.
    pub id: String,
    pub since: String,
    pub fired_at: String,
    pub resolved_at: Option<String>,
    pub silenced: bool,
    /// Of the state.
    #[serde(skip)]
    pub at: Millis,
}

/// `fired_on` is the broker as it was called when the alert fired.
pub(super) fn alert_id(fired_on: &Watched, alert: &Alert) -> String {
    let Key { kind, queue, class } = &alert.finding.key;
    // Not the key, which changes with a named broker's address.
    let identity =
        serde_json::json!([fired_on.name, fired_on.vhost, kind.name(), queue, class, alert.fired_at]);
    format!("{:016x}", xxh3_64(identity.to_string().as_bytes()))
}

impl AlertReport {
    pub fn new(on: &Watched, alert: &Alert, silences: &[Silence]) -> Self {
        let Finding { key: key @ Key { kind, queue, class }, since, summary, next } = &alert.finding;
        let judged_at = alert.resolved_at.unwrap_or_else(now);
        Self {
            alert: kind.name(),
            state: alert.state(),
            queue: queue.as_deref().map(Into::into),
            vhost: on.vhost.clone(),
            broker: on.name.clone(),
            severity: kind.severity(),
            summary: summary.clone(),
            next: next.clone(),
            class: class.clone(),
            id: alert_id(on, alert),
            since: rfc3339(*since),
            fired_at: rfc3339(alert.fired_at),
            resolved_at: alert.resolved_at.map(rfc3339),
            silenced: silences.iter().any(|silence| silence.covers(&on.key, key, judged_at)),
            at: alert.resolved_at.unwrap_or(alert.fired_at),
        }
    }

    pub fn stored(stored: &StoredAlert, silences: &[Silence]) -> Self {
        let report = Self::new(&stored.on, &stored.alert, silences);
        match stored.is_unwatched {
            true => Self { state: "unwatched", summary: format!("{}; {UNKNOWN}", report.summary), ..report },
            false => report,
        }
    }

    pub fn is_firing(&self) -> bool {
        self.resolved_at.is_none()
    }

    /// Such as `redelivery-loop on orders (prod, vhost shop)`.
    pub fn title(&self) -> String {
        let vhost = if self.vhost.is_empty() { String::new() } else { format!(", vhost {}", self.vhost) };
        match &self.queue {
            Some(queue) => format!("{} on {queue} ({}{vhost})", self.alert, self.broker),
            None => format!("{} on {}{vhost}", self.alert, self.broker),
        }
    }

    /// One line, without the time.
    pub fn in_words(&self) -> String {
        let silenced = if self.silenced { " (silenced)" } else { "" };
        match self.state {
            "firing" => {
                format!("firing{silenced}: {}: {} \u{2192} {}", self.title(), self.summary, self.next)
            }
            "unwatched" => format!("unwatched{silenced}: {}: {UNKNOWN}", self.title()),
            _ => format!("resolved{silenced}: {}", self.title()),
        }
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct SilenceReport {
    pub id: i64,
    pub alert: Option<&'static str>,
    pub broker: Option<String>,
    pub queue: Option<String>,
    pub until: String,
    pub reason: String,
    #[serde(skip)]
    pub ends: Millis,
}

impl SilenceReport {
    fn new((id, Silence { kind, broker, queue, until, reason }): (i64, Silence)) -> Self {
        Self { id, alert: kind.map(Kind::name), broker, queue, until: rfc3339(until), reason, ends: until }
    }
}

/// What a silence applies to.
pub fn scope(alert: Option<&str>, queue: Option<&str>, broker: Option<&str>) -> String {
    let parts = [queue.map(|queue| format!(" on {queue}")), broker.map(|broker| format!(" at {broker}"))];
    parts.into_iter().flatten().fold(alert.unwrap_or("every alert").to_owned(), |scope, part| scope + &part)
}

#[derive(Debug, Serialize)]
pub struct Overview {
    pub alerts: Vec<AlertReport>,
    /// Those in force.
    pub silences: Vec<SilenceReport>,
}

/// The alerts that are firing, and those that were resolved since `resolved_since`.
pub async fn overview(context: &Context, resolved_since: Option<Millis>) -> Result<Overview> {
    let (alerts, all) =
        context.with_vault(move |vault| Ok((vault.alerts(resolved_since)?, vault.silences(now())?))).await?;
    let silences: Vec<_> = all.iter().map(|(_, silence)| silence.clone()).collect();
    Ok(Overview {
        alerts: alerts.iter().map(|stored| AlertReport::stored(stored, &silences)).collect(),
        silences: all.into_iter().map(SilenceReport::new).collect(),
    })
}

pub async fn silence(context: &Context, silence: Silence) -> Result<SilenceReport> {
    let scope = scope(silence.kind.map(Kind::name), silence.queue.as_deref(), silence.broker.as_deref());
    let detail = format!("{scope} until {} {}", rfc3339(silence.until), silence.reason);
    let add = async {
        let id = context.vault().add_silence(&silence)?;
        Ok(SilenceReport::new((id, silence.clone())))
    };
    context.recorded("silence", detail.trim_end(), add, |report| format!("silence {}", report.id)).await
}

pub async fn unsilence(context: &Context, id: i64) -> Result<()> {
    let end = async {
        match context.vault().end_silence(id, now())? {
            true => Ok(()),
            false => Err(Error::input(format!("no silence {id} is in force; `lazaret alerts` lists them"))),
        }
    };
    context.recorded("unsilence", &format!("silence {id}"), end, |()| "ended".into()).await
}
