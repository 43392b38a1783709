//! The config file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lazaret_core::body::{Decoder, Descriptors};
use lazaret_core::check::Acceptance;
use lazaret_core::class::{Rule, RuleSpec};
use lazaret_core::{Error, Masker, Result};
use serde::{Deserialize, Deserializer};
use xxhash_rust::xxh3::xxh3_64;

use crate::ops::alerts::receiver::{Receiver, ReceiverEntry};
use crate::{files, secrets, time};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    brokers: BTreeMap<String, BrokerEntry>,
    check: Check,
    console: crate::console::Settings,
    receivers: BTreeMap<String, ReceiverEntry>,
    guard: lazaret_proxy::Settings,
    masking: Masking,
    protobuf: Option<Protobuf>,
    replay: ReplaySettings,
    grouping: Vec<RuleSpec>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BrokerEntry {
    /// `None` if it was given as a URL.
    #[serde(skip)]
    pub name: Option<String>,
    pub url: String,
    pub management: Option<String>,
    pub prometheus: Option<String>,
    pub data_dir: Option<PathBuf>,
    #[serde(default)]
    pub capture: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Check {
    accept: Vec<Acceptance>,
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

#[derive(Clone)]
pub struct Config {
    brokers: BTreeMap<String, BrokerEntry>,
    pub receivers: Vec<Receiver>,
    pub guard: lazaret_proxy::Settings,
    pub masker: Masker,
    /// Whether search and conditions see masked values too, so that they cannot be guessed.
    pub masks_search: bool,
    pub console: crate::console::Settings,
    pub decoder: Decoder,
    pub accepted: Vec<Acceptance>,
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

    fn build(mut file: File, folder: &Path) -> Result<Self> {
        let of_brokers = file
            .brokers
            .values_mut()
            .flat_map(|entry| [Some(&mut entry.url), entry.management.as_mut(), entry.prometheus.as_mut()]);
        let of_receivers =
            file.receivers.values_mut().flat_map(|entry| [Some(&mut entry.url), entry.token.as_mut()]);
        let with_secrets = of_brokers.chain(of_receivers).chain([file.console.client_secret()]).flatten();
        for text in with_secrets {
            secrets::fill_in(text, folder)?;
        }
        let descriptors = file.protobuf.map(|Protobuf { descriptor_set, default_type }| {
            let path = folder.join(descriptor_set);
            Descriptors::new(&files::read_bytes(&path)?, default_type.as_deref())
                .map_err(|error| Error::input(format!("{}: {error}", path.display())))
        });
        file.check.accept.iter().try_for_each(Acceptance::validate)?;
        let rules = serde_json::to_vec(&file.grouping).unwrap_or_default();
        let named = |(name, entry): (String, BrokerEntry)| {
            let data_dir = entry.data_dir.as_ref().map(|path| folder.join(path));
            (name.clone(), BrokerEntry { name: Some(name), data_dir, ..entry })
        };
        let receiver = |(name, entry)| Receiver::new(name, entry, folder);
        Ok(Self {
            brokers: file.brokers.into_iter().map(named).collect(),
            receivers: file.receivers.into_iter().map(receiver).collect::<Result<_>>()?,
            guard: file.guard,
            masker: Masker::new(&file.masking.add, &file.masking.remove),
            decoder: Decoder { descriptors: descriptors.transpose()? },
            masks_search: false,
            console: file.console.checked(folder)?,
            accepted: file.check.accept,
            replay: file.replay,
            rules_hash: if file.grouping.is_empty() { 0 } else { (xxh3_64(&rules) >> 1) as i64 },
            rules: file.grouping.into_iter().map(Rule::new).collect::<Result<_>>()?,
        })
    }

    pub fn for_viewers(&self) -> Self {
        Self { masks_search: true, ..self.clone() }
    }

    pub fn brokers(&self) -> impl Iterator<Item = &BrokerEntry> {
        self.brokers.values()
    }

    /// `wanted` is a URL or a name. Without it, the file's only broker is meant.
    pub fn broker(&self, wanted: Option<&str>) -> Result<BrokerEntry> {
        let entry = match wanted {
            Some(url) if url.contains("://") => {
                return Ok(BrokerEntry { url: url.into(), ..BrokerEntry::default() });
            }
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
