//! What `check` can learn of a live ActiveMQ.

use std::collections::BTreeMap;

use lazaret_core::Result;
use lazaret_core::check::activemq::{Live, LiveQueue, Prefetch, Setup, Site, parse_release};
use lazaret_topology::Role;

use super::ActiveMq;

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
                let (broker, stores, consumers) = tokio::try_join!(
                    jolokia.read(&jolokia.broker, &["Persistent", "BrokerId"]),
                    jolokia.matching("service=PersistenceAdapter,*", &["Data"]),
                    jolokia.matching(
                        "destinationType=Queue,endpoint=Consumer,*",
                        &["DestinationName", "PrefetchSize"]
                    ),
                )?;
                live.persistent = broker["Persistent"].as_bool();
                live.journals =
                    stores.filter_map(|store| store.journal_files()).reduce(|sum, files| sum + files);
                let mut largest: BTreeMap<String, u64> = BTreeMap::new();
                for consumer in consumers {
                    let most = largest
                        .entry(consumer.0["DestinationName"].as_str().unwrap_or_default().into())
                        .or_default();
                    *most = consumer.count("PrefetchSize").unwrap_or(0).max(*most);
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
