use std::borrow::Cow;

use bytes::Bytes;
use lazaret_amqp::{Content, Field, Properties, Property, Table};

use crate::text;

/// The bytes that a broker delivered.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Message {
    pub exchange: Bytes,
    pub routing_key: Bytes,
    pub properties: Bytes,
    pub body: Bytes,
    /// The rest of an ActiveMQ message; see [`crate::jms`]. Empty for RabbitMQ.
    pub envelope: Bytes,
}

impl Message {
    pub fn size(&self) -> usize {
        self.exchange.len()
            + self.routing_key.len()
            + self.properties.len()
            + self.body.len()
            + self.envelope.len()
    }

    pub fn is_jms(&self) -> bool {
        !self.envelope.is_empty()
    }

    /// Properties that cannot be parsed read as absent.
    pub fn view(&self) -> View<'_> {
        View { message: self, properties: Properties::parse(&self.properties).unwrap_or_default() }
    }
}

impl From<Content> for Message {
    fn from(Content { exchange, routing_key, properties, body }: Content) -> Self {
        Self { exchange, routing_key, properties, body, envelope: Bytes::new() }
    }
}

/// A message with its properties located.
#[derive(Debug, Clone, Copy)]
pub struct View<'a> {
    pub message: &'a Message,
    pub properties: Properties<'a>,
}

impl<'a> View<'a> {
    pub fn body(&self) -> &'a [u8] {
        &self.message.body
    }

    pub fn headers(&self) -> Table<'a> {
        self.properties.headers()
    }

    pub fn property(&self, property: Property) -> Option<Cow<'a, str>> {
        self.properties.get(property).filter(|bytes| !bytes.is_empty()).map(text::from_bytes)
    }

    pub fn message_id(&self) -> Option<Cow<'a, str>> {
        self.property(Property::MessageId)
    }

    pub fn text(&self, header: &str) -> Option<Cow<'a, str>> {
        field_text(self.headers().get(header)?)
    }

    pub fn count(&self, header: &str) -> Option<u64> {
        field_count(self.headers().get(header)?)
    }
}

pub(crate) fn field_text(field: Field<'_>) -> Option<Cow<'_, str>> {
    field.bytes().filter(|bytes| !bytes.is_empty()).map(text::from_bytes)
}

/// Frameworks write counts as numbers or as text.
pub(crate) fn field_count(field: Field<'_>) -> Option<u64> {
    match field.int() {
        Some(number) => number.try_into().ok(),
        None => field_text(field)?.trim().parse().ok(),
    }
}
