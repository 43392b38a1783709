use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Error, Message};

/// Since the Unix epoch.
pub type Millis = i64;

pub fn now() -> Millis {
    jiff::Timestamp::now().as_millisecond()
}

/// A letter's number in its vault, written `L42`. Numbers rise with arrival and are never reused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LetterId(pub i64);

impl fmt::Display for LetterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "L{}", self.0)
    }
}

impl LetterId {
    pub fn parse(text: &str) -> Option<Self> {
        text.strip_prefix(['L', 'l'])?.parse().ok().map(Self)
    }
}

impl Serialize for LetterId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Names a letter across vaults: a random number and its id in the vault that first took it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Uid {
    pub nonce: u64,
    pub first_id: LetterId,
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:016x}", self.first_id, self.nonce)
    }
}

impl Uid {
    pub fn parse(text: &str) -> Option<Self> {
        let (id, nonce) = text.split_once('-')?;
        Some(Self { nonce: u64::from_str_radix(nonce, 16).ok()?, first_id: LetterId::parse(id)? })
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Captured,
    /// It may also be on the broker, or in the vault a second time.
    InDoubt,
    Replayed,
    Restored,
    Archived,
}

impl State {
    pub const ALL: [Self; 5] =
        [Self::Captured, Self::InDoubt, Self::Replayed, Self::Restored, Self::Archived];
    /// The vault may hold the only copy of these.
    pub const UNDECIDED: [Self; 2] = [Self::Captured, Self::InDoubt];

    pub fn name(self) -> &'static str {
        match self {
            Self::Captured => "captured",
            Self::InDoubt => "in_doubt",
            Self::Replayed => "replayed",
            Self::Restored => "restored",
            Self::Archived => "archived",
        }
    }
}

impl FromStr for State {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim().to_ascii_lowercase().replace(['-', ' '], "_");
        let known = Self::ALL.into_iter().find(|state| state.name() == name);
        known.ok_or_else(|| Error::input(format!("the states are {}", Self::ALL.map(Self::name).join(", "))))
    }
}

/// The queue that letters were captured from. Imported letters may leave any part empty.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    /// The name that the broker or cluster gives itself.
    pub broker: String,
    /// Host and port.
    pub address: String,
    pub vhost: String,
    pub queue: String,
}

/// The broker, without the queue.
impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { broker, address, vhost, .. } = self;
        if vhost.is_empty() {
            write!(f, "the broker at {address}")
        } else {
            write!(f, "vhost {vhost} of {broker} at {address}")
        }
    }
}

impl Source {
    /// A container's broker changes its name and a tunnel changes its address, so either may match.
    pub fn is_on(&self, other: &Source) -> bool {
        self.broker.is_empty()
            || (self.vhost == other.vhost && (self.broker == other.broker || self.address == other.address))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Letter {
    pub id: LetterId,
    pub uid: Uid,
    pub state: State,
    pub class: Arc<str>,
    pub source: Arc<Source>,
    pub origin: Option<Arc<str>>,
    pub reason: Arc<str>,
    pub captured_at: Millis,
    /// When it was captured, if the message does not say.
    pub died_at: Millis,
    /// 0 is the message as it was delivered.
    pub revision: u32,
    /// At that revision.
    pub message: Message,
}
