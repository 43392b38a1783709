//! ActiveMQ messages, in the form that the rest of Lazaret reads, and back without loss.
//!
//! JMS properties become typed headers, and the content stays the body, byte for byte. All else stays in
//! the envelope, from which the usual properties are filled in for display. So does each property that a
//! header cannot hold exactly.

use std::borrow::Cow;

use bytes::Bytes;
use foldhash::HashMap;
use lazaret_amqp::{Field as Header, Properties, Property, Table, TableBuilder};
use lazaret_openwire::java::{from_modified, is_modified, to_modified};
use lazaret_openwire::primitive::{self, Builder, Primitive};
use lazaret_openwire::{Field, Object, schema};
use lazaret_topology::is_named_dead;
use serde_json::{Value, json};

use crate::body::MAX_DEPTH;
use crate::{Message, json, marks};

/// As a message's `exchange`, with the destination as its routing key: the broker dead-lettered it from there.
pub const DEAD: &str = "dead-letter";
/// It was taken out of that queue alive.
pub const QUARANTINED: &str = "quarantine";
pub const CAUSE: &str = "dlqDeliveryFailureCause";
pub const TOPIC_PREFIX: &str = "topic://";

/// Each JMS type has a header type of its own, so the way back is exact.
const TYPES: [(u8, u8); 13] = [
    (primitive::NULL, b'V'),
    (primitive::BOOLEAN, b't'),
    (primitive::BYTE, b'b'),
    (primitive::CHAR, b'u'),
    (primitive::SHORT, b's'),
    (primitive::INT, b'I'),
    (primitive::LONG, b'l'),
    (primitive::DOUBLE, b'd'),
    (primitive::FLOAT, b'f'),
    (primitive::STRING, b'S'),
    (primitive::BYTES, b'x'),
    (primitive::MAP, b'F'),
    (primitive::LIST, b'A'),
];

/// A JMS property's name must be a Java identifier, so our marks go by underscores there.
fn wire_name(mark: &[u8]) -> Vec<u8> {
    mark.iter().map(|byte| if *byte == b'-' { b'_' } else { *byte }).collect()
}

fn header_name(name: &[u8]) -> &[u8] {
    let is_meant = |mark: &&str| name.starts_with(b"lazaret_") && wire_name(mark.as_bytes()) == name;
    marks::ALL.into_iter().find(is_meant).map_or(name, str::as_bytes)
}

/// Whether its header alone is sure to give the same bytes back.
fn is_reversible(name: &[u8], value: Primitive<'_>) -> bool {
    is_modified(name)
        && match value.kind {
            primitive::STRING => is_modified(value.data),
            kind => !matches!(kind, primitive::MAP | primitive::LIST),
        }
}

/// `None` if a name in it is too long for a header.
fn put_header(table: &mut TableBuilder, name: &[u8], value: Primitive<'_>) -> Option<()> {
    let name = Some(from_modified(name)).filter(|name| name.len() <= 255)?;
    let (_, tag) = TYPES.into_iter().find(|(kind, _)| *kind == value.kind)?;
    let mut nested = TableBuilder::default();
    if matches!(tag, b'F' | b'A') {
        value
            .entries()
            .ok()?
            .into_iter()
            .try_for_each(|(name, value)| put_header(&mut nested, name, value))?;
    }
    match tag {
        b'F' => table.table(name, nested.as_table()),
        b'A' => table.array(name, nested.as_table().map(|entry| entry.field)),
        b'S' => table.text(name, from_modified(value.data)),
        _ => table.field(name, Header { tag, data: value.data }),
    };
    Some(())
}

fn put_property(map: &mut Builder, name: Option<&[u8]>, header: Header<'_>, depth: usize) -> Option<()> {
    let (kind, _) = TYPES.into_iter().find(|(_, tag)| *tag == header.tag && depth < MAX_DEPTH)?;
    let mut nested = Builder::default();
    let data = match kind {
        primitive::MAP => Table(header.data)
            .try_for_each(|entry| put_property(&mut nested, Some(entry.name), entry.field, depth + 1))
            .map(|()| nested.finish().into())?,
        primitive::LIST => header
            .array()?
            .try_for_each(|item| put_property(&mut nested, None, item, depth + 1))
            .map(|()| nested.finish().into())?,
        primitive::STRING => to_modified(header.data),
        _ => Cow::Borrowed(header.data),
    };
    map.push(name.map(to_modified).as_deref(), Primitive { kind, data: &data });
    Some(())
}

/// `work_queue` names the queue that it was read from, if that is no dead-letter queue.
pub fn from_wire(mut wire: Object, work_queue: Option<&str>) -> Message {
    let body = wire.bytes("content").cloned().unwrap_or_default();
    let marshalled = wire.bytes("properties").cloned().unwrap_or_default();
    let (mut headers, mut kept) = (TableBuilder::with_capacity(marshalled.len() + 64), Builder::default());
    // Properties that cannot be read stay in the envelope, whole.
    if let Ok(entries) = primitive::map(&marshalled) {
        for (name, value) in entries {
            if put_header(&mut headers, header_name(name), value).is_none() || !is_reversible(name, value) {
                kept.push(Some(name), value);
            }
        }
        wire = wire.with("properties", (!kept.is_empty()).then(|| Bytes::from(kept.finish())));
    }
    // An empty content is not the same as none.
    if !body.is_empty() {
        wire.take("content");
    }
    let label = |field| wire.object(field).map(Object::label);
    let texts = [
        (Property::ContentType, Some(format!("jms/{}", kind_name(wire.kind)))),
        (
            Property::ContentEncoding,
            (wire.number("compressed") != 0 && !body.is_empty()).then(|| "deflate".into()),
        ),
        (Property::MessageId, label("message_id")),
        (Property::CorrelationId, wire.text("correlation_id")),
        (Property::ReplyTo, label("reply_to")),
        (Property::Type, wire.text("type")),
    ];
    let (mode, priority, seconds) = (
        [1 + u8::from(wire.number("persistent") != 0)],
        [wire.number("priority") as u8],
        (wire.number("timestamp") / 1000).to_be_bytes(),
    );
    let properties = texts.iter().filter_map(|(property, text)| Some((*property, text.as_deref()?)));
    let properties = properties.fold(Properties::default(), |all, (property, text)| {
        all.with(property, &text.as_bytes()[..text.floor_char_boundary(255)])
    });
    let properties = properties
        .with(Property::DeliveryMode, &mode)
        .with(Property::Priority, &priority)
        .with(Property::Timestamp, &seconds);
    let original = label("original_destination")
        .map(|label| label.strip_prefix("queue://").unwrap_or(&label).to_owned());
    // After a restart a dead-letter queue with an unusual name passes for a work queue, and only its messages tell.
    // One that the console has moved back to work has a cause too, but names the dead-letter queue.
    let has_died = || {
        headers.as_table().get(CAUSE).is_some()
            && original.as_deref().is_some_and(|name| !is_named_dead(name))
    };
    let work_queue = work_queue.filter(|_| !has_died());
    let origin = work_queue.map(String::from).or(original);
    let mut envelope = Vec::with_capacity(400);
    wire.encode(&mut envelope);
    Message {
        exchange: Bytes::from_static(if work_queue.is_some() { QUARANTINED } else { DEAD }.as_bytes()),
        routing_key: origin.unwrap_or_default().into(),
        properties: properties
            .with(Property::Headers, headers.as_table().0)
            .encode()
            .unwrap_or_default()
            .into(),
        body,
        envelope: envelope.into(),
    }
}

/// The message with `headers` as its properties, or why there can be none.
pub fn to_wire(message: &Message, headers: Table<'_>) -> Result<Object, &'static str> {
    let wire = envelope(message).ok_or("it is not an ActiveMQ message")?;
    let mut properties = Builder::default();
    let kept = wire.bytes("properties").cloned().unwrap_or_default();
    // Of the properties that stayed in the envelope, those that are headers too go back only if their header does.
    let mut originals = HashMap::default();
    for (name, value) in primitive::map(&kept)
        .map_err(|_| "its properties cannot be read, so it could not be marked as ours")?
    {
        let mut shown = TableBuilder::default();
        match put_header(&mut shown, header_name(name), value) {
            Some(()) => _ = originals.insert(shown.as_table().0.to_vec(), (name, value)),
            None => _ = properties.push(Some(name), value),
        }
    }
    for header in headers {
        if !originals.is_empty()
            && let Some((name, value)) =
                originals.get(TableBuilder::default().field(header.name, header.field).as_table().0)
        {
            properties.push(Some(name), *value);
            continue;
        }
        let name = if marks::is_own(header.name) {
            wire_name(header.name).into()
        } else {
            Cow::Borrowed(header.name)
        };
        put_property(&mut properties, Some(&name), header.field, 0)
            .ok_or("one of its headers has a type that JMS lacks")?;
    }
    let wire = if message.body.is_empty() { wire } else { wire.with("content", message.body.clone()) };
    Ok(wire.with("properties", Bytes::from(properties.finish())))
}

pub fn envelope(message: &Message) -> Option<Object> {
    Object::decode(&message.envelope).ok().filter(|wire| schema::is_message(wire.kind))
}

fn kind_name(kind: u8) -> &'static str {
    match kind {
        schema::TEXT_MESSAGE => "text",
        schema::BYTES_MESSAGE => "bytes",
        schema::MAP_MESSAGE => "map",
        schema::OBJECT_MESSAGE => "object",
        schema::STREAM_MESSAGE => "stream",
        schema::BLOB_MESSAGE => "blob",
        _ => "plain",
    }
}

/// What only the envelope says, for people.
pub(crate) fn details(message: &Message) -> Vec<(&'static str, Value)> {
    let Some(wire) = envelope(message) else { return Vec::new() };
    let describe = |name| match wire.get(name) {
        Field::Number(number @ 1..) => Some((name, json!(number))),
        Field::Bytes(_) => Some((name, json!(wire.text(name)))),
        _ => None,
    };
    ["group_id", "group_sequence", "expiration", "user_id", "blob_url"]
        .into_iter()
        .filter_map(describe)
        .collect()
}

fn to_json(value: Primitive<'_>) -> Option<Value> {
    if value.kind == primitive::CHAR {
        return Some(String::from_utf16_lossy(&[u16::from_be_bytes(value.data.try_into().ok()?)]).into());
    }
    let mut table = TableBuilder::default();
    put_header(&mut table, b"", value)?;
    table.as_table().next().map(|entry| json::from_field(entry.field))
}

pub(crate) fn map_body(bytes: &[u8]) -> Option<Value> {
    primitive::map(bytes)
        .ok()?
        .into_iter()
        .map(|(name, value)| Some((lazaret_openwire::java::text(name), to_json(value)?)))
        .collect()
}

pub(crate) fn stream_body(bytes: &[u8]) -> Option<Value> {
    primitive::stream(bytes).ok()?.into_iter().map(to_json).collect()
}
