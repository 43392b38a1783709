//! Applying `check`'s fixes to a live RabbitMQ, and taking them back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use lazaret_core::check::rabbitmq::Step;
use lazaret_core::{Error, Result};
use lazaret_topology::{Layer, Policy, Queue, Role, Version};
use reqwest::Method;
use serde_json::json;

use super::Rabbit;
use super::management::Statistics;
use crate::{Probed, Tuner, Undoing};

/// Each queue reports every five seconds, and a busy broker skips reports.
const CONFIRM_WITHIN: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(500);

/// Each policy that was written, with its queue and what it replaced.
fn written(steps: &[Step]) -> impl DoubleEndedIterator<Item = (&str, &Policy, Option<&Policy>)> {
    steps.iter().filter_map(|step| match step {
        Step::SetPolicy { queue, policy, replaces } => Some((queue.as_str(), policy, replaces.as_deref())),
        _ => None,
    })
}

fn runs_as_configured(queue: &Queue, shown: &Statistics) -> bool {
    let Some(policy) = queue.policies.first() else { return false };
    shown.policy.as_ref() == Some(&policy.name)
        && (queue.operator_policy.is_some()
            || shown.effective_policy_definition.as_object() == Some(&policy.definition))
        && shown.reported_limit().is_none_or(|limit| limit == queue.settings.delivery_limit)
}

impl Rabbit {
    /// A work queue may keep its consumers, since what they hold is on its way out.
    async fn check_unexposed(&self, queues: &[String], with_statistics: bool) -> Result<()> {
        let snapshot = self.snapshot(super::FRESH_FOR).await?;
        for queue in queues.iter().filter_map(|name| snapshot.topology.queue(name)) {
            self.check_empty(&queue.name, "undoing the fix", queue.role == Role::DeadLetter, with_statistics)
                .await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Tuner for Rabbit {
    fn version(&self) -> Version {
        self.version
    }

    fn check_rights(&self) -> Result<()> {
        match self.management.may_write_policies() {
            true => Ok(()),
            false => Err(Error::refused(format!(
                "user {} lacks the policymaker tag, so nothing was changed. `lazaret check` prints the commands for an administrator",
                self.management.http.user
            ))),
        }
    }

    async fn take_step(&self, step: &Step) -> Result<()> {
        match step {
            Step::SetPolicy { policy, .. } => {
                self.management.set_policy(&policy.name, Some(&json!(policy))).await
            }
            Step::Declare { queue, arguments } => {
                let (path, body) = (
                    ["queues", &self.management.vhost, queue],
                    json!({ "durable": true, "arguments": arguments }),
                );
                let answer = self.management.request(Method::PUT, &path, &[], Some(&body)).await?;
                answer.map(drop).ok_or_else(|| {
                    Error::refused(format!(
                        "the management API would not declare {queue}; declare it yourself"
                    ))
                })
            }
            Step::Redeclare { queue, .. } => {
                Err(Error::refused(format!("{queue} must be declared anew, which Lazaret leaves to you")))
            }
        }
    }

    async fn unconfirmed(&self, steps: &[Step]) -> Result<Vec<String>> {
        let (mut waiting, deadline) = (
            written(steps).map(|(queue, ..)| queue).collect::<BTreeSet<_>>(),
            Instant::now() + CONFIRM_WITHIN,
        );
        loop {
            let snapshot = self.snapshot(Duration::ZERO).await?;
            waiting.retain(|name| {
                let found = snapshot.topology.queue(name).zip(snapshot.statistics.get(*name));
                !found.is_some_and(|(queue, shown)| runs_as_configured(queue, shown))
            });
            if waiting.is_empty() || Instant::now() > deadline || !self.management.has_statistics {
                return Ok(waiting.into_iter().map(Into::into).collect());
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn plan_undo(&self, steps: &[Step]) -> Result<Undoing> {
        self.check_rights()?;
        let (mut undoing, snapshot) = (Undoing::default(), self.snapshot(Duration::ZERO).await?);
        let mut present: BTreeMap<_, _> =
            snapshot.topology.policies().iter().map(|policy| (&policy.name, Some(policy))).collect();
        for (queue, policy, replaces) in written(steps).rev() {
            let now = present.entry(&policy.name).or_default();
            if now.is_none() || *now == replaces {
                continue;
            }
            // A later layer holds a copy of this one's keys.
            let is_later = |other: &&Policy| {
                Layer::of(other, queue).is_some() && written(steps).all(|(_, own, _)| own.name != other.name)
            };
            let above = snapshot.topology.queue(queue).and_then(|queue| {
                queue.policies.iter().take_while(|other| other.name != policy.name).find(is_later)
            });
            if let Some(above) = above {
                return Err(Error::refused(format!(
                    "policy {} has since been laid over {}; take that off first",
                    above.name, policy.name
                )));
            }
            if *now != Some(policy) {
                return Err(Error::refused(format!(
                    "policy {} has changed since the fix; undo that change first",
                    policy.name
                )));
            }
            *now = replaces;
            undoing.policies.push((policy.name.clone(), replaces.cloned()));
            undoing.queues.push(queue.into());
        }
        self.check_unexposed(&undoing.queues, false).await?;
        Ok(undoing)
    }

    async fn undo(&self, undoing: &Undoing) -> Result<()> {
        super::protection::once_statistics_are_current(|| self.check_unexposed(&undoing.queues, true))
            .await?;
        for (name, policy) in &undoing.policies {
            self.management.set_policy(name, policy.as_ref().map(|policy| json!(policy)).as_ref()).await?;
        }
        Ok(())
    }

    async fn probe(&self, scratch: &str) -> Result<Probed> {
        super::probe::measure(self, scratch).await
    }

    async fn remove_scratch(&self, scratch: &str) -> Result<()> {
        super::probe::clean_up(self, scratch).await
    }
}
