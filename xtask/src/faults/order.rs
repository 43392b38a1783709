//! Messages with an identity, and the form in which two of them are compared.

use std::collections::BTreeMap;

use bytes::Bytes;
use lazaret_amqp::{Properties, Property};
use lazaret_core::{death, jms};
use lazaret_openwire::{Object, primitive};

const MARK: &str = "order#";
const DIGITS: usize = 9;
/// Run twice, it does no more than run once.
pub(super) const EDIT: &str = ".mended = true";

/// All of its content follows from its number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Order(pub(super) u32);

impl std::fmt::Display for Order {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{MARK}{:0DIGITS$}", self.0)
    }
}

impl Order {
    pub(super) fn in_body(body: &[u8]) -> Option<Self> {
        let named = body.windows(MARK.len() + DIGITS).find_map(|part| part.strip_prefix(MARK.as_bytes()))?;
        str::from_utf8(named).ok()?.parse().ok().map(Self)
    }

    /// An edit skips these.
    pub(super) fn is_binary(self) -> bool {
        self.0.is_multiple_of(5)
    }

    pub(super) fn body(self, is_edited: bool) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(self.0.into());
        // A few take more than one frame.
        let size = if self.0 % 400 == 399 { 140_000 } else { random.usize(..1000) };
        if self.is_binary() {
            let noise = std::iter::repeat_with(|| random.u8(..)).take(size);
            return [0xff, 0].into_iter().chain(self.to_string().bytes()).chain(noise).collect();
        }
        let note: String = std::iter::repeat_with(|| random.lowercase()).take(size).collect();
        let edit = if is_edited { r#","mended":true"# } else { "" };
        format!(r#"{{"id":"{self}","amount":{}.50,"note":"é{note}"{edit}}}"#, random.u16(..)).into()
    }
}

/// A message's body, and each property and header as its wire type and bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Form {
    pub(super) body: Bytes,
    pub(super) fields: BTreeMap<String, Vec<u8>>,
}

fn typed(name: &[u8], kind: u8, data: &[u8]) -> (String, Vec<u8>) {
    (String::from_utf8_lossy(name).into(), [&[kind], data].concat())
}

impl Form {
    /// Without the delivery counts, which the broker changes.
    pub(super) fn of_amqp(properties: &[u8], body: Bytes) -> Self {
        let properties = Properties::parse(properties).unwrap();
        let plain = Property::ALL.into_iter().filter(|(property, _)| *property != Property::Headers);
        let plain =
            plain.filter_map(|(property, name)| Some((name.into(), properties.get(property)?.into())));
        let headers = properties.headers().filter(|header| !death::is_count_header(header.name));
        let headers = headers.map(|header| typed(header.name, header.field.tag, header.field.data));
        Self { body, fields: plain.chain(headers).collect() }
    }

    pub(super) fn of_openwire(message: &Object) -> Self {
        let plain = ["correlation_id", "type", "persistent", "priority", "timestamp"]
            .map(|name| (name.into(), format!("{:?}", message.get(name)).into()));
        let properties = primitive::map(message.bytes("properties").unwrap()).unwrap();
        let properties = properties.into_iter().map(|(name, value)| typed(name, value.kind, value.data));
        Self {
            body: message.bytes("content").cloned().unwrap_or_default(),
            fields: plain
                .into_iter()
                .chain(properties)
                .chain([("kind".into(), vec![message.kind])])
                .collect(),
        }
    }

    pub(super) fn order(&self) -> Option<Order> {
        Order::in_body(&self.body)
    }

    /// The `uid` of the letter that it is a replay of.
    pub(super) fn letter(&self) -> Option<&str> {
        let mark = self.fields.get("lazaret-id").or(self.fields.get("lazaret_id"))?;
        str::from_utf8(&mark[1..]).ok()
    }

    /// Without what a replay strips.
    pub(super) fn alive(mut self) -> Self {
        self.fields.retain(|name, _| !death::is_broker_header(name.as_bytes()) && name != jms::CAUSE);
        self
    }

    /// Without what a replay or the guard adds.
    pub(super) fn unmarked(mut self) -> Self {
        self.fields.retain(|name, _| !name.starts_with("lazaret"));
        self
    }
}
