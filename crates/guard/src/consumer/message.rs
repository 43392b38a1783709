//! What a handler gets, and what it answers.

use std::fmt::Display;
use std::sync::Arc;

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lazaret_topology::Headers;
use serde_json::Value;

use crate::policy::{ACQUIRED_COUNT, Counts, DELIVERY_COUNT, Digest, ORIGIN};

/// Why a handler could not process a message. The text goes onto the dead letter.
///
/// `?` makes a transient failure of any error:
///
/// ```
/// use lazaret_guard::Failure;
///
/// fn save() -> Result<(), Failure> {
///     Err(std::io::Error::other("the disk is full"))?
/// }
///
/// assert_eq!(save(), Err(Failure::transient("the disk is full")));
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    /// It is retried after a pause, up to the limit.
    Transient(String),
    /// It is dead-lettered at once.
    Permanent(String),
}

impl Failure {
    pub fn transient(cause: impl Display) -> Self {
        Self::Transient(format!("{cause:#}"))
    }

    pub fn permanent(cause: impl Display) -> Self {
        Self::Permanent(format!("{cause:#}"))
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(cause: E) -> Self {
        Self::transient(cause)
    }
}

/// A delivery, which the guard settles. Cloning it is cheap.
#[derive(Debug, Clone)]
pub struct Message {
    pub(super) delivery: Arc<Delivery>,
    pub(super) attempt: u64,
}

fn number(value: &AMQPValue) -> Option<i64> {
    Some(match *value {
        AMQPValue::ShortShortInt(number) => number.into(),
        AMQPValue::ShortShortUInt(number) => number.into(),
        AMQPValue::ShortInt(number) => number.into(),
        AMQPValue::ShortUInt(number) => number.into(),
        AMQPValue::LongInt(number) => number.into(),
        AMQPValue::LongUInt(number) => number.into(),
        AMQPValue::LongLongInt(number) => number,
        _ => return None,
    })
}

fn text(value: &AMQPValue) -> Option<&[u8]> {
    value.as_long_string().map(|text| text.as_bytes())
}

impl Message {
    pub fn body(&self) -> &[u8] {
        &self.delivery.data
    }

    pub fn properties(&self) -> &BasicProperties {
        &self.delivery.properties
    }

    pub fn exchange(&self) -> &str {
        self.delivery.exchange.as_str()
    }

    pub fn routing_key(&self) -> &str {
        self.delivery.routing_key.as_str()
    }

    /// 1, and one more for each failure that is held against the message.
    pub fn attempt(&self) -> u64 {
        self.attempt
    }

    pub fn header(&self, name: &str) -> Option<&AMQPValue> {
        self.properties().headers().as_ref()?.inner().get(name)
    }

    pub(super) fn headers(&self) -> impl Iterator<Item = (&ShortString, &AMQPValue)> {
        self.properties().headers().iter().flat_map(FieldTable::inner)
    }

    pub(super) fn counts(&self) -> Counts {
        let count = |name| number(self.header(name)?)?.try_into().ok();
        Counts {
            redelivered: self.delivery.redelivered,
            delivery: count(DELIVERY_COUNT),
            acquired: count(ACQUIRED_COUNT),
            has_died: self.header("x-death").is_some(),
        }
    }

    /// Whether it shows that it failed in another queue, and has never been in `queue`.
    pub(super) fn is_dead_letter_in(&self, queue: &str) -> bool {
        let deaths =
            self.header("x-death").and_then(AMQPValue::as_array).map_or(&[][..], |deaths| deaths.as_slice());
        let says = |death: &AMQPValue, field: &str, wanted: &str| {
            death.as_field_table().and_then(|death| text(death.inner().get(field)?))
                == Some(wanted.as_bytes())
        };
        let was_moved = self.header(ORIGIN).and_then(text).is_some_and(|origin| origin != queue.as_bytes());
        let has_failed = deaths
            .iter()
            .any(|death| says(death, "reason", "rejected") || says(death, "reason", "delivery_limit"));
        (was_moved || has_failed) && !deaths.iter().any(|death| says(death, "queue", queue))
    }

    pub(super) fn digest(&self, mut digest: Digest) -> u64 {
        let properties = self.properties();
        let names =
            [properties.message_id(), properties.correlation_id(), properties.kind(), properties.reply_to()];
        let names = names.map(|name| name.as_ref().map_or("", ShortString::as_str));
        [self.exchange(), self.routing_key()]
            .iter()
            .chain(&names)
            .for_each(|name| digest.add(name.as_bytes()));
        digest.add(&properties.timestamp().unwrap_or(0).to_le_bytes());
        digest.add(self.body());
        for (name, value) in self.headers() {
            let name = name.as_str().as_bytes();
            match text(value) {
                Some(text) => digest.add_header(name, text),
                None => digest.add_header(name, &serde_json::to_vec(value).unwrap_or_default()),
            }
        }
        digest.finish()
    }
}

impl Headers for Message {
    fn matches(&self, name: &str, wanted: &Value) -> bool {
        self.header(name).is_some_and(|value| match wanted {
            Value::Null => true,
            Value::Bool(wanted) => value.as_bool() == Some(*wanted),
            Value::String(wanted) => text(value) == Some(wanted.as_bytes()),
            _ => wanted.as_i64().is_some_and(|wanted| number(value) == Some(wanted)),
        })
    }
}
