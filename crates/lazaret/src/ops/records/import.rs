//! Reading letters from a file. The whole file is checked before the first letter is stored.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashMap;
use lazaret_amqp::frame::MAX_BODY;
use lazaret_core::class::Classifier;
use lazaret_core::{Error, LetterId, Message, Result, Source, State, Uid, death, jms, json, now};
use lazaret_vault::{Imported, NewLetter};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::Value;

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
    /// Records from the management API, which keeps no header types and may have left its copy in the queue.
    pub from_management_api: u64,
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
    let text = |field: &str| record[field].as_str().unwrap_or_default().to_owned().into();
    let properties = json::to_properties(record["properties"].as_object().unwrap_or(&Default::default()))
        .map_err(|error| error.message)?;
    Ok(Message {
        exchange: text("exchange"),
        routing_key: text("routing_key"),
        properties: properties.into(),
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
    fn parse(&mut self, record: Value) -> Result<Parsed, String> {
        let parsed =
            match record["lazaret"].as_u64() {
                Some(VERSION) => Record::deserialize(record).map_err(|cause| cause.to_string())?.parse()?,
                Some(newer) => {
                    return Err(format!("it is in export format {newer}, which needs a newer Lazaret"));
                }
                None if record.get("payload").is_some() => {
                    let message = from_get(&record)?;
                    let nonce = death::twin_digest(&message.view(), "") as u64
                        ^ xxhash_rust::xxh3::xxh3_64(&message.routing_key);
                    let uid = Uid {
                        nonce,
                        first_id: LetterId(
                            *self.copies.entry(nonce).and_modify(|copies| *copies += 1).or_default(),
                        ),
                    };
                    let imported = Imported {
                        uid,
                        state: State::Captured,
                        archived_from: None,
                        captured_at: now(),
                        twin: None,
                        revision: 0,
                        revisions: Vec::new(),
                    };
                    Parsed { message, source: Source::default(), origin: None, imported }
                }
                None => return Err(
                    "it is neither a record of `lazaret export` nor a message from the management API's get"
                        .into(),
                ),
            };
        match &parsed.message {
            message if message.body.len() as u64 > MAX_BODY => {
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

/// Hands on each object of a stream, or of an array in it, without holding the array in memory.
/// The flag is set once an array has begun.
struct Records<'a>(&'a mut dyn FnMut(Value) -> Result<(), String>, &'a Cell<bool>);

impl<'de> DeserializeSeed<'de> for Records<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Records<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a JSON object for each letter")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<(), A::Error> {
        (self.0)(Value::deserialize(de::value::MapAccessDeserializer::new(map))?).map_err(de::Error::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.1.set(true);
        while items.next_element_seed(Records(self.0, self.1))?.is_some() {}
        Ok(())
    }
}

fn for_each(mut file: &File, path: &Path, mut visit: impl FnMut(Parsed) -> Result<()>) -> Result<()> {
    file.rewind().map_err(unreadable(path))?;
    let (mut reader, mut failure) = (Reader::default(), None);
    let mut on_record =
        |record| visit(reader.parse(record)?).map_err(|error| failure.insert(error).to_string());
    let mut json = serde_json::Deserializer::from_reader(as_text(file));
    // What `end` takes for trailing characters is the start of the next value.
    while let Err(start) = json.end() {
        let is_array = Cell::new(false);
        let Err(cause) = Records(&mut on_record, &is_array).deserialize(&mut json) else { continue };
        let text = cause.to_string();
        let what = text.rsplit_once(" at line ").map_or(text.as_str(), |(what, _)| what);
        let what =
            if cause.is_data() || cause.is_io() { what.into() } else { format!("it is not JSON ({what})") };
        let line = if is_array.get() { cause.line() } else { start.line() }.max(1);
        return Err(failure.unwrap_or_else(|| {
            Error::input(format!("{}, line {line}: {what}. Nothing was imported", path.display()))
        }));
    }
    Ok(())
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
    for_each(&file, path, |parsed| {
        records += 1;
        report.from_management_api += u64::from(parsed.origin.is_none());
        report.imported += u64::from(dry_run && vault.find_uid(parsed.imported.uid)?.is_none());
        Ok(())
    })?;
    if !dry_run {
        vault.note_rules(context.config.rules_hash, false)?;
        let mut classifier = Classifier::new(context.config.rules.clone());
        let (mut batch, mut batch_source, mut bytes) = (Vec::new(), Source::default(), 0);
        for_each(&file, path, |Parsed { message, mut source, origin, imported }| {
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
