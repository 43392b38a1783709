//! Counts by queue and client, in a bounded number of series.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::Proxy;
use crate::shared::lock;

const MOST_SERIES: usize = 2000;
/// The longest hold is that of the last one or two of these.
pub(crate) const WINDOW: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, EncodeLabelSet)]
pub(crate) struct Labels {
    pub(crate) vhost: String,
    pub(crate) queue: String,
    pub(crate) client: String,
    pub(crate) address: String,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Count {
    Acks,
    Nacks,
    Rejects,
    DeadLettered,
    Parked,
    Quarantined,
    Timeouts,
    LateAcks,
}

/// In the order of [`Count`].
const COUNTS: [(&str, &str); 8] = [
    ("acks", "Messages that the client acknowledged"),
    ("nacks", "Messages that the client answered with basic.nack or basic.recover"),
    ("rejects", "Messages that the client answered with basic.reject"),
    ("dead_lettered", "Messages that the guard dead-lettered"),
    ("parked", "Messages that the guard parked for want of a dead-letter route"),
    ("quarantined", "Messages that a quarantine rule took"),
    ("timeouts", "Messages that the client held past the consumer timeout"),
    (
        "double_processed",
        "Acks that came after the consumer timeout, when the broker had taken the message back",
    ),
];

#[derive(Debug, Default)]
pub(crate) struct Series {
    counts: [AtomicU64; COUNTS.len()],
    /// Milliseconds, in this window and the one before.
    longest_hold: [AtomicU64; 2],
    /// Milliseconds; 0 for none.
    timeout: AtomicU64,
}

impl Series {
    pub(crate) fn count(&self, what: Count) {
        self.counts[what as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn held(&self, time: Duration) {
        let milliseconds = time.as_millis() as u64;
        if milliseconds > self.longest_hold[0].load(Relaxed) {
            self.longest_hold[0].fetch_max(milliseconds, Relaxed);
        }
    }

    pub(crate) fn set_timeout(&self, timeout: Option<Duration>) {
        self.timeout.store(timeout.unwrap_or_default().as_millis() as u64, Relaxed);
    }
}

#[derive(Debug, Default)]
pub(crate) struct Metrics {
    series: Mutex<BTreeMap<Labels, Arc<Series>>>,
    pub(crate) connections: AtomicU64,
    /// Whether each vhost's topology could be read the last time.
    pub(crate) vhosts: Mutex<BTreeMap<String, bool>>,
}

impl Metrics {
    /// When the table is full, series that nobody uses make way, and failing that new ones share one.
    pub(crate) fn series(&self, mut labels: Labels) -> Arc<Series> {
        let mut all = lock(&self.series);
        if all.len() >= MOST_SERIES && !all.contains_key(&labels) {
            all.retain(|_, series| Arc::strong_count(series) > 1);
            if all.len() >= MOST_SERIES {
                let other = || "(other)".to_owned();
                labels = Labels { vhost: other(), queue: other(), client: other(), address: other() };
            }
        }
        all.entry(labels).or_default().clone()
    }

    pub(crate) fn begin_window(&self) {
        for series in lock(&self.series).values() {
            series.longest_hold[1].store(series.longest_hold[0].swap(0, Relaxed), Relaxed);
        }
    }

    fn exposition(self: Arc<Self>) -> String {
        let (mut registry, mut text) = (Registry::with_prefix("lazaret_guard"), String::new());
        registry.register_collector(Box::new(self));
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }

    pub(crate) fn router(self: &Arc<Self>) -> Router {
        let metrics = self.clone();
        let page = move || async move {
            (
                [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
                metrics.exposition(),
            )
        };
        Router::new().route("/metrics", get(page)).route("/healthz", get(async || "ok\n"))
    }
}

impl Proxy {
    /// Every metric's name, type and help, for the generated reference.
    pub fn metric_descriptions() -> String {
        Metrics::exposition(Arc::default())
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let all = lock(&self.series).clone();
        for (index, (name, help)) in COUNTS.into_iter().enumerate() {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (labels, series) in &all {
                let count = series.counts[index].load(Relaxed);
                family.encode_family(labels)?.encode_counter::<Labels, _, u64>(&count, None)?;
            }
        }
        let mut seconds = |name, help, read: fn(&Series) -> Option<u64>| {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            let mut known =
                all.iter().filter_map(|(labels, series)| Some((labels, read(series)? as f64 / 1000.0)));
            known.try_for_each(|(labels, seconds)| family.encode_family(labels)?.encode_gauge(&seconds))
        };
        seconds(
            "longest_hold_seconds",
            "The longest that a message was unsettled, in the last 5 to 10 minutes",
            |series| series.longest_hold.iter().map(|hold| hold.load(Relaxed)).max(),
        )?;
        seconds(
            "consumer_timeout_seconds",
            "The consumer's or the queue's timeout, or else RabbitMQ's default",
            |series| Some(series.timeout.load(Relaxed)).filter(|timeout| *timeout > 0),
        )?;
        encoder
            .encode_descriptor(
                "connections",
                "Open client connections, without labels",
                None,
                MetricType::Gauge,
            )?
            .encode_gauge(&(self.connections.load(Relaxed) as i64))?;
        let help = "0 while the management API is away and the guard dead-letters nothing, by vhost only";
        let mut family = encoder.encode_descriptor("management_up", help, None, MetricType::Gauge)?;
        lock(&self.vhosts).iter().try_for_each(|(vhost, is_up)| {
            family.encode_family(&[("vhost", vhost.as_str())])?.encode_gauge(&i64::from(*is_up))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_of_series_is_bounded() {
        let metrics = Metrics::default();
        let series = |number: usize| {
            let none = String::new;
            metrics.series(Labels {
                vhost: none(),
                queue: number.to_string(),
                client: none(),
                address: none(),
            })
        };
        let used: Vec<_> = (0..MOST_SERIES + 9).map(series).collect();
        assert_eq!(lock(&metrics.series).len(), MOST_SERIES + 1);
        drop(used);
        series(usize::MAX);
        assert_eq!(lock(&metrics.series).len(), 1);
    }
}
