//! One connection, driven by its owner.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::time::{Duration, Instant};

use bytes::Bytes;
use lazaret_net::{CLOSE_TIMEOUT, Transport, read_until, read_within};
use tokio::time::timeout;

use crate::frame::{self, Frame, Kind};
use crate::{Closed, Error, Malformed, Reply, Request, Server};

const CALL_TIMEOUT: Duration = Duration::from_secs(70);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Channel(u16);

pub(crate) const CONTROL: Channel = Channel(0);

/// A message as it travels.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Content<B = Bytes> {
    pub exchange: B,
    pub routing_key: B,
    /// For [`Properties::parse`](crate::Properties::parse).
    pub properties: B,
    pub body: B,
}

#[derive(Debug, Clone)]
pub struct Delivery {
    pub channel: Channel,
    pub tag: u64,
    pub redelivered: bool,
    pub content: Content,
}

/// What the broker says without being asked.
#[derive(Debug)]
pub enum Event {
    Delivery(Delivery),
    /// A mandatory publish reached no queue. Its confirm follows.
    Returned(Content),
    Confirm {
        tag: u64,
        multiple: bool,
        accepted: bool,
    },
    ConsumerCancelled,
    ChannelClosed(Channel, Closed),
    Blocked(String),
    Unblocked,
}

enum Incoming {
    Event(Event),
    Reply(Channel, Reply),
    Got(Delivery),
}

/// A message whose frames are still arriving.
struct Partial {
    method: Reply,
    /// The body's size and the properties, once the content header is here.
    header: Option<(usize, Bytes)>,
    body: Vec<u8>,
}

pub struct Connection {
    transport: Transport,
    /// Events that arrived while a call was waiting for its answer.
    held: VecDeque<Event>,
    partial: BTreeMap<Channel, Partial>,
    open: BTreeSet<Channel>,
    /// The channel whose deliveries are dropped as they come.
    unwanted: Option<Channel>,
    /// The channel whose close is waiting for its answer.
    closing: Option<Channel>,
    round_trip: Option<Duration>,
    pub(crate) frame_max: usize,
    pub(crate) server: Server,
}

impl AsMut<Transport> for Connection {
    fn as_mut(&mut self) -> &mut Transport {
        &mut self.transport
    }
}

impl Connection {
    pub(crate) fn start(mut transport: Transport) -> Self {
        transport.outbox.extend_from_slice(frame::PROTOCOL_HEADER);
        Self {
            transport,
            held: VecDeque::new(),
            partial: BTreeMap::new(),
            open: BTreeSet::new(),
            unwanted: None,
            closing: None,
            round_trip: None,
            frame_max: 4096,
            server: Server::default(),
        }
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    /// The broker closes the connection over properties larger than this.
    pub fn max_properties(&self) -> usize {
        self.frame_max - frame::OVERHEAD - frame::HEADER_PREFIX
    }

    pub async fn open_channel(&mut self) -> Result<Channel, Error> {
        let free = (1..=u16::MAX).map(Channel).find(|channel| !self.open.contains(channel));
        let channel = free.ok_or(Error::TooLarge { what: "channel list", size: 65_536, limit: 65_535 })?;
        self.call(channel, Request::OpenChannel).await?;
        self.open.insert(channel);
        Ok(channel)
    }

    /// Unsettled deliveries go back to their queues.
    pub async fn close_channel(&mut self, channel: Channel) -> Result<(), Error> {
        self.closing = Some(channel);
        let closed = self.call_unwanted(channel, Request::CloseChannel).await;
        self.closing = None;
        closed?;
        self.open.remove(&channel);
        Ok(())
    }

    /// Deliveries not yet taken from here are dropped, and stay unsettled until the channel closes.
    pub async fn cancel(&mut self, channel: Channel, tag: &str) -> Result<(), Error> {
        self.call_unwanted(channel, Request::Cancel { tag }).await
    }

    async fn call_unwanted(&mut self, channel: Channel, request: Request<'_>) -> Result<(), Error> {
        self.held.retain(|event| !matches!(event, Event::Delivery(held) if held.channel == channel));
        self.unwanted = Some(channel);
        let answered = self.call(channel, request).await;
        self.unwanted = None;
        answered.map(drop)
    }

    /// Whether part of a message has arrived and the rest is on its way.
    pub fn is_mid_message(&self) -> bool {
        !self.partial.is_empty() || !self.transport.inbox.is_empty()
    }

    /// Says goodbye if the broker is listening; a blocked connection is just dropped.
    pub async fn close(&mut self) {
        self.unwanted = self.open.last().copied();
        let _ = timeout(CLOSE_TIMEOUT, self.call(CONTROL, Request::Close)).await;
        self.transport.hang_up();
    }

    /// Queues a method until the next flush, call or wait.
    pub fn send(&mut self, channel: Channel, request: Request<'_>) -> Result<(), Error> {
        frame::write(&mut self.transport.outbox, Kind::Method, channel.0, |out| request.encode(out))
    }

    /// Queues a mandatory publish, or refuses it whole.
    pub fn publish(&mut self, channel: Channel, content: &Content) -> Result<(), Error> {
        let Content { exchange, routing_key, properties, body } = content;
        self.publish_borrowed(channel, Content { exchange, routing_key, properties, body })
    }

    pub fn publish_borrowed(&mut self, channel: Channel, content: Content<&[u8]>) -> Result<(), Error> {
        let Content { exchange, routing_key, properties, body } = content;
        let (size, limit) = (properties.len() as u64, self.max_properties() as u64);
        if size > limit {
            return Err(Error::TooLarge { what: "header", size, limit });
        }
        self.send(channel, Request::Publish { exchange, key: routing_key, mandatory: true })?;
        frame::write_content(&mut self.transport.outbox, channel.0, self.frame_max, properties, body)?;
        self.transport.flush_if_full();
        Ok(())
    }

    pub fn flush(&mut self) {
        self.transport.flush();
    }

    pub async fn call(&mut self, channel: Channel, request: Request<'_>) -> Result<Reply, Error> {
        let asked_at = Instant::now();
        self.send(channel, request)?;
        let reply = self.reply(channel).await?;
        self.round_trip = Some(asked_at.elapsed().min(self.round_trip.unwrap_or(Duration::MAX)));
        Ok(reply)
    }

    /// The time of the quickest call so far.
    pub fn round_trip(&self) -> Duration {
        self.round_trip.unwrap_or_default()
    }

    /// The answer to the oldest unanswered request on `channel`.
    pub async fn reply(&mut self, channel: Channel) -> Result<Reply, Error> {
        match self.answer(channel).await? {
            Incoming::Reply(_, reply) => Ok(reply),
            _ => Err(Malformed("message in place of an answer").into()),
        }
    }

    pub async fn get(&mut self, channel: Channel, queue: &str) -> Result<Option<Delivery>, Error> {
        self.send(channel, Request::Get { queue })?;
        Ok(match self.answer(channel).await? {
            Incoming::Got(delivery) => Some(delivery),
            _ => None,
        })
    }

    async fn answer(&mut self, channel: Channel) -> Result<Incoming, Error> {
        loop {
            match read_within(CALL_TIMEOUT, self, Self::parse).await? {
                Incoming::Event(Event::ChannelClosed(which, closed)) if which == channel => {
                    return Err(Error::ChannelClosed(closed));
                }
                Incoming::Event(Event::Delivery(delivery)) if self.unwanted == Some(delivery.channel) => {}
                Incoming::Event(event) => self.held.push_back(event),
                Incoming::Reply(other, _) if other != channel => {}
                answer => return Ok(answer),
            }
        }
    }

    /// Waits for the next event. Dropping the future loses nothing.
    pub async fn event(&mut self) -> Result<Event, Error> {
        read_until(self, Self::buffered_event).await
    }

    /// The next event that has already been read from the socket.
    pub fn buffered_event(&mut self) -> Result<Option<Event>, Error> {
        if let Some(event) = self.held.pop_front() {
            return Ok(Some(event));
        }
        while let Some(incoming) = self.parse()? {
            if let Incoming::Event(event) = incoming {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn parse(&mut self) -> Result<Option<Incoming>, Error> {
        while let Some(frame) = Frame::split_from(&mut self.transport.inbox)? {
            let incoming = match frame.kind {
                Kind::Heartbeat => None,
                Kind::Method => self.on_method(Channel(frame.channel), Reply::parse(&frame.payload)?)?,
                Kind::Header | Kind::Body => self.on_content(frame)?,
            };
            if incoming.is_some() {
                return Ok(incoming);
            }
        }
        Ok(None)
    }

    fn on_method(&mut self, channel: Channel, method: Reply) -> Result<Option<Incoming>, Error> {
        let event = match method {
            Reply::Deliver { .. } | Reply::Return { .. } => {
                self.partial.insert(channel, Partial { method, header: None, body: Vec::new() });
                return Ok(None);
            }
            Reply::Close(closed) => {
                self.send(CONTROL, Request::CloseOk)?;
                self.flush();
                return Err(Error::ConnectionClosed(closed));
            }
            Reply::CloseChannel(closed) => {
                self.send(channel, Request::CloseChannelOk)?;
                self.open.remove(&channel);
                Event::ChannelClosed(channel, closed)
            }
            // Both sides closed at once, and the number may be in use again.
            Reply::CloseChannelOk if self.closing != Some(channel) => return Ok(None),
            Reply::Confirm { tag, multiple, accepted } => Event::Confirm { tag, multiple, accepted },
            Reply::Cancel => Event::ConsumerCancelled,
            Reply::Blocked(reason) => Event::Blocked(reason),
            Reply::Unblocked => Event::Unblocked,
            reply => return Ok(Some(Incoming::Reply(channel, reply))),
        };
        Ok(Some(Incoming::Event(event)))
    }

    fn on_content(&mut self, frame: Frame) -> Result<Option<Incoming>, Error> {
        const OUT_OF_ORDER: Error = Error::Malformed(Malformed("sequence of content frames"));
        let channel = Channel(frame.channel);
        let partial = self.partial.get_mut(&channel).ok_or(OUT_OF_ORDER)?;
        let body = match (frame.kind, &partial.header) {
            (Kind::Header, None) => match partial.header.insert(frame.content_header()?) {
                (0, _) => Bytes::new(),
                _ => return Ok(None),
            },
            (Kind::Body, Some((size, _))) if partial.body.is_empty() && frame.payload.len() == *size => {
                frame.payload
            }
            (Kind::Body, Some((size, _))) if partial.body.len() + frame.payload.len() <= *size => {
                partial.body.reserve_exact(size - partial.body.len());
                partial.body.extend_from_slice(&frame.payload);
                if partial.body.len() < *size {
                    return Ok(None);
                }
                mem::take(&mut partial.body).into()
            }
            _ => return Err(OUT_OF_ORDER),
        };
        let Some(Partial { method, header: Some((_, properties)), .. }) = self.partial.remove(&channel)
        else {
            return Err(OUT_OF_ORDER);
        };
        let content = |exchange, routing_key| Content { exchange, routing_key, properties, body };
        Ok(Some(match method {
            Reply::Deliver { tag, redelivered, exchange, key, by_get } => {
                let delivery = Delivery { channel, tag, redelivered, content: content(exchange, key) };
                if by_get { Incoming::Got(delivery) } else { Incoming::Event(Event::Delivery(delivery)) }
            }
            Reply::Return { exchange, key } => Incoming::Event(Event::Returned(content(exchange, key))),
            _ => return Err(OUT_OF_ORDER),
        }))
    }
}
