//! Protobuf: by name with a descriptor set, and by field number without.

use lazaret_amqp::Property;
use prost_reflect::prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::{Map, Value};

use super::{Claim, Unpacked};
use crate::{Error, Result, View, json};

const DEEPEST_GUESS: usize = 16;
const TYPE_HEADERS: [&str; 4] = ["__TypeId__", "message-type", "type", "proto"];

#[derive(Debug, Clone)]
pub struct Descriptors {
    pool: DescriptorPool,
    /// For messages that do not name their type.
    default: Option<MessageDescriptor>,
}

impl Descriptors {
    /// `set` is what `protoc --include_imports --descriptor_set_out` writes.
    pub fn new(set: &[u8], default_type: Option<&str>) -> Result<Self> {
        let pool = DescriptorPool::decode(set).map_err(|cause| {
            Error::input(format!(
                "not a descriptor set ({cause}); make one with protoc --include_imports --descriptor_set_out"
            ))
        })?;
        let named = |name| {
            pool.get_message_by_name(name).ok_or_else(|| {
                Error::input(format!("it has no message type {name}; give the full name, with its package"))
            })
        };
        Ok(Self { default: default_type.map(named).transpose()?, pool })
    }

    pub(super) fn decode(&self, view: &View<'_>, unpacked: &Unpacked<'_>) -> Option<Value> {
        let content_type = view.property(Property::ContentType).unwrap_or_default();
        let parameters = content_type.split([';', '=', '"']).map(|name| name.trim().to_owned().into());
        let headers = TYPE_HEADERS.into_iter().filter_map(|header| view.text(header));
        let mut names = view.property(Property::Type).into_iter().chain(headers).chain(parameters);
        let descriptor = (names.find_map(|name| self.pool.get_message_by_name(name.rsplit('/').next()?)))
            .or_else(|| {
                self.default
                    .clone()
                    .filter(|_| unpacked.claim == Claim::Protobuf || unpacked.text().is_none())
            })?;
        let message = DynamicMessage::decode(descriptor, &unpacked.bytes[..]).ok()?;
        let options = SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false);
        message.serialize_with_options(serde_json::value::Serializer, &options).ok()
    }
}

/// Undeclared bytes count as Protobuf only if they have several fields, as short noise often parses.
pub(super) fn raw(bytes: &[u8], claim: Claim) -> Option<Value> {
    fields(bytes, 0)
        .filter(|fields| claim == Claim::Protobuf || (claim == Claim::Nothing && fields.len() > 1))
        .map(Into::into)
}

fn fields(mut bytes: &[u8], depth: usize) -> Option<Map<String, Value>> {
    let mut found = Map::new();
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        let value: Value = match wire_type {
            WireType::Varint => decode_varint(&mut bytes).ok()?.into(),
            WireType::ThirtyTwoBit => json::hex(bytes.split_off(..4)?).into(),
            WireType::SixtyFourBit => json::hex(bytes.split_off(..8)?).into(),
            WireType::LengthDelimited => {
                let length = decode_varint(&mut bytes).ok()?.try_into().ok()?;
                delimited(bytes.split_off(..length)?, depth)
            }
            WireType::StartGroup | WireType::EndGroup => return None,
        };
        match found.entry(number.to_string()).or_insert(Value::Null) {
            slot @ Value::Null => *slot = value,
            Value::Array(repeated) => repeated.push(value),
            single => *single = Value::Array(vec![single.take(), value]),
        }
    }
    Some(found)
}

/// The wire does not tell text, bytes and a nested message apart.
fn delimited(bytes: &[u8], depth: usize) -> Value {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains(char::is_control));
    let nested = || fields(bytes, depth + 1).map(Value::from);
    (text.map(Value::from))
        .or_else(|| (depth < DEEPEST_GUESS).then(nested).flatten())
        .unwrap_or_else(|| json::hex(bytes).into())
}
