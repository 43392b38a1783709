//! MessagePack and CBOR as JSON, and the count of values in all three.

use lazaret_openwire::primitive::MOST_VALUES;
use serde_json::Value;

use super::{Claim, MAX_DEPTH};
use crate::{json, text};

#[derive(Debug, Clone, Copy)]
pub(super) enum Structured {
    MessagePack,
    Cbor,
}

impl Structured {
    /// Undeclared bytes are a map in one of the formats, or nothing.
    pub(super) fn of(claim: Claim, bytes: &[u8]) -> Option<Self> {
        match (claim, bytes) {
            (Claim::MessagePack, _) | (Claim::Nothing, [0x81..=0x8f | 0xde | 0xdf, ..]) => {
                Some(Self::MessagePack)
            }
            (Claim::Cbor, _) | (Claim::Nothing, [0xa1..=0xbf | 0xd9, ..]) => Some(Self::Cbor),
            _ => None,
        }
    }

    /// Counts without building anything. Capture decodes each such body, and 16 MiB of them could take 2 GiB.
    pub(super) fn has_too_many_values(self, mut bytes: &[u8]) -> bool {
        let step = match self {
            Self::MessagePack => step_in_message_pack,
            Self::Cbor => step_in_cbor,
        };
        bytes.len() > MOST_VALUES && std::iter::from_fn(|| step(&mut bytes)).nth(MOST_VALUES).is_some()
    }

    pub(super) fn decode(self, bytes: &[u8]) -> Option<(&'static str, Value)> {
        let (name, value) = match self {
            Self::MessagePack => ("MessagePack", message_pack(bytes)?),
            Self::Cbor => ("CBOR", cbor(bytes)?),
        };
        (levels(&value) < MAX_DEPTH).then_some((name, value))
    }
}

/// Counts without building anything, since each value of two bytes would take a hundred.
pub(super) fn is_too_dense_json(mut bytes: &[u8]) -> bool {
    bytes.len() > MOST_VALUES && std::iter::from_fn(|| step_in_json(&mut bytes)).nth(MOST_VALUES).is_some()
}

pub(super) fn values_in_json(mut bytes: &[u8]) -> usize {
    std::iter::from_fn(|| step_in_json(&mut bytes)).count()
}

/// Passes a plain value or the opening of an array or an object, with any key before it.
fn step_in_json(bytes: &mut &[u8]) -> Option<()> {
    let is_between = |byte: &u8| byte.is_ascii_whitespace() || b",:]}".contains(byte);
    loop {
        *bytes = &bytes[bytes.iter().position(|byte| !is_between(byte))?..];
        let mut is_escaped = false;
        let mut is_last_of_string = |byte: &u8| {
            let is_last = *byte == b'"' && !is_escaped;
            is_escaped = *byte == b'\\' && !is_escaped;
            is_last
        };
        let length = match bytes.split_off_first()? {
            b'[' | b'{' => 0,
            b'"' => bytes.iter().position(&mut is_last_of_string)? + 1,
            _ => bytes.iter().position(is_between).unwrap_or(bytes.len()),
        };
        *bytes = bytes[length..].trim_ascii_start();
        if !bytes.starts_with(b":") {
            return Some(());
        }
    }
}

/// Passes a plain value, or the head of an array or a map.
fn step_in_message_pack(bytes: &mut &[u8]) -> Option<()> {
    match bytes.first()? {
        0x80..=0x9f => bytes.split_off(..1).map(drop),
        0xdc | 0xde => bytes.split_off(..3).map(drop),
        0xdd | 0xdf => bytes.split_off(..5).map(drop),
        _ => rmpv::decode::read_value_ref(bytes).ok().map(drop),
    }
}

/// Passes a head, and the bytes or text that it counts.
fn step_in_cbor(bytes: &mut &[u8]) -> Option<()> {
    let first = *bytes.split_off_first()?;
    let argument = match first & 0x1f {
        small @ ..24 => small.into(),
        width @ 24..28 => {
            let wide = bytes.split_off(..1_usize << (width - 24))?;
            wide.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
        }
        _ => 0,
    };
    let length = if matches!(first >> 5, 2 | 3) { usize::try_from(argument).ok()? } else { 0 };
    bytes.split_off(..length).map(drop)
}

fn levels(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(levels).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(levels).max().unwrap_or(0),
        _ => 0,
    }
}

fn key(key: Value) -> String {
    match key {
        Value::String(text) => text,
        // As JSON text, keys inside keys would double their escapes at every level.
        Value::Array(_) | Value::Object(_) => "(compound key)".into(),
        other => other.to_string(),
    }
}

fn message_pack(mut bytes: &[u8]) -> Option<Value> {
    fn convert(value: rmpv::ValueRef<'_>) -> Value {
        use rmpv::ValueRef::*;
        match value {
            Nil => Value::Null,
            Boolean(truth) => truth.into(),
            Integer(number) => number.as_i64().map_or_else(|| number.as_u64().into(), Value::from),
            F32(number) => number.into(),
            F64(number) => number.into(),
            String(string) => text::from_bytes(string.as_bytes()).into(),
            Binary(bytes) | Ext(_, bytes) => json::hex(bytes).into(),
            Array(items) => items.into_iter().map(convert).collect(),
            Map(pairs) => {
                pairs.into_iter().map(|(name, value)| (key(convert(name)), convert(value))).collect()
            }
        }
    }
    // The reader spends two levels on each one of the document, and three on a string.
    let value = rmpv::decode::read_value_ref_with_max_depth(&mut bytes, 2 * MAX_DEPTH + 1).ok()?;
    bytes.is_empty().then(|| convert(value))
}

fn cbor(mut bytes: &[u8]) -> Option<Value> {
    fn convert(value: ciborium::Value) -> Value {
        use ciborium::Value::*;
        match value {
            Bool(truth) => truth.into(),
            Integer(number) => serde_json::Number::from_i128(number.into()).into(),
            Float(number) => number.into(),
            Text(text) => text.into(),
            Bytes(bytes) => json::hex(&bytes).into(),
            Tag(_, inner) => convert(*inner),
            Array(items) => items.into_iter().map(convert).collect(),
            Map(pairs) => {
                pairs.into_iter().map(|(name, value)| (key(convert(name)), convert(value))).collect()
            }
            _ => Value::Null,
        }
    }
    let value = ciborium::de::from_reader_with_recursion_limit(&mut bytes, MAX_DEPTH).ok()?;
    bytes.is_empty().then(|| convert(value))
}
