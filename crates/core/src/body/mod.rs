//! Bodies for people. Decoding is for display and grouping only; what fails to decode stays bytes.

mod compression;
mod java;
mod protobuf;
mod structured;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

pub use compression::Compression;
use encoding_rs::{Encoding, UTF_8};
use lazaret_amqp::Property;
use lazaret_openwire::java::{from_modified, put_counted, to_modified};
pub use protobuf::Descriptors;
use serde_json::Value;
use structured::Structured;

use crate::{View, jms, json};

pub const MAX_DECODED: usize = 16 << 20;
pub const MAX_DEPTH: usize = 128;

/// What a body claims or seems to be, before it is parsed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    Json,
    Xml,
    MessagePack,
    Cbor,
    Protobuf,
    JmsMap,
    JmsStream,
    Nothing,
}

/// A body with its compression and character encoding undone.
pub struct Unpacked<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub compression: Option<Compression>,
    pub charset: &'static Encoding,
    pub(crate) claim: Claim,
    framing: Framing,
}

/// What ActiveMQ puts around a body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Framing {
    None,
    /// Its length, then modified UTF-8, and the two compressed together.
    Text,
    /// The length of the plain bytes, then the compressed ones.
    CompressedBytes,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Opaque {
    TooLarge,
    BrokenCompression,
}

impl Opaque {
    pub fn describe(self) -> &'static str {
        match self {
            Self::TooLarge => "too large to decode",
            Self::BrokenCompression => "compressed, but it does not inflate",
        }
    }
}

fn has(text: &[u8], part: &str) -> bool {
    text.windows(part.len()).any(|window| window.eq_ignore_ascii_case(part.as_bytes()))
}

impl<'a> Unpacked<'a> {
    pub fn new(view: &View<'a>, limit: usize) -> Result<Self, Opaque> {
        let content_type = view.properties.get(Property::ContentType).unwrap_or_default();
        let encoding = view.properties.get(Property::ContentEncoding).unwrap_or_default();
        let framing = match content_type {
            b"jms/text" => Framing::Text,
            b"jms/bytes" if !encoding.is_empty() => Framing::CompressedBytes,
            _ => Framing::None,
        };
        let (mut bytes, compression) = match framing {
            Framing::CompressedBytes => {
                (compression::inflate_counted(view.body(), limit)?.into(), Some(Compression::Zlib))
            }
            _ => compression::inflate(view.body(), has(encoding, "deflate"), limit)?,
        };
        if framing == Framing::Text {
            bytes = match bytes {
                Cow::Borrowed(framed) => from_modified(framed.get(4..).unwrap_or_default()),
                Cow::Owned(framed) => from_modified(framed.get(4..).unwrap_or_default()).into_owned().into(),
            };
        }
        let claims = [
            ("json", Claim::Json),
            ("xml", Claim::Xml),
            ("msgpack", Claim::MessagePack),
            ("cbor", Claim::Cbor),
            ("protobuf", Claim::Protobuf),
            ("jms/map", Claim::JmsMap),
            ("jms/stream", Claim::JmsStream),
        ];
        let claim = claims
            .into_iter()
            .find(|(name, _)| has(content_type, name))
            .map_or(Claim::Nothing, |(_, claim)| claim);
        if Structured::of(claim, &bytes).is_some_and(|format| format.has_too_many_values(&bytes)) {
            return Err(Opaque::TooLarge);
        }
        // `text/plain; charset="latin1"`, or the content encoding as Spring writes it: `gzip:UTF-8`.
        let parameters = content_type.split(|byte| b";=\"".contains(byte)).skip(1);
        let mut labels = parameters.chain(encoding.split(|byte| b":,".contains(byte)));
        let charset = labels.find_map(Encoding::for_label_no_replacement).unwrap_or(UTF_8);
        Ok(Self { bytes, compression, charset, claim, framing })
    }

    /// The body that would unpack to `plain`, compressed and framed as this one was.
    pub fn pack(&self, plain: &[u8]) -> std::io::Result<Vec<u8>> {
        let mut framed = Vec::new();
        match self.framing {
            Framing::Text => put_counted(&mut framed, 4, &to_modified(plain)),
            _ => framed.extend_from_slice(plain),
        }
        let mut packed =
            self.compression.map(|compression| compression.compress(&framed)).transpose()?.unwrap_or(framed);
        if self.framing == Framing::CompressedBytes {
            packed.splice(..0, (plain.len() as u32).to_be_bytes());
        }
        Ok(packed)
    }

    /// `None` if it is not text in its charset.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        let (text, _, malformed) = self.charset.decode(&self.bytes);
        let is_binary = |byte: u8| byte < 9;
        let declared_binary = !matches!(self.claim, Claim::Json | Claim::Xml | Claim::Nothing);
        (!malformed
            && !declared_binary
            && (self.framing == Framing::Text || !text.bytes().take(64).any(is_binary)))
        .then_some(text)
    }

    /// The reverse of [`Unpacked::text`], with any byte order mark. Gives the charset's name if that cannot write it.
    pub fn encode(&self, text: &str) -> Result<Vec<u8>, &'static str> {
        let (charset, mark) = Encoding::for_bom(&self.bytes).unwrap_or((self.charset, 0));
        match charset.encode(text) {
            (bytes, used, false) if used == charset => Ok([&self.bytes[..mark], &bytes].concat()),
            _ => Err(charset.name()),
        }
    }

    /// Whether an object has a key twice, so that `parsed`, the body as JSON, has only the last of its values.
    pub fn repeats_a_key(&self, parsed: &Value) -> bool {
        fn count(value: &Value) -> usize {
            match value {
                Value::Array(items) => 1 + items.iter().map(count).sum::<usize>(),
                Value::Object(fields) => 1 + fields.values().map(count).sum::<usize>(),
                _ => 1,
            }
        }
        self.text().is_some_and(|text| structured::values_in_json(text.as_bytes()) > count(parsed))
    }

    pub(crate) fn claims_json(&self, text: &str) -> bool {
        self.claim == Claim::Json || text.trim_start().starts_with(['{', '['])
    }

    /// What is not text.
    pub(crate) fn decode_binary(&self) -> Option<(&'static str, Value)> {
        let bytes = &self.bytes[..];
        match (self.claim, bytes) {
            (Claim::JmsMap, _) => Some(("JMS map", jms::map_body(bytes)?)),
            (Claim::JmsStream, _) => Some(("JMS stream", jms::stream_body(bytes)?)),
            (_, [0xac, 0xed, ..]) => Some(("Java serialization", java::class_names(bytes))),
            _ => Structured::of(self.claim, bytes)?.decode(bytes),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Decoded {
    /// `JSON`, `XML`, `text`, `MessagePack`, `CBOR`, `Protobuf`, `Java serialization`, `JMS map`, `JMS stream` or `binary`.
    pub format: &'static str,
    pub compression: Option<Compression>,
    /// A string for text and XML, and null for bytes that could not be decoded.
    pub value: Value,
    /// Why it is not what it claims to be.
    pub problem: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Decoder {
    pub descriptors: Option<Descriptors>,
}

impl Decoder {
    pub fn decode(&self, view: &View<'_>) -> Decoded {
        self.decode_up_to(view, MAX_DECODED)
    }

    pub fn decode_up_to(&self, view: &View<'_>, limit: usize) -> Decoded {
        let unpacked = match Unpacked::new(view, limit) {
            Ok(unpacked) => unpacked,
            Err(opaque) => {
                let problem = Some(opaque.describe().into());
                return Decoded { format: "binary", compression: None, value: Value::Null, problem };
            }
        };
        let mut problem = None;
        let (format, value) = match unpacked.text() {
            Some(text) if unpacked.claims_json(&text) && structured::is_too_dense_json(text.as_bytes()) => {
                problem = Some("too many values to decode as JSON".into());
                ("text", text.into())
            }
            Some(text) if unpacked.claims_json(&text) => json::parse(text.as_bytes()).map_or_else(
                |cause| {
                    problem = Some(format!("not JSON: {cause}"));
                    ("text", text.as_ref().into())
                },
                |value| ("JSON", value),
            ),
            Some(text) => match self.named_protobuf(view, &unpacked) {
                Some(decoded) => decoded,
                None => (if text.trim_start().starts_with('<') { "XML" } else { "text" }, text.into()),
            },
            None => (self.named_protobuf(view, &unpacked))
                .or_else(|| unpacked.decode_binary())
                .or_else(|| Some(("Protobuf", protobuf::raw(&unpacked.bytes, unpacked.claim)?)))
                .unwrap_or(("binary", Value::Null)),
        };
        Decoded { format, compression: unpacked.compression, value, problem }
    }

    fn named_protobuf(&self, view: &View<'_>, unpacked: &Unpacked<'_>) -> Option<(&'static str, Value)> {
        Some(("Protobuf", self.descriptors.as_ref()?.decode(view, unpacked)?))
    }
}
