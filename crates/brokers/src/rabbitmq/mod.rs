//! RabbitMQ, through AMQP 0-9-1 and the management API.

mod audit;
mod courier;
mod demo;
mod figures;
mod fixing;
pub mod guarding;
mod link;
mod management;
mod peek;
mod probe;
mod protection;
mod reader;
mod router;
mod safety;
mod sensor;

use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use foldhash::HashMap;
use lazaret_amqp::Endpoint;
use lazaret_core::replay::Activity;
use lazaret_core::{Error, Result, Source};
use lazaret_topology::{Behaviour, Queue, Topology, Version, own_name};
use link::Link;
use management::{Management, Snapshot};
pub(crate) use protection::Steps;

use crate::{
    Broker, Change, Configuration, Courier, Demo, Errand, PeekRequest, Peeked, Purpose, QueueReport,
    ReadPlan, Reader, Room, Tuner,
};

/// One command asks for the topology several times over, and a long job must still see changes.
const FRESH_FOR: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct Rabbit(Arc<Shared>);

pub(crate) struct Shared {
    link: Link,
    management: Management,
    version: Version,
    behaviour: Behaviour,
    latest: Mutex<Option<(Instant, Arc<Snapshot>)>>,
    /// Each target's depth, and since when it has had it.
    depths: Mutex<HashMap<String, (u64, Instant, bool)>>,
}

impl Deref for Rabbit {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Rabbit {
    pub(crate) async fn connect(endpoint: Endpoint, management: Option<&str>) -> Result<Self> {
        let link = Link::connect(endpoint.clone()).await?;
        let version = Version::parse(&link.server.version).ok_or_else(|| {
            Error::refused(format!(
                "the broker gives its version as {:?}, so Lazaret cannot tell what a read would risk; is it RabbitMQ?",
                link.server.version
            ))
        })?;
        let management = Management::connect(&endpoint, management, &link.server.cluster_name).await?;
        Ok(Self(Arc::new(Shared {
            link,
            management,
            version,
            behaviour: Behaviour::of(version),
            latest: Mutex::default(),
            depths: Mutex::default(),
        })))
    }

    async fn snapshot(&self, no_older_than: Duration) -> Result<Arc<Snapshot>> {
        let latest = || self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, snapshot)) = latest().clone().filter(|(taken, _)| taken.elapsed() < no_older_than) {
            return Ok(snapshot);
        }
        let snapshot = Arc::new(self.management.snapshot(self.behaviour).await?);
        *latest() = Some((Instant::now(), snapshot.clone()));
        Ok(snapshot)
    }

    fn find<'t>(&self, topology: &'t Topology, name: &str) -> Result<&'t Queue> {
        topology.queue(name).ok_or_else(|| {
            Error::input(format!(
                "there is no queue {name} in vhost {}; `lazaret queues` lists them",
                self.link.endpoint.vhost
            ))
        })
    }
}

#[async_trait]
impl Broker for Rabbit {
    fn describe(&self) -> String {
        let endpoint = &self.link.endpoint;
        format!("RabbitMQ {} at {}, vhost {}", self.link.server.version, endpoint.address(), endpoint.vhost)
    }

    fn source(&self, queue: &str) -> Source {
        let endpoint = &self.link.endpoint;
        let broker = self.link.server.cluster_name.clone();
        Source { broker, address: endpoint.address(), vhost: endpoint.vhost.clone(), queue: queue.into() }
    }

    fn caveats(&self) -> Vec<String> {
        let unknown = format!(
            "Lazaret does not know RabbitMQ {}, and assumes that it counts deliveries as {} does",
            self.version, self.behaviour.since
        );
        let no_statistics = "the broker's statistics are turned off, so unacknowledged messages are not counted and replays cannot be verified";
        let caveats = [
            (!Behaviour::knows(self.version), unknown),
            (!self.management.has_statistics, no_statistics.into()),
            (
                self.management.has_rates_off,
                format!("{}, so replays cannot be verified", self.management.why_uncounted()),
            ),
        ];
        caveats.into_iter().filter_map(|(applies, caveat)| applies.then_some(caveat)).collect()
    }

    async fn queues(&self) -> Result<Vec<QueueReport>> {
        self.report_queues().await
    }

    async fn plan_read(&self, queue: &str, purpose: Purpose<'_>) -> Result<ReadPlan> {
        self.plan_safe_read(queue, purpose).await
    }

    async fn keeps_consumers(&self, queue: &str) -> Result<bool> {
        self.has_lasting_consumers(queue).await
    }

    async fn plan_unprotect(&self, queue: &str) -> Result<Option<Change>> {
        self.plan_removal(queue).await
    }

    async fn apply(&self, change: &Change) -> Result<()> {
        self.carry_out(&change.steps).await
    }

    async fn peek(
        &self,
        plan: &ReadPlan,
        request: PeekRequest,
        on_message: &mut (dyn FnMut(Peeked) -> Result<bool> + Send),
    ) -> Result<Option<u64>> {
        self.look(plan, request, on_message).await
    }

    async fn reader(&self, plan: &ReadPlan, _follow: bool) -> Result<Box<dyn Reader>> {
        Ok(Box::new(reader::QueueReader::open(self.clone(), plan).await?))
    }

    async fn courier(&self, errand: Errand) -> Result<Box<dyn Courier>> {
        Ok(Box::new(courier::Publisher::new(self.clone(), errand).await?))
    }

    async fn depth(&self, queue: &str) -> Result<Option<u64>> {
        let live = self.link.inspect(queue).await?;
        Ok(live.counts().map(|(ready, _)| ready).or((live == link::Live::Missing).then_some(0)))
    }

    async fn room(&self, queue: &str) -> Result<Option<Room>> {
        self.measure_room(queue).await
    }

    async fn activity(&self, queue: &str, waits: &[String]) -> Result<Option<Activity>> {
        self.measure_activity(queue, waits).await
    }

    async fn configuration(&self, all_vhosts: bool) -> Result<Configuration> {
        self.read_configuration(all_vhosts).await
    }

    fn tuner(&self) -> Option<&dyn Tuner> {
        Some(self)
    }

    async fn sensor(&self, options: &crate::SensorOptions) -> Result<Box<dyn crate::Sensor>> {
        Ok(Box::new(sensor::RabbitSensor::open(self.clone(), options).await?))
    }

    fn describe_demo(&self) -> String {
        demo::describe()
    }

    async fn stage_demo(&self) -> Result<Demo> {
        self.stage_incident().await
    }

    async fn close(&self) {
        self.link.close().await;
    }
}
