//! The captures that run beside a replay, so that a second death is seen.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lazaret_brokers::{Broker, ReadPlan};
use lazaret_core::{Error, ErrorKind, Result};
use lazaret_vault::JobId;
use tokio::task::JoinHandle;

use crate::context::{Context, Observer, Stop, Unobserved};
use crate::ops::capture::{self, Capture, Spec};

/// A look for a queue that does not exist can make the broker list them all.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Witness {
    spec: Spec,
    missed_at: Option<Instant>,
    /// `None` while the queue does not exist. Many are made when their first letter dies.
    pub read: Option<ReadPlan>,
    /// The capture that is running already, and will be shared.
    pub shared: Option<JobId>,
}

impl Witness {
    pub(super) async fn plan(context: &Context, broker: &dyn Broker, queue: &str) -> Result<Self> {
        let spec = Spec {
            source: broker.source(queue),
            limit: None,
            follow: true,
            force: false,
            accept_risk: false,
            selector: None,
        };
        let read = match spec.plan(broker).await {
            Err(error) if error.kind == ErrorKind::Input => None,
            planned => Some(planned.map_err(|error| unverifiable(queue, error))?),
        };
        Ok(Self { shared: capture::running(context, &spec.source)?, spec, missed_at: None, read })
    }

    pub fn queue(&self) -> &str {
        &self.spec.source.queue
    }
}

fn unverifiable(queue: &str, error: Error) -> Error {
    let cause = error.message.split(". Or pass --accept-risk").next().unwrap_or_default();
    let message = format!(
        "the canary needs to capture {queue} to see second deaths, but {cause}. With --no-canary, nothing is watched"
    );
    Error { message, ..error }
}

pub(super) struct Witnesses {
    planned: Vec<Witness>,
    own: Vec<JoinHandle<capture::Report>>,
    stop: Stop,
}

impl Witnesses {
    pub(super) fn new(planned: Vec<Witness>) -> Self {
        Self { planned, own: Vec::new(), stop: Stop::default() }
    }

    /// Starts a capture of each queue that has none, at first or because a shared one has ended.
    /// Only an unavailable broker or vault is worth another call.
    pub(super) async fn keep_running(
        &mut self,
        context: &Context,
        broker: &Arc<dyn Broker>,
        observer: &dyn Observer,
    ) -> Result<()> {
        if let Some(ended) = self.own.iter().position(JoinHandle::is_finished) {
            let error = self.own.swap_remove(ended).await.ok().and_then(|report| report.error);
            let cause = error.map_or_else(|| "it was paused or cancelled".into(), |error| error.message);
            return Err(Error::refused(format!(
                "the capture that watches for second deaths has ended: {cause}"
            )));
        }
        for witness in &mut self.planned {
            let was_just_missed = witness.missed_at.is_some_and(|at| at.elapsed() < LOOK_AGAIN_AFTER);
            if was_just_missed || capture::running(context, &witness.spec.source)?.is_some() {
                continue;
            }
            let read = match witness.read.take() {
                Some(approved) => approved,
                None => match Witness::plan(context, &**broker, witness.queue()).await?.read {
                    Some(read) if read.change.is_none() => read,
                    Some(read) => {
                        return Err(unverifiable(
                            &read.queue,
                            Error::refused("it needs protection, which the plan did not ask for"),
                        ));
                    }
                    None => {
                        witness.missed_at = Some(Instant::now());
                        continue;
                    }
                },
            };
            match Capture::start(context, broker, witness.spec.clone(), read, None, observer).await {
                Ok(capture) => {
                    let stop = self.stop.clone();
                    self.own.push(tokio::spawn(async move { capture.run(&stop, &Unobserved).await }));
                }
                // Another replay on this vault was quicker.
                Err(_) if capture::running(context, &witness.spec.source)?.is_some() => {}
                Err(error) => return Err(unverifiable(witness.queue(), error)),
            }
        }
        Ok(())
    }

    pub(super) async fn end(self) {
        self.stop.request();
        for capture in self.own {
            let _ = capture.await;
        }
    }
}
