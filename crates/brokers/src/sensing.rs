//! Watching a broker. A sensor reads figures, and never a message.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use lazaret_core::watch::Reading;
use lazaret_core::{Error, Result, Source};

#[derive(Debug, Clone, Default)]
pub struct SensorOptions {
    /// RabbitMQ: the nodes' Prometheus endpoints, separated by commas, or `off`. By default it asks the broker.
    pub prometheus: Option<String>,
    /// ActiveMQ: its data folder, if that is on this machine.
    pub data_folder: Option<PathBuf>,
}

#[async_trait]
pub trait Sensor: Send {
    /// What is costly and changes slowly is repeated from an earlier reading.
    async fn read(&mut self) -> Result<Reading>;

    async fn close(&mut self) {}
}

/// The address and vhost in a URL, without connecting.
pub fn locate(url: &str) -> Result<Source> {
    let (address, vhost) = match lazaret_openwire::Endpoint::is_meant_by(url) {
        true => {
            (url.parse::<lazaret_openwire::Endpoint>().map_err(crate::invalid_url)?.address(), String::new())
        }
        false => {
            let endpoint: lazaret_amqp::Endpoint = url.parse().map_err(crate::invalid_url)?;
            (endpoint.address(), endpoint.vhost)
        }
    };
    Ok(Source { address, vhost, ..Source::default() })
}

/// Keeps a question to a small share of the broker's time.
#[derive(Default)]
pub(crate) struct Pace(Option<(Instant, Duration)>);

impl Pace {
    /// Once `least` has passed, and `rest` times as long as the last answer took.
    pub(crate) fn is_due(&self, least: Duration, rest: u32) -> bool {
        self.0.is_none_or(|(ended, cost)| ended.elapsed() >= least.max(cost * rest))
    }

    pub(crate) async fn time<T>(&mut self, question: impl Future<Output = Result<T, Error>>) -> Result<T> {
        let started = Instant::now();
        let answer = question.await;
        self.0 = Some((Instant::now(), started.elapsed()));
        answer
    }
}
