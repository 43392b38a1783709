//! Reads off one connection's bytes what is happening to which order. No I/O.

use std::collections::BTreeMap;

use bytes::{Buf, BytesMut};
use lazaret_amqp::frame::{Frame, Kind};
use lazaret_amqp::passing::Method;
use lazaret_lab::relay::Direction;
use lazaret_openwire::{Object, schema};

use super::order::Order;

const COMMIT_STEP: i64 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sight {
    Delivered(Order),
    /// The client has told the broker to forget it.
    Acknowledged(Order),
    Published(Order),
    /// The broker has answered its publish.
    Answered(Order),
    /// A commit on its way to PostgreSQL, or the answer to one.
    Commit,
}

enum Protocol {
    Amqp(Amqp),
    OpenWire(OpenWire),
    Other,
}

#[derive(Default)]
pub(super) struct Tap {
    protocol: Option<Protocol>,
    /// For each direction.
    unread: [BytesMut; 2],
}

impl Tap {
    pub(super) fn feed(&mut self, direction: Direction, bytes: &[u8]) -> Vec<Sight> {
        let unread = &mut self.unread[direction as usize];
        unread.extend_from_slice(bytes);
        let protocol = self.protocol.get_or_insert_with(|| match bytes {
            [b'A', b'M', b'Q', b'P', ..] => {
                unread.advance(lazaret_amqp::frame::PROTOCOL_HEADER.len());
                Protocol::Amqp(Amqp::default())
            }
            [_, _, _, _, schema::WIRE_FORMAT, ..] => Protocol::OpenWire(OpenWire::default()),
            _ => Protocol::Other,
        });
        let mut sights = Vec::new();
        match protocol {
            Protocol::Amqp(amqp) => {
                while let Some(frame) = Frame::split_from(unread).unwrap() {
                    amqp.read(direction, &frame, &mut sights);
                }
            }
            Protocol::OpenWire(openwire) => {
                while let Some(size) = unread.first_chunk().map(|size| u32::from_be_bytes(*size) as usize + 4)
                    && size <= unread.len()
                {
                    if let Ok(command) = Object::decode(&unread.split_to(size).freeze().slice(4..)) {
                        openwire.read(&command, &mut sights);
                    }
                }
            }
            Protocol::Other => {
                sights.extend(
                    unread.split().windows(7).any(|word| word == b"COMMIT\0").then_some(Sight::Commit),
                );
            }
        }
        sights
    }
}

/// Messages that go one way on one channel.
#[derive(Default)]
struct Flow {
    last_tag: u64,
    awaits_body: bool,
    unanswered: BTreeMap<u64, Order>,
}

#[derive(Default)]
struct Amqp(BTreeMap<u16, [Flow; 2]>);

impl Amqp {
    fn read(&mut self, direction: Direction, frame: &Frame, sights: &mut Vec<Sight>) {
        let [published, delivered] = self.0.entry(frame.channel).or_default();
        let (own, opposite) = match direction {
            Direction::ToServer => (published, delivered),
            Direction::ToClient => (delivered, published),
        };
        let is_clients = direction == Direction::ToServer;
        if frame.kind == Kind::Body && std::mem::take(&mut own.awaits_body) {
            let order = Order::in_body(&frame.payload).unwrap();
            own.unanswered.insert(own.last_tag, order);
            sights.push(if is_clients { Sight::Published(order) } else { Sight::Delivered(order) });
        }
        match (frame.kind == Kind::Method).then(|| Method::parse(&frame.payload).unwrap()) {
            Some(Method::OpenChannel) => _ = self.0.remove(&frame.channel),
            Some(Method::Publish | Method::Deliver { .. }) => {
                (own.last_tag, own.awaits_body) = (own.last_tag + 1, true)
            }
            Some(Method::Settle { answer, tag, multiple }) => {
                for (_, order) in
                    opposite.unanswered.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true)
                {
                    match is_clients {
                        true => sights.extend((!answer.requeues()).then_some(Sight::Acknowledged(order))),
                        false => sights.push(Sight::Answered(order)),
                    }
                }
            }
            _ => {}
        }
    }
}

#[derive(Default)]
struct OpenWire {
    /// For each consumer, with their message ids.
    dispatched: BTreeMap<String, Vec<(String, Order)>>,
    uncommitted: Vec<Order>,
    /// By the number of the commit.
    unanswered: BTreeMap<i64, Vec<Order>>,
}

impl OpenWire {
    fn read(&mut self, command: &Object, sights: &mut Vec<Sight>) {
        let label = |object: &Object, name| object.object(name).map(Object::label).unwrap_or_default();
        let order_in = |message: &Object| Order::in_body(message.bytes("content")?);
        match command.kind {
            schema::DISPATCH => {
                let Some((message, order)) =
                    command.object("message").and_then(|message| Some((message, order_in(message)?)))
                else {
                    return;
                };
                self.dispatched
                    .entry(label(command, "consumer_id"))
                    .or_default()
                    .push((label(message, "message_id"), order));
                sights.push(Sight::Delivered(order));
            }
            schema::ACK => {
                let held = self.dispatched.entry(label(command, "consumer_id")).or_default();
                let count =
                    held.iter().position(|(id, _)| *id == label(command, "last")).map_or(0, |last| last + 1);
                sights.extend(held.drain(..count).map(|(_, order)| Sight::Acknowledged(order)));
            }
            schema::TRANSACTION_INFO if command.number("step") == COMMIT_STEP => {
                self.unanswered.insert(command.number("command_id"), std::mem::take(&mut self.uncommitted));
            }
            schema::RESPONSE | schema::EXCEPTION_RESPONSE => {
                let answered = self.unanswered.remove(&command.number("answers")).unwrap_or_default();
                sights.extend(answered.into_iter().map(Sight::Answered));
            }
            kind if schema::is_message(kind) => {
                self.uncommitted.extend(order_in(command));
                sights.extend(order_in(command).map(Sight::Published));
            }
            _ => {}
        }
    }
}
