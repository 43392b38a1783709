//! The watcher as a service: several brokers, their alerts delivered, and their dead letters captured.

use std::sync::Arc;
use std::time::Duration;

use lazaret_core::watch::MINUTE;
use lazaret_core::{Result, now};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::alerts::delivery::{Courier, Tally};
use super::capture::{Capture, Spec};
use super::watch::{Event, Events, Target, View, Watch};
use crate::context::{Context, Observer, Stop};

const RETRY_EVERY: Duration = Duration::from_secs(5);
/// Longer than the longest attempt to read a broker and the longest rest together.
const STUCK_AFTER: i64 = 3 * MINUTE;

/// One queue that is captured continuously.
pub struct Drain {
    pub broker: String,
    pub vhost: String,
    pub queue: String,
    /// Why it is not being captured now.
    pub failure: watch::Sender<Option<String>>,
}

/// What the faces of a running service read.
#[derive(Clone)]
pub struct Service {
    pub context: Context,
    views: Vec<watch::Receiver<Arc<View>>>,
    pub deliveries: Vec<Arc<Tally>>,
    pub drains: Vec<Arc<Drain>>,
}

struct Notes(Events);

impl Observer for Notes {
    fn note(&self, text: &str) {
        let _ = self.0.send(Event::Note(text.into()));
    }
}

async fn capture_once(
    context: &Context,
    target: &Target,
    drain: &Drain,
    stop: &Stop,
    notes: &Notes,
) -> Result<()> {
    let broker = target.connect().await?;
    let source = broker.source(&drain.queue);
    let spec = Spec { source, limit: None, follow: true, force: false, accept_risk: false, selector: None };
    let captured = async {
        let plan = spec.plan(&*broker).await?;
        let warnings = plan.warnings.clone();
        let capture = Capture::start(context, &broker, spec, plan, None, notes).await?;
        drain.failure.send_replace(None);
        notes.note(&format!("Capturing {} on {}.", drain.queue, drain.broker));
        warnings.iter().for_each(|warning| notes.note(&format!("Warning: {}: {warning}.", drain.queue)));
        capture.run(stop, notes).await.error.map_or(Ok(()), Err)
    };
    let outcome = captured.await;
    broker.close().await;
    outcome
}

/// The queue may not exist yet, and its broker may be down. Only a person's pause or cancel ends it.
async fn keep_capturing(context: Context, target: Target, drain: Arc<Drain>, stop: Stop, notes: Notes) {
    let mut backoff = RETRY_EVERY;
    while !stop.is_requested() {
        let Err(error) = capture_once(&context, &target, &drain, &stop, &notes).await else {
            drain.failure.send_replace(Some("its job was paused or cancelled; restart the server".into()));
            return;
        };
        let earlier = drain.failure.send_replace(Some(error.message.clone()));
        if earlier.as_ref() != Some(&error.message) {
            notes.note(&format!(
                "Warning: {} on {} is not being captured: {error}. Trying on.",
                drain.queue, drain.broker
            ));
        }
        // Each capture that starts and breaks may spend a message's budget, so those are spaced ever further.
        backoff = if earlier.is_none() { (backoff * 2).min(RETRY_EVERY * 720) } else { backoff };
        stop.pause(if earlier.is_none() { backoff } else { RETRY_EVERY }).await;
    }
}

impl Service {
    /// Its tasks end when `stop` is requested.
    pub async fn start(
        context: &Context,
        targets: Vec<Target>,
        events: &Events,
        stop: &Stop,
    ) -> Result<(Self, JoinSet<()>)> {
        let mut service =
            Self { context: context.clone(), views: Vec::new(), deliveries: Vec::new(), drains: Vec::new() };
        let mut tasks = JoinSet::new();
        for receiver in &context.config.receivers {
            let brokers = targets.iter().map(|target| target.on.key.clone()).collect();
            let courier = Courier::new(context, receiver.clone(), brokers, events.clone())?;
            service.deliveries.push(courier.tally.clone());
            tasks.spawn(courier.run(stop.clone()));
        }
        for target in targets {
            let watch = Watch::new(context, target.clone(), events.clone()).await?;
            service.views.push(watch.view());
            tasks.spawn(watch.run(stop.clone()));
            for queue in &target.capture {
                let (broker, vhost) = (target.on.name.clone(), target.on.vhost.clone());
                let failure = watch::Sender::new(Some("it has not started yet".into()));
                let drain = Arc::new(Drain { broker, vhost, queue: queue.clone(), failure });
                service.drains.push(drain.clone());
                tasks.spawn(keep_capturing(
                    context.clone(),
                    target.clone(),
                    drain,
                    stop.clone(),
                    Notes(events.clone()),
                ));
            }
        }
        Ok((service, tasks))
    }

    pub fn views(&self) -> Vec<Arc<View>> {
        self.views.iter().map(|view| view.borrow().clone()).collect()
    }

    /// What is wrong with the service itself. A broker that is down is an alert, and no fault of ours.
    pub fn faults(&self) -> Vec<String> {
        let fault = |view: &Arc<View>| match now() - view.tried_at > STUCK_AFTER {
            true => Some(format!("the watch of {} has stopped", view.on.name)),
            false => view.vault_failure.clone(),
        };
        self.views().iter().filter_map(fault).collect()
    }
}
