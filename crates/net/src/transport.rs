//! One socket, read only when its owner asks.
//!
//! A slow owner thus pushes back on the broker through TCP, and no queue of deliveries grows here.
//! Only writing has a task of its own, which keeps the keep-alives flowing.

use std::time::Duration;
use std::{io, mem};

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{Dialer, Error, Node, Socket, TlsFiles};

const READ_SIZE: usize = 256 << 10;

pub struct Transport {
    pub inbox: BytesMut,
    /// What [`Transport::flush`] has not yet handed to the writer.
    pub outbox: Vec<u8>,
    socket: ReadHalf<Box<dyn Socket>>,
    last_heard: Instant,
    pub(crate) bytes_heard: u64,
    patience: Duration,
    /// Unbounded so that a blocked connection can still be read. Senders bound it by awaiting answers.
    to_writer: mpsc::UnboundedSender<Vec<u8>>,
    writer: JoinHandle<()>,
}

impl Transport {
    /// Sends `keep_alive` whenever nothing else has been sent for `interval`, and gives up on a broker
    /// that is silent for `patience`.
    pub async fn connect(
        node: &Node,
        tls: Option<&TlsFiles>,
        keep_alive: &'static [u8],
        interval: Duration,
        patience: Duration,
    ) -> Result<Self, Error> {
        Ok(Self::over(Dialer::new(tls)?.connect(node).await?.0, keep_alive, interval, patience))
    }

    pub(crate) fn over(
        socket: Box<dyn Socket>,
        keep_alive: &'static [u8],
        interval: Duration,
        patience: Duration,
    ) -> Self {
        let (socket, write_half) = tokio::io::split(socket);
        let (to_writer, outgoing) = mpsc::unbounded_channel();
        let writer = tokio::spawn(write(write_half, outgoing, keep_alive, interval));
        Self {
            inbox: BytesMut::new(),
            outbox: Vec::new(),
            socket,
            last_heard: Instant::now(),
            bytes_heard: 0,
            patience,
            to_writer,
            writer,
        }
    }

    pub fn flush(&mut self) {
        if !self.outbox.is_empty() {
            // If the writer has gone, so has the socket, and the next read says why.
            let _ = self.to_writer.send(mem::take(&mut self.outbox));
        }
    }

    pub fn flush_if_full(&mut self) {
        if self.outbox.len() >= READ_SIZE {
            self.flush();
            // More is likely to follow, and growing by doubling would copy it again.
            self.outbox.reserve(READ_SIZE + READ_SIZE / 2);
        }
    }

    /// Flushes, and waits for more bytes. Dropping the future loses nothing.
    pub(crate) async fn fill(&mut self) -> Result<(), Error> {
        self.flush();
        if self.inbox.capacity() - self.inbox.len() < READ_SIZE / 8 {
            self.inbox.reserve(READ_SIZE);
        }
        let read = timeout_at(self.last_heard + self.patience, self.socket.read_buf(&mut self.inbox)).await;
        match read.map_err(|_| Error::Silent(self.patience.as_secs()))?.map_err(Error::Lost)? {
            0 => Err(Error::Lost(io::ErrorKind::UnexpectedEof.into())),
            bytes => {
                (self.last_heard, self.bytes_heard) = (Instant::now(), self.bytes_heard + bytes as u64);
                Ok(())
            }
        }
    }

    /// Closes the socket, so that the broker frees what the connection held.
    pub fn hang_up(&mut self) {
        self.writer.abort();
        self.socket = tokio::io::split(Box::new(tokio::io::empty()) as Box<dyn Socket>).0;
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        self.writer.abort();
    }
}

async fn write(
    mut socket: WriteHalf<Box<dyn Socket>>,
    mut outgoing: mpsc::UnboundedReceiver<Vec<u8>>,
    keep_alive: &[u8],
    interval: Duration,
) {
    while let Some(bytes) =
        timeout(interval, outgoing.recv()).await.unwrap_or_else(|_| Some(keep_alive.into()))
    {
        if socket.write_all(&bytes).await.is_err() || socket.flush().await.is_err() {
            return;
        }
    }
}
