//! Where would this message go?

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use serde_json::Value;

use crate::policy::PolicyIndex;
use crate::{Arguments, Binding, ExchangeSpec, Key, Queue, Topology, topic};

/// A message's headers, as a headers exchange sees them.
pub trait Headers {
    /// Whether header `name` equals `wanted`, or is present at all if `wanted` is null.
    fn matches(&self, name: &str, wanted: &Value) -> bool;
}

pub struct NoHeaders;

impl Headers for NoHeaders {
    fn matches(&self, _: &str, _: &Value) -> bool {
        false
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Destinations<'a> {
    pub queues: BTreeSet<&'a str>,
    /// An exchange on the way picks by a rule that is not modelled, so only some of `queues` get a copy.
    pub uncertain: bool,
    /// A message with other headers could go elsewhere.
    pub depends_on_headers: bool,
    /// So could one with another key.
    pub depends_on_key: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Direct,
    Fanout,
    Topic,
    Headers,
    Other,
}

#[derive(Debug)]
struct Exchange {
    kind: Kind,
    alternate: Option<String>,
    /// Bindings that match one key exactly.
    by_key: BTreeMap<Vec<u8>, Vec<Binding>>,
    others: Vec<Binding>,
    /// Of `others`, in a topic exchange.
    patterns: topic::Index,
}

#[derive(Debug)]
pub(crate) struct Exchanges(HashMap<String, Exchange>);

const BUILT_IN: [(&str, &str); 5] = [
    ("amq.direct", "direct"),
    ("amq.fanout", "fanout"),
    ("amq.topic", "topic"),
    ("amq.headers", "headers"),
    ("amq.match", "headers"),
];

impl Exchanges {
    pub(crate) fn new(specs: Vec<ExchangeSpec>, bindings: Vec<Binding>, policies: &PolicyIndex<'_>) -> Self {
        let built_in = BUILT_IN.map(|(name, kind)| ExchangeSpec {
            name: name.into(),
            kind: kind.into(),
            arguments: Arguments::new(),
        });
        let named = built_in.into_iter().chain(specs).filter(|spec| !spec.name.is_empty());
        let mut exchanges: HashMap<_, _> =
            named.map(|spec| (spec.name.clone(), Exchange::new(&spec, policies))).collect();
        for binding in bindings {
            let Some(exchange) = exchanges.get_mut(&binding.source) else { continue };
            let wildcard = binding.routing_key.split('.').any(topic::is_wildcard);
            if exchange.kind == Kind::Direct || (exchange.kind == Kind::Topic && !wildcard) {
                exchange.by_key.entry(binding.routing_key.clone().into_bytes()).or_default().push(binding);
            } else {
                exchange.others.push(binding);
            }
        }
        for exchange in exchanges.values_mut().filter(|exchange| exchange.kind == Kind::Topic) {
            exchange.patterns = topic::Index::new(&exchange.others);
        }
        Self(exchanges)
    }

    /// Each binding to a queue, with the keys that it admits.
    pub(crate) fn entrances(&self) -> impl Iterator<Item = (&Binding, Key<'_>)> {
        let bindings = self.0.values().flat_map(|exchange| {
            let exact =
                exchange.by_key.values().flatten().map(|binding| (binding, Key::exact(&binding.routing_key)));
            exact.chain(exchange.others.iter().map(|binding| {
                let text = if exchange.kind == Kind::Topic { &binding.routing_key } else { "#" };
                (binding, Key { text, is_pattern: true })
            }))
        });
        bindings.filter(|(binding, _)| binding.is_to_queue())
    }

    /// Whether exchange `name` passes on any message at all whose key matches `pattern`.
    pub(crate) fn admits_some(&self, name: &str, pattern: &str) -> bool {
        let Some(exchange) = self.0.get(name) else { return false };
        let start = pattern.split(['*', '#']).next().unwrap_or_default().trim_end_matches('.').as_bytes();
        let mut near = exchange
            .by_key
            .range(start.to_vec()..)
            .map(|(key, _)| key)
            .take_while(|key| key.starts_with(start));
        exchange.alternate.is_some()
            || near.any(|key| topic::matches(pattern, key))
            || exchange
                .others
                .iter()
                .any(|binding| exchange.kind != Kind::Topic || topic::overlap(&binding.routing_key, pattern))
    }
}

/// What is known of the message being routed.
#[derive(Clone, Copy)]
struct Probe<'m> {
    keys: &'m [&'m [u8]],
    /// It may have any key besides.
    any_key: bool,
    /// `None` where they may be anything.
    headers: Option<&'m dyn Headers>,
}

impl Exchange {
    fn new(spec: &ExchangeSpec, policies: &PolicyIndex<'_>) -> Self {
        let delayed_as = spec.arguments.get("x-delayed-type").and_then(Value::as_str);
        let kind = match delayed_as.filter(|_| spec.kind == "x-delayed-message").unwrap_or(&spec.kind) {
            "direct" => Kind::Direct,
            "fanout" => Kind::Fanout,
            "topic" => Kind::Topic,
            "headers" => Kind::Headers,
            _ => Kind::Other,
        };
        let policy = policies.matching(&spec.name, None, None).first().copied();
        let alternate =
            spec.arguments.get("alternate-exchange").or_else(|| policy?.definition.get("alternate-exchange"));
        let alternate = alternate.and_then(Value::as_str).map(Into::into);
        Self {
            kind,
            alternate,
            by_key: BTreeMap::new(),
            others: Vec::new(),
            patterns: topic::Index::default(),
        }
    }

    fn matching(&self, probe: Probe<'_>) -> Vec<&Binding> {
        let mut found: Vec<&Binding> = if probe.any_key {
            self.by_key.values().flatten().collect()
        } else {
            probe.keys.iter().filter_map(|key| self.by_key.get(*key)).flatten().collect()
        };
        match self.kind {
            Kind::Topic if !probe.any_key => found.extend(probe.keys.iter().flat_map(|key| {
                let candidates = self.patterns.candidates(key).map(|at| &self.others[at]);
                candidates.filter(|binding| topic::matches(&binding.routing_key, key))
            })),
            Kind::Headers => found.extend(self.others.iter().filter(|binding| {
                probe.headers.is_none_or(|headers| headers_match(&binding.arguments, headers))
            })),
            _ => found.extend(&self.others),
        }
        found
    }
}

fn headers_match(arguments: &Arguments, headers: &dyn Headers) -> bool {
    let mode = arguments.get("x-match").and_then(Value::as_str).unwrap_or("all");
    let mut results = arguments
        .iter()
        .filter(|(name, _)| *name != "x-match" && (mode.ends_with("-with-x") || !name.starts_with("x-")))
        .map(|(name, wanted)| headers.matches(name, wanted));
    if mode.starts_with("any") { results.any(|matched| matched) } else { results.all(|matched| matched) }
}

impl Topology {
    pub fn has_exchange(&self, name: &str) -> bool {
        name.is_empty() || self.exchanges.0.contains_key(name)
    }

    /// `keys` are the routing key and any `CC` and `BCC` keys.
    pub fn route(&self, exchange: &str, keys: &[&[u8]], headers: &dyn Headers) -> Destinations<'_> {
        self.follow(exchange, Probe { keys, any_key: false, headers: Some(headers) })
    }

    /// Where a message that was published with `keys` goes when it dies in `queue`.
    pub fn route_death(&self, queue: &Queue, keys: &[&[u8]], headers: &dyn Headers) -> Destinations<'_> {
        let Some(exchange) = &queue.settings.dead_letter_exchange else { return Destinations::default() };
        match &queue.settings.dead_letter_key {
            Some(key) => self.route(exchange, &[key.as_bytes()], headers),
            None => self.route(exchange, keys, headers),
        }
    }

    /// Whether any message that dies in `queue` can reach another queue.
    pub fn catches_deaths_of(&self, queue: &Queue) -> bool {
        let key = queue.settings.dead_letter_key.as_deref();
        let reached = queue
            .settings
            .dead_letter_exchange
            .as_ref()
            .map(|exchange| self.reach(exchange, key.map(str::as_bytes).as_slice(), key.is_none()));
        reached.is_some_and(|reached| reached.iter().any(|name| *name != queue.name))
    }

    /// Every queue that some message with one of `keys`, or with any key, could reach.
    pub(crate) fn reach(&self, exchange: &str, keys: &[&[u8]], any_key: bool) -> BTreeSet<&str> {
        self.follow(exchange, Probe { keys, any_key, headers: None }).queues
    }

    fn follow(&self, start: &str, probe: Probe<'_>) -> Destinations<'_> {
        let mut found = Destinations::default();
        let existing = |name: &str| self.queues.get_key_value(name).map(|(name, _)| name.as_str());
        if start.is_empty() {
            found.depends_on_key = true;
            found.queues.extend(probe.keys.iter().filter_map(|key| existing(str::from_utf8(key).ok()?)));
        }
        let (mut pending, mut seen) = (vec![start], BTreeSet::from([start]));
        while let Some(name) = pending.pop() {
            let Some(exchange) = self.exchanges.0.get(name) else { continue };
            found.uncertain |= exchange.kind == Kind::Other;
            found.depends_on_headers |= exchange.kind == Kind::Headers;
            found.depends_on_key |= matches!(exchange.kind, Kind::Direct | Kind::Topic);
            let bindings = exchange.matching(probe);
            let may_miss = bindings.is_empty()
                || (exchange.kind != Kind::Fanout && probe.any_key)
                || (exchange.kind == Kind::Headers && probe.headers.is_none());
            let mut onward: Vec<&str> =
                exchange.alternate.as_deref().filter(|_| may_miss).into_iter().collect();
            for binding in bindings {
                if binding.is_to_queue() {
                    found.queues.extend(existing(&binding.destination));
                } else {
                    onward.push(&binding.destination);
                }
            }
            pending.extend(onward.into_iter().filter(|next| seen.insert(next)));
        }
        found
    }
}
