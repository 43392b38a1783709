//! The config file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lazaret_core::body::{Decoder, Descriptors};
use lazaret_core::class::{Rule, RuleSpec};
use lazaret_core::{Error, Masker, Result};
use serde::{Deserialize, Deserializer};
use xxhash_rust::xxh3::xxh3_64;

use crate::{files, time};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    brokers: BTreeMap<String, BrokerEntry>,
    guard: lazaret_proxy::Settings,
    masking: Masking,
    protobuf: Option<Protobuf>,
    replay: ReplaySettings,
    grouping: Vec<RuleSpec>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BrokerEntry {
    pub url: String,
    pub management: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Masking {
    add: Vec<String>,
    remove: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Protobuf {
    descriptor_set: PathBuf,
    default_type: Option<String>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ReplaySettings {
    pub max_replays: u64,
    /// Five seconds for the broker's statistics to catch up, and five for a client's own retries.
    #[serde(deserialize_with = "duration")]
    pub settle: Duration,
}

impl Default for ReplaySettings {
    fn default() -> Self {
        Self { max_replays: 3, settle: Duration::from_secs(10) }
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = match toml::Value::deserialize(deserializer)? {
        toml::Value::String(text) => text,
        _ => String::new(),
    };
    time::parse_duration(&text).map_err(serde::de::Error::custom)
}

pub struct Config {
    brokers: BTreeMap<String, BrokerEntry>,
    pub guard: lazaret_proxy::Settings,
    pub masker: Masker,
    pub decoder: Decoder,
    pub replay: ReplaySettings,
    pub rules: Vec<Rule>,
    /// 0 if there are none.
    pub rules_hash: i64,
}

impl Config {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Self::build(File::default(), Path::new("")) };
        let text = files::read_text(path)?;
        // The parser's own message quotes the line, which may hold a password.
        let file = toml::from_str(&text).map_err(|cause| {
            let line = cause
                .span()
                .map_or(1, |span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1);
            Error::input(format!("{}, line {line}: {}", path.display(), cause.message().replace('\n', "; ")))
        })?;
        Self::build(file, path.parent().unwrap_or(path))
            .map_err(|error| Error::input(format!("{}: {error}", path.display())))
    }

    fn build(file: File, folder: &Path) -> Result<Self> {
        let descriptors = file.protobuf.map(|Protobuf { descriptor_set, default_type }| {
            let path = folder.join(descriptor_set);
            Descriptors::new(&files::read_bytes(&path)?, default_type.as_deref())
                .map_err(|error| Error::input(format!("{}: {error}", path.display())))
        });
        let rules = serde_json::to_vec(&file.grouping).unwrap_or_default();
        Ok(Self {
            brokers: file.brokers,
            guard: file.guard,
            masker: Masker::new(&file.masking.add, &file.masking.remove),
            decoder: Decoder { descriptors: descriptors.transpose()? },
            replay: file.replay,
            rules_hash: if file.grouping.is_empty() { 0 } else { (xxh3_64(&rules) >> 1) as i64 },
            rules: file.grouping.into_iter().map(Rule::new).collect::<Result<_>>()?,
        })
    }

    /// `wanted` is a URL or a name. Without it, the file's only broker is meant.
    pub fn broker(&self, wanted: Option<&str>) -> Result<BrokerEntry> {
        let entry = match wanted {
            Some(url) if url.contains("://") => return Ok(BrokerEntry { url: url.into(), management: None }),
            Some(name) => self.brokers.get(name.trim()),
            None => self.brokers.values().next().filter(|_| self.brokers.len() == 1),
        };
        entry.cloned().ok_or_else(|| {
            let names = self.brokers.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            let or_name = if names.is_empty() { names } else { format!(", or one of these names: {names}") };
            let problem = if wanted.is_some() {
                "the broker is neither a URL nor a name in the config file"
            } else {
                "no broker is given"
            };
            Error::input(format!(
                "{problem}; set --broker or LAZARET_BROKER to amqp://user:password@host:5672/vhost{or_name}"
            ))
        })
    }
}
