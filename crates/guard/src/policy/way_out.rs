//! How a message leaves its queue without being lost, and what is written on it.

use std::time::{SystemTime, UNIX_EPOCH};

use lazaret_topology::{Headers, OWN_PREFIX, Queue, QueueKind, Role, Topology};
use xxhash_rust::xxh3::xxh3_64;

const HEADER_PREFIX: &str = "lazaret-guard-";
/// The header that names the queue from which the guard took a message.
pub const ORIGIN: &str = "lazaret-guard-origin";
const LONGEST_NAME: usize = 255;
/// Headers must fit one frame, together with the message's own.
const LONGEST_ERROR: usize = 2000;

/// A queue's dead-letter exchange, and the key that a message takes there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    pub exchange: String,
    pub key: Vec<u8>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WayOut {
    /// The broker's dead-lettering is sure to end in a queue.
    Broker(Route),
    /// A queue on the route refuses messages when it is full, which only a publisher is told.
    Confirmed(Route),
    /// There is no route, it leads nowhere, or it leads back.
    Park,
}

impl WayOut {
    pub fn find(topology: &Topology, queue: &Queue, key: &[u8], headers: &dyn Headers) -> Self {
        let settings = &queue.settings;
        let reached = topology.route_death(queue, &[key], headers).queues;
        let targets = || reached.iter().filter_map(|name| topology.queue(name));
        let leads_back = targets().any(|target| target.role == Role::Wait || target.name == queue.name);
        let Some(exchange) =
            settings.dead_letter_exchange.clone().filter(|_| !reached.is_empty() && !leads_back)
        else {
            return Self::Park;
        };
        let route =
            Route { exchange, key: settings.dead_letter_key.as_ref().map_or(key, String::as_bytes).into() };
        if targets().all(|target| target.settings.may_refuse()) && !settings.at_least_once {
            Self::Confirmed(route)
        } else {
            Self::Broker(route)
        }
    }
}

/// The queue that takes what a work queue cannot dead-letter. It is declared when first needed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parking {
    pub name: String,
    /// `x-queue-type`: replicated if the work queue is known to be.
    pub kind: &'static str,
    /// `x-delivery-limit`, out of the reach of any reader.
    pub delivery_limit: Option<i64>,
}

impl Parking {
    pub fn of(queue: &str, topology: Option<&Topology>) -> Self {
        let mut name = format!("{OWN_PREFIX}parked.{queue}");
        if name.len() > LONGEST_NAME {
            let ending = format!("~{:016x}", xxh3_64(queue.as_bytes()));
            name.truncate(name.floor_char_boundary(LONGEST_NAME - ending.len()));
            name += &ending;
        }
        let is_quorum =
            |topology: &&Topology| topology.queue(queue).is_some_and(|queue| queue.kind == QueueKind::Quorum);
        let delivery_limit = topology.filter(is_quorum).map(|topology| topology.behaviour.lifted_limit);
        Self { name, kind: if delivery_limit.is_some() { "quorum" } else { "classic" }, delivery_limit }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Exhausted,
    /// The handler called the failure permanent.
    Exception,
    Quarantined,
}

/// What the guard writes on a message that it publishes, for `capture` and `classes` to read.
#[derive(Debug, Clone, Copy)]
pub struct Label<'a> {
    pub queue: &'a str,
    pub reason: Reason,
    pub error: Option<&'a str>,
    pub attempts: u64,
    /// An earlier copy cannot be ruled out, so `capture` must look for one.
    pub may_repeat: bool,
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// Taken off the message, because the broker refuses another user's.
    pub user_id: Option<&'a [u8]>,
    /// Taken off the message, as dead-lettering does, or it would expire where it is kept.
    pub expiration: Option<&'a [u8]>,
}

impl Label<'_> {
    /// Whether the copy must go without this header: `CC` would send it to more queues, and the rest is stale.
    pub fn replaces(header: &[u8]) -> bool {
        let prefixes = [HEADER_PREFIX, "x-first-death-", "x-last-death-"];
        matches!(header, b"CC" | b"BCC" | b"x-death")
            || super::is_count_header(header)
            || prefixes.iter().any(|prefix| header.starts_with(prefix.as_bytes()))
    }

    /// All are strings, which every client passes on.
    pub fn headers(&self) -> impl Iterator<Item = (String, Vec<u8>)> + use<> {
        let reason = match self.reason {
            Reason::Exhausted => "exhausted",
            Reason::Exception => "exception",
            Reason::Quarantined => "quarantined",
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let error = self.error.map(|error| &error[..error.floor_char_boundary(LONGEST_ERROR)]);
        let values: [(&str, Option<Vec<u8>>); 10] = [
            ("origin", Some(self.queue.into())),
            ("reason", Some(reason.into())),
            ("error", error.map(Into::into)),
            ("attempts", Some(self.attempts.to_string().into())),
            ("may-repeat", self.may_repeat.then(|| "true".into())),
            ("time", Some(now.to_string().into())),
            ("exchange", Some(self.exchange.into())),
            ("routing-key", Some(self.routing_key.into())),
            ("user-id", self.user_id.map(Into::into)),
            ("expiration", self.expiration.map(Into::into)),
        ];
        values.into_iter().filter_map(|(name, value)| Some((format!("{HEADER_PREFIX}{name}"), value?)))
    }
}
