//! What the channels of one connection share.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use lazaret_amqp::{Content, frame, passing};
use tokio::sync::mpsc;

use crate::removal::Outcome;
use crate::shared::Shared;
use crate::source::Client;

/// The bytes of messages that one connection may have waiting here. One message may exceed it.
const ROOM: usize = 64 << 20;
/// What a kept message costs beyond its bytes.
const BOOKKEEPING: usize = 512;

/// News for a connection from outside its sockets.
pub(crate) enum Event {
    Removal {
        channel: u16,
        tag: u64,
        id: u64,
        outcome: Outcome,
    },
    /// A topology has been read.
    Survey,
    /// With the time by which it must be over.
    Drain(Instant),
}

pub(crate) struct Link {
    pub(crate) shared: Arc<Shared>,
    pub(crate) events: mpsc::UnboundedSender<Event>,
    pub(crate) client: Client,
    pub(crate) now: Instant,
    pub(crate) to_client: Vec<u8>,
    pub(crate) to_broker: Vec<u8>,
    /// While a frame is passing in pieces, the guard can put nothing of its own into that stream.
    pub(crate) may_write_client: bool,
    pub(crate) may_write_broker: bool,
    /// Some channel had to wait for the end of a frame or a message.
    pub(crate) is_waiting_for_gap: bool,
    pub(crate) is_draining: bool,
    pub(crate) removals_begun: u64,
    pub(crate) removals_running: usize,
    /// Answers that the guard gave in place of the broker, since the client last had read all.
    pub(crate) unread_answers: usize,
    pub(crate) kept_bytes: Rc<Cell<usize>>,
}

impl Link {
    pub(crate) fn has_room(&self) -> bool {
        self.kept_bytes.get() <= ROOM
    }
}

/// A whole delivery, kept in memory.
pub(crate) struct Parcel {
    /// The frame that announced it.
    pub(crate) method: Vec<u8>,
    pub(crate) content: Content,
    /// The largest body frame that it came in.
    pub(crate) frame_size: usize,
    kept_bytes: Rc<Cell<usize>>,
}

impl Parcel {
    pub(crate) fn new(method: Vec<u8>, content: Content, frame_size: usize, link: &Link) -> Box<Self> {
        let parcel = Self { method, content, frame_size, kept_bytes: link.kept_bytes.clone() };
        link.kept_bytes.update(|bytes| bytes + parcel.size());
        parcel.into()
    }

    fn size(&self) -> usize {
        self.content.properties.len() + self.content.body.len() + BOOKKEEPING
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>, channel: u16, tag: u64) {
        passing::write_delivery(out, &self.method, tag);
        let frame_max = self.frame_size.max(frame::OVERHEAD + 1);
        // Nothing in it can fail.
        let _ = frame::write_content(out, channel, frame_max, &self.content.properties, &self.content.body);
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        self.kept_bytes.update(|bytes| bytes - self.size());
    }
}
