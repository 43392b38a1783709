//! What each queue is for, from where its dead letters go, who consumes it and what it is called.

use std::collections::BTreeSet;
use std::fmt;

use foldhash::HashMap;
use serde::Serialize;

use crate::{Queue, QueueKind, Topology, is_own};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    DeadLetter,
    #[default]
    Work,
    Wait,
    Stream,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DeadLetter => "dead-letter",
            Self::Work => "work",
            Self::Wait => "wait",
            Self::Stream => "stream",
        })
    }
}

fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    name.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty())
}

fn is_one_of(word: &str, choices: &[&str]) -> bool {
    choices.iter().any(|choice| word.eq_ignore_ascii_case(choice))
}

pub fn is_named_dead(name: &str) -> bool {
    // `error` and its like mark a parking queue only at the end: `error.reports` is somebody's work.
    let last = words(name).rfind(|word| !word.eq_ignore_ascii_case("queue")).unwrap_or_default();
    let lower = name.to_ascii_lowercase();
    is_one_of(last, &["error", "errors", "skipped", "failed", "xq"])
        || words(name)
            .any(|word| is_one_of(word, &["dlq", "dlx", "dead", "parking", "parked", "poison", "quarantine"]))
        || ["deadletter", "parkinglot"].iter().any(|part| lower.contains(part))
        || lower.ends_with("dlq")
}

/// The work queue that a dead-letter queue is named after, as in `orders_error` or `DLQ.orders`.
pub fn named_after(dead: &str, is_work: impl Fn(&str) -> bool) -> Option<&str> {
    let cuts = dead.match_indices(['.', '_', '-', ':']).flat_map(|(at, _)| [&dead[..at], &dead[at + 1..]]);
    cuts.filter(|name| is_work(name)).max_by_key(|name| name.len())
}

fn is_named_wait(name: &str) -> bool {
    words(name).any(|word| is_one_of(word, &["wait", "retry", "delay", "delayed", "backoff"]))
}

/// Each queue's possible dead-letter targets. Queues with the same route share one entry.
struct Routes<'a> {
    queues: Vec<&'a Queue>,
    route_of: Vec<Option<usize>>,
    targets: Vec<BTreeSet<usize>>,
}

impl<'a> Routes<'a> {
    fn new(topology: &'a Topology) -> Self {
        let queues: Vec<_> = topology.queues().collect();
        let position = |name| topology.position(name);
        let mut routes = Self { queues: queues.clone(), route_of: Vec::new(), targets: Vec::new() };
        // Twice, since a wait queue with no key of its own passes on those that its sources gave their messages.
        let mut inherited: HashMap<usize, BTreeSet<&[u8]>> = HashMap::default();
        for _ in 0..2 {
            let (mut known, mut targets) = (HashMap::default(), Vec::<BTreeSet<usize>>::new());
            let mut route = |(index, queue): (usize, &&'a Queue)| {
                let exchange = queue.settings.dead_letter_exchange.as_deref()?;
                let bound = || topology.entrances(queue).map(|(_, key)| key);
                let (keys, any_key): (Vec<&[u8]>, _) = match &queue.settings.dead_letter_key {
                    Some(key) => (vec![key.as_bytes()], false),
                    None if bound().any(|key| key.is_pattern) && !exchange.is_empty() => (Vec::new(), true),
                    None => {
                        let own = bound()
                            .filter(|key| !key.is_pattern)
                            .map(|key| key.text.as_bytes())
                            .chain([queue.name.as_bytes()]);
                        (own.chain(inherited.get(&index).into_iter().flatten().copied()).collect(), false)
                    }
                };
                Some(*known.entry((exchange, keys, any_key)).or_insert_with_key(|(_, keys, _)| {
                    targets.push(
                        topology.reach(exchange, keys, any_key).into_iter().filter_map(position).collect(),
                    );
                    targets.len() - 1
                }))
            };
            routes.route_of = queues.iter().enumerate().map(&mut route).collect();
            let passes_keys_on = |target: &&usize| {
                let settings = &queues[**target].settings;
                settings.dead_letter_exchange.is_some() && settings.dead_letter_key.is_none()
            };
            for ((_, keys, _), route) in known.iter().filter(|((_, keys, _), _)| !keys.is_empty()) {
                targets[*route]
                    .iter()
                    .filter(passes_keys_on)
                    .for_each(|target| inherited.entry(*target).or_default().extend(keys));
            }
            routes.targets = targets;
            if inherited.is_empty() {
                break;
            }
        }
        routes
    }

    /// Without the queue itself, which a catch-all policy often makes a DLQ's own target.
    fn targets(&self, source: usize) -> impl Iterator<Item = usize> {
        let all = self.route_of[source].into_iter().flat_map(|route| &self.targets[route]);
        all.copied().filter(move |target| *target != source)
    }

    fn leads(&self, source: usize, target: usize) -> bool {
        self.route_of[source].is_some_and(|route| self.targets[route].contains(&target))
    }

    /// A TTL and a dead-letter route are not enough, since work queues have both. The route must end in work.
    fn is_wait(&self, index: usize, named_dead: &[bool], may_be_work: &[Vec<usize>]) -> bool {
        let queue = self.queues[index];
        // Dramatiq's workers consume their delay queue and hold its messages until they are due.
        if queue.name.ends_with(".DQ") {
            return true;
        }
        let (timed, named_wait) = (queue.settings.message_ttl.is_some(), is_named_wait(&queue.name));
        if queue.consumers > 0 || self.route_of[index].is_none() || (named_dead[index] && !timed) {
            return false;
        }
        let is_work = |target: usize| {
            let other = self.queues[target];
            let dead_letters_too = self.targets(target).next().is_some();
            let returns_here = self.leads(target, index);
            target != index
                && (named_wait
                    || (other.consumers > 0 && (timed || dead_letters_too))
                    || (timed && dead_letters_too && other.settings.message_ttl.is_none())
                    || (named_dead[index] && returns_here))
        };
        (named_wait && timed && self.targets(index).next().is_none())
            || self.route_of[index].is_some_and(|route| may_be_work[route].iter().copied().any(is_work))
    }
}

/// Each queue's role, and whether dead letters can arrive in it, in the order of [`Topology::queues`].
pub(crate) fn find(topology: &Topology) -> Vec<(Role, bool)> {
    let routes = Routes::new(topology);
    let all = || 0..routes.queues.len();
    let named_dead: Vec<_> =
        routes.queues.iter().map(|queue| is_named_dead(&queue.name) || is_own("net", &queue.name)).collect();
    let may_be_work: Vec<Vec<_>> = routes
        .targets
        .iter()
        .map(|targets| targets.iter().copied().filter(|target| !named_dead[*target]).collect())
        .collect();
    let wait: Vec<_> = all().map(|index| routes.is_wait(index, &named_dead, &may_be_work)).collect();

    let mut sources = vec![Vec::new(); routes.targets.len()];
    all()
        .filter_map(|index| Some((index, routes.route_of[index]?)))
        .for_each(|(index, route)| sources[route].push(index));
    let (mut receives, mut fed) = (vec![false; wait.len()], vec![false; wait.len()]);
    for (sources, targets) in sources.iter().zip(&routes.targets) {
        for &target in targets {
            let mut sources = sources.iter().filter(|source| **source != target).peekable();
            receives[target] |= sources.peek().is_some();
            // Of two queues that dead-letter to each other, only a name tells which is the DLQ.
            fed[target] |= sources.any(|&source| !wait[source] && !routes.leads(target, source));
        }
    }
    let role = |index: usize| match routes.queues[index].kind {
        QueueKind::Stream => Role::Stream,
        _ if wait[index] => Role::Wait,
        _ if fed[index] || named_dead[index] => Role::DeadLetter,
        _ => Role::Work,
    };
    all().map(|index| (role(index), receives[index])).collect()
}
