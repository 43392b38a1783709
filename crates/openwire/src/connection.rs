//! One connection with one session, driven by its owner.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use lazaret_net::{CLOSE_TIMEOUT, Transport, read_until, read_within};
use tokio::time::timeout;

use crate::schema::*;
use crate::{Error, Field, Object, Server, Thrown};

/// A body of 512 MiB with 16 MiB of properties.
const MAX_FRAME: u32 = 528 << 20;
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const SESSION: i64 = 1;
const BEGIN: i64 = 0;
const COMMIT: i64 = 2;
/// As `last_delivered`: the application saw none of the unacknowledged messages, so their counters stay.
const NONE_DELIVERED: i64 = -1;

#[derive(Debug)]
pub enum Event {
    /// Without a message, it ends a browse.
    Dispatch {
        consumer: i64,
        message: Option<Object>,
    },
    Answer {
        command: i64,
        thrown: Option<Thrown>,
    },
    /// A command that asked for no answer has failed.
    Failure(Thrown),
}

pub struct Connection {
    transport: Transport,
    pub(crate) id: Bytes,
    /// Numbers commands, consumers, transactions and messages alike.
    last_number: i64,
    /// Events that arrived while a call was waiting for its answer.
    held: VecDeque<Event>,
    /// The consumer whose dispatches are dropped as they come.
    unwanted: Option<i64>,
    has_producer: bool,
    pub(crate) server: Server,
}

impl AsMut<Transport> for Connection {
    fn as_mut(&mut self) -> &mut Transport {
        &mut self.transport
    }
}

impl Connection {
    pub(crate) fn start(transport: Transport) -> Self {
        Self {
            transport,
            id: format!("ID:lazaret-{:016x}-1:1", fastrand::u64(..)).into(),
            last_number: 0,
            held: VecDeque::new(),
            unwanted: None,
            has_producer: false,
            server: Server::default(),
        }
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    pub(crate) fn number(&mut self) -> i64 {
        self.last_number += 1;
        self.last_number
    }

    pub(crate) fn connection_id(&self) -> Object {
        Object::new(CONNECTION_ID).with("value", self.id.clone())
    }

    /// `kind` is [`CONSUMER_ID`] or [`PRODUCER_ID`].
    fn member_id(&self, kind: u8, value: i64) -> Object {
        Object::new(kind).with("connection", self.id.clone()).with("session", SESSION).with("value", value)
    }

    pub(crate) fn write(&mut self, object: &Object) {
        let out = &mut self.transport.outbox;
        let start = out.len();
        out.extend([0; 4]);
        object.encode(out);
        let size = (out.len() - start - 4) as u32;
        out[start..start + 4].copy_from_slice(&size.to_be_bytes());
        self.transport.flush_if_full();
    }

    /// Queues a command, and gives its number, by which its answer is known.
    fn send(&mut self, command: Object, wants_answer: bool) -> i64 {
        let number = self.number() & i64::from(i32::MAX);
        self.write(&command.with("command_id", number).with("response_required", wants_answer));
        number
    }

    pub fn flush(&mut self) {
        self.transport.flush();
    }

    pub(crate) async fn call(&mut self, command: Object) -> Result<(), Error> {
        // Cut short, a selector would match other messages.
        if let Some(field) = command.overlong_text() {
            return Err(Error::TooLong(field));
        }
        let number = self.send(command, true);
        self.answer(number).await
    }

    /// Waits for the answer to one command, and keeps other events for later.
    pub async fn answer(&mut self, number: i64) -> Result<(), Error> {
        let is_it = |event| match event {
            Event::Answer { command, thrown } if command == number => Ok(thrown),
            other => Err(other),
        };
        self.pick_out(PATIENCE, is_it).await?.map_or(Ok(()), |thrown| Err(Error::Refused(thrown)))
    }

    /// Waits for the next [`Event::Failure`].
    pub async fn failure(&mut self, patience: Duration) -> Result<Thrown, Error> {
        self.pick_out(
            patience,
            |event| if let Event::Failure(thrown) = event { Ok(thrown) } else { Err(event) },
        )
        .await
    }

    /// The events that `pick` hands back are kept for later.
    async fn pick_out<T>(
        &mut self,
        patience: Duration,
        pick: impl Fn(Event) -> Result<T, Event>,
    ) -> Result<T, Error> {
        let take = |connection: &mut Self| loop {
            match connection.parse()?.map(&pick) {
                Some(Ok(wanted)) => return Ok(Some(wanted)),
                Some(Err(other)) => connection.held.push_back(other),
                None => return Ok(None),
            }
        };
        read_within(patience, self, take).await
    }

    /// Starts the consumer that `info` describes, and gives its number.
    pub async fn consume(&mut self, info: Object) -> Result<i64, Error> {
        let consumer = self.number();
        self.call(info.with("consumer_id", self.member_id(CONSUMER_ID, consumer))).await.map(|()| consumer)
    }

    /// What it holds unacknowledged goes back uncounted.
    pub async fn cancel(&mut self, consumer: i64) -> Result<(), Error> {
        self.held.retain(|event| !matches!(event, Event::Dispatch { consumer: own, .. } if *own == consumer));
        self.unwanted = Some(consumer);
        self.call(
            Object::new(REMOVE)
                .with("object_id", self.member_id(CONSUMER_ID, consumer))
                .with("last_delivered", NONE_DELIVERED),
        )
        .await
    }

    /// Queues `ack`, which names a range of the consumer's messages.
    pub fn acknowledge(&mut self, consumer: i64, ack: Object) {
        self.send(ack.with("consumer_id", self.member_id(CONSUMER_ID, consumer)), false);
    }

    fn transaction_step(&self, transaction: &Object, step: i64) -> Object {
        Object::new(TRANSACTION_INFO)
            .with("connection_id", self.connection_id())
            .with("transaction_id", transaction.clone())
            .with("step", step)
    }

    /// Gives the transaction's id.
    pub fn begin(&mut self) -> Object {
        let transaction = Object::new(TRANSACTION_ID)
            .with("value", self.number())
            .with("connection_id", self.connection_id());
        self.send(self.transaction_step(&transaction, BEGIN), false);
        transaction
    }

    /// Gives the number of a command that does nothing, whose answer shows that the broker has got that far.
    pub fn barrier(&mut self) -> i64 {
        let number = self.send(Object::new(FLUSH), true);
        self.flush();
        number
    }

    /// Gives the number of the command, whose answer says whether it took effect.
    pub fn commit(&mut self, transaction: &Object) -> i64 {
        let number = self.send(self.transaction_step(transaction, COMMIT), true);
        self.flush();
        number
    }

    /// Queues `message` under a fresh id. The broker silently drops a message whose id it has seen.
    ///
    /// It asks for no answer, which would cost a disk sync each. A send that fails makes the commit fail.
    pub fn produce(&mut self, transaction: &Object, message: Object) {
        let producer = self.member_id(PRODUCER_ID, 1);
        if !std::mem::replace(&mut self.has_producer, true) {
            self.send(Object::new(PRODUCER_INFO).with("producer_id", producer.clone()), false);
        }
        let id = Object::new(MESSAGE_ID)
            .with("producer_id", producer.clone())
            .with("sequence", self.last_number + 1);
        self.send(
            message
                .with("producer_id", producer)
                .with("message_id", id)
                .with("transaction_id", transaction.clone()),
            false,
        );
    }

    /// Open transactions are rolled back.
    pub async fn close(&mut self) {
        let goodbye = Object::new(REMOVE)
            .with("object_id", self.connection_id())
            .with("last_delivered", NONE_DELIVERED);
        let farewell = async {
            self.call(goodbye).await?;
            self.send(Object::new(SHUTDOWN), false);
            // The broker hangs up, which is the only answer that a shutdown gets.
            while self.event().await.is_ok() {}
            Ok::<_, Error>(())
        };
        let _ = timeout(CLOSE_TIMEOUT, farewell).await;
        self.transport.hang_up();
    }

    /// Waits for the next event. Dropping the future loses nothing.
    pub async fn event(&mut self) -> Result<Event, Error> {
        read_until(self, Self::buffered_event).await
    }

    pub async fn event_within(&mut self, patience: Duration) -> Result<Event, Error> {
        read_within(patience, self, Self::buffered_event).await
    }

    /// The next event that has already been read from the socket.
    pub fn buffered_event(&mut self) -> Result<Option<Event>, Error> {
        self.held.pop_front().map_or_else(|| self.parse(), |event| Ok(Some(event)))
    }

    /// Whether part of a frame has arrived and the rest is on its way.
    pub fn is_mid_message(&self) -> bool {
        !self.transport.inbox.is_empty()
    }

    pub(crate) fn next_frame(&mut self) -> Result<Option<Bytes>, Error> {
        let inbox = &mut self.transport.inbox;
        let Some(size) = inbox.first_chunk().copied().map(u32::from_be_bytes) else { return Ok(None) };
        if size > MAX_FRAME {
            return Err(Error::TooLarge(size));
        }
        if let Some(missing @ 1..) = (size as usize + 4).checked_sub(inbox.len()) {
            // Room for a large frame is made once, and not by doubling.
            inbox.reserve(if missing > 1 << 20 { missing + (1 << 16) } else { 0 });
            return Ok(None);
        }
        inbox.advance(4);
        Ok(Some(inbox.split_to(size as usize).freeze()))
    }

    pub(crate) fn parse(&mut self) -> Result<Option<Event>, Error> {
        while let Some(frame) = self.next_frame()? {
            if !matches!(
                frame.first(),
                Some(&(DISPATCH | RESPONSE | EXCEPTION_RESPONSE | CONNECTION_ERROR | BROKER_INFO))
            ) {
                continue;
            }
            let mut command = Object::decode(&frame)?;
            let thrown =
                if let Field::Throwable(thrown) = command.take("exception") { Some(*thrown) } else { None };
            let consumer = command.object("consumer_id").map_or(0, |id| id.number("value"));
            return Ok(Some(match command.kind {
                BROKER_INFO => {
                    self.server.name = command.text("name").unwrap_or_default();
                    self.server.id = command.object("broker_id").map(Object::label).unwrap_or_default();
                    continue;
                }
                DISPATCH if self.unwanted == Some(consumer) => continue,
                DISPATCH => Event::Dispatch {
                    consumer,
                    message: if let Field::Object(message) = command.take("message") {
                        Some(Arc::unwrap_or_clone(message))
                    } else {
                        None
                    },
                },
                CONNECTION_ERROR => Event::Failure(thrown.unwrap_or_default()),
                // The answer to a keep-alive.
                _ if command.number("answers") == 0 => continue,
                kind => Event::Answer {
                    command: command.number("answers"),
                    thrown: thrown.or((kind == EXCEPTION_RESPONSE).then(Thrown::default)),
                },
            }));
        }
        Ok(None)
    }
}
