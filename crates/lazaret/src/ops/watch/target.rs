use std::sync::Arc;

use lazaret_brokers::{Broker, SensorOptions};
use lazaret_core::Result;
use lazaret_vault::Watched;

use crate::config::BrokerEntry;

/// A broker to watch. Its URLs hold passwords, so it is never printed.
#[derive(Clone)]
pub struct Target {
    pub on: Watched,
    pub entry: BrokerEntry,
    pub(super) options: SensorOptions,
}

impl Target {
    pub fn new(entry: BrokerEntry) -> Result<Self> {
        let place = lazaret_brokers::locate(&entry.url)?;
        let key = format!("{}/{}", place.address, place.vhost);
        let on = Watched { key, name: entry.name.clone().unwrap_or(place.address), vhost: place.vhost };
        let options =
            SensorOptions { prometheus: entry.prometheus.clone(), data_folder: entry.data_dir.clone() };
        Ok(Self { on, entry, options })
    }

    pub async fn connect(&self) -> Result<Arc<dyn Broker>> {
        lazaret_brokers::connect(&self.entry.url, self.entry.management.as_deref()).await
    }
}
