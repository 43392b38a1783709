//! One client's connection, as bytes in and bytes out.

mod draining;
mod from_broker;
mod from_client;
mod login;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use lazaret_amqp::frame::{HEARTBEAT, MAX_FRAME};
use lazaret_amqp::passing::Scanner;
pub(crate) use login::Gate;
use tokio::sync::mpsc;

use crate::channel::{Channel, Loss};
use crate::link::{Event, Link};
use crate::shared::Shared;
use crate::source::Client;

/// The largest method that a client may send before it has logged in.
const LARGEST_GREETING: usize = 64 << 10;
const TICK: Duration = Duration::from_secs(1);
/// A client's close waits this long for the messages that are being parked.
const CLOSING_PATIENCE: Duration = Duration::from_secs(20);
/// After a drain's deadline, for the client's answer to the close.
const FAREWELLS: Duration = Duration::from_secs(3);
/// Beyond these the guard stops reading, from the broker and from the client.
const MOST_UNSETTLED: usize = 1_000_000;
const MOST_UNREAD_ANSWERS: usize = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    LoggingIn,
    /// The client has named its vhost, and the broker has not answered yet.
    Opening,
    Open,
    /// The guard has told the client that it is shutting down. What the client sent before still passes.
    Dismissed,
    /// One side has closed, and the rest only passes.
    Closing,
    /// The guard has said goodbye to the broker in the client's place.
    Parted,
}

/// What has been read from one side and not yet dealt with.
#[derive(Default)]
struct Inlet {
    scanner: Scanner,
    waiting: Vec<u8>,
    /// Nothing more is taken from this side.
    is_over: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Client,
    Broker,
}

pub(crate) struct Session {
    pub(crate) link: Link,
    gate: Gate,
    phase: Phase,
    vhost: String,
    from_client: Inlet,
    from_broker: Inlet,
    channels: HashMap<u16, Box<Channel>>,
    /// The channels on which the guard has something left to do.
    busy: BTreeSet<u16>,
    /// Since when the client's next method has been waiting, for a topology or for removals.
    paused_since: Option<Instant>,
    next_tick: Option<Instant>,
    drain_by: Option<Instant>,
    /// When the first side hung up.
    ended_at: Option<Instant>,
    /// As agreed with the broker. Zero is none.
    heartbeat: Duration,
    client_heard_at: Instant,
    is_saturated: bool,
    consumers_named: u64,
}

impl Session {
    pub(crate) fn new(
        shared: Arc<Shared>,
        events: mpsc::UnboundedSender<Event>,
        address: String,
        gate: Gate,
    ) -> Self {
        let link = Link {
            shared,
            events,
            client: Client { address, ..Client::default() },
            now: Instant::now(),
            to_client: Vec::new(),
            to_broker: Vec::new(),
            may_write_client: true,
            may_write_broker: true,
            is_waiting_for_gap: false,
            is_draining: false,
            removals_begun: 0,
            removals_running: 0,
            unread_answers: 0,
            kept_bytes: Default::default(),
        };
        Self {
            link,
            gate,
            phase: Phase::LoggingIn,
            vhost: String::new(),
            from_client: Inlet::default(),
            from_broker: Inlet::default(),
            channels: HashMap::default(),
            busy: BTreeSet::new(),
            paused_since: None,
            next_tick: None,
            drain_by: None,
            ended_at: None,
            heartbeat: Duration::ZERO,
            client_heard_at: Instant::now(),
            is_saturated: false,
            consumers_named: 0,
        }
    }

    fn inlet(&mut self, side: Side) -> &mut Inlet {
        match side {
            Side::Client => &mut self.from_client,
            Side::Broker => &mut self.from_broker,
        }
    }

    /// A side is read only when the other has taken all from before, so TCP is the back-pressure.
    pub(crate) fn wants(&self, side: Side) -> bool {
        let link = &self.link;
        match side {
            Side::Client => {
                link.to_broker.is_empty()
                    && self.paused_since.is_none()
                    && link.unread_answers < MOST_UNREAD_ANSWERS
            }
            Side::Broker => {
                link.to_client.is_empty()
                    && !self.is_saturated
                    && (link.has_room() || link.removals_running == 0)
            }
        }
    }

    /// Whether all that is meant for `side` is in its buffer.
    pub(crate) fn is_done_with(&self, side: Side) -> bool {
        match side {
            Side::Client => self.from_broker.is_over,
            Side::Broker => {
                self.from_client.is_over && (self.busy.is_empty() || self.is_out_of_patience(self.ended_at))
            }
        }
    }

    fn is_dismissed(&self) -> bool {
        matches!(self.phase, Phase::Dismissed | Phase::Parted)
    }

    fn is_out_of_patience(&self, since: Option<Instant>) -> bool {
        since.is_some_and(|since| self.link.now - since >= CLOSING_PATIENCE)
    }

    /// Whether to stop waiting for either side to hang up.
    pub(crate) fn is_overdue(&self) -> bool {
        let is_drain_over = self.drain_by.is_some_and(|deadline| self.link.now >= deadline + FAREWELLS);
        (is_drain_over && self.link.removals_running == 0)
            || self.ended_at.is_some_and(|since| self.link.now - since >= CLOSING_PATIENCE + 5 * TICK)
    }

    pub(crate) fn feed(&mut self, side: Side, bytes: &[u8]) {
        if self.inlet(side).is_over {
            return;
        }
        if side == Side::Client {
            self.client_heard_at = self.link.now;
        }
        let mut waiting = std::mem::take(&mut self.inlet(side).waiting);
        if waiting.is_empty() {
            let used = self.scan(side, bytes);
            waiting = bytes[used..].to_vec();
        } else {
            waiting.extend_from_slice(bytes);
            let used = self.scan(side, &waiting);
            if used > 0 {
                waiting = waiting[used..].to_vec();
            }
        }
        self.inlet(side).waiting = waiting;
    }

    /// Gives the number of bytes that it has dealt with.
    fn scan(&mut self, side: Side, bytes: &[u8]) -> usize {
        let mut used = 0;
        while !self.inlet(side).is_over {
            let is_stranger = side == Side::Client && matches!(self.phase, Phase::LoggingIn | Phase::Opening);
            let most = if is_stranger { LARGEST_GREETING } else { MAX_FRAME };
            let piece = match self.inlet(side).scanner.peek(&bytes[used..], most) {
                Ok(Some(piece)) => piece,
                Ok(None) => return used,
                Err(error) => {
                    self.link.shared.tell(format!(
                        "Warning: ended the connection of {}: {error}.",
                        self.link.client.address
                    ));
                    self.end(side);
                    break;
                }
            };
            match side {
                Side::Client if !self.take_from_client(piece) => return used,
                Side::Client => self.link.may_write_broker = piece.left == 0,
                Side::Broker => {
                    self.take_from_broker(piece);
                    self.link.may_write_client = piece.left == 0 && !self.is_dismissed();
                }
            }
            self.inlet(side).scanner.pass(piece);
            used += piece.raw.len();
            if self.link.is_waiting_for_gap && piece.left == 0 {
                self.attend_channels();
            }
        }
        bytes.len()
    }

    /// Lets `act` work on a channel, if it is open.
    fn on_channel<T>(&mut self, id: u16, act: impl FnOnce(&mut Channel, &mut Link) -> T) -> Option<T> {
        let channel = self.channels.get_mut(&id)?;
        let answer = act(channel, &mut self.link);
        if channel.is_busy() {
            self.busy.insert(id);
        }
        Some(answer)
    }

    fn attend_channels(&mut self) -> Option<Instant> {
        let (link, mut next) = (&mut self.link, None);
        link.is_waiting_for_gap = false;
        self.busy.retain(|id| {
            self.channels.get_mut(id).is_some_and(|channel| {
                next = next.into_iter().chain(channel.attend(link)).min();
                channel.is_busy()
            })
        });
        next
    }

    fn abandon_all(&mut self, loss: Loss) {
        let suspects: Vec<_> = self.channels.iter().map(|(id, channel)| (*id, channel.suspects())).collect();
        let involved = suspects.iter().filter(|(_, (count, _))| *count > 0).count();
        let trials = suspects.iter().filter(|(_, (_, is_on_trial))| *is_on_trial).count();
        for (id, (_, is_on_trial)) in suspects {
            let loss = match loss {
                Loss::Crash { .. } => {
                    Loss::Crash { is_only_suspect: involved == 1 || (is_on_trial && trials == 1) }
                }
                other => other,
            };
            self.on_channel(id, |channel, link| channel.abandon(loss, link));
        }
    }

    /// The broker has ended the connection, or is about to. Removals that have begun go on by themselves.
    fn lose_broker(&mut self) {
        self.abandon_all(Loss::Shutdown);
        self.channels.values_mut().for_each(|channel| channel.forget_debts());
    }

    /// As when a handler blocks the thread that sends heartbeats. The broker then hangs up without a word.
    fn has_client_fallen_silent(&self) -> bool {
        self.phase == Phase::Open
            && !self.heartbeat.is_zero()
            && self.wants(Side::Client)
            && self.link.now - self.client_heard_at > self.heartbeat * 3 / 2
    }

    /// `side` has hung up, or is to be treated so.
    pub(crate) fn end(&mut self, side: Side) {
        if std::mem::replace(&mut self.inlet(side).is_over, true) {
            return;
        }
        self.ended_at.get_or_insert(self.link.now);
        match side {
            Side::Client => {
                self.paused_since = None;
                self.abandon_all(Loss::Crash { is_only_suspect: false });
                // The gap that the guard's own methods need will never come.
                let is_cut_short = |channel: &Channel| !self.link.may_write_broker || channel.is_publishing();
                self.channels
                    .values_mut()
                    .filter(|channel| is_cut_short(channel))
                    .for_each(|channel| channel.forget_debts());
            }
            Side::Broker => {
                if self.has_client_fallen_silent() {
                    self.abandon_all(Loss::Crash { is_only_suspect: false });
                }
                self.lose_broker();
                self.phase = Phase::Closing;
            }
        }
    }

    pub(crate) fn on_event(&mut self, event: Event) {
        match event {
            Event::Removal { channel, tag, id, outcome } => {
                self.link.removals_running -= 1;
                self.on_channel(channel, |channel, link| channel.end_removal(tag, id, outcome, link));
            }
            Event::Survey => {}
            Event::Drain(deadline) => (self.drain_by, self.link.is_draining) = (Some(deadline), true),
        }
    }

    /// Does what is due, and gives the time at which to call it again.
    pub(crate) fn attend(&mut self) -> Option<Instant> {
        let now = self.link.now;
        if self.link.to_client.is_empty() {
            self.link.unread_answers = 0;
        }
        if self.paused_since.is_some() {
            self.attend_channels();
            self.feed(Side::Client, &[]);
        }
        if self.next_tick.is_some_and(|tick| tick <= now) {
            self.tick();
        }
        if let Some(deadline) = self.drain_by {
            self.drain(deadline);
        }
        let next = self.attend_channels();
        // A connection that has nothing in hand needs no clock.
        if self.next_tick.is_none() {
            let is_waiting = self.paused_since.or(self.drain_by).or(self.ended_at).is_some();
            let needs_clock = is_waiting || self.channels.values().any(|channel| channel.unsettled() > 0);
            self.next_tick = needs_clock.then(|| now + TICK);
        }
        next.into_iter().chain(self.next_tick).min()
    }

    fn tick(&mut self) {
        self.next_tick = None;
        self.channels.values_mut().for_each(|channel| channel.report_holds(&self.link));
        self.is_saturated =
            self.channels.values().map(|channel| channel.unsettled()).sum::<usize>() > MOST_UNSETTLED;
        // The client's own heartbeats wait behind its method.
        if self.paused_since.is_some() && self.phase == Phase::Open && self.link.to_broker.is_empty() {
            self.link.to_broker.extend_from_slice(HEARTBEAT);
        }
    }
}
