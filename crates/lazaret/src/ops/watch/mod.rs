//! Watching one broker: reads it, keeps the history and the alerts, and shows how things stand.

mod memory;
mod target;
mod unwatched;

use std::sync::Arc;
use std::time::{Duration, Instant};

use lazaret_brokers::{Broker, Sensor};
use lazaret_core::text::counted;
use lazaret_core::watch::{Alert, BrokerSignals, QueueSignals, Reading};
use lazaret_core::{Error, Millis, Result, now};
use lazaret_vault::Watched;
use memory::Memory;
pub use target::Target;
use tokio::sync::{mpsc, watch};
pub use unwatched::end_unwatched_alerts;

use super::alerts::AlertReport;
use crate::context::{Context, Stop};

const EVERY: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(20);
const RETRY_EVERY: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(45);
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(20);
const GOODBYE: Duration = Duration::from_secs(2);

/// How one broker stands.
#[derive(Debug, Clone, Default)]
pub struct View {
    pub on: Watched,
    /// Product, version and address, once it has been reached.
    pub description: Option<String>,
    /// The end of the last attempt to read it, or when watching began.
    pub tried_at: Millis,
    pub read_at: Option<Millis>,
    /// Why the last attempt failed. There are no signals then.
    pub failure: Option<String>,
    pub vault_failure: Option<String>,
    /// The worst first.
    pub queues: Vec<QueueSignals>,
    pub broker: BrokerSignals,
    pub firing: Vec<AlertReport>,
    pub blind_spots: Vec<String>,
}

#[derive(Debug)]
pub enum Event {
    /// It has just fired, or been resolved.
    Alert(Box<AlertReport>),
    Note(String),
}

pub type Events = mpsc::UnboundedSender<Event>;

pub(crate) struct Connected {
    pub(crate) broker: Arc<dyn Broker>,
    sensor: Box<dyn Sensor>,
    opened: Instant,
}

impl Connected {
    pub(crate) async fn open(target: &Target) -> Result<Self> {
        let broker = target.connect().await?;
        match broker.sensor(&target.options).await {
            Ok(sensor) => Ok(Self { broker, sensor, opened: Instant::now() }),
            Err(error) => {
                broker.close().await;
                Err(error)
            }
        }
    }

    pub(crate) async fn read(&mut self) -> Result<Reading> {
        self.sensor.read().await
    }

    pub(crate) async fn close(mut self) {
        let _ =
            tokio::time::timeout(GOODBYE, async { tokio::join!(self.sensor.close(), self.broker.close()) })
                .await;
    }
}

/// Once a second, but a broker that is slow to answer gets twice as long to itself.
pub(crate) fn rest_after(cost: Duration) -> Duration {
    EVERY.saturating_sub(cost).max(cost * 2).min(LONGEST_REST)
}

pub struct Watch {
    target: Target,
    memory: Memory,
    connected: Option<Connected>,
    /// Of any connection so far.
    fewest_caveats: usize,
    view: watch::Sender<Arc<View>>,
    events: Events,
}

impl Watch {
    pub async fn new(context: &Context, target: Target, events: Events) -> Result<Self> {
        let memory = Memory::open(context.clone(), target.on.clone()).await?;
        let view =
            View { on: target.on.clone(), tried_at: now(), firing: memory.firing(), ..View::default() };
        Ok(Self {
            target,
            memory,
            connected: None,
            fewest_caveats: usize::MAX,
            view: watch::Sender::new(view.into()),
            events,
        })
    }

    pub fn view(&self) -> watch::Receiver<Arc<View>> {
        self.view.subscribe()
    }

    /// For a caller to whom a broker that cannot be read at the start is an error, and not an alert.
    pub async fn first_reading(&mut self) -> Result<()> {
        let reading = self.read().await?;
        self.take(Ok(reading)).await;
        Ok(())
    }

    pub async fn run(mut self, stop: Stop) {
        while !stop.is_requested() {
            let started = Instant::now();
            let reading = tokio::select! {
                reading = self.read() => reading,
                () = stop.requested() => break,
            };
            let rest = if reading.is_ok() { rest_after(started.elapsed()) } else { RETRY_EVERY };
            self.take(reading).await;
            stop.pause(rest).await;
        }
        if let Err(error) = self.memory.close().await {
            self.note(format!("Warning: the last of the history was not kept: {error}."));
        }
        if let Some(connected) = self.connected {
            connected.close().await;
        }
    }

    fn note(&self, text: String) {
        let _ = self.events.send(Event::Note(text));
    }

    async fn read(&mut self) -> Result<Reading> {
        let attempt = async {
            let connected = match &mut self.connected {
                Some(connected) => connected,
                absent => absent.insert(Connected::open(&self.target).await?),
            };
            connected.read().await
        };
        let silent =
            || Error::unavailable(format!("the broker gave no answer in {} seconds", PATIENCE.as_secs()));
        let reading = tokio::time::timeout(PATIENCE, attempt).await.unwrap_or_else(|_| Err(silent()));
        // It may come back as another version. And after a restart its Jolokia starts later than the broker itself.
        let is_lacking = |connected: &mut Connected| {
            let caveats = connected.broker.caveats().len();
            self.fewest_caveats = self.fewest_caveats.min(caveats);
            reading.is_err()
                || (caveats > self.fewest_caveats && connected.opened.elapsed() > LOOK_AGAIN_AFTER)
        };
        if let Some(broken) = self.connected.take_if(is_lacking) {
            broken.close().await;
        }
        reading
    }

    async fn take(&mut self, reading: Result<Reading>) {
        let before = self.view.borrow().clone();
        let source = self.connected.as_ref().map(|connected| connected.broker.source(""));
        let recalled = self.memory.recall(source).await;
        let changes: Vec<Alert> = match &reading {
            Ok(reading) => self.memory.observe(reading),
            Err(error) => self.memory.watcher.miss(now(), &error.message),
        };
        let kept = self.memory.keep(&changes).await;
        let is_read = reading.is_ok();
        let view = View {
            on: before.on.clone(),
            description: self
                .connected
                .as_ref()
                .map(|own| own.broker.describe())
                .or(before.description.clone()),
            tried_at: now(),
            read_at: reading.as_ref().ok().map(|reading| reading.at).or(before.read_at),
            failure: reading.as_ref().err().map(|error| error.message.clone()),
            vault_failure: recalled.and(kept).err().map(|error| error.message),
            queues: if is_read { self.memory.watcher.signals() } else { Vec::new() },
            broker: if is_read { self.memory.watcher.broker_signals() } else { BrokerSignals::default() },
            firing: self.memory.firing(),
            blind_spots: reading.map_or_else(|_| before.blind_spots.clone(), |reading| reading.blind_spots),
        };
        self.tell_news(&before, &view);
        self.view.send_replace(view.into());
        changes.iter().for_each(|alert| _ = self.events.send(Event::Alert(self.memory.report(alert).into())));
    }

    fn tell_news(&self, before: &View, view: &View) {
        let name = &view.on.name;
        for spot in view.blind_spots.iter().filter(|spot| !before.blind_spots.contains(spot)) {
            self.note(format!("Warning: on {name}, {spot}."));
        }
        match (&before.failure, &view.failure, &view.description) {
            (None, Some(failure), _) => {
                self.note(format!("Warning: {name} cannot be read: {failure}. Trying on."))
            }
            (earlier, None, Some(broker)) if earlier.is_some() || before.read_at.is_none() => {
                self.note(format!("Watching {} on {broker}.", counted(view.queues.len() as u64, "queue")));
            }
            _ => {}
        }
        if let (None, Some(failure)) = (&before.vault_failure, &view.vault_failure) {
            self.note(format!(
                "Warning: alerts are neither kept nor delivered until the vault works again: {failure}."
            ));
        }
    }
}
