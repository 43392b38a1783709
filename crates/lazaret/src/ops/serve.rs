//! The watcher as a service: several brokers, their alerts delivered, and their dead letters captured.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use lazaret_core::watch::MINUTE;
use lazaret_core::{Result, now};
use lazaret_vault::Claim;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::alerts::delivery::{Courier, Tally};
use super::capture::{Capture, Spec};
use super::watch::{Event, Events, Target, View, Watch};
use crate::context::{Context, Observer, Stop};

const RETRY_EVERY: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(3600);
/// Longer than the longest attempt to read a broker and the longest rest together.
const STUCK_AFTER: i64 = 3 * MINUTE;
const HALTED: &str = "its job was paused or cancelled; reload or restart this server";

/// One queue that is captured continuously.
pub struct Drain {
    pub broker: String,
    pub vhost: String,
    pub queue: String,
    /// Why it is not being captured now.
    failure: watch::Sender<Option<String>>,
    is_cut_off: AtomicBool,
    /// Another server on the same vault has it.
    pub is_elsewhere: AtomicBool,
}

impl Drain {
    pub fn is_up(&self) -> bool {
        self.failure.borrow().is_none() && !self.is_cut_off.load(Ordering::Relaxed)
    }
}

/// What the faces of a running service read.
#[derive(Clone)]
pub struct Service {
    pub context: Context,
    views: Vec<watch::Receiver<Arc<View>>>,
    pub deliveries: Vec<Arc<Tally>>,
    pub drains: Vec<Arc<Drain>>,
}

struct Notes(Events, Arc<Drain>);

impl Observer for Notes {
    fn note(&self, text: &str) {
        let _ = self.0.send(Event::Note(text.into()));
    }

    fn reconnecting(&self, is_cut_off: bool) {
        self.1.is_cut_off.store(is_cut_off, Ordering::Relaxed);
    }
}

/// The name of a listed capture in the vault.
fn task_of(target: &Target, drain: &Drain) -> String {
    format!("capture {} {}", target.on.key, drain.queue)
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
        let (task, job) = (task_of(target, drain), capture.job());
        context.with_vault(move |vault| vault.note_listed_job(&task, job)).await?;
        drain.failure.send_replace(None);
        notes.note(&format!("Capturing {} on {}.", drain.queue, drain.broker));
        warnings.iter().for_each(|warning| notes.note(&format!("Warning: {}: {warning}.", drain.queue)));
        capture.run(stop, notes).await.error.map_or(Ok(()), Err)
    };
    let outcome = captured.await;
    broker.close().await;
    outcome
}

enum Turn {
    Ours,
    /// Another server has the queue, which is no failure.
    Elsewhere,
    /// By a person. The claim is kept, or a server that starts would undo that.
    Halted,
}

/// A server that has just started or reloaded lifts a pause. One that takes the queue over later does not.
async fn claim_turn(
    context: &Context,
    task: &str,
    claim: &mut Option<Claim>,
    is_first: bool,
) -> Result<Turn> {
    if !claim.as_ref().is_some_and(Claim::is_held) {
        let task = task.to_owned();
        *claim = None;
        *claim = context.with_vault(move |vault| vault.claim(&task)).await?;
    }
    if claim.is_none() {
        return Ok(Turn::Elsewhere);
    }
    let task = task.to_owned();
    let turn = context.with_vault(move |vault| {
        if is_first {
            vault.forget_listed_job(&task)?;
        }
        Ok(if vault.is_listed_job_halted(&task)? { Turn::Halted } else { Turn::Ours })
    });
    turn.await
}

/// The queue may not exist yet, and its broker may be down. Only a person's pause or cancel halts it.
async fn keep_capturing(context: Context, target: Target, drain: Arc<Drain>, stop: Stop, notes: Notes) {
    let (task, mut claim, mut backoff, mut is_first) = (task_of(&target, &drain), None, RETRY_EVERY, true);
    while !stop.is_requested() {
        let turn = claim_turn(&context, &task, &mut claim, std::mem::take(&mut is_first)).await;
        drain.is_elsewhere.store(matches!(turn, Ok(Turn::Elsewhere)), Ordering::Relaxed);
        let began = Instant::now();
        let outcome = match turn {
            Ok(Turn::Ours) => capture_once(&context, &target, &drain, &stop, &notes).await,
            Ok(Turn::Elsewhere) => {
                stop.pause(RETRY_EVERY).await;
                continue;
            }
            Ok(Turn::Halted) => {
                if drain.failure.send_replace(Some(HALTED.into())).as_deref() != Some(HALTED) {
                    notes.note(&format!(
                        "Warning: {} on {} is not being captured: {HALTED}.",
                        drain.queue, drain.broker
                    ));
                }
                stop.pause(RETRY_EVERY).await;
                continue;
            }
            Err(error) => Err(error),
        };
        let Err(error) = outcome else { continue };
        let earlier = drain.failure.send_replace(Some(error.message.clone()));
        if earlier.as_ref() != Some(&error.message) {
            notes.note(&format!(
                "Warning: {} on {} is not being captured: {error}. Trying on.",
                drain.queue, drain.broker
            ));
        }
        // Each capture that starts and breaks may spend a message's budget, so those are spaced ever further.
        if earlier.is_none() {
            backoff = if began.elapsed() > LONGEST_REST { RETRY_EVERY } else { backoff };
            backoff = (backoff * 2).min(LONGEST_REST);
        }
        stop.pause(if earlier.is_none() { backoff } else { RETRY_EVERY }).await;
    }
}

/// A service's work, before it is started.
#[derive(Default)]
pub struct Tasks {
    couriers: Vec<Courier>,
    watches: Vec<Watch>,
    drains: Vec<(Context, Target, Arc<Drain>, Notes)>,
}

impl Tasks {
    /// They end when `stop` is requested.
    pub fn start(self, stop: &Stop) -> JoinSet<()> {
        let mut tasks: JoinSet<()> =
            self.couriers.into_iter().map(|courier| courier.run(stop.clone())).collect();
        tasks.extend(self.watches.into_iter().map(|watch| watch.run(stop.clone())));
        tasks.extend(self.drains.into_iter().map(|(context, target, drain, notes)| {
            keep_capturing(context, target, drain, stop.clone(), notes)
        }));
        tasks
    }
}

impl Service {
    pub async fn prepare(context: &Context, targets: Vec<Target>, events: &Events) -> Result<(Self, Tasks)> {
        let mut service =
            Self { context: context.clone(), views: Vec::new(), deliveries: Vec::new(), drains: Vec::new() };
        let mut tasks = Tasks::default();
        for receiver in &context.config.receivers {
            let brokers = targets.iter().map(|target| target.on.key.clone()).collect();
            let courier = Courier::new(context, receiver.clone(), brokers, events.clone())?;
            service.deliveries.push(courier.tally.clone());
            tasks.couriers.push(courier);
        }
        for target in targets {
            let watch = Watch::new(context, target.clone(), events.clone()).await?;
            service.views.push(watch.view());
            tasks.watches.push(watch);
            for queue in &target.entry.capture {
                let (broker, vhost) = (target.on.name.clone(), target.on.vhost.clone());
                let failure = watch::Sender::new(Some("it has not started yet".into()));
                let drain = Arc::new(Drain {
                    broker,
                    vhost,
                    queue: queue.clone(),
                    failure,
                    is_cut_off: false.into(),
                    is_elsewhere: false.into(),
                });
                service.drains.push(drain.clone());
                tasks.drains.push((
                    context.clone(),
                    target.clone(),
                    drain.clone(),
                    Notes(events.clone(), drain),
                ));
            }
        }
        Ok((service, tasks))
    }

    pub fn views(&self) -> Vec<Arc<View>> {
        self.views.iter().map(|view| view.borrow().clone()).collect()
    }

    /// Whether a watch has stopped, which a restart would mend. A broker or a vault that is down stops none.
    pub fn is_stuck(&self) -> bool {
        self.views().iter().any(|view| now() - view.tried_at > STUCK_AFTER)
    }
}
