//! What `check` can learn of a live ActiveMQ.

use std::collections::BTreeMap;

use lazaret_core::Result;
use lazaret_core::check::activemq::{Live, LiveQueue, Prefetch, Setup, Site, parse_release};
use lazaret_topology::Role;
use serde_json::Value;

use super::ActiveMq;
use super::jolokia::Figures;

/// The MBeans that a pattern found.
fn beans(found: &Value) -> impl Iterator<Item = &Value> {
    found.as_object().into_iter().flat_map(|beans| beans.values())
}

impl ActiveMq {
    pub(super) async fn read_setup(&self) -> Result<Setup> {
        let queue = |queue: crate::QueueReport| LiveQueue {
            is_dead: queue.role == Role::DeadLetter,
            name: queue.name,
            depth: queue.depth,
            consumers: queue.consumers,
        };
        let mut live =
            Live { queues: self.report_queues().await?.into_iter().map(queue).collect(), ..Live::default() };
        let mut setup = Setup::default();
        setup.release = parse_release(&self.link.server.version);
        setup.unjudged.insert(
            "dead-letter strategies and plugins, which only the XML shows; run `lazaret check activemq.xml`"
                .into(),
        );
        match &self.jolokia {
            Err(_) => {
                _ = setup
                    .unjudged
                    .insert("persistence, the store and prefetch, which only Jolokia shows".into())
            }
            Ok(jolokia) => {
                let [store, consumers] =
                    ["service=PersistenceAdapter", "destinationType=Queue,endpoint=Consumer"]
                        .map(|keys| format!("{},{keys},*", jolokia.broker));
                let (broker, store, consumers) = tokio::try_join!(
                    jolokia.read(&jolokia.broker, &["Persistent", "BrokerId"]),
                    jolokia.read(&store, &["Data", "Name"]),
                    jolokia.read(&consumers, &["DestinationName", "PrefetchSize"]),
                )?;
                live.persistent = broker["Persistent"].as_bool();
                live.journals = beans(&store)
                    .find_map(|store| store["Data"].as_str())
                    .map(|ids| ids.split(',').count() as u64);
                let mut largest: BTreeMap<&str, u64> = BTreeMap::new();
                for consumer in beans(&consumers) {
                    let most =
                        largest.entry(consumer["DestinationName"].as_str().unwrap_or_default()).or_default();
                    *most = Figures(consumer.clone()).count("PrefetchSize").unwrap_or(0).max(*most);
                }
                let work = live.queues.iter().filter(|queue| !queue.is_dead);
                let prefetch = |queue: &LiveQueue| {
                    Some(Prefetch {
                        messages: *largest.get(&*queue.name)?,
                        site: Site { queue: queue.name.clone(), place: None },
                    })
                };
                setup.prefetches = work.filter_map(prefetch).collect();
            }
        }
        setup.live = Some(live);
        Ok(setup)
    }
}
