//! The way that one queue's dead letters take.

use foldhash::HashSet;
use lazaret_brokers::Configuration;
use lazaret_core::check::activemq::{Live, SHARED_DLQ};
use lazaret_core::text::span;
use lazaret_core::{Error, Result};
use lazaret_topology::{Behaviour, Flows, Queue, Role, Topology, named_after};
use serde::Serialize;

const MOST_STOPS: usize = 12;
const MOST_SOURCES: usize = 4;

#[derive(Debug, Default, Serialize)]
pub struct Route {
    pub stops: Vec<Stop>,
    pub hops: Vec<Hop>,
    /// Further queues on it that are left out.
    pub omitted: usize,
}

#[derive(Debug, Serialize)]
pub struct Stop {
    pub queue: String,
    pub role: Role,
    /// Deaths from the queue that was asked about, and -1 for a queue that feeds it.
    pub distance: i32,
    pub about: String,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Hop {
    pub from: String,
    /// `None` where messages are dropped.
    pub to: Option<String>,
    pub through: String,
}

fn about(queue: &Queue) -> String {
    let settings = &queue.settings;
    let facts = [
        serde_json::json!(queue.kind).as_str().map(Into::into),
        settings.delivery_limit.map(|limit| format!("limit {limit}")),
        settings.message_ttl.map(|ttl| format!("TTL {}", span(ttl))),
    ];
    facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

impl Route {
    pub(super) fn of(configuration: &Configuration, queue: &str) -> Result<Self> {
        let route = match configuration {
            Configuration::RabbitMq { version, vhosts, .. } => vhosts.first().and_then(|vhost| {
                Self::on_rabbitmq(&Topology::new(vhost.definitions.clone(), Behaviour::of(*version)), queue)
            }),
            Configuration::ActiveMq(setup) => {
                setup.live.as_ref().and_then(|live| Self::on_activemq(live, queue))
            }
        };
        route.ok_or_else(|| Error::input(format!("there is no queue {queue}; `lazaret queues` lists them")))
    }

    /// Whether it leads through `queue` from the one that was asked about. On ActiveMQ, `>` is every queue.
    pub(super) fn passes(&self, queue: &str) -> bool {
        queue == ">" || self.stops.iter().any(|stop| stop.queue == queue && stop.distance >= 0)
    }

    fn has(&self, queue: &str) -> bool {
        self.stops.iter().any(|stop| stop.queue == queue)
    }

    fn on_rabbitmq(topology: &Topology, name: &str) -> Option<Self> {
        let (flows, start, mut route) = (Flows::new(topology), topology.queue(name)?, Self::default());
        let stop = |queue: &Queue, distance| Stop {
            queue: queue.name.clone(),
            role: queue.role,
            distance,
            about: about(queue),
        };
        let hop = |from: &Queue, to: Option<&str>| {
            let through = from.settings.dead_letter_exchange.clone().unwrap_or_default();
            Hop { from: from.name.clone(), to: to.map(Into::into), through }
        };
        route.stops.push(stop(start, 0));
        // Each message keeps to its own key, so a shared wait queue leads back to this queue and not to all.
        let mut pending: std::collections::VecDeque<_> =
            flows.leaving(start).map(|flow| (start, flow, 1)).collect();
        while let Some((from, flow, distance)) = pending.pop_front() {
            let targets = flow.to.queues.iter().filter_map(|name| topology.queue(name)).map(Some);
            for to in targets.chain(flow.is_lost().then_some(None)) {
                if let Some(to) = to.filter(|to| !route.has(&to.name)) {
                    if route.stops.len() >= MOST_STOPS {
                        route.omitted += 1;
                        continue;
                    }
                    route.stops.push(stop(to, distance));
                    pending.extend(flows.next(to, flow.key).map(|next| (to, next, distance + 1)));
                }
                let hop = hop(from, to.map(|to| to.name.as_str()));
                route.hops.extend((!route.hops.contains(&hop)).then_some(hop));
            }
        }
        if start.role == Role::Work && start.settings.dead_letter_exchange.is_none() {
            route.hops.push(hop(start, None));
        }
        let sources: Vec<_> = flows.sources(start).filter(|source| !route.has(&source.name)).collect();
        route.omitted += sources.len().saturating_sub(MOST_SOURCES);
        for source in sources.into_iter().take(MOST_SOURCES) {
            route.stops.push(stop(source, -1));
            route.hops.push(hop(source, Some(name)));
        }
        Some(route)
    }

    /// The strategy is not to be seen, so this goes by the names of the dead-letter queues that exist.
    fn on_activemq(live: &Live, name: &str) -> Option<Self> {
        let start = live.queues.iter().find(|queue| queue.name == name)?;
        let stop = |queue: &str, role, distance, about: &str| Stop {
            queue: queue.into(),
            role,
            distance,
            about: about.into(),
        };
        if start.is_dead {
            return Some(Self { stops: vec![stop(name, Role::DeadLetter, 0, "queue")], ..Self::default() });
        }
        let work: HashSet<_> =
            live.queues.iter().filter(|queue| !queue.is_dead).map(|queue| &*queue.name).collect();
        let is_own = |dead: &str| named_after(dead, |name| work.contains(name)) == Some(name);
        let own = live.queues.iter().find(|queue| queue.is_dead && is_own(&queue.name));
        let target = own.map_or(SHARED_DLQ, |queue| &queue.name);
        Some(Self {
            stops: vec![
                stop(name, Role::Work, 0, "queue"),
                stop(target, Role::DeadLetter, 1, "presumed from its name"),
            ],
            hops: vec![Hop { from: name.into(), to: Some(target.into()), through: String::new() }],
            omitted: 0,
        })
    }
}
