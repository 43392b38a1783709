//! Where each queue's dead letters go, for every routing key that its messages are known to bear.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use crate::overlaps::Overlaps;
use crate::{Destinations, NoHeaders, Queue, Role, Topology, topic};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key<'t> {
    pub text: &'t str,
    /// It stands for every key that matches it, as in a topic exchange.
    pub is_pattern: bool,
}

impl<'t> Key<'t> {
    pub(crate) fn exact(text: &'t str) -> Self {
        Self { text, is_pattern: false }
    }

    /// A key that nobody binds by name, so that it is routed only if all its fellows are.
    fn example(self) -> String {
        let word = |word| match word {
            "#" if self.is_pattern => "\0.\0",
            "*" if self.is_pattern => "\0",
            word => word,
        };
        self.text.split('.').map(word).collect::<Vec<_>>().join(".")
    }
}

/// What becomes of the dead letters that leave a queue under one key.
#[derive(Debug, Clone)]
pub struct Flow<'t> {
    pub key: Key<'t>,
    pub to: Rc<Destinations<'t>>,
    /// They reach no queue for sure, but some may, by their own key or headers.
    pub is_open: bool,
}

impl Flow<'_> {
    pub fn is_lost(&self) -> bool {
        self.to.queues.is_empty() && !self.is_open
    }
}

/// Each list has an entry for each queue, at its position.
pub struct Flows<'t> {
    queues: &'t [Queue],
    leaving: Vec<BTreeMap<Key<'t>, Flow<'t>>>,
    sources: Vec<BTreeSet<usize>>,
}

impl<'t> Flows<'t> {
    pub fn new(topology: &'t Topology) -> Self {
        let queues = &topology.queues;
        let mut flows = Self {
            queues,
            leaving: vec![BTreeMap::new(); queues.len()],
            sources: vec![BTreeSet::new(); queues.len()],
        };
        let dead_letter_exchanges: HashSet<_> =
            topology.queues().filter_map(|queue| queue.settings.dead_letter_exchange.as_deref()).collect();
        let (mut known, names) = (HashMap::default(), OnceCell::new());
        // Work first: what reaches the other queues bears the keys of the queues that it died in.
        let (work, others): (Vec<_>, Vec<_>) = topology.queues().partition(|queue| queue.role == Role::Work);
        for queue in work.into_iter().chain(others) {
            let is_fed = queue.role != Role::Work && !flows.sources[queue.position].is_empty();
            let mut pending: Vec<_> = topology
                .entrances(queue)
                .filter(|(binding, _)| !(is_fed && dead_letter_exchanges.contains(binding.source.as_str())))
                .map(|(_, key)| (queue, key))
                .collect();
            if pending.is_empty() && !is_fed {
                pending.push((queue, Key::exact(&queue.name)));
            }
            while let Some((queue, key)) = pending.pop() {
                let Some(exchange) = queue.settings.dead_letter_exchange.as_deref() else { continue };
                let (key, leaving) = (leaving_key(queue, key), &mut flows.leaving[queue.position]);
                if leaving.contains_key(&key) {
                    continue;
                }
                let flow = follow(topology, exchange, key, &mut known, &names);
                for target in flow.to.queues.iter().filter_map(|name| topology.queue(name)) {
                    flows.sources[target.position].insert(queue.position);
                    pending.push((target, key));
                }
                leaving.insert(key, flow);
            }
        }
        flows
    }

    pub fn leaving(&self, queue: &Queue) -> impl Iterator<Item = &Flow<'t>> {
        self.leaving[queue.position].values()
    }

    /// For a message that came into `queue` under `key`.
    pub fn next(&self, queue: &'t Queue, key: Key<'t>) -> Option<&Flow<'t>> {
        self.leaving[queue.position].get(&leaving_key(queue, key))
    }

    /// The other queues whose dead letters come straight here.
    pub fn sources(&self, queue: &Queue) -> impl Iterator<Item = &'t Queue> {
        self.sources[queue.position]
            .iter()
            .filter(|source| **source != queue.position)
            .map(|source| &self.queues[*source])
    }
}

fn leaving_key<'t>(queue: &'t Queue, key: Key<'t>) -> Key<'t> {
    queue.settings.dead_letter_key.as_deref().map_or(key, Key::exact)
}

/// `known` holds the exchanges that route every key alike, and `names` the queues' names, once they are needed.
fn follow<'t>(
    topology: &'t Topology,
    exchange: &'t str,
    key: Key<'t>,
    known: &mut HashMap<&'t str, Flow<'t>>,
    names: &OnceCell<Overlaps>,
) -> Flow<'t> {
    if let Some(flow) = known.get(exchange) {
        return Flow { key, ..flow.clone() };
    }
    let example = key.example();
    let to = topology.route(exchange, &[example.as_bytes()], &NoHeaders);
    let admits_some = || match exchange {
        "" => names
            .get_or_init(|| {
                Overlaps::new(topology.queues().map(|queue| (queue.position, queue.name.as_str())))
            })
            .candidates(key.text)
            .any(|at| topic::matches(key.text, topology.queues[at].name.as_bytes())),
        _ => topology.exchanges.admits_some(exchange, key.text),
    };
    let is_open = to.queues.is_empty()
        && ((to.depends_on_headers && !topology.reach(exchange, &[example.as_bytes()], false).is_empty())
            || (to.depends_on_key && key.is_pattern && admits_some()));
    let flow = Flow { key, to: to.into(), is_open };
    if !flow.to.depends_on_key {
        known.insert(exchange, flow.clone());
    }
    flow
}
