//! A delivery on its way in. Most stream through; those that the guard may have to keep are collected.

use std::mem;
use std::rc::Rc;

use bytes::Bytes;
use lazaret_amqp::frame::MAX_BODY;
use lazaret_amqp::passing::{self, Piece};
use lazaret_amqp::{Content, Properties, Property};
use lazaret_core::{Message, death};
use lazaret_guard::policy::{Blame, Digest, Standing, Ticket};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::{Channel, Rank, Unsettled};
use crate::link::{Link, Parcel};
use crate::removal::Ground;
use crate::source::Source;

/// The fields of `basic.deliver` or `basic.get-ok`.
pub(crate) struct Announcement<'a> {
    pub(crate) consumer: Option<&'a [u8]>,
    pub(crate) tag: u64,
    pub(crate) redelivered: bool,
    pub(crate) exchange: &'a [u8],
    pub(crate) key: &'a [u8],
}

#[derive(Default)]
pub(super) struct Arrival {
    /// Body bytes still to come; `u64::MAX` until the header has.
    missing: u64,
    /// `None` for content that only passes: a return, or a delivery that needs no ack.
    source: Option<Rc<Source>>,
    tag: u64,
    redelivered: bool,
    /// These three keep their memory from one delivery to the next.
    method: Vec<u8>,
    exchange: Vec<u8>,
    key: Vec<u8>,
    /// `None` where it will get no ticket.
    digest: Option<Digest>,
    /// For a body that comes in pieces.
    hasher: Option<Box<Xxh3Default>>,
    collected: Option<Collected>,
}

struct Collected {
    properties: Bytes,
    body: Vec<u8>,
    frame_size: usize,
    quarantine: Option<Ground>,
}

impl Arrival {
    /// Whether the client is, or is about to be, in the middle of a message.
    pub(super) fn is_streaming(&self) -> bool {
        self.missing > 0 && self.collected.is_none()
    }
}

fn replace(kept: &mut Vec<u8>, bytes: &[u8]) {
    kept.clear();
    kept.extend_from_slice(bytes);
}

impl Channel {
    pub(crate) fn on_return(&mut self) {
        (self.arrival.missing, self.arrival.source) = (u64::MAX, None);
    }

    pub(super) fn next_client_tag(&mut self, broker_tag: u64) -> u64 {
        self.last_client_tag += 1;
        self.has_renumbered |= self.last_client_tag != broker_tag;
        self.last_client_tag
    }

    pub(crate) fn on_delivery(&mut self, frame: &[u8], announced: Announcement<'_>, link: &mut Link) {
        let Announcement { consumer, tag, redelivered, exchange, key } = announced;
        let arrival = &mut self.arrival;
        (arrival.missing, arrival.source) = (u64::MAX, self.consumers.origin(consumer));
        if arrival.source.is_none() {
            return passing::write_delivery(&mut link.to_client, frame, self.next_client_tag(tag));
        }
        (arrival.tag, arrival.redelivered) = (tag, redelivered);
        replace(&mut arrival.method, frame);
        replace(&mut arrival.exchange, exchange);
        replace(&mut arrival.key, key);
    }

    pub(crate) fn on_header(&mut self, piece: Piece<'_>, link: &mut Link) {
        let (size, raw) = passing::content_header(piece.payload).unwrap_or_default();
        let is_held_up = !self.lineup.is_empty() || self.is_trial_running(link.now);
        let arrival = &mut self.arrival;
        arrival.missing = size;
        let Some(source) = &arrival.source else { return link.to_client.extend_from_slice(piece.raw) };
        let rules = source.rules(&link.shared);
        let properties = Properties::parse(raw).unwrap_or_default();
        // By the time that a first delivery fails, an unknown queue may have become known.
        arrival.digest = (rules.terms.is_some() || !(rules.is_known || arrival.redelivered)).then(|| {
            let mut digest = source.digest;
            let own = Property::ALL
                .into_iter()
                .filter(|(key, _)| *key != Property::Headers)
                .filter_map(|(key, _)| properties.get(key));
            [&arrival.exchange[..], &arrival.key].into_iter().chain(own).for_each(|part| digest.add(part));
            properties.headers().for_each(|header| digest.add_header(header.name, header.field.data));
            digest
        });
        let rule = rules.quarantine.iter().find(|rule| rule.takes(&arrival.key, &properties));
        let is_needed = rules.terms.is_some_and(|terms| {
            let may_wait = is_held_up || terms.is_last_chance(&Ticket::first(0));
            arrival.redelivered || rule.is_some() || (may_wait && link.has_room())
        });
        if is_needed && size <= MAX_BODY {
            arrival.collected = Some(Collected {
                properties: Bytes::copy_from_slice(raw),
                body: Vec::with_capacity(size as usize),
                frame_size: 0,
                quarantine: rule.map(|rule| Ground::Quarantined(rule.name.clone())),
            });
        } else {
            let broker_tag = arrival.tag;
            let tag = self.next_client_tag(broker_tag);
            passing::write_delivery(&mut link.to_client, &self.arrival.method, tag);
            link.to_client.extend_from_slice(piece.raw);
        }
        if size == 0 {
            self.finish(xxh3_64(&[]), link);
        }
    }

    pub(crate) fn on_body(&mut self, piece: Piece<'_>, link: &mut Link) {
        let arrival = &mut self.arrival;
        match &mut arrival.collected {
            Some(collected) => {
                collected.body.extend_from_slice(piece.payload);
                collected.frame_size = collected.frame_size.max(piece.frame_size);
            }
            None => link.to_client.extend_from_slice(piece.raw),
        }
        // A message is over with the end mark of its last frame, which can come by itself.
        if piece.left == 0 {
            arrival.missing =
                arrival.missing.saturating_sub((piece.frame_size - lazaret_amqp::frame::OVERHEAD) as u64);
        }
        let is_over = arrival.missing == 0;
        if arrival.source.is_none() {
            return;
        }
        let hash = match (arrival.digest, &mut arrival.hasher) {
            (None, _) => 0,
            (_, None) if is_over => xxh3_64(piece.payload),
            (_, hasher) => {
                hasher.get_or_insert_default().update(piece.payload);
                hasher.take_if(|_| is_over).map_or(0, |hasher| hasher.digest())
            }
        };
        if is_over {
            self.finish(hash, link);
        }
    }

    fn finish(&mut self, body_hash: u64, link: &mut Link) {
        let arrival = &mut self.arrival;
        let Some(source) = arrival.source.take() else { return };
        let digest = arrival.digest.map(|mut digest| {
            digest.add(&body_hash.to_le_bytes());
            digest.finish()
        });
        let ticket = digest.filter(|_| !arrival.redelivered).map(Ticket::first);
        let mut message = Unsettled {
            broker_tag: arrival.tag,
            source,
            arrived: link.now,
            ticket,
            parcel: None,
            has_lapsed: false,
        };
        let Some(Collected { properties, body, frame_size, quarantine }) = arrival.collected.take() else {
            return self.keep_handed(self.last_client_tag, message, link);
        };
        let (exchange, routing_key) =
            (mem::take(&mut arrival.exchange).into(), mem::take(&mut arrival.key).into());
        let content = Content { exchange, routing_key, properties, body: body.into() };
        let terms = message.source.rules(&link.shared).terms;
        if let (Some(terms), Some(digest), true) = (terms, digest, arrival.redelivered) {
            let counts = death::counts(&Message::from(content.clone()).view(), true);
            message.ticket = Some(link.shared.ledger.admit(&terms, digest, counts));
        }
        let has_room = link.has_room();
        let would_be_dropped = !has_room && !message.source.has_sound_route(&content);
        message.parcel = Some(Parcel::new(mem::take(&mut arrival.method), content, frame_size, link));
        let Some((terms, ticket)) = terms.zip(message.ticket).filter(|_| !self.is_closing) else {
            return self.hand_over(message, has_room, link);
        };
        // With no room for its content, it could not be saved from the broker's limit after one more failure.
        let unsaveable =
            (would_be_dropped && terms.ends_with_channel(&ticket)).then_some(Ground::BrokersLimit);
        if let Some(ground) =
            quarantine.or(terms.is_exhausted(&ticket).then_some(Ground::Exhausted)).or(unsaveable)
        {
            return self.remove(message, ground, None, link);
        }
        let rank = match ticket.standing {
            Standing::Clear if self.lineup.is_empty() && !self.is_trial_running(link.now) => None,
            _ if message.source.is_get => Some(Rank::Get),
            Standing::Clear => Some(Rank::Ordinary),
            Standing::Suspect => Some(Rank::Suspect),
            Standing::Prime => Some(Rank::Prime),
        };
        match rank.filter(|_| has_room && !message.source.is_cancelled.get()) {
            Some(rank) => self.hold_back(message, rank, terms.pause_on_arrival(&ticket), link),
            None => self.hand_over(message, has_room, link),
        }
    }

    /// Writes a collected message to the client, and keeps the copy if its next return may be its last.
    pub(super) fn hand_over(&mut self, mut message: Unsettled, may_keep: bool, link: &mut Link) {
        let tag = self.next_client_tag(message.broker_tag);
        let case = message.source.rules(&link.shared).terms.zip(message.ticket);
        let is_needed = may_keep && case.is_some_and(|(terms, ticket)| terms.is_last_chance(&ticket));
        message.parcel = message
            .parcel
            .inspect(|parcel| parcel.write(&mut link.to_client, self.id, tag))
            .filter(|_| is_needed);
        self.keep_handed(tag, message, link);
    }

    fn keep_handed(&mut self, tag: u64, mut message: Unsettled, link: &mut Link) {
        if self.is_closing {
            self.lose(&mut message, Blame::Excused, link);
        } else {
            self.handed.insert(tag, message);
        }
    }
}
