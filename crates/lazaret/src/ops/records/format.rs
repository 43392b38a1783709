//! The export format: one JSON object for each letter, holding every byte of it.

use std::borrow::Cow;
use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::Timestamp;
use lazaret_amqp::Properties;
use lazaret_core::{Letter, Message, Millis, Result, Source, State, Uid, json};
use lazaret_vault::{Imported, Past, Revision};
use serde::{Deserialize, Serialize};

use crate::time::rfc3339;

pub(super) const VERSION: u64 = 1;

/// A string where the bytes are UTF-8, so that `grep` and `jq` can read them.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "a string, or an object with a base64 string")]
enum Data<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

impl<'a> Data<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes).map_or_else(|_| Self::binary(bytes), |text| Self::Text(text.into()))
    }

    fn binary(bytes: &[u8]) -> Self {
        Self::Binary { base64: BASE64_STANDARD.encode(bytes) }
    }

    fn into_bytes(self, field: &str) -> Result<Bytes, String> {
        match self {
            Self::Text(text) => Ok(text.into_owned().into()),
            Self::Binary { base64 } => BASE64_STANDARD
                .decode(base64)
                .map(Into::into)
                .map_err(|_| format!("`{field}` is not valid base64")),
        }
    }

    fn into_properties(self) -> Result<Bytes, String> {
        let bytes = self.into_bytes("properties")?;
        Properties::parse(&bytes)
            .is_ok()
            .then_some(bytes)
            .ok_or_else(|| "`properties` are not AMQP properties".into())
    }
}

#[derive(Debug, Serialize, Deserialize)]
struct RevisionRecord<'a> {
    number: u32,
    made_at: String,
    properties: Data<'a>,
    body: Data<'a>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Record<'a> {
    lazaret: u64,
    uid: String,
    /// These five are for readers of the file. Import works them out again.
    #[serde(default)]
    id: String,
    #[serde(default)]
    class: Cow<'a, str>,
    #[serde(default)]
    reason: Cow<'a, str>,
    #[serde(default)]
    message_id: Option<Cow<'a, str>>,
    #[serde(default)]
    died_at: String,
    state: State,
    origin: Option<Cow<'a, str>>,
    source: Cow<'a, Source>,
    captured_at: String,
    exchange: Data<'a>,
    routing_key: Data<'a>,
    properties: Data<'a>,
    body: Data<'a>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    openwire: Option<Data<'a>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    archived_from: Option<State>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    twin: Option<String>,
    #[serde(default)]
    revision: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    revisions: Vec<RevisionRecord<'a>>,
}

/// A record, checked and taken apart.
pub(super) struct Parsed {
    pub(super) message: Message,
    pub(super) source: Source,
    /// `None` if it has yet to be worked out.
    pub(super) origin: Option<Option<String>>,
    pub(super) imported: Imported,
}

fn parse_time(text: &str, field: &str) -> Result<Millis, String> {
    text.parse::<Timestamp>()
        .map(|time| time.as_millisecond())
        .map_err(|_| format!("`{field}` is not an RFC 3339 time"))
}

impl<'a> Record<'a> {
    /// `letter` holds its message as delivered.
    pub fn of(letter: &'a Letter) -> Self {
        let message = &letter.message;
        Self {
            lazaret: VERSION,
            uid: letter.uid.to_string(),
            id: letter.id.to_string(),
            class: (*letter.class).into(),
            reason: (*letter.reason).into(),
            message_id: message.view().message_id(),
            died_at: rfc3339(letter.died_at),
            state: letter.state,
            origin: letter.origin.as_deref().map(Into::into),
            source: Cow::Borrowed(&letter.source),
            captured_at: rfc3339(letter.captured_at),
            exchange: Data::of(&message.exchange),
            routing_key: Data::of(&message.routing_key),
            properties: Data::binary(&message.properties),
            body: Data::of(&message.body),
            openwire: message.is_jms().then(|| Data::binary(&message.envelope)),
            archived_from: None,
            twin: None,
            revision: letter.revision,
            revisions: Vec::new(),
        }
    }

    pub(super) fn with(self, past: Option<&'a Past>) -> Self {
        let Some(Past { archived_from, twin, revisions }) = past else { return self };
        let revision = |Revision { number, made_at, properties, body }: &'a Revision| RevisionRecord {
            number: *number,
            made_at: rfc3339(*made_at),
            properties: Data::binary(properties),
            body: Data::of(body),
        };
        Self {
            archived_from: *archived_from,
            twin: twin.map(|twin| twin.to_string()),
            revisions: revisions.iter().map(revision).collect(),
            ..self
        }
    }

    pub fn write(&self, output: impl Write) -> io::Result<()> {
        json::write_line(output, self)
    }

    pub(super) fn parse(self) -> Result<Parsed, String> {
        let revision = |record: RevisionRecord<'_>| {
            let (properties, body) = (record.properties.into_properties()?, record.body.into_bytes("body")?);
            Ok(Revision {
                number: record.number,
                made_at: parse_time(&record.made_at, "made_at")?,
                properties,
                body,
            })
        };
        let revisions: Vec<_> = self.revisions.into_iter().map(revision).collect::<Result<_, String>>()?;
        if !revisions.iter().map(|revision| revision.number).eq(1..=revisions.len() as u32)
            || self.revision as usize > revisions.len()
        {
            return Err("`revision` and `revisions` do not agree".into());
        }
        Ok(Parsed {
            message: Message {
                exchange: self.exchange.into_bytes("exchange")?,
                routing_key: self.routing_key.into_bytes("routing_key")?,
                properties: self.properties.into_properties()?,
                body: self.body.into_bytes("body")?,
                envelope: self
                    .openwire
                    .map(|data| data.into_bytes("openwire"))
                    .transpose()?
                    .unwrap_or_default(),
            },
            source: self.source.into_owned(),
            origin: Some(self.origin.map(Into::into)),
            imported: Imported {
                uid: Uid::parse(&self.uid).ok_or("`uid` is not one of Lazaret's")?,
                state: self.state,
                archived_from: self.archived_from.filter(|state| *state != State::Archived),
                captured_at: parse_time(&self.captured_at, "captured_at")?,
                twin: self.twin.as_deref().and_then(Uid::parse),
                revision: self.revision,
                revisions,
            },
        })
    }
}
