//! Tells each receiver what the vault owes it, so that neither its downtime nor ours loses an alert.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use lazaret_core::watch::{Alert, Finding, HOUR, Key, Kind};
use lazaret_core::{Error, Result, now};
use lazaret_vault::{Claim, Owed, Watched};
use reqwest::Client;

use super::AlertReport;
use super::receiver::{Failure, Format, Receiver};
use crate::context::{Context, Stop};
use crate::ops::watch::{Event, Events};

const EVERY: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(600);
/// Alertmanager forgets its alerts when it restarts, and expects to be told again.
const REFRESH_EVERY: Duration = Duration::from_secs(30);

/// Counts requests to one receiver.
#[derive(Debug, Default)]
pub struct Tally {
    pub receiver: String,
    pub delivered: AtomicU64,
    pub failed: AtomicU64,
}

pub struct Courier {
    context: Context,
    receiver: Receiver,
    client: Client,
    /// The keys of the brokers that this server watches. Other servers deliver the alerts of others.
    brokers: Vec<String>,
    events: Events,
    /// Of several servers on one vault, one delivers.
    claim: Option<Claim>,
    /// Of all servers with this receiver, whatever they watch, one tells it of alerts that end unwatched.
    unwatched_claim: Option<Claim>,
    refreshed: Option<Instant>,
    pub tally: Arc<Tally>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { cause: error.message, is_final: false, retry_after: None }
    }
}

impl Courier {
    pub fn new(context: &Context, receiver: Receiver, brokers: Vec<String>, events: Events) -> Result<Self> {
        let tally = Tally { receiver: receiver.name.clone(), ..Tally::default() }.into();
        Ok(Self {
            context: context.clone(),
            client: receiver.client()?,
            receiver,
            brokers,
            events,
            claim: None,
            unwatched_claim: None,
            refreshed: None,
            tally,
        })
    }

    pub async fn run(mut self, stop: Stop) {
        let mut backoff = EVERY;
        while !stop.is_requested() {
            let pause = match self.round(&stop).await {
                Ok(()) => {
                    if std::mem::replace(&mut backoff, EVERY) > EVERY {
                        self.note("is being reached again");
                    }
                    EVERY
                }
                Err(failure) => {
                    if backoff == EVERY {
                        self.note(&format!("has not got its alerts: {}. Trying on", failure.cause));
                    }
                    backoff = (backoff * 2).min(LONGEST_BACKOFF);
                    failure.retry_after.map_or(backoff, |asked| asked.clamp(backoff, LONGEST_RETRY_AFTER))
                }
            };
            stop.pause(pause).await;
        }
    }

    fn has_claim(&self) -> bool {
        self.claim.as_ref().is_some_and(Claim::is_held)
    }

    fn is_ours(&self, owed: &Owed) -> bool {
        match owed.stored.is_unwatched {
            true => owed.knows_firing && self.unwatched_claim.is_some(),
            false => self.brokers.contains(&owed.stored.on.key),
        }
    }

    fn note(&self, text: &str) {
        let _ = self.events.send(Event::Note(format!("Receiver {} {text}.", self.receiver.name)));
    }

    async fn send(&self, reports: &[AlertReport]) -> Result<(), Failure> {
        let sent = self.receiver.send(&self.client, reports).await;
        (if sent.is_ok() { &self.tally.delivered } else { &self.tally.failed })
            .fetch_add(1, Ordering::Relaxed);
        match sent {
            Err(Failure { is_final: true, cause, .. }) => {
                reports
                    .iter()
                    .for_each(|report| self.note(&format!("refused {} for good: {cause}", report.title())));
                Ok(())
            }
            outcome => outcome,
        }
    }

    async fn note_delivered(&self, alerts: Vec<(i64, bool)>) -> Result<()> {
        let name = self.receiver.name.clone();
        self.context.with_vault(move |vault| vault.note_delivered(&name, &alerts)).await
    }

    async fn round(&mut self, stop: &Stop) -> Result<(), Failure> {
        let name = self.receiver.name.clone();
        if !self.has_claim() {
            let task = format!("deliver {name} {}", self.brokers.join(" "));
            self.claim = self.context.with_vault(move |vault| vault.claim(&task)).await?;
            if self.claim.is_none() {
                return Ok(());
            }
        }
        if !self.unwatched_claim.as_ref().is_some_and(Claim::is_held) {
            let task = format!("deliver-unwatched {name}");
            self.unwatched_claim = self.context.with_vault(move |vault| vault.claim(&task)).await?;
        }
        let found = self
            .context
            .with_vault(move |vault| Ok((vault.owed(&name, now())?, vault.silences(now() - HOUR)?)));
        let (owed, silences) = found.await?;
        let silences: Vec<_> = silences.into_iter().map(|(_, silence)| silence).collect();
        let mut news = Vec::new();
        for Owed { stored, knows_firing } in owed.into_iter().filter(|owed| self.is_ours(owed)) {
            let latest = AlertReport::stored(&stored, &silences);
            // A receiver that has heard of the firing hears of its end, silence or not.
            if latest.silenced && !knows_firing {
                continue;
            }
            if !knows_firing && !latest.is_firing() {
                let firing = Alert { resolved_at: None, ..stored.alert.clone() };
                news.push((stored.id, AlertReport::new(&stored.on, &firing, &silences)));
            }
            news.push((stored.id, latest));
        }
        for batch in
            news.chunks(self.receiver.batch()).take_while(|_| !stop.is_requested() && self.has_claim())
        {
            self.send(&batch.iter().map(|(_, report)| report.clone()).collect::<Vec<_>>()).await?;
            self.note_delivered(batch.iter().map(|(id, report)| (*id, !report.is_firing())).collect())
                .await?;
            stop.pause(self.receiver.spacing()).await;
        }
        if self.receiver.format == Format::Alertmanager
            && self.refreshed.is_none_or(|at| at.elapsed() >= REFRESH_EVERY)
        {
            let firing = self.context.with_vault(|vault| vault.alerts(None)).await?;
            let firing = firing.iter().filter(|stored| self.brokers.contains(&stored.on.key));
            let firing = firing.map(|stored| AlertReport::new(&stored.on, &stored.alert, &silences));
            let firing: Vec<_> = firing.filter(|report| !report.silenced).collect();
            for batch in firing.chunks(self.receiver.batch()) {
                self.send(batch).await?;
            }
            self.refreshed = Some(Instant::now());
        }
        Ok(())
    }
}

/// Sends an alert named `lazaret-test`, once. Alertmanager is told that it ends by itself.
pub async fn test(receiver: &Receiver) -> Result<()> {
    let summary = "a test of this receiver; nothing is wrong".into();
    let finding = Finding {
        key: Key::broker(Kind::NewFailureClass),
        since: now(),
        summary,
        next: "lazaret alerts".into(),
    };
    let on = Watched { name: "lazaret".into(), ..Watched::default() };
    let report = AlertReport::new(&on, &Alert { finding, fired_at: now(), resolved_at: None }, &[]);
    let sent = receiver.send(&receiver.client()?, &[AlertReport { alert: "lazaret-test", ..report }]).await;
    sent.map_err(|failure| {
        Error::unavailable(format!("{}; check the receiver's url and token", failure.cause))
    })
}
