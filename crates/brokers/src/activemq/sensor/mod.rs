//! Readings from Jolokia, else from the statistics plugin, else from advisories alone.

mod advisories;
mod beans;
mod redeliveries;
mod statistics;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use advisories::{DeathWatch, DepartureWatch};
use async_trait::async_trait;
use foldhash::HashMap;
use lazaret_core::check::activemq::SHARED_DLQ;
use lazaret_core::watch::{Accounting, BrokerReading, Consumer, Counters, Profile, QueueReading, Reading};
use lazaret_core::{Error, Millis, Result, now};
use lazaret_topology::{Role, is_named_dead, named_after};
use redeliveries::Redeliveries;
use statistics::Statistics;

use super::ActiveMq;
use crate::sensing::Pace;
use crate::{Sensor, SensorOptions};

/// The broker sends one message to this topic, with the queue's name appended, for each dead letter.
const DEATHS_TOPIC: &str = "ActiveMQ.Advisory.MessageDLQd.Queue.";
const BROKER_EVERY: Duration = Duration::from_secs(4);
const HEADS_EVERY: Duration = Duration::from_secs(15);
/// To find a queue's first message the broker loads a page of it, so only the deepest queues are asked.
const MOST_HEADS: usize = 20;

/// A queue's own figures, from whichever source.
#[derive(Default)]
struct Raw {
    is_flagged_dead: bool,
    size: Option<u64>,
    in_flight: Option<u64>,
    bytes: Option<u64>,
    consumer_count: Option<u64>,
    enqueued: Option<u64>,
    dequeued: Option<u64>,
    dispatched: Option<u64>,
    expired: Option<u64>,
}

/// By queue. `None` where the broker does not show them.
#[derive(Default)]
struct Gathered {
    queues: BTreeMap<String, Raw>,
    deaths: Option<HashMap<String, u64>>,
    consumers: Option<HashMap<String, Vec<Consumer>>>,
}

pub(super) struct ActiveMqSensor {
    broker: ActiveMq,
    data_folder: Option<PathBuf>,
    statistics: Option<Statistics>,
    death_watch: Option<DeathWatch>,
    departure_watch: Option<DepartureWatch>,
    has_advisories: bool,
    epoch: u64,
    redeliveries: Redeliveries,
    heads: HashMap<String, Millis>,
    totals: BrokerReading,
    broker_pace: Pace,
    heads_pace: Pace,
}

fn free_disk(folder: &std::path::Path) -> Result<u64> {
    let disk = rustix::fs::statvfs(folder).map_err(|cause| {
        Error::input(format!("cannot use the data folder {}: {cause}; check --data-dir", folder.display()))
    })?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

impl ActiveMqSensor {
    pub(super) async fn open(broker: ActiveMq, options: &SensorOptions) -> Result<Self> {
        options.data_folder.as_deref().map(free_disk).transpose()?;
        let statistics = Statistics::open(&broker.link).await?;
        let has_advisories = match &broker.jolokia {
            Ok(jolokia) => jolokia.has_advisories().await?,
            Err(_) => broker.link.survey().await?.is_some(),
        };
        let death_watch = match (&broker.jolokia, &statistics) {
            (Err(_), None) if has_advisories => Some(DeathWatch::open(&broker.link).await?),
            (Err(cause), None) => {
                return Err(Error::refused(format!(
                    "there is nothing to watch by: the broker has no advisories and no statistics plugin, and {cause}"
                )));
            }
            _ => None,
        };
        let departure_watch = match has_advisories && death_watch.is_none() {
            true => Some(DepartureWatch::open(&broker.link).await?),
            false => None,
        };
        Ok(Self {
            broker,
            data_folder: options.data_folder.clone(),
            statistics,
            death_watch,
            departure_watch,
            has_advisories,
            epoch: fastrand::u64(..),
            redeliveries: Redeliveries::default(),
            heads: HashMap::default(),
            totals: BrokerReading::default(),
            broker_pace: Pace::default(),
            heads_pace: Pace::default(),
        })
    }

    async fn gather(&mut self) -> Result<Gathered> {
        let link = &self.broker.link;
        let mut gathered = match (&self.broker.jolokia, &mut self.statistics) {
            (Ok(jolokia), _) => jolokia.gather().await?,
            (_, Some(statistics)) => statistics.gather().await.map_err(link.explain())?,
            (_, None) => Gathered::default(),
        };
        if gathered.consumers.is_none()
            && self.has_advisories
            && let Some(survey) = link.survey().await?
        {
            survey.queues.iter().for_each(|name| _ = gathered.queues.entry(name.clone()).or_default());
            gathered.consumers = Some(survey.attached.clone());
        }
        if let Some(watch) = &mut self.death_watch {
            gathered.deaths =
                Some(watch.count(|queue| gathered.queues.contains_key(queue)).await.map_err(link.explain())?);
        }
        if let Some(watch) = &mut self.departure_watch {
            watch.catch_up().await.map_err(link.explain())?;
        }
        gathered.deaths = gathered.deaths.filter(|_| self.has_advisories);
        Ok(gathered)
    }

    async fn refresh(&mut self, gathered: &Gathered) -> Result<()> {
        let link = &self.broker.link;
        if self.broker_pace.is_due(BROKER_EVERY, 20) {
            self.totals = match (&self.broker.jolokia, &mut self.statistics) {
                (Ok(jolokia), _) => self.broker_pace.time(jolokia.totals()).await?,
                (_, Some(plugin)) => {
                    self.broker_pace.time(async { plugin.totals().await.map_err(link.explain()) }).await?
                }
                (_, None) => BrokerReading::default(),
            };
            self.totals.store.disk_free =
                self.data_folder.as_deref().and_then(|folder| free_disk(folder).ok());
        }
        if let Some(plugin) = self.statistics.as_mut().filter(|_| self.heads_pace.is_due(HEADS_EVERY, 20)) {
            // Looking at the head of a dead-letter queue would delete what has expired there.
            let mut waiting: Vec<_> = gathered
                .queues
                .iter()
                .filter(|(name, raw)| raw.size > Some(0) && !is_dead(name, raw))
                .collect();
            waiting.sort_by_key(|(_, raw)| std::cmp::Reverse(raw.size));
            let names: Vec<_> = waiting.iter().take(MOST_HEADS).map(|(name, _)| name.as_str()).collect();
            self.heads =
                self.heads_pace.time(async { plugin.heads(&names).await.map_err(link.explain()) }).await?;
        }
        Ok(())
    }

    fn blind_spots(&self) -> Vec<String> {
        let limited = match (&self.broker.jolokia, &self.statistics) {
            (Ok(_), _) => None,
            (_, Some(_)) => Some(
                "without Jolokia, journal files, the scheduler and single consumers' progress are unavailable",
            ),
            (_, None) => Some(
                "without Jolokia or the statistics plugin only dead letters can be seen, and no loop or stall",
            ),
        };
        let no_deaths = (!self.has_advisories)
            .then_some("the broker's advisories are turned off, so a dead letter passes for a completion, and browsing a queue that has no steady consumer for redeliveries");
        limited.into_iter().chain(no_deaths).map(Into::into).collect()
    }
}

fn is_dead(name: &str, raw: &Raw) -> bool {
    raw.is_flagged_dead || is_named_dead(name)
}

#[async_trait]
impl Sensor for ActiveMqSensor {
    async fn read(&mut self) -> Result<Reading> {
        let gathered = self.gather().await?;
        let at = now();
        self.refresh(&gathered).await?;
        self.redeliveries.update(&gathered, self.departure_watch.as_ref());
        let Gathered { queues, deaths, mut consumers } = gathered;
        // The strategy is only in the broker's XML, so a queue's own dead-letter queue is known by its name.
        let is_work = |name: &str| queues.get(name).is_some_and(|raw| !is_dead(name, raw));
        let dead = queues.keys().filter(|name| !is_work(name) && *name != SHARED_DLQ);
        let own_dlq: HashMap<_, _> =
            dead.filter_map(|dead| Some((named_after(dead, is_work)?, dead.as_str()))).collect();
        let target = |name: &str| own_dlq.get(name).copied().unwrap_or(SHARED_DLQ);
        let mut arrivals: HashMap<&str, u64> = HashMap::default();
        deaths
            .iter()
            .flatten()
            .for_each(|(source, count)| *arrivals.entry(target(source)).or_default() += count);
        let queue = |(name, raw): (&String, &Raw)| {
            let (role, name) = (if is_work(name) { Role::Work } else { Role::DeadLetter }, name.as_str());
            let dead_letters_to = (role == Role::Work).then(|| target(name).into()).into_iter().collect();
            let attached =
                consumers.as_mut().map(|all| Arc::<[_]>::from(all.remove(name).unwrap_or_default()));
            let announced = deaths
                .as_ref()
                .filter(|_| role == Role::DeadLetter)
                .map(|_| arrivals.get(name).copied().unwrap_or(0));
            QueueReading {
                profile: Profile { name: name.into(), role, dead_letters_to, ..Profile::default() }.into(),
                depth: raw.size,
                in_flight: raw.in_flight,
                bytes: raw.bytes,
                consumer_count: raw.consumer_count.or(attached.as_ref().map(|all| all.len() as u64)),
                consumers: attached,
                head_time: self.heads.get(name).copied(),
                stuck: None,
                counters: Counters {
                    enqueued: raw.enqueued.or(announced),
                    delivered: raw.dispatched,
                    fetched: None,
                    redelivered: self.redeliveries.of(name),
                    finished: raw.dequeued,
                    expired: raw.expired,
                    dead_lettered: deaths.as_ref().map(|deaths| deaths.get(name).copied().unwrap_or(0)),
                },
            }
        };
        Ok(Reading {
            at,
            accounting: Accounting::Dequeues,
            epoch: self.epoch,
            is_live: true,
            queues: queues.iter().map(queue).collect(),
            broker: self.totals.clone(),
            blind_spots: self.blind_spots(),
        })
    }

    async fn close(&mut self) {
        let own = self.statistics.iter_mut().map(|plugin| &mut plugin.connection);
        let deaths = self.death_watch.iter_mut().map(|watch| &mut watch.subscription.connection);
        let departures = self.departure_watch.iter_mut().map(|watch| &mut watch.subscription.connection);
        for connection in own.chain(deaths).chain(departures) {
            connection.close().await;
        }
    }
}
