//! Moves one connection's bytes between its two sockets and its session.
//!
//! It is one hand-written poll, because buffers belong to the thread and not to the connection: an idle
//! connection holds none, and a busy one costs one read and one write for all that has arrived.

use std::cell::RefCell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use lazaret_amqp::frame::PROTOCOL_HEADER;
use lazaret_net::Socket;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::link::Event;
use crate::session::{Gate, Session, Side};
use crate::shared::Shared;

const LEAST_READ: usize = 32 << 10;
const LARGEST_READ: usize = 256 << 10;
/// A slow peer leaves one read behind, so reads are as large as lets all of them together fit in this.
const ALL_READS: usize = 64 << 20;
const MOST_SPARE_BUFFERS: usize = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// RabbitMQ takes both as AMQP 0-9-1. 3.13 also speaks 0-8, whose methods have other numbers.
const HEADERS: [&[u8]; 2] = [PROTOCOL_HEADER, b"AMQP\x01\x01\0\x09"];

thread_local! {
    static INBOX: RefCell<Vec<u8>> = RefCell::new(vec![0; LARGEST_READ]);
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

struct Peer {
    side: Side,
    socket: Box<dyn Socket>,
    /// Of the buffer that is being written.
    written: usize,
    needs_flush: bool,
    has_hung_up: bool,
    /// Writing has failed, or is over.
    is_deaf: bool,
}

fn outbox(session: &mut Session, side: Side) -> &mut Vec<u8> {
    match side {
        Side::Client => &mut session.link.to_client,
        Side::Broker => &mut session.link.to_broker,
    }
}

impl Peer {
    fn new(side: Side, socket: Box<dyn Socket>) -> Self {
        Self { side, socket, written: 0, needs_flush: false, has_hung_up: false, is_deaf: false }
    }

    /// Whether anything happened.
    fn read(&mut self, context: &mut Context<'_>, session: &mut Session) -> bool {
        if self.has_hung_up || !session.wants(self.side) {
            return false;
        }
        INBOX.with_borrow_mut(|inbox| {
            let connections = session.link.shared.metrics.connections.load(Relaxed).max(1) as usize;
            let mut inbox =
                ReadBuf::new(&mut inbox[..(ALL_READS / connections).clamp(LEAST_READ, LARGEST_READ)]);
            match Pin::new(&mut self.socket).poll_read(context, &mut inbox) {
                Poll::Pending => return false,
                Poll::Ready(Ok(())) if !inbox.filled().is_empty() => {
                    let other =
                        outbox(session, if self.side == Side::Client { Side::Broker } else { Side::Client });
                    *other = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
                    session.feed(self.side, inbox.filled());
                }
                Poll::Ready(_) => {
                    self.has_hung_up = true;
                    session.end(self.side);
                }
            }
            true
        })
    }

    /// Whether it has emptied the buffer.
    fn write(&mut self, context: &mut Context<'_>, session: &mut Session) -> bool {
        let is_last = session.is_done_with(self.side);
        let (buffer, mut socket) = (outbox(session, self.side), Pin::new(&mut self.socket));
        while !self.is_deaf && self.written < buffer.len() {
            match socket.as_mut().poll_write(context, &buffer[self.written..]) {
                Poll::Pending => {
                    // A spare buffer can be far larger than what is left in it.
                    if buffer.capacity() > 4 * (buffer.len() - self.written) {
                        *buffer = buffer[std::mem::take(&mut self.written)..].to_vec();
                    }
                    return false;
                }
                Poll::Ready(Ok(length @ 1..)) => {
                    (self.written, self.needs_flush) = (self.written + length, true)
                }
                // What it has sent can still be read.
                Poll::Ready(_) => self.is_deaf = true,
            }
        }
        let had_bytes = !buffer.is_empty();
        let mut emptied = std::mem::take(buffer);
        self.written = 0;
        if (1..=4 * LARGEST_READ).contains(&emptied.capacity()) {
            emptied.clear();
            SPARE
                .with_borrow_mut(|spare| spare.extend((spare.len() < MOST_SPARE_BUFFERS).then_some(emptied)));
        }
        if !self.is_deaf && is_last {
            // Closing outright, with bytes unread, would reset the connection and could destroy the last acks.
            self.is_deaf = socket.poll_shutdown(context).is_ready();
        } else if !self.is_deaf && self.needs_flush {
            self.needs_flush = socket.poll_flush(context).is_pending();
        }
        had_bytes
    }
}

async fn dial(shared: &Shared) -> Option<(Box<dyn Socket>, SocketAddr)> {
    let mut failures = Vec::new();
    for node in &shared.endpoint.nodes {
        match timeout(CONNECT_TIMEOUT, shared.dialer.connect(node)).await {
            Ok(Ok(connected)) => return Some(connected),
            Ok(Err(error)) => failures.push(error.to_string()),
            Err(_) => failures.push(format!("{node} does not answer")),
        }
    }
    shared.tell(format!("Warning: turned a client away: {}.", failures.join("; ")));
    None
}

/// Gives the client's socket and its protocol header.
async fn greet(shared: &Shared, stream: TcpStream) -> std::io::Result<(Box<dyn Socket>, [u8; 8])> {
    let (mut client, mut header) = (shared.acceptor.accept(stream).await?, [0; 8]);
    client.read_exact(&mut header).await?;
    if HEADERS.contains(&&header[..]) {
        return Ok((client, header));
    }
    client.write_all(PROTOCOL_HEADER).await?;
    client.shutdown().await?;
    Err(std::io::Error::other(
        "it does not speak AMQP 0-9-1, or it speaks TLS and the guard has no --tls-cert",
    ))
}

pub(crate) type Events = (mpsc::UnboundedSender<Event>, mpsc::UnboundedReceiver<Event>);

pub(crate) async fn serve(
    shared: Arc<Shared>,
    stream: TcpStream,
    address: SocketAddr,
    (sender, mut events): Events,
) {
    let address = address.ip().to_canonical();
    let (client, header) = match timeout(CONNECT_TIMEOUT, Box::pin(greet(&shared, stream))).await {
        Ok(Ok(greeted)) => greeted,
        // A load balancer's health check only connects.
        Ok(Err(cause))
            if matches!(cause.kind(), std::io::ErrorKind::Other | std::io::ErrorKind::InvalidData) =>
        {
            return shared.tell(format!("Warning: turned away a client at {address}: {cause}."));
        }
        _ => return,
    };
    let Some((broker, reached)) = Box::pin(dial(&shared)).await else { return };
    let gate = Gate {
        has_certificate: shared.endpoint.secure && shared.endpoint.tls.certificate.is_some(),
        seems_local: reached.ip().to_canonical().is_loopback() && !address.is_loopback(),
    };
    let mut session = Session::new(shared, sender, address.to_string(), gate);
    session.link.to_broker.extend_from_slice(&header);
    let mut peers = [Peer::new(Side::Broker, broker), Peer::new(Side::Client, client)];
    let (mut alarm, mut set_for) = (pin!(sleep(Duration::ZERO)), None);
    poll_fn(|context| {
        loop {
            session.link.now = Instant::now();
            while let Poll::Ready(Some(event)) = events.poll_recv(context) {
                session.on_event(event);
            }
            let mut has_moved =
                peers.iter_mut().fold(false, |moved, peer| peer.read(context, &mut session) | moved);
            let due = session.attend();
            has_moved =
                peers.iter_mut().fold(has_moved, |moved, peer| peer.write(context, &mut session) | moved);
            if peers.iter().all(|peer| peer.has_hung_up && peer.is_deaf) || session.is_overdue() {
                return Poll::Ready(());
            }
            if has_moved {
                continue;
            }
            let Some(due) = due else { return Poll::Pending };
            if set_for.replace(due) != Some(due) {
                alarm.as_mut().reset(due.into());
            }
            std::task::ready!(alarm.as_mut().poll(context));
            set_for = None;
        }
    })
    .await;
    session.end(Side::Broker);
}
