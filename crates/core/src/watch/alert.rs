use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::{MINUTE, SECOND};
use crate::text::shell_word;
use crate::{Error, Millis};

/// The worst first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    BrokerUnreachable,
    MessagesDestroyed,
    RedeliveryLoop,
    Stalled,
    DeadLetterGrowth,
    ExpirySurge,
    StorePinned,
    BudgetLow,
    OldMessages,
    NewFailureClass,
}

impl Kind {
    pub const ALL: [Self; 10] = [
        Self::BrokerUnreachable,
        Self::MessagesDestroyed,
        Self::RedeliveryLoop,
        Self::Stalled,
        Self::DeadLetterGrowth,
        Self::ExpirySurge,
        Self::StorePinned,
        Self::BudgetLow,
        Self::OldMessages,
        Self::NewFailureClass,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::BrokerUnreachable => "broker-unreachable",
            Self::MessagesDestroyed => "messages-destroyed",
            Self::RedeliveryLoop => "redelivery-loop",
            Self::Stalled => "stalled",
            Self::DeadLetterGrowth => "dead-letter-growth",
            Self::ExpirySurge => "expiry-surge",
            Self::StorePinned => "store-pinned",
            Self::BudgetLow => "budget-low",
            Self::OldMessages => "old-messages",
            Self::NewFailureClass => "new-failure-class",
        }
    }

    pub fn severity(self) -> &'static str {
        if self <= Self::DeadLetterGrowth { "critical" } else { "warning" }
    }

    /// How long a finding must stand before it fires.
    pub(super) fn hold(self) -> Millis {
        match self {
            // Longer than a broker takes to restart.
            Self::BrokerUnreachable => 45 * SECOND,
            // A source's traffic can be reported later than its dead letters.
            Self::DeadLetterGrowth | Self::ExpirySurge => 10 * SECOND,
            // Longer than KahaDB's clean-up interval.
            Self::StorePinned => 40 * SECOND,
            // A replayed letter passes the head of the queue with its old timestamp.
            Self::OldMessages => MINUTE,
            _ => 0,
        }
    }

    /// How long it must be gone before it is resolved. After a gap, a detector needs longer to find it again.
    pub(super) fn linger(self, is_after_gap: bool) -> Millis {
        match self {
            Self::BrokerUnreachable | Self::RedeliveryLoop | Self::NewFailureClass => 0,
            Self::DeadLetterGrowth | Self::ExpirySurge if is_after_gap => 6 * MINUTE,
            Self::DeadLetterGrowth | Self::ExpirySurge | Self::MessagesDestroyed => MINUTE,
            _ if is_after_gap => 30 * SECOND,
            _ => 10 * SECOND,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim().to_ascii_lowercase().replace(['_', ' '], "-");
        let known = Self::ALL.into_iter().find(|kind| kind.name() == name);
        known.ok_or_else(|| Error::input(format!("the alerts are {}", Self::ALL.map(Self::name).join(", "))))
    }
}

/// At most one alert fires for each.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub kind: Kind,
    /// `None` for the broker as a whole.
    pub queue: Option<Arc<str>>,
    /// Of `new-failure-class`.
    pub class: Option<String>,
}

impl Key {
    pub fn on(kind: Kind, queue: &Arc<str>) -> Self {
        Self { kind, queue: Some(queue.clone()), class: None }
    }

    pub fn broker(kind: Kind) -> Self {
        Self { kind, queue: None, class: None }
    }
}

/// What is wrong now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub key: Key,
    /// When it began, as far as was seen.
    pub since: Millis,
    pub summary: String,
    /// A shell command.
    pub next: String,
}

impl Finding {
    pub(super) fn on(kind: Kind, queue: &Arc<str>, since: Millis, summary: String) -> Self {
        let command = match kind {
            Kind::StorePinned => "capture",
            Kind::BudgetLow => "protect",
            _ => "diagnose",
        };
        let dashes = if queue.starts_with('-') { "-- " } else { "" };
        let next = format!("lazaret {command} {dashes}{}", shell_word(queue));
        Self { key: Key::on(kind, queue), since, summary, next }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Alert {
    /// As it was when the alert fired.
    pub finding: Finding,
    pub fired_at: Millis,
    pub resolved_at: Option<Millis>,
}

impl Alert {
    pub fn state(&self) -> &'static str {
        if self.resolved_at.is_some() { "resolved" } else { "firing" }
    }
}

/// Keeps alerts from being delivered. A part that is `None` matches all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Silence {
    pub kind: Option<Kind>,
    /// A watched broker's key.
    pub broker: Option<String>,
    pub queue: Option<String>,
    pub until: Millis,
    pub reason: String,
}

impl Silence {
    pub fn covers(&self, broker: &str, key: &Key, at: Millis) -> bool {
        at < self.until
            && self.kind.is_none_or(|kind| kind == key.kind)
            && self.broker.as_deref().is_none_or(|own| own == broker)
            && self.queue.as_deref().is_none_or(|own| Some(own) == key.queue.as_deref())
    }
}
