//! Queues, depths and rates: from Jolokia where there is one, and else what OpenWire shows.

use std::collections::{BTreeMap, BTreeSet};

use lazaret_core::replay::Activity;
use lazaret_core::{Error, Result, jms};
use lazaret_topology::{Role, is_named_dead};

use super::ActiveMq;
use super::jolokia::Figures;
use super::link::{Browse, PAGE, SURELY_FITS, Seen};
use crate::{QueueReport, Room};

/// A browse makes the broker load the queue, so it is not repeated at every look.
const BROWSE_INTERVAL: std::time::Duration = std::time::Duration::from_millis(500);

impl ActiveMq {
    pub(super) async fn report_queues(&self) -> Result<Vec<QueueReport>> {
        let (figures, survey) = match &self.jolokia {
            Ok(jolokia) => {
                // Of two queues such as `a:b` and `a_b`, only the first gets an MBean.
                let (figures, survey) = tokio::join!(jolokia.queues(), self.link.survey());
                (figures?, survey.ok().flatten())
            }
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
        if name.starts_with(jms::TOPIC_PREFIX) {
            return Ok(Some(Room::default()));
        }
        if let Some(own) = self.figures(name).await? {
            return Ok(Some(room(own.count("QueueSize"), own.count("ConsumerCount"))));
        }
        let listed = self.report_queues().await?.into_iter().find(|queue| queue.name == name);
        Ok(listed.map(|queue| room(queue.depth, queue.consumers)))
    }

    pub(super) async fn measure_depth(&self, queue: &str) -> Result<Option<u64>> {
        if let Some(size) = self.ready(queue).await? {
            return Ok(Some(size));
        }
        // A browse would create it.
        if self.report_queues().await?.iter().all(|listed| listed.name != queue) {
            return Ok(Some(0));
        }
        let seen = self.browse_head(queue).await?;
        Ok(seen.is_whole().then_some(seen.messages))
    }

    /// Goes only as far as a browse can prove that it has seen all.
    async fn browse_head(&self, queue: &str) -> Result<Seen> {
        self.link.count(Browse { queue, selector: None, most: PAGE }, SURELY_FITS).await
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
        let first = self.find_replayed(queue).await?;
        let mut backlog = u64::from(first.is_some());
        if backlog == 0 {
            // A selector gives up at the first page without a match, so in a long queue they may be further on.
            let all = self.browse_head(queue).await?;
            backlog = if all.is_whole() { 0 } else { all.messages };
        }
        Ok(Activity { backlog, consumers, completed: None, first_held: first, ..Activity::default() })
    }

    /// The sequence number of the first replayed letter among the messages that the broker has loaded.
    pub(super) async fn find_replayed(&self, queue: &str) -> Result<Option<u64>> {
        let mut first = None;
        let mut note = |message: lazaret_openwire::Object| {
            first = Some(message.object("message_id").map_or(0, |id| id.number("sequence") as u64));
            Ok(false)
        };
        self.link
            .browse(Browse { queue, selector: Some("lazaret_id IS NOT NULL"), most: 1 }, &mut note)
            .await?;
        Ok(first)
    }
}
