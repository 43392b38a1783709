//! MessagePack and CBOR, as JSON.

use serde_json::Value;

use super::MAX_DEPTH;
use crate::{json, text};

fn key(key: Value) -> String {
    match key {
        Value::String(text) => text,
        // As JSON text, keys inside keys would double their escapes at every level.
        Value::Array(_) | Value::Object(_) => "(compound key)".into(),
        other => other.to_string(),
    }
}

pub(super) fn message_pack(mut bytes: &[u8]) -> Option<Value> {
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
    // The reader spends two levels on each one of the document.
    let value = rmpv::decode::read_value_ref_with_max_depth(&mut bytes, 2 * MAX_DEPTH).ok()?;
    bytes.is_empty().then(|| convert(value))
}

pub(super) fn cbor(mut bytes: &[u8]) -> Option<Value> {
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
