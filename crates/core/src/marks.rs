//! Lazaret's own headers. They are strings and lack the `x-` prefix, so that every client passes them on.

use lazaret_amqp::TableBuilder;

use crate::{Uid, View};

/// The letter that this message is a replay of.
pub const ID: &str = "lazaret-id";
/// The queue that it was replayed to.
pub const ORIGIN: &str = "lazaret-origin";
/// How often it has been replayed. The broker's own counts stop rising across publishes.
pub const REPLAYS: &str = "lazaret-replays";
/// The letter that this message was restored from.
pub const RESTORED: &str = "lazaret-restored";
/// The id that an ActiveMQ message had at first. Each send needs a new one.
pub const MESSAGE_ID: &str = "lazaret-message-id";
/// Starts each header that the guard writes on a message that it takes out of a queue.
pub(crate) const GUARD: &str = "lazaret-guard-";
/// The queue that the guard took a message from.
pub const GUARD_ORIGIN: &str = "lazaret-guard-origin";
/// The guard could not rule out that it had made a copy before this one.
pub const GUARD_MAY_REPEAT: &str = "lazaret-guard-may-repeat";
/// The reasons of the letters that the guard has copied.
pub const GUARD_REASONS: [&str; 3] = ["exhausted", "exception", "quarantined"];
pub(crate) const ALL: [&str; 5] = [ID, ORIGIN, REPLAYS, RESTORED, MESSAGE_ID];

pub(crate) fn keep_message_id(view: &View<'_>, headers: &mut TableBuilder) {
    headers.text(MESSAGE_ID, &*view.text(MESSAGE_ID).or_else(|| view.message_id()).unwrap_or_default());
}

pub fn is_own(header: &[u8]) -> bool {
    ALL.iter().any(|own| own.as_bytes() == header) || header.starts_with(GUARD.as_bytes())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EarlierLife {
    pub uid: Uid,
    /// Otherwise it was replayed, and has died again.
    pub restored: bool,
}

impl EarlierLife {
    pub fn of(view: &View<'_>) -> Option<Self> {
        let marked = |header, restored| Some(Self { uid: Uid::parse(&view.text(header)?)?, restored });
        marked(RESTORED, true).or_else(|| marked(ID, false))
    }
}

pub fn replays(view: &View<'_>) -> u64 {
    view.count(REPLAYS).unwrap_or(0)
}
