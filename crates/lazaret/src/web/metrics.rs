//! `/metrics`. A signal that is unavailable has no series.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use lazaret_core::watch::QueueSignals;
use lazaret_topology::Role;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::EncodeMetric;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::ops::alerts::delivery::Tally;
use crate::ops::serve::{Drain, Service};
use crate::ops::watch::View;

type Labels<'a> = Vec<(&'static str, &'a str)>;
type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

fn count(count: Option<u64>) -> Option<f64> {
    count.map(|count| count as f64)
}

const OF_QUEUES: [Gauge<QueueSignals>; 12] = [
    ("queue_messages", "Messages in the queue, those in flight included", |queue| count(queue.depth)),
    ("queue_in_flight", "Messages that consumers hold", |queue| count(queue.in_flight)),
    ("queue_prefetch", "Messages that consumers may hold together", |queue| count(queue.prefetch)),
    ("queue_consumers", "Consumers of the queue", |queue| count(queue.consumers)),
    ("queue_enqueued_per_second", "Messages that arrive", |queue| queue.enqueued),
    ("queue_completed_per_second", "Messages finished, and neither dead-lettered nor expired", |queue| {
        queue.completed
    }),
    ("queue_redelivered_per_second", "Redeliveries; an estimate on ActiveMQ", |queue| queue.redelivered),
    ("queue_dead_lettered_per_second", "Messages that failed for good; an estimate on RabbitMQ", |queue| {
        queue.dead_lettered
    }),
    ("queue_expired_per_second", "Expiries; an estimate on RabbitMQ", |queue| queue.expired),
    ("queue_oldest_message_seconds", "The age of the oldest message, or the least that it can be", |queue| {
        queue.oldest_seconds
    }),
    ("queue_stuck_dead_letters", "At-least-once dead letters that no target has taken", |queue| {
        count(queue.stuck)
    }),
    ("queue_dead_letter_ratio", "A dead-letter queue's arrivals over its sources' traffic", |queue| {
        queue.share_of_traffic
    }),
];

const OF_BROKERS: [Gauge<View>; 9] = [
    ("broker_up", "Whether the last reading succeeded", |view| {
        Some(f64::from(view.read_at.is_some() && view.failure.is_none()))
    }),
    ("broker_last_reading_timestamp_seconds", "When the broker was last read", |view| {
        view.read_at.map(|at| at as f64 / 1000.0)
    }),
    ("broker_alarms", "Memory and disk alarms", |view| {
        view.broker.reading.alarms.as_ref().map(|alarms| alarms.len() as f64)
    }),
    ("broker_scheduled_messages", "Messages in ActiveMQ's scheduler", |view| {
        count(view.broker.reading.scheduled)
    }),
    ("broker_journal_files", "KahaDB's journal files", |view| count(view.broker.reading.store.journal_files)),
    ("broker_store_bytes", "The size of ActiveMQ's store", |view| count(view.broker.reading.store.bytes)),
    ("broker_store_used_ratio", "The size of ActiveMQ's store over its limit", |view| {
        count(view.broker.reading.store.percent_used).map(|percent| percent / 100.0)
    }),
    ("broker_disk_free_bytes", "Free disk; on RabbitMQ, above the alarm's limit", |view| {
        count(view.broker.reading.store.disk_free)
    }),
    ("broker_store_full_seconds", "The time until the store is full, at the pace of the last hour", |view| {
        view.broker.seconds_until_full
    }),
];

#[derive(Default)]
struct Snapshot {
    views: Vec<Arc<View>>,
    drains: Vec<Arc<Drain>>,
    deliveries: Vec<Arc<Tally>>,
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Snapshot")
    }
}

fn labels<'a>(view: &'a View, more: &[(&'static str, &'a str)]) -> Labels<'a> {
    [&[("broker", view.on.name.as_str()), ("vhost", &view.on.vhost)], more].concat()
}

fn family<'a, M: EncodeMetric>(
    encoder: &mut DescriptorEncoder<'_>,
    (name, help, kind): (&str, &str, MetricType),
    series: impl Iterator<Item = (Labels<'a>, M)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, kind)?;
    series.into_iter().try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
}

fn gauges<'a>(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    series: impl Iterator<Item = (Labels<'a>, f64)>,
) -> fmt::Result {
    family(
        encoder,
        (name, help, MetricType::Gauge),
        series.map(|(labels, value)| (labels, ConstGauge::new(value))),
    )
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (encoder, views) = (&mut encoder, || self.views.iter().map(|view| &**view));
        let queues = || views().flat_map(|view| view.queues.iter().map(move |queue| (view, queue)));
        for (name, help, value) in OF_BROKERS {
            gauges(encoder, name, help, views().filter_map(|view| Some((labels(view, &[]), value(view)?))))?;
        }
        let roles = [Role::Work, Role::Wait, Role::DeadLetter].map(|role| (role, role.to_string()));
        for (name, help, value) in OF_QUEUES {
            let series = queues().filter_map(|(view, queue)| {
                let role = roles.iter().find(|(role, _)| *role == queue.role).map_or("", |(_, name)| name);
                Some((labels(view, &[("queue", &queue.queue), ("role", role)]), value(queue)?))
            });
            gauges(encoder, name, help, series)?;
        }
        let sources = queues().flat_map(|(view, queue)| {
            queue.sources.iter().map(move |(source, rate)| {
                (labels(view, &[("queue", &queue.queue), ("source", source)]), *rate)
            })
        });
        gauges(
            encoder,
            "queue_dead_letters_from_source_per_second",
            "A dead-letter queue's arrivals, by queue and source",
            sources,
        )?;
        let alerts = views().flat_map(|view| {
            view.firing.iter().map(move |alert| {
                let [queue, class] =
                    [&alert.queue, &alert.class].map(|label| label.as_deref().unwrap_or_default());
                let silenced = if alert.silenced { "true" } else { "false" };
                let own = [
                    ("queue", queue),
                    ("alert", alert.alert),
                    ("class", class),
                    ("severity", alert.severity),
                    ("silenced", silenced),
                ];
                (labels(view, &own), 1.0)
            })
        });
        gauges(
            encoder,
            "alert_firing",
            "1 while an alert fires, by queue, alert, class, severity and silenced",
            alerts,
        )?;
        let drains =
            self.drains.iter().filter(|drain| !drain.is_elsewhere.load(Ordering::Relaxed)).map(|drain| {
                let labels =
                    vec![("broker", &*drain.broker), ("vhost", &drain.vhost), ("queue", &drain.queue)];
                (labels, f64::from(drain.is_up()))
            });
        gauges(
            encoder,
            "capture_up",
            "Whether a queue that is listed for capture is being captured, by queue",
            drains,
        )?;
        let destroyed = views()
            .filter_map(|view| Some((labels(view, &[]), ConstCounter::new(view.broker.reading.destroyed?))));
        let help = "Messages that passed a delivery limit with nowhere to go, in all vhosts";
        family(encoder, ("broker_destroyed_messages", help, MetricType::Counter), destroyed)?;
        let requests = self.deliveries.iter().flat_map(|tally| {
            [("delivered", &tally.delivered), ("failed", &tally.failed)].map(|(outcome, count)| {
                (
                    vec![("receiver", &*tally.receiver), ("outcome", outcome)],
                    ConstCounter::new(count.load(Ordering::Relaxed)),
                )
            })
        });
        family(
            encoder,
            (
                "delivery_requests",
                "Requests to receivers of alerts, by receiver and outcome only",
                MetricType::Counter,
            ),
            requests,
        )
    }
}

impl Snapshot {
    fn exposition(self) -> Result<String, fmt::Error> {
        let (mut registry, mut page) = (Registry::with_prefix("lazaret"), String::new());
        registry.register_collector(Box::new(self));
        text::encode(&mut page, &registry).map(|()| page)
    }
}

/// Every metric's name, type and help, for the generated reference.
pub fn metric_descriptions() -> Result<String, fmt::Error> {
    Snapshot::default().exposition()
}

pub(super) fn page(service: Service) -> Result<impl IntoResponse, StatusCode> {
    let snapshot =
        Snapshot { views: service.views(), drains: service.drains, deliveries: service.deliveries };
    let page = snapshot.exposition().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page))
}
