//! A client that says exactly what a test tells it to, and keeps every frame that it hears.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::BytesMut;
use lazaret_amqp::frame::{self, Frame, Kind};
use lazaret_amqp::passing::{Consume, Interjection, Method};
use lazaret_amqp::{Content, Endpoint, Request, Table, TableBuilder};

pub(super) const FRAME_MAX: usize = 8192;

pub(super) struct Wire {
    socket: TcpStream,
    inbox: BytesMut,
    /// All but heartbeats.
    pub(super) heard: Vec<Frame>,
    pub(super) channel: u16,
}

#[derive(Debug)]
pub(super) struct Got {
    pub(super) tag: u64,
    pub(super) body: String,
}

impl Wire {
    /// Up to the broker's answer to the login.
    pub(super) fn log_in(url: &str, name: &str) -> Self {
        let endpoint: Endpoint = url.parse().unwrap();
        let socket = TcpStream::connect(endpoint.address()).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
        socket.set_nodelay(true).unwrap();
        let mut wire = Self { socket, inbox: BytesMut::new(), heard: Vec::new(), channel: 0 };
        wire.write(frame::PROTOCOL_HEADER);
        wire.next();
        let (mut client, mut capabilities) = (TableBuilder::default(), TableBuilder::default());
        for capability in ["authentication_failure_close", "consumer_cancel_notify", "connection.blocked"] {
            capabilities.bool(capability, true);
        }
        client.text("connection_name", name).table("capabilities", capabilities.as_table());
        let response = format!("\0{}\0{}", endpoint.user, endpoint.password.0);
        wire.call(Request::StartOk {
            client: client.as_table(),
            mechanism: "PLAIN",
            response: response.as_bytes(),
        });
        wire
    }

    /// With channel 1 open.
    pub(super) fn open_as(url: &str, name: &str, heartbeat: u16) -> Self {
        let mut wire = Self::log_in(url, name);
        wire.send(Request::TuneOk { channel_max: 9, frame_max: FRAME_MAX as u32, heartbeat });
        wire.call(Request::Open { vhost: &url.parse::<Endpoint>().unwrap().vhost });
        wire.channel = 1;
        wire.call(Request::OpenChannel);
        wire
    }

    pub(super) fn open(url: &str) -> Self {
        Self::open_as(url, "wire", 0)
    }

    pub(super) fn write(&mut self, bytes: &[u8]) {
        self.socket.write_all(bytes).unwrap();
    }

    pub(super) fn interject(&mut self, method: Interjection<'_>) {
        let mut bytes = Vec::new();
        method.write(&mut bytes, self.channel);
        self.write(&bytes);
    }

    pub(super) fn send(&mut self, request: Request<'_>) {
        self.interject(Interjection::Request(request));
    }

    pub(super) fn send_raw(&mut self, payload: &[u8]) {
        let mut bytes = Vec::new();
        frame::write(&mut bytes, Kind::Method, self.channel, |out| {
            out.extend_from_slice(payload);
            Ok(())
        })
        .unwrap();
        self.write(&bytes);
    }

    pub(super) fn call(&mut self, request: Request<'_>) -> Frame {
        self.send(request);
        self.next()
    }

    /// The bytes of a mandatory publish.
    pub(super) fn encode(&self, content: &Content) -> Vec<u8> {
        let mut bytes = Vec::new();
        let publish =
            Request::Publish { exchange: &content.exchange, key: &content.routing_key, mandatory: true };
        Interjection::Request(publish).write(&mut bytes, self.channel);
        frame::write_content(&mut bytes, self.channel, FRAME_MAX, &content.properties, &content.body)
            .unwrap();
        bytes
    }

    pub(super) fn publish(&mut self, content: &Content) {
        self.write(&self.encode(content));
    }

    /// `None` once the other side has hung up.
    pub(super) fn next_or_heartbeat(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = Frame::split_from(&mut self.inbox).unwrap() {
                self.heard.extend((frame.kind != Kind::Heartbeat).then(|| frame.clone()));
                return Some(frame);
            }
            let mut piece = [0; 1 << 14];
            match self.socket.read(&mut piece) {
                Ok(length @ 1..) => self.inbox.extend_from_slice(&piece[..length]),
                Err(cause) if cause.kind() == std::io::ErrorKind::WouldBlock => {
                    panic!("nothing came after {:?}", self.heard.last())
                }
                _ => return None,
            }
        }
    }

    pub(super) fn next(&mut self) -> Frame {
        std::iter::from_fn(|| self.next_or_heartbeat()).find(|frame| frame.kind != Kind::Heartbeat).unwrap()
    }

    pub(super) fn await_hang_up(&mut self) {
        while self.next_or_heartbeat().is_some() {}
    }

    pub(super) fn consume_as(&mut self, queue: &str, tag: &str, no_ack: bool, no_wait: bool) {
        let (queue, tag, arguments) = (queue.as_bytes(), tag.as_bytes(), Table::default());
        self.interject(Interjection::Consume(Consume {
            queue,
            tag,
            no_local: false,
            no_ack,
            exclusive: false,
            no_wait,
            arguments,
        }));
        if !no_wait {
            self.next();
        }
    }

    pub(super) fn consume(&mut self, queue: &str) {
        self.consume_as(queue, "c", false, false);
    }

    /// Reads the content behind `method`, if it is a delivery.
    pub(super) fn content_of(&mut self, method: &Frame) -> Option<Got> {
        let Ok(Method::Deliver { tag, .. }) = Method::parse(&method.payload) else { return None };
        let (size, mut body) = (self.next().content_header().unwrap().0, Vec::new());
        while body.len() < size {
            body.extend_from_slice(&self.next().payload);
        }
        Some(Got { tag, body: String::from_utf8_lossy(&body).into() })
    }

    #[track_caller]
    pub(super) fn delivery(&mut self) -> Got {
        let method = self.next();
        self.content_of(&method).unwrap_or_else(|| panic!("not a delivery: {method:?}"))
    }

    pub(super) fn get(&mut self, queue: &str) -> Option<Got> {
        let method = self.call(Request::Get { queue });
        self.content_of(&method)
    }

    pub(super) fn ack(&mut self, tag: u64, multiple: bool) {
        self.send(Request::Ack { tag, multiple });
    }

    pub(super) fn nack(&mut self, tag: u64, multiple: bool) {
        self.send(Request::Nack { tag, multiple, requeue: true });
    }

    /// In good order, so that all that it has sent has been applied.
    pub(super) fn close(mut self) -> Vec<Frame> {
        self.send(Request::CloseChannel);
        while Method::parse(&self.next().payload) != Ok(Method::CloseChannelOk) {}
        self.channel = 0;
        self.call(Request::Close);
        self.heard
    }
}
