//! Reading letters from a file. The whole file is checked before the first letter is stored.

mod objects;

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use foldhash::HashMap;
use lazaret_amqp::frame::MAX_BODY;
use lazaret_core::class::Classifier;
use lazaret_core::{Error, LetterId, Message, Result, Source, State, Uid, death, jms, json, now};
use lazaret_vault::{Imported, NewLetter, Vault};
use serde::de::value::MapDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use xxhash_rust::xxh3::xxh3_64;

use self::objects::Objects;
use super::format::{Parsed, Record, VERSION};
use crate::context::Context;
use crate::files::{as_text, unreadable};

const BATCH_LETTERS: usize = 4096;
const BATCH_BYTES: usize = 8 << 20;

#[derive(Debug, Default, Serialize)]
pub struct ImportReport {
    pub imported: u64,
    /// The vault held them already.
    pub skipped: u64,
    /// Those of the imported that match a letter from another queue.
    pub twins: u64,
    /// Records from the management API, which keeps no header types and may have left its copy in the queue.
    pub from_management_api: u64,
}

fn from_export(record: Value) -> Result<Parsed, String> {
    let fields = if let Value::Object(fields) = record { fields } else { Map::new() };
    // serde's errors do not say which field was being read.
    let mut current = String::new();
    let watched = fields.into_iter().map(Some).chain([None]).filter_map(|field| {
        current.clear();
        field.inspect(|(name, _)| current.push_str(name))
    });
    match Record::deserialize(MapDeserializer::<_, serde_json::Error>::new(watched)) {
        Ok(record) => record.parse(),
        Err(cause) if current.is_empty() => Err(cause.to_string()),
        Err(cause) => Err(format!("`{current}` cannot be read: {cause}")),
    }
}

/// A record of the management API's `get`.
fn from_get(record: &Value) -> Result<Message, String> {
    let payload = record["payload"].as_str().ok_or("`payload` is not a string")?;
    let body = match record["payload_encoding"].as_str() {
        Some("base64") => BASE64_STANDARD
            .decode(payload.replace(['\r', '\n'], ""))
            .map_err(|_| "`payload` is not valid base64")?,
        Some("string") | None => payload.into(),
        Some(_) => return Err("`payload_encoding` is neither string nor base64".into()),
    };
    if let Some(whole) = record["payload_bytes"].as_u64().filter(|whole| *whole != body.len() as u64) {
        let size = body.len() as u64;
        return Err(match size < whole {
            true => format!(
                "the payload has {size} of its {whole} bytes; get the messages again without `truncate`"
            ),
            false => format!(
                "the payload has {size} bytes and not {whole}, so it has been changed; get the messages again"
            ),
        });
    }
    let text = |field: &str| match &record[field] {
        Value::String(text) => Ok(text.clone().into()),
        Value::Null => Ok(Bytes::new()),
        _ => Err(format!("`{field}` is not a string")),
    };
    let properties = match &record["properties"] {
        Value::Object(given) => json::to_properties(given),
        // The API writes an empty object as an empty list.
        none if none.is_null() || none.as_array().is_some_and(Vec::is_empty) => {
            json::to_properties(&Map::new())
        }
        _ => return Err("`properties` is not an object".into()),
    };
    Ok(Message {
        exchange: text("exchange")?,
        routing_key: text("routing_key")?,
        properties: properties.map_err(|error| error.message)?.into(),
        body: body.into(),
        ..Message::default()
    })
}

/// The message in a record of either format.
pub(crate) fn message_in(record: &Value) -> Option<Message> {
    let is_record = record.get("lazaret").or(record.get("payload_encoding")).is_some();
    is_record.then(|| Reader::default().parse(record.clone()).ok()).flatten().map(|parsed| parsed.message)
}

#[derive(Default)]
struct Reader {
    /// Records without an id are told apart by their content and by which of its copies they are.
    copies: HashMap<u64, i64>,
}

impl Reader {
    fn identify(&mut self, message: Message) -> Parsed {
        let nonce = death::twin_digest(&message.view(), "") as u64 ^ xxh3_64(&message.routing_key);
        let copy = *self.copies.entry(nonce).and_modify(|copies| *copies += 1).or_default();
        let imported = Imported {
            uid: Uid { nonce, first_id: LetterId(copy) },
            state: State::Captured,
            archived_from: None,
            captured_at: now(),
            twin: None,
            revision: 0,
            revisions: Vec::new(),
        };
        Parsed { message, source: Source::default(), origin: None, imported }
    }

    fn parse(&mut self, record: Value) -> Result<Parsed, String> {
        let parsed = match record.get("lazaret").map(Value::as_u64) {
            Some(Some(VERSION)) => from_export(record)?,
            Some(Some(newer)) => {
                return Err(format!("it is in export format {newer}, which needs a newer Lazaret"));
            }
            Some(None) => return Err(format!("`lazaret` is not a format number, such as {VERSION}")),
            None if record.get("payload").is_some() => self.identify(from_get(&record)?),
            None => {
                return Err(
                    "it is neither a record of `lazaret export` nor a message from the management API's get"
                        .into(),
                );
            }
        };
        match &parsed.message {
            message if !message.is_jms() && message.body.len() as u64 > MAX_BODY => {
                Err("its body is over the limit of 512 MiB".into())
            }
            message if message.is_jms() && jms::envelope(message).is_none() => {
                Err("`openwire` is not a message".into())
            }
            message if !message.is_jms() && message.routing_key.len().max(message.exchange.len()) > 255 => {
                Err("its exchange or routing key is over 255 bytes".into())
            }
            _ => Ok(parsed),
        }
    }
}

fn for_each(mut file: &File, path: &Path, mut visit: impl FnMut(Parsed) -> Result<()>) -> Result<()> {
    file.rewind().map_err(unreadable(path))?;
    let (mut objects, mut reader) = (Objects::new(as_text(file)), Reader::default());
    while let Some(record) = objects.next() {
        let line = objects.line();
        visit(record.and_then(|record| reader.parse(record)).map_err(|cause| {
            Error::input(format!("{}, line {line}: {cause}. Nothing was imported", path.display()))
        })?)?;
    }
    Ok(())
}

/// Makes a record from `queue` a letter of its own, in doubt, if the vault holds its bytes from another queue. Two
/// subscribers can fail on one message, but a file can also be imported again under another name. True for a new twin.
fn set_apart(vault: &Vault, queue: &str, imported: &mut Imported) -> Result<bool> {
    let first = imported.uid;
    let own = Uid { nonce: first.nonce ^ xxh3_64(queue.as_bytes()), ..first };
    let held = vault.find_uids([first, own])?;
    if held.contains_key(&own) {
        imported.uid = own;
        return Ok(false);
    }
    let Some(twin) = held.get(&first) else { return Ok(false) };
    let is_from_another =
        vault.rows_of(&[*twin])?.iter().any(|row| !["", queue].contains(&row.kind.source.queue.as_str()));
    if is_from_another {
        (imported.uid, imported.state, imported.twin) = (own, State::InDoubt, Some(first));
    }
    Ok(is_from_another)
}

/// `queue` names where records of the management API came from, which they do not say themselves.
pub fn import(context: &Context, path: &Path, queue: Option<&str>, dry_run: bool) -> Result<ImportReport> {
    let mut file = File::open(if path == Path::new("-") { Path::new("/dev/stdin") } else { path })
        .map_err(unreadable(path))?;
    if !file.metadata().is_ok_and(|metadata| metadata.is_file()) {
        let mut copy = tempfile::tempfile().map_err(unreadable(path))?;
        io::copy(&mut file, &mut copy).map_err(unreadable(path))?;
        file = copy;
    }
    let (vault, mut report, mut records) = (context.vault(), ImportReport::default(), 0);
    let may_hold_twins = vault.letters_taken()? > 0;
    let is_new_twin = |parsed: &mut Parsed| match queue {
        Some(queue) if may_hold_twins && parsed.origin.is_none() => {
            set_apart(&vault, queue, &mut parsed.imported)
        }
        _ => Ok(false),
    };
    for_each(&file, path, |mut parsed| {
        records += 1;
        report.twins += u64::from(dry_run && is_new_twin(&mut parsed)?);
        report.from_management_api += u64::from(parsed.origin.is_none());
        report.imported += u64::from(dry_run && vault.find_uids([parsed.imported.uid])?.is_empty());
        Ok(())
    })?;
    if !dry_run {
        vault.note_rules(context.config.rules_hash, false)?;
        let mut classifier = Classifier::new(context.config.rules.clone());
        let (mut batch, mut batch_source, mut bytes) = (Vec::new(), Source::default(), 0);
        for_each(&file, path, |mut parsed| {
            report.twins += u64::from(is_new_twin(&mut parsed)?);
            let Parsed { message, mut source, origin, imported } = parsed;
            let examined = match origin {
                Some(origin) => classifier.examine_again(&message, origin.as_deref()),
                None => {
                    source.queue = queue.unwrap_or_default().into();
                    classifier.examine(&message, &source.queue, None)
                }
            };
            if source != batch_source || batch.len() >= BATCH_LETTERS || bytes >= BATCH_BYTES {
                report.imported += vault
                    .import(&std::mem::replace(&mut batch_source, source), std::mem::take(&mut batch))?;
                bytes = 0;
            }
            bytes += message.size();
            batch.push(NewLetter { message, examined, twin: None, imported: Some(imported.into()) });
            Ok(())
        })?;
        report.imported += vault.import(&batch_source, batch)?;
        vault.form_classes()?;
    }
    report.skipped = records - report.imported;
    Ok(report)
}
