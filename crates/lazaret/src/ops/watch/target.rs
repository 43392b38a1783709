use std::sync::Arc;

use lazaret_brokers::{Broker, SensorOptions};
use lazaret_core::Result;
use lazaret_vault::Watched;

use crate::config::BrokerEntry;

/// A broker to watch. Its URLs hold passwords, so it is never printed.
#[derive(Clone)]
pub struct Target {
    pub on: Watched,
    url: String,
    management: Option<String>,
    pub(super) options: SensorOptions,
    /// Dead-letter queues that `serve` keeps empty.
    pub capture: Vec<String>,
}

impl Target {
    pub fn new(entry: BrokerEntry) -> Result<Self> {
        let BrokerEntry { name, url, management, prometheus, data_dir, capture } = entry;
        let place = lazaret_brokers::locate(&url)?;
        let key = format!("{}/{}", place.address, place.vhost);
        let on = Watched { key, name: name.unwrap_or(place.address), vhost: place.vhost };
        Ok(Self {
            on,
            url,
            management,
            options: SensorOptions { prometheus, data_folder: data_dir },
            capture,
        })
    }

    pub async fn connect(&self) -> Result<Arc<dyn Broker>> {
        lazaret_brokers::connect(&self.url, self.management.as_deref()).await
    }
}
