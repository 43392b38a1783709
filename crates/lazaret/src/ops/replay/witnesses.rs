//! The captures that run beside a replay, so that a second death is seen.

use std::sync::Arc;

use lazaret_brokers::{Broker, ReadPlan};
use lazaret_core::{Error, ErrorKind, Result};
use lazaret_vault::JobId;
use tokio::task::JoinHandle;

use crate::context::{Context, Observer, Stop, Unobserved};
use crate::ops::capture::{self, Capture, Spec};

#[derive(Debug)]
pub struct Witness {
    spec: Spec,
    pub read: ReadPlan,
    /// The capture that is running already, and will be shared.
    pub shared: Option<JobId>,
}

/// `None` if the queue is gone, as a parking queue may be until its application needs it.
pub(super) async fn plan(context: &Context, broker: &dyn Broker, queue: &str) -> Result<Option<Witness>> {
    let spec =
        Spec { source: broker.source(queue), limit: None, follow: true, force: false, accept_risk: false };
    match spec.plan(broker).await {
        Ok(read) => Ok(Some(Witness { shared: capture::running(context, &spec.source)?, spec, read })),
        Err(error) if error.kind == ErrorKind::Input => Ok(None),
        Err(error) => Err(unverifiable(queue, error)),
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
    pub(super) async fn keep_running(
        &mut self,
        context: &Context,
        broker: &Arc<dyn Broker>,
        observer: &dyn Observer,
    ) -> Result<()> {
        if let Some(ended) = self.own.iter().position(JoinHandle::is_finished) {
            let error = self.own.swap_remove(ended).await.ok().and_then(|report| report.error);
            let cause = error.map_or_else(|| "it was paused or cancelled".into(), |error| error.message);
            return Err(Error::unavailable(format!(
                "the capture that watches for second deaths has ended: {cause}"
            )));
        }
        for witness in &mut self.planned {
            if capture::running(context, &witness.spec.source)?.is_some() {
                continue;
            }
            let read = witness.read.clone();
            match Capture::start(context, broker, witness.spec.clone(), read, None, observer).await {
                Ok(capture) => {
                    witness.read.change = None;
                    let stop = self.stop.clone();
                    self.own.push(tokio::spawn(async move { capture.run(&stop, &Unobserved).await }));
                }
                // Another replay on this vault was quicker.
                Err(_) if capture::running(context, &witness.spec.source)?.is_some() => {}
                Err(error) => return Err(unverifiable(&witness.read.queue, error)),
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
