//! What consumer frameworks write on a failed message, and what a replay must reset. One file each.

mod activemq;
mod camel;
mod celery;
mod dramatiq;
mod easynetq;
mod guard;
mod laravel;
mod masstransit;
mod nestjs;
mod nservicebus;
mod rascal;
mod rebus;
mod sneakers;
mod spring;
mod symfony;
#[cfg(test)]
mod tests;
mod watermill;
mod wolverine;

use std::borrow::Cow;
use std::sync::LazyLock;

use lazaret_amqp::TableBuilder;
use serde_json::Value;

use crate::{Message, Millis, View, death};

/// The more specific first: Camel and others run on Spring's containers.
static ALL: [&Framework; 16] = [
    &activemq::FRAMEWORK,
    &easynetq::FRAMEWORK,
    &masstransit::FRAMEWORK,
    &nservicebus::FRAMEWORK,
    &rebus::FRAMEWORK,
    &symfony::FRAMEWORK,
    &celery::FRAMEWORK,
    &dramatiq::FRAMEWORK,
    &sneakers::FRAMEWORK,
    &laravel::FRAMEWORK,
    &rascal::FRAMEWORK,
    &watermill::FRAMEWORK,
    &camel::FRAMEWORK,
    &spring::FRAMEWORK,
    &wolverine::FRAMEWORK,
    &nestjs::FRAMEWORK,
];

type Text<'a> = Option<Cow<'a, str>>;

#[derive(Debug, Default)]
pub struct Report<'a> {
    /// The reason, if the application published the message to its parking queue itself.
    pub parked_as: Option<&'static str>,
    pub origin: Text<'a>,
    /// The name of a topic or a transport, which may or may not be a queue's.
    pub origin_alias: Text<'a>,
    /// What the framework adds to a queue's name to name its parking queue.
    pub parking_suffixes: &'static [&'static str],
    pub exchange: Text<'a>,
    pub routing_key: Text<'a>,
    pub message_type: Text<'a>,
    pub exception_type: Text<'a>,
    pub exception_message: Text<'a>,
    pub stack_trace: Text<'a>,
    pub retries: Option<u64>,
    pub failed_at: Option<Millis>,
}

impl<'a> Report<'a> {
    pub(crate) fn of(view: &View<'a>, framework: Option<&Framework>) -> Self {
        guard::amend(view, framework.map(|framework| (framework.read)(view)).unwrap_or_default())
    }
}

/// What a replay changes besides removing headers.
#[derive(Debug, Default)]
pub struct FreshStart {
    /// The message to send instead: unwrapped, or with its body reset.
    pub replacement: Option<Message>,
    /// Headers to add or replace.
    pub set: TableBuilder,
    pub warning: Option<&'static str>,
}

/// Why a replay would be lost.
pub type WouldBeLost = &'static str;

pub struct Framework {
    pub name: &'static str,
    /// Headers that give it away. Here and in `stale`, a final `*` matches any rest.
    signs: &'static [&'static str],
    /// For frameworks that set no such header.
    recognise: fn(&View<'_>) -> bool,
    pub read: for<'a> fn(&View<'a>) -> Report<'a>,
    stale: &'static [&'static str],
    pub fresh_start: fn(&View<'_>) -> Result<FreshStart, WouldBeLost>,
    /// It retries by publishing to the exchange and key that a message came with, so those must lead back.
    pub republishes: bool,
}

const PLAIN: Framework = Framework {
    name: "",
    signs: &[],
    recognise: |_| false,
    read: |_| Report::default(),
    stale: &[],
    fresh_start: |_| Ok(FreshStart::default()),
    republishes: false,
};

fn is_listed(patterns: &[&str], name: &[u8]) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix.as_bytes()),
        None => name == pattern.as_bytes(),
    })
}

impl Framework {
    pub fn of(view: &View<'_>) -> Option<&'static Self> {
        /// Every sign with its framework's rank, by its first byte. Most headers are then held against none.
        static SIGNS: LazyLock<Vec<Vec<(&str, usize)>>> = LazyLock::new(|| {
            let all = || {
                (0..)
                    .zip(ALL)
                    .flat_map(|(rank, framework)| framework.signs.iter().map(move |sign| (*sign, rank)))
            };
            (0..=u8::MAX)
                .map(|first| all().filter(|(sign, _)| sign.bytes().next() == Some(first)).collect())
                .collect()
        });
        let rank = |name: &[u8]| {
            let mut signs = SIGNS[usize::from(*name.first()?)].iter();
            signs.find(|(sign, _)| is_listed(&[sign], name)).map(|(_, rank)| *rank)
        };
        let signed = view.headers().filter(|header| !death::is_broker_header(header.name));
        let best = signed.filter_map(|header| rank(header.name)).min();
        let unsigned =
            ALL.iter().take(best.unwrap_or(ALL.len())).find(|framework| (framework.recognise)(view));
        unsigned.or_else(|| ALL.get(best?)).copied()
    }

    /// Whether a replay must leave this header out.
    pub fn is_stale(&self, header: &[u8]) -> bool {
        is_listed(self.stale, header)
    }
}

fn parked_if(condition: bool) -> Option<&'static str> {
    condition.then_some("parked")
}

fn json_body(view: &View<'_>) -> Value {
    let decodable = Some(view.body()).filter(|body| body.len() <= crate::body::MAX_DECODED);
    decodable.and_then(|body| serde_json::from_slice(body).ok()).unwrap_or_default()
}

/// Whether the body is a JSON object that opens with `key`.
fn opens_with(view: &View<'_>, key: &str) -> bool {
    let inside = view.body().strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
    inside
        .and_then(|rest| rest.strip_prefix(b"\"")?.strip_prefix(key.as_bytes()))
        .is_some_and(|rest| rest.starts_with(b"\""))
}

fn owned(value: &Value) -> Text<'static> {
    value.as_str().filter(|text| !text.is_empty()).map(|text| text.to_owned().into())
}

/// RFC 3339, or a time without an offset, which frameworks mean as UTC.
fn parse_time(text: &str) -> Option<Millis> {
    let in_utc =
        || text.parse::<jiff::civil::DateTime>().ok()?.to_zoned_datetime(jiff::tz::TimeZone::UTC).ok();
    let time = text.parse::<jiff::Timestamp>().ok().or_else(|| in_utc().map(|time| time.timestamp()));
    // NServiceBus and Wolverine write `2027-01-02 14:00:00:123456 Z`.
    let to_the_second =
        || text.get(..19).filter(|_| text.len() > 19 && text.ends_with(" Z")).and_then(parse_time);
    time.map(|time| time.as_millisecond()).or_else(to_the_second)
}

fn is_past(time: Text<'_>) -> bool {
    time.and_then(|time| parse_time(&time)).is_some_and(|time| time < crate::now())
}

/// The queue at the end of an address such as `rabbitmq://host/vhost/queue?option`.
fn queue_in_address(address: Text<'_>) -> Text<'static> {
    let name =
        address.as_deref()?.split('?').next()?.rsplit('/').next()?.replace("%20", " ").replace("%3A", ":");
    (!name.is_empty()).then(|| name.into())
}
