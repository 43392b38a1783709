//! Queues, depths and rates: from Jolokia where there is one, and else what OpenWire shows.

use std::collections::{BTreeMap, BTreeSet};

use lazaret_core::replay::Activity;
use lazaret_core::{Error, Result, jms};
use lazaret_topology::{Role, is_named_dead};

use super::ActiveMq;
use super::jolokia::Figures;
use super::link::{Browse, PAGE};
use crate::{QueueReport, Room};

/// A browse makes the broker load the queue, so it is not repeated at every look.
const BROWSE_INTERVAL: std::time::Duration = std::time::Duration::from_millis(500);

impl ActiveMq {
    pub(super) async fn report_queues(&self) -> Result<Vec<QueueReport>> {
        let (figures, survey) = match &self.jolokia {
            Ok(jolokia) => (jolokia.queues().await?, None),
            Err(cause) => {
                let blind = || {
                    Error::refused(format!(
                        "cannot see the broker's queues: its advisories are turned off, and {cause}"
                    ))
                };
                (Default::default(), Some(self.link.survey().await?.ok_or_else(blind)?))
            }
        };
        let names: BTreeSet<_> =
            figures.keys().chain(survey.iter().flat_map(|survey| &survey.queues)).collect();
        let report = |name: &String| {
            let own = figures.get(name);
            let surveyed = survey
                .as_ref()
                .map(|survey| survey.consumers.get(name).map_or(0, |consumers| consumers.len() as u64));
            // The broker's own flag is false after a restart, until the next dead letter.
            let is_dead = is_named_dead(name) || own.is_some_and(|own| own.0["DLQ"] == true);
            QueueReport {
                name: name.clone(),
                vhost: String::new(),
                kind: "queue".into(),
                role: if is_dead { Role::DeadLetter } else { Role::Work },
                depth: own.and_then(|own| own.count("QueueSize")),
                consumers: own.and_then(|own| own.count("ConsumerCount")).or(surveyed),
                delivery_limit: None,
                protected: false,
                safe_to_read: true,
                risk: None,
                warnings: Vec::new(),
            }
        };
        Ok(names.into_iter().map(report).collect())
    }

    pub(super) async fn figures(&self, queue: &str) -> Result<Option<Figures>> {
        match &self.jolokia {
            Ok(jolokia) => jolokia.queue(queue).await,
            Err(_) => Ok(None),
        }
    }

    /// By queue, in bytes. Empty without Jolokia.
    pub(super) async fn memory_limits(&self) -> Result<BTreeMap<String, u64>> {
        let Ok(jolokia) = &self.jolokia else { return Ok(BTreeMap::new()) };
        let queues = jolokia.queues().await?.into_iter();
        Ok(queues.filter_map(|(name, figures)| Some((name, figures.count("MemoryLimit")?))).collect())
    }

    pub(super) async fn ready(&self, queue: &str) -> Result<Option<u64>> {
        Ok(self.figures(queue).await?.and_then(|figures| figures.count("QueueSize")))
    }

    pub(super) async fn measure_room(&self, name: &str) -> Result<Option<Room>> {
        let room = |ready: Option<u64>, consumers: Option<u64>| Room {
            ready: ready.unwrap_or(0),
            consumers: consumers.unwrap_or(0),
            ..Room::default()
        };
        Ok(match &self.jolokia {
            _ if name.starts_with(jms::TOPIC_PREFIX) => Some(Room::default()),
            Ok(jolokia) => {
                jolokia.queue(name).await?.map(|own| room(own.count("QueueSize"), own.count("ConsumerCount")))
            }
            Err(_) => self
                .report_queues()
                .await?
                .iter()
                .find(|queue| queue.name == name)
                .map(|queue| room(None, queue.consumers)),
        })
    }

    pub(super) async fn measure_activity(&self, name: &str) -> Result<Activity> {
        let (Ok(jolokia), Some(own)) = (&self.jolokia, self.figures(name).await?) else {
            return self.browse_activity(name).await;
        };
        let count = |attribute| own.count(attribute).unwrap_or(0);
        // A move to the dead-letter queue is a dequeue too, so it is the capture that tells those apart.
        let completed = count("DequeueCount").saturating_sub(count("ExpiredCount"));
        Ok(Activity {
            backlog: count("QueueSize"),
            retrying: jolokia.scheduled().await?.unwrap_or(0),
            consumers: count("ConsumerCount"),
            completed: Some(completed),
            delivered: count("DequeueCount"),
            // A client retries without the broker's knowing, which shows only as letters that are not finished.
            ..Activity::default()
        })
    }

    /// Whether any replayed letter is still in the queue, and how far the first of them has got.
    async fn browse_activity(&self, queue: &str) -> Result<Activity> {
        tokio::time::sleep(BROWSE_INTERVAL).await;
        let consumers = self
            .measure_room(queue)
            .await?
            .ok_or_else(|| Error::unavailable(format!("queue {queue} is gone")))?
            .consumers;
        let mut first = 0;
        let mut note = |message: lazaret_openwire::Object| {
            first = message.object("message_id").map_or(0, |id| id.number("sequence") as u64);
            Ok(false)
        };
        let seen = self
            .link
            .browse(Browse { queue, selector: Some("lazaret_id IS NOT NULL"), most: 1 }, &mut note)
            .await?;
        let mut backlog = seen.messages;
        if backlog == 0 {
            // A selector gives up at the first page without a match, so in a long queue they may be further on.
            let all =
                self.link.browse(Browse { queue, selector: None, most: PAGE }, &mut |_| Ok(true)).await?;
            backlog = if all.is_whole() { 0 } else { all.messages };
        }
        Ok(Activity { backlog, consumers, completed: None, delivered: first, ..Activity::default() })
    }
}
