//! One connection with one session, driven by its owner.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::{Buf, Bytes};
use lazaret_net::{Error as Net, Node, Transport};
use tokio::time::timeout;

use crate::java::{self, Input};
use crate::primitive::{self, Builder, Primitive};
use crate::schema::*;
use crate::{Endpoint, Error, Field, Malformed, Object, Thrown};

const VERSION: i64 = 12;
const MAGIC: i64 = i64::from_be_bytes(*b"ActiveMQ");
/// A body of 512 MiB with 16 MiB of properties.
const MAX_FRAME: u32 = 528 << 20;
/// It asks for an answer, so that a broker which sends no keep-alives of its own is still heard from.
const PING: &[u8] = &[0, 0, 0, 6, KEEP_ALIVE, 0, 0, 0, 0, 1];
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(60);
/// The broker drops a silent client within two of these, and only then can another take its place.
const SILENCE_MILLIS: i64 = 12_000;
const LOGIN_TRIES: u32 = 3;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const SESSION: i64 = 1;
const BEGIN: i64 = 0;
const COMMIT: i64 = 2;
/// As `last_delivered`: the application saw none of the unacknowledged messages, so their counters stay.
const NONE_DELIVERED: i64 = -1;

/// What the broker said of itself.
#[derive(Debug, Clone, Default)]
pub struct Server {
    pub version: String,
    pub name: String,
    pub id: String,
    pub max_frame: u64,
}

#[derive(Debug)]
pub enum Event {
    /// Without a message, it ends a browse.
    Dispatch {
        consumer: i64,
        message: Option<Box<Object>>,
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
    id: Bytes,
    /// Numbers commands, consumers, transactions and messages alike.
    last_number: i64,
    /// Events that arrived while a call was waiting for its answer.
    held: VecDeque<Event>,
    /// The consumer whose dispatches are dropped as they come.
    unwanted: Option<i64>,
    has_producer: bool,
    server: Server,
}

impl Connection {
    /// Connects to the first node that can be reached. The broker admits each `client_id` once.
    pub async fn open(endpoint: &Endpoint, client_id: Option<&str>) -> Result<Self, Error> {
        let mut failures = Vec::new();
        for node in &endpoint.nodes {
            let attempts = async {
                // A broker that refuses a login very early can hang up before it has said why.
                for _ in 1..LOGIN_TRIES {
                    match Self::log_in(endpoint, node, client_id).await {
                        Err(Error::Net(Net::Lost(_))) => {}
                        outcome => return outcome,
                    }
                }
                Self::log_in(endpoint, node, client_id).await
            };
            failures.push(match timeout(CONNECT_TIMEOUT, attempts).await {
                Ok(Err(Error::Net(Net::Unreachable(cause)))) => cause,
                Ok(Err(Error::Net(Net::Lost(cause)))) => {
                    format!("{node}: it hung up before the login ({cause})")
                }
                Ok(Err(Error::Malformed(_) | Error::TooLarge(_))) => {
                    format!("{node}: what answers there does not speak OpenWire")
                }
                Ok(outcome) => return outcome,
                Err(_) => format!("{node}: no answer in {} seconds", CONNECT_TIMEOUT.as_secs()),
            });
        }
        Err(Net::Unreachable(failures.join("; ")).into())
    }

    async fn log_in(endpoint: &Endpoint, node: &Node, client_id: Option<&str>) -> Result<Self, Error> {
        let transport =
            Transport::connect(node, endpoint.secure.then_some(&endpoint.tls), PING, PING_INTERVAL, PATIENCE)
                .await?;
        let id = format!("ID:lazaret-{:016x}-1:1", fastrand::u64(..));
        let server = Server::default();
        let mut connection = Self {
            transport,
            id: id.clone().into(),
            last_number: 0,
            held: VecDeque::new(),
            unwanted: None,
            has_producer: false,
            server,
        };
        connection.negotiate().await?;
        let login = |text: &str| (!endpoint.user.is_empty()).then(|| Field::from(text));
        let hello = Object::new(CONNECTION_INFO)
            .with("connection_id", connection.connection_id())
            .with("client_id", client_id.unwrap_or(&id))
            .with("user", login(&endpoint.user))
            .with("password", login(&endpoint.password.0));
        connection.call(hello).await?;
        let session =
            Object::new(SESSION_ID).with("connection", connection.id.clone()).with("value", SESSION);
        connection.call(Object::new(SESSION_INFO).with("session_id", session)).await?;
        // The broker introduces itself from another thread, and so sometimes after its answers.
        while connection.server.id.is_empty() {
            if connection.parse()?.is_none() && connection.server.id.is_empty() {
                connection.transport.fill().await?;
            }
        }
        Ok(connection)
    }

    /// Each option is on only if both sides want it, so leaving them out gets the plain, loose encoding.
    async fn negotiate(&mut self) -> Result<(), Error> {
        let mut options = Builder::default();
        options.push(
            Some(b"MaxInactivityDuration"),
            Primitive { kind: primitive::LONG, data: &SILENCE_MILLIS.to_be_bytes() },
        );
        options.push(
            Some(b"MaxInactivityDurationInitalDelay"),
            Primitive { kind: primitive::LONG, data: &10_000_i64.to_be_bytes() },
        );
        options.push(Some(b"TcpNoDelayEnabled"), Primitive { kind: primitive::BOOLEAN, data: &[1] });
        self.write(
            &Object::new(WIRE_FORMAT)
                .with("magic", MAGIC)
                .with("version", VERSION)
                .with("properties", Bytes::from(options.finish())),
        );
        let theirs = loop {
            match self.next_frame()? {
                Some(frame) => break Object::decode(&frame)?,
                None => self.transport.fill().await?,
            }
        };
        match (theirs.number("magic"), theirs.number("version")) {
            (MAGIC, VERSION..) => {}
            (MAGIC, older) => return Err(Error::Version(older)),
            _ => return Err(Malformed("greeting").into()),
        }
        self.server.max_frame = u64::MAX;
        for (name, value) in primitive::map(theirs.bytes("properties").map_or(&[], |bytes| bytes))? {
            match (name, value.kind) {
                (b"ProviderVersion", primitive::STRING) => self.server.version = java::text(value.data),
                (b"MaxFrameSize", primitive::LONG) => {
                    self.server.max_frame = Input(value.data).unsigned(8)?
                }
                _ => {}
            }
        }
        Ok(())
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

    fn write(&mut self, object: &Object) {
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
        let number = self.send(command, true);
        self.answer(number).await
    }

    /// Waits for the answer to one command, and keeps other events for later.
    pub async fn answer(&mut self, number: i64) -> Result<(), Error> {
        let answered = async {
            loop {
                match self.parse()? {
                    Some(Event::Answer { command, thrown }) if command == number => {
                        return thrown.map_or(Ok(()), |thrown| Err(Error::Refused(thrown)));
                    }
                    Some(event) => self.held.push_back(event),
                    None => self.transport.fill().await?,
                }
            }
        };
        timeout(PATIENCE, answered).await.map_err(|_| Net::Silent(PATIENCE.as_secs()))?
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
        loop {
            match self.buffered_event()? {
                Some(event) => return Ok(event),
                None => self.transport.fill().await?,
            }
        }
    }

    /// The next event that has already been read from the socket.
    pub fn buffered_event(&mut self) -> Result<Option<Event>, Error> {
        self.held.pop_front().map_or_else(|| self.parse(), |event| Ok(Some(event)))
    }

    /// Whether part of a frame has arrived and the rest is on its way.
    pub fn is_mid_message(&self) -> bool {
        !self.transport.inbox.is_empty()
    }

    fn next_frame(&mut self) -> Result<Option<Bytes>, Error> {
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

    fn parse(&mut self) -> Result<Option<Event>, Error> {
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
                        Some(message)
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
