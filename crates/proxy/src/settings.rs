//! The config file's `[guard]` table.

use std::collections::BTreeMap;
use std::time::Duration;

use lazaret_amqp::{Properties, Property, Value};
use regex::Regex;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The limit of a queue that has none of its own or from a rule. Default: `20`.
    pub(crate) limit: Option<u64>,
    /// The pause after a first failure, which then doubles five times; `"0s"` for none. Default: `"500ms"`.
    #[serde(deserialize_with = "duration")]
    pub(crate) backoff: Option<Duration>,
    /// Settings for some queues. The first rule that matches a queue holds.
    pub(crate) queues: Vec<QueueRule>,
    /// Parks the messages that meet all of its conditions, before a consumer sees them. Values match exactly.
    /// It needs at least one of `queue`, `type`, `routing_key` and `headers`.
    #[serde(deserialize_with = "quarantines")]
    pub(crate) quarantine: Vec<Quarantine>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct QueueRule {
    /// Matched against the queue's name, as in a policy.
    pattern: Pattern,
    /// Only in this vhost.
    vhost: Option<String>,
    /// How many failures a message survives. If the queue has a limit of its own, the lower holds.
    pub(crate) limit: Option<u64>,
    /// The pause after a first failure. Default: the guard's.
    #[serde(default, deserialize_with = "duration")]
    pub(crate) backoff: Option<Duration>,
    /// For quorum queues on RabbitMQ 4.3. A consumer's own argument takes precedence.
    #[serde(default, deserialize_with = "timeout")]
    pub(crate) consumer_timeout: Option<Duration>,
    /// Whether the guard leaves their messages alone: no limit, no pause and no quarantine.
    #[serde(default)]
    pub(crate) exempt: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Regex::new(&text).map(Self).map_err(|cause| {
            let cause = cause.to_string();
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("the pattern is not a regular expression ({cause}); write one such as '^orders\\.'")
        })
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

/// Takes the messages that meet all of its conditions. Values match exactly, so that none is taken by a slip.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Quarantine {
    /// Shown in the class of the letters that it takes.
    pub(crate) name: Option<String>,
    /// Only in this vhost.
    vhost: Option<String>,
    /// The queue that delivers the message.
    queue: Option<String>,
    /// The message's `type` property.
    #[serde(rename = "type")]
    kind: Option<String>,
    /// The message's routing key.
    routing_key: Option<String>,
    /// Headers that the message has, with their values. A number matches the same digits as text.
    headers: BTreeMap<String, Wanted>,
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(
    untagged,
    expecting = "a header's value must be a string, a whole number, true or false; put a name with dots in quotes"
)]
enum Wanted {
    Text(String),
    Number(i64),
    Truth(bool),
}

impl Wanted {
    /// Clients differ in whether they send a number as text, so `2` and `"2"` are the same.
    fn matches(&self, value: Value<'_>) -> bool {
        let wanted = match self {
            Self::Text(text) => text,
            Self::Number(number) => &number.to_string(),
            Self::Truth(truth) => &truth.to_string(),
        };
        match value {
            Value::Text(text) | Value::Bytes(text) => text == wanted.as_bytes(),
            Value::Int(number) => wanted.parse() == Ok(number),
            Value::Bool(truth) => wanted.parse() == Ok(truth),
            _ => false,
        }
    }
}

fn admits(wanted: &Option<String>, value: &[u8]) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted.as_bytes() == value)
}

impl Quarantine {
    pub(crate) fn covers(&self, vhost: &str, queue: &str) -> bool {
        admits(&self.vhost, vhost.as_bytes()) && admits(&self.queue, queue.as_bytes())
    }

    pub(crate) fn takes(&self, key: &[u8], properties: &Properties<'_>) -> bool {
        let has = |(name, wanted): (&String, &Wanted)| {
            properties.headers().get(name).is_some_and(|field| wanted.matches(field.value()))
        };
        admits(&self.routing_key, key)
            && admits(&self.kind, properties.get(Property::Type).unwrap_or_default())
            && self.headers.iter().all(has)
    }
}

impl Settings {
    /// The first that matches.
    pub(crate) fn rule_for(&self, vhost: &str, queue: &str) -> Option<&QueueRule> {
        self.queues
            .iter()
            .find(|rule| admits(&rule.vhost, vhost.as_bytes()) && rule.pattern.0.is_match(queue))
    }
}

fn quarantines<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Quarantine>, D::Error> {
    let rules = Vec::<Quarantine>::deserialize(deserializer)?;
    let takes_all =
        |rule: &Quarantine| Quarantine { name: None, vhost: None, ..rule.clone() } == Quarantine::default();
    match rules.iter().position(takes_all) {
        Some(index) => Err(Error::custom(format!(
            "quarantine rule {} would take every message; give it a queue, type, routing_key or headers",
            index + 1
        ))),
        None => Ok(rules),
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let text = String::deserialize(deserializer).unwrap_or_default();
    let duration = text
        .trim()
        .to_lowercase()
        .parse::<jiff::SignedDuration>()
        .ok()
        .and_then(|signed| signed.try_into().ok());
    duration.map(Some).ok_or_else(|| {
        Error::custom("write a duration in quotes and with its unit, such as \"500ms\", \"30s\" or \"10m\"")
    })
}

fn timeout<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let timeout =
        duration(deserializer)?.filter(|timeout| (1..=u32::MAX.into()).contains(&timeout.as_millis()));
    timeout.map(Some).ok_or_else(|| Error::custom("a consumer timeout must be between 1ms and 49 days"))
}
