//! How a message leaves its queue without being lost, and what is written on it.

use std::fmt::Display;
use std::time::{SystemTime, UNIX_EPOCH};

use lazaret_topology::{Headers, OWN_PREFIX, Queue, QueueKind, Role, Topology};
use xxhash_rust::xxh3::xxh3_64;

const HEADER_PREFIX: &str = "lazaret-guard-";
const DEATH_PREFIXES: [&str; 2] = ["x-first-death-", "x-last-death-"];
/// The header that names the queue from which the guard took a message.
pub const ORIGIN: &str = "lazaret-guard-origin";
const NOT_FOUND: u16 = 404;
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
    /// The broker dead-letters at least once, so even its crash loses nothing.
    Broker(Route),
    /// The broker dead-letters at most once, so the guard publishes there itself.
    Confirmed {
        route: Route,
        /// Some queue on the route takes messages however many it holds.
        is_sound: bool,
        /// Some queue on the route refuses messages when it is full, which only a publisher is told.
        may_refuse: bool,
    },
    /// There is no route, it leads nowhere, or it leads back.
    Park,
}

/// Why a copy was not confirmed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Setback {
    /// The guard may not publish there, or not this message.
    Barred,
    Unroutable,
    /// A queue is full, or its node is lost.
    Nacked,
    Unavailable,
}

impl Setback {
    /// For a publish that ended in an error. `code` is the broker's, if it closed only the channel.
    pub fn of_channel(code: Option<u16>) -> Self {
        match code {
            Some(NOT_FOUND) => Self::Unroutable,
            Some(_) => Self::Barred,
            None => Self::Unavailable,
        }
    }
}

/// What is done instead of a publish to the dead-letter exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fallback {
    Broker,
    Park,
    /// The copy may have arrived, and the trouble will pass.
    Wait,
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
        if settings.at_least_once {
            return Self::Broker(route);
        }
        let refusals = || targets().map(|target| target.settings.may_refuse());
        Self::Confirmed { route, is_sound: refusals().any(|may| !may), may_refuse: refusals().any(|may| may) }
    }

    /// Whether the broker's own dead-lettering ends in a queue, short of a crash.
    pub fn is_sound(&self) -> bool {
        matches!(self, Self::Broker(_) | Self::Confirmed { is_sound: true, .. })
    }

    pub fn after(&self, setback: Setback) -> Fallback {
        match (self, setback) {
            (_, Setback::Unavailable) | (Self::Confirmed { may_refuse: false, .. }, Setback::Nacked) => {
                Fallback::Wait
            }
            (Self::Broker(_), Setback::Nacked) => Fallback::Broker,
            (_, Setback::Barred) if self.is_sound() => Fallback::Broker,
            _ => Fallback::Park,
        }
    }
}

impl Route {
    /// The warning for [`Fallback::Broker`].
    pub fn barred(&self, user: &str, why: &dyn Display) -> String {
        let exchange = if self.exchange.is_empty() { "amq.default" } else { &self.exchange };
        format!(
            "cannot publish dead letters to {exchange}, for which {user} needs the write right on it: {why}. \
             The broker dead-letters them instead, and unless it does so at least once, its crash can lose them"
        )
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

/// A header's value, for each client library to encode.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Datum {
    Text(Vec<u8>),
    Long(i64),
    /// In seconds.
    Timestamp(u64),
    Array(Vec<Datum>),
    Table(Vec<(&'static str, Datum)>),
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
    /// The name that a header has on the copy, if it stays. `CC` would send it to more queues, and the rest is stale.
    pub fn keeps_as(header: &[u8]) -> Option<&[u8]> {
        let is_replaced = matches!(header, b"CC" | b"BCC")
            || super::is_count_header(header)
            || DEATH_PREFIXES
                .iter()
                .chain([&HEADER_PREFIX])
                .any(|prefix| header.starts_with(prefix.as_bytes()));
        match header {
            b"x-death" => Some(b"lazaret-guard-earlier-deaths"),
            _ => (!is_replaced).then_some(header),
        }
    }

    /// As the broker writes them at a message's first death.
    fn death(&self, seconds: u64) -> Vec<(String, Datum)> {
        let text = |bytes: &[u8]| Datum::Text(bytes.into());
        let place = [
            ("reason", text(b"rejected")),
            ("queue", text(self.queue.as_bytes())),
            ("exchange", text(self.exchange)),
        ];
        let mut entry = vec![
            ("count", Datum::Long(1)),
            ("time", Datum::Timestamp(seconds)),
            ("routing-keys", Datum::Array(vec![text(self.routing_key)])),
        ];
        entry.extend(place.clone());
        entry.extend(self.expiration.map(|expiration| ("original-expiration", text(expiration))));
        let mut headers = vec![("x-death".into(), Datum::Array(vec![Datum::Table(entry)]))];
        for prefix in DEATH_PREFIXES {
            headers.extend(place.clone().map(|(name, value)| (format!("{prefix}{name}"), value)));
        }
        headers
    }

    /// The guard's own are strings, which every client passes on. A dead letter also gets the broker's.
    pub fn headers(&self, is_dead_letter: bool) -> Vec<(String, Datum)> {
        let reason = match self.reason {
            Reason::Exhausted => "exhausted",
            Reason::Exception => "exception",
            Reason::Quarantined => "quarantined",
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let error = self.error.map(|error| &error[..error.floor_char_boundary(LONGEST_ERROR)]);
        let values: [(&str, Option<Vec<u8>>); 10] = [
            ("origin", Some(self.queue.into())),
            ("reason", Some(reason.into())),
            ("error", error.map(Into::into)),
            ("attempts", Some(self.attempts.to_string().into())),
            ("may-repeat", self.may_repeat.then(|| "true".into())),
            ("time", Some(now.as_millis().to_string().into())),
            ("exchange", Some(self.exchange.into())),
            ("routing-key", Some(self.routing_key.into())),
            ("user-id", self.user_id.map(Into::into)),
            ("expiration", self.expiration.map(Into::into)),
        ];
        let own = values
            .into_iter()
            .filter_map(|(name, value)| Some((format!("{HEADER_PREFIX}{name}"), Datum::Text(value?))));
        own.chain(if is_dead_letter { self.death(now.as_secs()) } else { Vec::new() }).collect()
    }
}
