//! The likely cause of one queue's trouble, from readings, the history and the vault.

mod letters;
pub mod log;
mod readings;
mod store;
pub mod summary;

use std::time::Duration;

use lazaret_brokers::{Broker, PeekRequest, Purpose};
use lazaret_core::diagnosis::{Deploy, Evidence, LogFacts, Ranking, Selector, selector_without};
use lazaret_core::watch::{Accounting, HOUR, Period};
use lazaret_core::{Masker, Message, Millis, Result, now};
use lazaret_topology::Role;
use serde::Serialize;

use super::alerts::AlertReport;
use super::watch::{Connected, Target};
use crate::context::{Context, Observer};
use crate::time::rfc3339;

const HISTORY: Millis = 24 * HOUR;
/// The page that ActiveMQ holds in memory anyway.
const BROWSED: u32 = 200;

pub struct Request<'a> {
    pub queue: &'a str,
    /// Between the first reading and the last. By default, as long as the broker's counters need.
    pub wait: Option<Duration>,
    /// Letters that died earlier are left out.
    pub since: Option<Millis>,
    pub log: Option<LogFacts>,
    pub masker: &'a Masker,
}

#[derive(Debug, Serialize)]
pub struct DeployReport {
    pub at: String,
    pub what: String,
    /// Negative if it was marked after the onset.
    pub seconds_before: i64,
}

#[derive(Debug, Serialize)]
pub struct OnsetReport {
    pub at: String,
    pub known_by: &'static str,
    pub deploys: Vec<DeployReport>,
    #[serde(skip)]
    pub time: Millis,
}

#[derive(Debug, Serialize)]
pub struct SuspiciousClass {
    pub class: String,
    pub why: &'static str,
}

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    /// For a dead-letter queue, the work queue that most of its letters come from.
    pub queue: String,
    pub vhost: String,
    pub broker: String,
    pub at: String,
    #[serde(flatten)]
    pub ranking: Ranking,
    pub onset: Option<OnsetReport>,
    pub readings: Period,
    pub alerts: Vec<AlertReport>,
    pub log: Option<LogFacts>,
    /// They may be an attack.
    pub suspicious_classes: Vec<SuspiciousClass>,
    pub store: Vec<String>,
    pub selector: Option<Selector>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub has_findings: bool,
}

/// A browse takes nothing and counts nothing. It comes after the readings, since it raises their dispatches.
async fn browse(broker: &dyn Broker, queue: &str) -> Result<Vec<Message>> {
    let (plan, mut seen) = (broker.plan_read(queue, Purpose::Peek { force: true }).await?, Vec::new());
    let mut bytes = 0;
    let mut keep = |peeked: lazaret_brokers::Peeked| {
        bytes += peeked.message.size();
        seen.push(peeked.message);
        Ok(bytes < 16 << 20)
    };
    broker.peek(&plan, PeekRequest { limit: BROWSED, disturbed: 0 }, &mut keep).await?;
    Ok(seen)
}

async fn find_selector(
    broker: &dyn Broker,
    evidence: &Evidence,
    ranking: &Ranking,
    mut letters: letters::Letters,
    masker: &Masker,
) -> Result<Result<Option<Selector>, String>> {
    let poison = ranking
        .causes
        .iter()
        .find(|ranked| ranked.cause.is_in_messages())
        .and_then(|ranked| ranked.class.as_ref());
    let poison = poison.and_then(|class| letters.examples.remove(class));
    if poison.is_none() && !evidence.is_held_up() {
        return Ok(Ok(None));
    }
    let has_live = evidence.profile.role == Role::Work && evidence.live.depth != Some(0);
    let mut live = if has_live { browse(broker, &evidence.profile.name).await? } else { Vec::new() };
    // With no letters yet, the message that holds everything up is the first.
    let poison = poison.unwrap_or_else(|| live.drain(..live.len().min(1)).collect());
    let dead: Vec<_> = letters.examples.into_values().flatten().collect();
    let none = || "no property sets the failing messages apart, so no selector can skip them".to_owned();
    Ok(selector_without(&poison, &dead, &live, masker).map(Some).ok_or_else(none))
}

pub async fn run(
    context: &Context,
    target: &Target,
    request: Request<'_>,
    observer: &dyn Observer,
) -> Result<Diagnosis> {
    let mut connected = Connected::open(target).await?;
    let diagnosis = examine(context, target, &mut connected, request, observer).await;
    connected.close().await;
    diagnosis
}

async fn examine(
    context: &Context,
    target: &Target,
    connected: &mut Connected,
    request: Request<'_>,
    observer: &dyn Observer,
) -> Result<Diagnosis> {
    let broker = connected.broker.clone();
    let origin = letters::main_origin(&context.vault(), &broker.source(request.queue))?;
    let (mut evidence, last) =
        readings::take(connected, request.queue, origin, request.wait, observer).await?;
    let (queue, key) = (evidence.profile.name.to_string(), &target.on.key);
    let is_dead = evidence.profile.role == Role::DeadLetter;
    let mut letters = letters::read(context, &broker.source(&queue), is_dead, request.since, request.masker)?;
    (evidence.classes, evidence.log) = (std::mem::take(&mut letters.classes), request.log);
    let (marks, mut alerts, figures) = {
        let vault = context.vault();
        evidence.history = vault.periods(key, &queue, now() - HISTORY)?;
        (vault.marks(0)?, vault.alerts(None)?, vault.broker_history(key, now() - HOUR)?)
    };
    let is_ours =
        |name: &str| name == queue || evidence.profile.dead_letters_to.iter().any(|dead| **dead == *name);
    alerts.retain(|stored| {
        stored.on.key == *key && stored.alert.finding.key.queue.as_deref().is_some_and(is_ours)
    });
    let mut ranking = evidence.rank();
    if !letters.suspicious.is_empty() {
        ranking
            .causes
            .iter_mut()
            .for_each(|ranked| ranked.next.retain(|step| !step.contains("lazaret replay")));
    }
    let silences: Vec<_> = context.vault().silences(now())?.into_iter().map(|(_, silence)| silence).collect();
    let marks: Vec<_> =
        marks.into_iter().map(|(at, text)| Deploy { at, what: format!("mark: {text}") }).collect();
    let own_alerts = alerts
        .iter()
        .map(|stored| &stored.alert.finding)
        .filter(|finding| finding.key.queue.as_deref() == Some(&queue));
    let class = ranking.causes.first().and_then(|first| first.class.as_deref());
    let onset = evidence.onset(class, own_alerts.map(|finding| finding.since).min(), &marks).map(|onset| {
        let report = |Deploy { at, what }| DeployReport {
            at: rfc3339(at),
            what,
            seconds_before: (onset.at - at) / 1000,
        };
        OnsetReport {
            at: rfc3339(onset.at),
            known_by: onset.by,
            time: onset.at,
            deploys: onset.deploys.into_iter().map(report).collect(),
        }
    });
    let suspicious = std::mem::take(&mut letters.suspicious);
    let mut warnings = last.blind_spots.clone();
    warnings.extend((queue != request.queue).then(|| {
        format!("{} holds dead letters, most of them from {queue}, so that is diagnosed", request.queue)
    }));
    let selector = match evidence.accounting {
        Accounting::Acks => None,
        Accounting::Dequeues => find_selector(&*broker, &evidence, &ranking, letters, request.masker)
            .await
            .unwrap_or_else(|error| Err(format!("no selector could be worked out: {error}")))
            .unwrap_or_else(|cause| {
                warnings.push(cause);
                None
            }),
    };
    Ok(Diagnosis {
        vhost: target.on.vhost.clone(),
        broker: broker.describe(),
        at: rfc3339(last.at),
        has_findings: !ranking.causes.is_empty() || evidence.shows_trouble() || !alerts.is_empty(),
        ranking,
        onset,
        readings: evidence.live,
        alerts: alerts.iter().map(|stored| AlertReport::new(&stored.on, &stored.alert, &silences)).collect(),
        suspicious_classes: suspicious
            .into_iter()
            .map(|(class, why)| SuspiciousClass { class, why })
            .collect(),
        store: store::effect(&evidence.profile, &last, figures.first()),
        log: evidence.log,
        selector,
        warnings,
        queue,
    })
}
