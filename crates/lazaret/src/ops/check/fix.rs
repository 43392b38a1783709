//! Applies fixes to a live broker as a job, and takes them back.

use lazaret_brokers::{Broker, Tuner, Undoing};
use lazaret_core::check::rabbitmq::Step;
use lazaret_core::text::{counted, some_of};
use lazaret_core::{Error, Result};
use lazaret_vault::{JobId, JobState};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::context::{Context, Observer};

pub const KIND: &str = "fix";

/// Saved before the first step, so that even an interrupted job can be undone.
#[derive(Serialize, Deserialize)]
struct Plan {
    broker: String,
    vhost: String,
    steps: Vec<Step>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub job: JobId,
    pub changes: u64,
    /// Queues that never reported their new settings.
    pub unconfirmed: Vec<String>,
    pub error: Option<serde_json::Value>,
}

impl Report {
    pub fn outcome(&self) -> String {
        let changes = counted(self.changes, "change");
        match self.unconfirmed.is_empty() {
            _ if self.error.is_some() => format!("{changes} made before it failed"),
            true => format!("{changes} made and confirmed"),
            false => format!(
                "{changes} made, but not confirmed by {}; see the broker's log",
                some_of(&self.unconfirmed, 5)
            ),
        }
    }
}

pub fn tuner(broker: &dyn Broker) -> Result<&dyn Tuner> {
    broker.tuner().ok_or_else(|| {
        Error::input("that needs a RabbitMQ; for ActiveMQ, `lazaret check activemq.xml --fix` prints a patch")
    })
}

pub async fn apply(
    context: &Context,
    broker: &dyn Broker,
    steps: &[Step],
    observer: &dyn Observer,
) -> Result<Report> {
    let (tuner, source) = (tuner(broker)?, broker.source(""));
    let plan = json!(Plan { broker: source.broker, vhost: source.vhost, steps: steps.into() });
    let title = format!("{} on {}", counted(steps.len() as u64, "change"), broker.describe());
    let lease = context.vault().start_job(KIND, &title, &context.actor, &plan)?;
    observer.began(lease.job);
    let mut report = Report { job: lease.job, ..Report::default() };
    let done: Result<()> = async {
        for step in steps {
            tuner.take_step(step).await?;
            report.changes += 1;
            observer.progress(report.changes, steps.len() as u64);
        }
        observer.note("Waiting for the queues to confirm; their statistics take a few seconds.");
        report.unconfirmed = tuner.unconfirmed(steps).await?;
        Ok(())
    }
    .await;
    report.error = done.as_ref().err().map(|error| json!(error));
    let state = if done.is_ok() && report.unconfirmed.is_empty() { JobState::Done } else { JobState::Failed };
    context.vault().end_job(&lease, state, &json!(report), &report.outcome())?;
    match done {
        Err(error) if report.changes == 0 => Err(error),
        _ => Ok(report),
    }
}

pub async fn plan_undo(context: &Context, broker: &dyn Broker, id: JobId) -> Result<Undoing> {
    let (job, plan) = {
        let vault = context.vault();
        (vault.job(id)?, vault.job_plan(id)?)
    };
    let plan = Plan::deserialize(plan).ok().filter(|_| job.kind == KIND);
    let plan = plan
        .ok_or_else(|| Error::input(format!("job {id} is a {}, and only a fix can be undone", job.kind)))?;
    let source = broker.source("");
    if job.state == JobState::Running {
        return Err(lazaret_vault::Error::JobTaken(id).into());
    }
    if (&source.broker, &source.vhost) != (&plan.broker, &plan.vhost) {
        return Err(Error::refused(format!(
            "job {id} was for vhost {} of {}; point --broker there",
            plan.vhost, plan.broker
        )));
    }
    tuner(broker)?.plan_undo(&plan.steps).await
}

pub async fn undo(context: &Context, broker: &dyn Broker, id: JobId, undoing: &Undoing) -> Result<()> {
    let detail = format!("job {id}, on {}", broker.describe());
    context.recorded("undo", &detail, tuner(broker)?.undo(undoing), |()| "done".into()).await
}
