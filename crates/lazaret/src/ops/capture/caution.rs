//! What a broken read held is read again with a smaller window, so that a bad message keeps no others back.

use std::fmt;

/// Most breaks are the broker's or the network's, and a message that is read alone costs three syncs.
const NARROW_WINDOW: u64 = 64;

#[derive(Default)]
pub(super) struct Caution {
    messages_left: u64,
    window: u64,
}

impl Caution {
    pub(super) fn after_break(window: u64) -> Self {
        Self { messages_left: window, window: if window > NARROW_WINDOW { NARROW_WINDOW } else { 1 } }
    }

    /// How many messages the next round may take.
    pub(super) fn most(&self) -> u64 {
        if self.messages_left > 0 { self.messages_left } else { u64::MAX }
    }

    /// How many of them it may hold at once.
    pub(super) fn window(&self) -> u64 {
        if self.messages_left > 0 { self.window } else { u64::MAX }
    }

    pub(super) fn note_stored(&mut self, messages: u64) {
        self.messages_left = self.messages_left.saturating_sub(messages);
    }
}

impl fmt::Display for Caution {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.window {
            1 => write!(out, "one message at a time"),
            window => write!(out, "{window} messages at a time"),
        }
    }
}
