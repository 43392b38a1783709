//! Readings from the management API, with counters from the Prometheus endpoints where there are any.

mod consumers;
mod layout;
mod prometheus;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use consumers::Consumers;
use foldhash::HashMap;
use lazaret_core::watch::{Accounting, BrokerReading, Counters, Profile, QueueReading, Reading};
use lazaret_core::{Result, now};
use lazaret_topology::{Version, is_own};
use prometheus::Prometheus;

use super::Rabbit;
use super::management::Statistics;
use crate::sensing::Pace;
use crate::{Sensor, SensorOptions};

/// Before it, the endpoint counts deliveries only for each channel, and forgets them when that closes.
const COUNTS_BY_QUEUE: Version = Version::new(4, 1);
const COLUMNS: &str = "name,vhost,consumers,messages,messages_unacknowledged,messages_dlx,message_bytes,\
    head_message_timestamp,message_stats.publish,message_stats.deliver_get,message_stats.deliver_no_ack,\
    message_stats.get,message_stats.get_no_ack,message_stats.redeliver,message_stats.ack";
const NODE_COLUMNS: &str = "name,mem_alarm,disk_free_alarm,disk_free,disk_free_limit";
/// The API's figures move every five seconds, at moments that cannot be known.
const LIST_EVERY: Duration = Duration::from_millis(1500);
const GAUGES_EVERY: Duration = Duration::from_secs(4);
const LAYOUT_EVERY: Duration = Duration::from_secs(60);

pub(super) struct RabbitSensor {
    rabbit: Rabbit,
    options: SensorOptions,
    /// Or why there is none.
    prometheus: Result<Prometheus, String>,
    epoch: u64,
    profiles: HashMap<String, Arc<Profile>>,
    listed: BTreeMap<String, QueueReading>,
    consumers: Consumers,
    broker: BrokerReading,
    search_pace: Pace,
    layout_pace: Pace,
    list_pace: Pace,
    broker_pace: Pace,
}

fn read_queue(queue: &Statistics, counts_traffic: bool) -> QueueReading {
    let counters = Counters {
        enqueued: Some(queue.count("publish")),
        delivered: Some(queue.count("deliver_get")),
        fetched: Some(queue.count("get") + queue.count("get_no_ack")),
        redelivered: Some(queue.count("redeliver")),
        finished: Some(queue.finished()),
        ..Counters::default()
    };
    // Counters are absent until there is traffic, and a depth until the queue first reports.
    let is_counted = queue.has_traffic() || (counts_traffic && queue.messages.is_some());
    let head_seconds = queue.head_message_timestamp.as_i64().filter(|seconds| *seconds > 0);
    QueueReading {
        depth: queue.messages,
        in_flight: queue.messages_unacknowledged,
        bytes: queue.message_bytes,
        consumer_count: queue.consumers,
        head_time: head_seconds.and_then(|seconds| seconds.checked_mul(1000)),
        stuck: queue.messages_dlx,
        counters: if is_counted { counters } else { Counters::default() },
        ..QueueReading::default()
    }
}

impl RabbitSensor {
    pub(super) async fn open(rabbit: Rabbit, options: &SensorOptions) -> Result<Self> {
        let mut search_pace = Pace::default();
        let prometheus = search_pace.time(Prometheus::find(&rabbit, options.prometheus.as_deref())).await?;
        Ok(Self {
            rabbit,
            options: options.clone(),
            prometheus,
            epoch: fastrand::u64(..),
            profiles: HashMap::default(),
            listed: BTreeMap::new(),
            consumers: Consumers::default(),
            broker: BrokerReading::default(),
            search_pace,
            layout_pace: Pace::default(),
            list_pace: Pace::default(),
            broker_pace: Pace::default(),
        })
    }

    fn switch_to(&mut self, prometheus: Result<Prometheus, String>) {
        if self.prometheus.is_ok() != prometheus.is_ok() {
            (self.epoch, self.list_pace, self.broker_pace) =
                (fastrand::u64(..), Pace::default(), Pace::default());
        }
        self.prometheus = prometheus;
    }

    async fn live_counters(&mut self) -> Result<Option<HashMap<String, Counters>>> {
        if self.prometheus.is_err() && self.search_pace.is_due(LAYOUT_EVERY, 30) {
            let found = self
                .search_pace
                .time(Prometheus::find(&self.rabbit, self.options.prometheus.as_deref()))
                .await;
            self.switch_to(found.unwrap_or_else(|error| Err(error.message)));
        }
        let (Ok(prometheus), true) = (&self.prometheus, self.rabbit.version >= COUNTS_BY_QUEUE) else {
            return Ok(None);
        };
        let counters = prometheus.queues(&self.rabbit.link.endpoint.vhost).await;
        let counters = counters.map_err(|cause| self.switch_to(Err(cause))).ok();
        Ok(counters.filter(|counters| !(counters.is_empty() && self.rabbit.management.has_rates_off)))
    }

    async fn read_broker(rabbit: &Rabbit, prometheus: Option<&Prometheus>) -> Result<BrokerReading> {
        if let Some(prometheus) = prometheus
            && let Ok(totals) = prometheus.totals().await
        {
            return Ok(totals);
        }
        let (management, mut broker) = (&rabbit.management, BrokerReading::default());
        if !management.may_monitor() || !management.has_statistics {
            return Ok(broker);
        }
        let nodes = management.get(&["nodes"], &[("columns", NODE_COLUMNS)]).await?.unwrap_or_default();
        for node in nodes.as_array().into_iter().flatten() {
            let room = node["disk_free"].as_u64().zip(node["disk_free_limit"].as_u64());
            let alarms = [node["mem_alarm"] == true, node["disk_free_alarm"] == true];
            add_node(&mut broker, node["name"].as_str().unwrap_or_default(), alarms, room);
        }
        Ok(broker)
    }

    async fn refresh(&mut self, is_live: bool) -> Result<()> {
        let (rabbit, management) = (&self.rabbit, &self.rabbit.management);
        if self.list_pace.is_due(if is_live { GAUGES_EVERY } else { LIST_EVERY }, 2) {
            let mut listed = BTreeMap::new();
            let keep = |queue: Statistics| {
                if !is_own("lock", &queue.name) {
                    let reading = read_queue(&queue, management.counts_traffic());
                    listed.insert(queue.name, reading);
                }
            };
            self.list_pace.time(management.each_statistics(&[("columns", COLUMNS)], keep)).await?;
            self.listed = listed;
        }
        let has_news = self.listed.keys().any(|name| !self.profiles.contains_key(name));
        if self
            .layout_pace
            .is_due(if has_news { GAUGES_EVERY } else { LAYOUT_EVERY }, if has_news { 10 } else { 30 })
        {
            self.profiles =
                layout::profiles(&self.layout_pace.time(management.topology(rabbit.behaviour)).await?);
        }
        if self.broker_pace.is_due(GAUGES_EVERY, 20) {
            self.broker =
                self.broker_pace.time(Self::read_broker(rabbit, self.prometheus.as_ref().ok())).await?;
        }
        Ok(())
    }

    fn blind_spots(&self, is_live: bool) -> Vec<String> {
        let management = &self.rabbit.management;
        let no_prometheus = self.prometheus.as_ref().err().map(|cause| {
            format!("without the Prometheus endpoint, counters lag by seconds and destroyed messages are an estimate ({cause})")
        });
        let no_counters = (!management.counts_traffic() && !is_live).then(|| {
            let cure = if management.has_rates_off { "set it to basic" } else { "give --prometheus" };
            format!("{}, so no loop can be seen; {cure}", management.why_uncounted())
        });
        let no_consumers = (!management.may_monitor()).then(|| {
            format!("user {} lacks the monitoring tag, so consumers cannot be named", management.http.user)
        });
        let uncounted = self.consumers.has_uncounted.then(|| {
            "the broker counts nothing for a queue that is consumed over AMQP 1.0 or MQTT, so no loop or stall can be seen there".into()
        });
        [no_prometheus, no_counters, no_consumers, uncounted].into_iter().flatten().collect()
    }
}

/// `alarms` are for memory and disk, and `room` is the free disk and the least that it may be.
fn add_node(broker: &mut BrokerReading, node: &str, alarms: [bool; 2], room: Option<(u64, u64)>) {
    let raised = ["memory", "disk"].into_iter().zip(alarms).filter(|(_, is_raised)| *is_raised);
    broker.alarms.get_or_insert_default().extend(raised.map(|(alarm, _)| format!("{alarm} on {node}")));
    let room = room.map(|(free, least)| free.saturating_sub(least));
    broker.store.disk_free = room.into_iter().chain(broker.store.disk_free).min();
}

#[async_trait]
impl Sensor for RabbitSensor {
    async fn read(&mut self) -> Result<Reading> {
        let live = self.live_counters().await?;
        let live_at = now();
        self.refresh(live.is_some()).await?;
        let at = if live.is_some() { live_at } else { now() };
        let queue = |(name, listed): (&String, &QueueReading)| {
            let counters =
                live.as_ref().map(|live| live.get(name).copied().unwrap_or(prometheus::NO_TRAFFIC));
            let profile = self.profiles.get(name)?.clone();
            Some(QueueReading { profile, counters: counters.unwrap_or(listed.counters), ..listed.clone() })
        };
        let mut queues: Vec<_> = self.listed.iter().filter_map(queue).collect();
        // After the counters, so that a consumer is known to have left by the time that its returns show.
        self.consumers.attach(&self.rabbit.management, &self.rabbit.behaviour, &mut queues).await?;
        Ok(Reading {
            at,
            accounting: Accounting::Acks,
            epoch: self.epoch,
            is_live: live.is_some(),
            queues,
            broker: self.broker.clone(),
            blind_spots: self.blind_spots(live.is_some()),
        })
    }
}
