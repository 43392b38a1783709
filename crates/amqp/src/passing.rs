//! The protocol as a proxy sees it: frames and methods read in place, and the few that it writes itself.

use bytes::BufMut;

use crate::frame::{self, END, HEADER_PREFIX, Kind, OVERHEAD};
use crate::method::bits;
use crate::wire::{Cursor, put_long, put_short};
use crate::{Error, Malformed, Request, Table};

/// A frame's type, channel and size.
const PREFIX: usize = OVERHEAD - 1;

/// A stretch of the stream. Methods and content headers come whole; all else as it arrives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Piece<'a> {
    /// `None` for a type that the protocol lacks, and for a frame that ends wrongly.
    pub kind: Option<Kind>,
    pub channel: u16,
    pub raw: &'a [u8],
    /// The part of `raw` that is not framing.
    pub payload: &'a [u8],
    /// Of the whole frame, framing included.
    pub frame_size: usize,
    /// Bytes of the frame that are still to come.
    pub left: usize,
}

/// Cuts a stream into pieces without copying it.
#[derive(Debug, Default)]
pub struct Scanner(Option<Piece<'static>>);

impl Scanner {
    /// The piece at the front of `bytes`, or `None` until more have come. `most` bounds what must come whole.
    pub fn peek<'a>(&self, bytes: &'a [u8], most: usize) -> Result<Option<Piece<'a>>, Error> {
        let (begun, skip) = match self.0 {
            Some(_) if bytes.is_empty() => return Ok(None),
            Some(begun) => (begun, 0),
            None => {
                let Some((kind, channel, size)) = frame::prefix(bytes) else { return Ok(None) };
                let frame_size = size as usize + OVERHEAD;
                (Piece { kind, channel, raw: &[], payload: &[], frame_size, left: frame_size }, PREFIX)
            }
        };
        let raw = &bytes[..bytes.len().min(begun.left)];
        let left = begun.left - raw.len();
        let mut piece = Piece { raw, payload: &raw[skip..raw.len() - usize::from(left == 0)], left, ..begun };
        if matches!(piece.kind, Some(Kind::Method | Kind::Header)) {
            if piece.frame_size - OVERHEAD > most {
                return Err(Error::TooLarge {
                    what: "frame",
                    size: piece.frame_size as u64,
                    limit: most as u64,
                });
            }
            if left > 0 {
                return Ok(None);
            }
            piece.kind = piece.kind.filter(|_| raw.ends_with(&[END]));
        }
        Ok(Some(piece))
    }

    pub fn pass(&mut self, piece: Piece<'_>) {
        self.0 = (piece.left > 0).then_some(Piece { raw: &[], payload: &[], ..piece });
    }
}

/// The body's size and the properties.
pub fn content_header(payload: &[u8]) -> Result<(u64, &[u8]), Malformed> {
    let mut cursor = Cursor(payload);
    cursor.take(HEADER_PREFIX - 8)?;
    Ok((cursor.u64()?, cursor.0))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Ack,
    Nack { requeue: bool },
    Reject { requeue: bool },
}

impl Answer {
    pub fn requeues(self) -> bool {
        matches!(self, Self::Nack { requeue: true } | Self::Reject { requeue: true })
    }

    pub fn to(self, tag: u64, multiple: bool) -> Request<'static> {
        match self {
            Self::Ack => Request::Ack { tag, multiple },
            Self::Nack { requeue } => Request::Nack { tag, multiple, requeue },
            Self::Reject { requeue } => Request::Reject { tag, requeue },
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Consume<'a> {
    pub queue: &'a [u8],
    pub tag: &'a [u8],
    pub no_local: bool,
    pub no_ack: bool,
    pub exclusive: bool,
    pub no_wait: bool,
    pub arguments: Table<'a>,
}

/// Why a channel or a connection is closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Farewell<'a> {
    pub code: u16,
    pub text: &'a [u8],
}

/// A method in either direction, as far as it bears on deliveries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method<'a> {
    StartOk {
        client: Table<'a>,
        mechanism: &'a [u8],
        response: &'a [u8],
    },
    TuneOk {
        heartbeat: u16,
    },
    Open {
        vhost: &'a [u8],
    },
    OpenOk,
    Close(Farewell<'a>),
    CloseOk,
    OpenChannel,
    CloseChannel(Farewell<'a>),
    CloseChannelOk,
    /// `queue.declare`, or its answer.
    Queue {
        name: &'a [u8],
    },
    Consume(Consume<'a>),
    ConsumeOk {
        tag: &'a [u8],
    },
    Cancel {
        tag: &'a [u8],
        no_wait: bool,
    },
    CancelOk {
        tag: &'a [u8],
    },
    Publish,
    Return,
    /// Without a consumer it answers a `basic.get`.
    Deliver {
        consumer: Option<&'a [u8]>,
        tag: u64,
        redelivered: bool,
        exchange: &'a [u8],
        key: &'a [u8],
    },
    Get {
        queue: &'a [u8],
        no_ack: bool,
    },
    GetEmpty,
    Settle {
        answer: Answer,
        tag: u64,
        multiple: bool,
    },
    Recover {
        requeue: bool,
        no_wait: bool,
    },
    SelectTransactions,
    Commit,
    Rollback,
    /// The answer to a commit or a rollback.
    TransactionOk,
    Other,
}

impl<'a> Method<'a> {
    pub fn parse(payload: &'a [u8]) -> Result<Self, Malformed> {
        let cursor = &mut Cursor(payload);
        let flags = |cursor: &mut Cursor<'a>| cursor.u8().map(|bits| [1, 2, 4, 8].map(|bit| bits & bit != 0));
        let queue = |cursor: &mut Cursor<'a>| cursor.u16().and_then(|_reserved| cursor.short());
        let farewell = |cursor: &mut Cursor<'a>| Ok(Farewell { code: cursor.u16()?, text: cursor.short()? });
        Ok(match (cursor.u16()?, cursor.u16()?) {
            (10, 11) => Self::StartOk {
                client: Table(cursor.long()?),
                mechanism: cursor.short()?,
                response: cursor.long()?,
            },
            (10, 31) => {
                let (_channel_max, _frame_max) = (cursor.u16()?, cursor.u32()?);
                Self::TuneOk { heartbeat: cursor.u16()? }
            }
            (10, 40) => Self::Open { vhost: cursor.short()? },
            (10, 41) => Self::OpenOk,
            (10, 50) => Self::Close(farewell(cursor)?),
            (10, 51) => Self::CloseOk,
            (20, 10) => Self::OpenChannel,
            (20, 40) => Self::CloseChannel(farewell(cursor)?),
            (20, 41) => Self::CloseChannelOk,
            (50, 10) => Self::Queue { name: queue(cursor)? },
            (50, 11) => Self::Queue { name: cursor.short()? },
            (60, 20) => {
                let (queue, tag) = (queue(cursor)?, cursor.short()?);
                let [no_local, no_ack, exclusive, no_wait] = flags(cursor)?;
                let arguments = Table(cursor.long()?);
                Self::Consume(Consume { queue, tag, no_local, no_ack, exclusive, no_wait, arguments })
            }
            (60, 21) => Self::ConsumeOk { tag: cursor.short()? },
            (60, 30) => Self::Cancel { tag: cursor.short()?, no_wait: flags(cursor)?[0] },
            (60, 31) => Self::CancelOk { tag: cursor.short()? },
            (60, 40) => Self::Publish,
            (60, 50) => Self::Return,
            (60, method @ (60 | 71)) => Self::Deliver {
                consumer: (method == 60).then(|| cursor.short()).transpose()?,
                tag: cursor.u64()?,
                redelivered: flags(cursor)?[0],
                exchange: cursor.short()?,
                key: cursor.short()?,
            },
            (60, 70) => Self::Get { queue: queue(cursor)?, no_ack: flags(cursor)?[0] },
            (60, 72) => Self::GetEmpty,
            (60, method @ (80 | 90 | 120)) => {
                let (tag, [first, second, ..]) = (cursor.u64()?, flags(cursor)?);
                let (answer, multiple) = match method {
                    80 => (Answer::Ack, first),
                    90 => (Answer::Reject { requeue: first }, false),
                    _ => (Answer::Nack { requeue: second }, first),
                };
                Self::Settle { answer, tag, multiple }
            }
            (60, method @ (100 | 110)) => {
                Self::Recover { requeue: flags(cursor)?[0], no_wait: method == 100 }
            }
            (90, 10) => Self::SelectTransactions,
            (90, 20) => Self::Commit,
            (90, 30) => Self::Rollback,
            (90, 21 | 31) => Self::TransactionOk,
            _ => Self::Other,
        })
    }
}

/// Appends the frame of a [`Method::Deliver`], under another delivery tag.
pub fn write_delivery(out: &mut Vec<u8>, frame: &[u8], tag: u64) {
    let start = out.len();
    out.extend_from_slice(frame);
    let arguments = match out.get_mut(start + PREFIX..) {
        Some([0, 60, 0, 60, length, rest @ ..]) => rest.get_mut(usize::from(*length)..),
        Some([0, 60, 0, 71, rest @ ..]) => Some(rest),
        _ => None,
    };
    if let Some(place) = arguments.and_then(<[u8]>::first_chunk_mut) {
        *place = tag.to_be_bytes();
    }
}

/// A method that a proxy sends in place of the client or the broker. Its names came off the wire, and so fit.
#[derive(Clone, Copy)]
pub enum Interjection<'a> {
    Request(Request<'a>),
    Consume(Consume<'a>),
    Cancel { tag: &'a [u8] },
    Get { queue: &'a [u8] },
    GetEmpty,
    RecoverOk,
    Close(Farewell<'a>),
}

impl Interjection<'_> {
    pub fn write(self, out: &mut Vec<u8>, channel: u16) {
        let _ = frame::write(out, Kind::Method, channel, |out| self.encode(out));
    }

    fn encode(self, out: &mut Vec<u8>) -> Result<(), Error> {
        let mut put = |numbers: &[u16], names: &[&[u8]], rest: &[u8]| {
            numbers.iter().for_each(|number| out.put_u16(*number));
            names.iter().try_for_each(|name| put_short(out, name)).map(|()| out.extend_from_slice(rest))
        };
        match self {
            Self::Request(request) => request.encode(out),
            Self::Consume(Consume { queue, tag, no_local, no_ack, exclusive, no_wait, arguments }) => {
                put(&[60, 20, 0], &[queue, tag], &[bits([no_local, no_ack, exclusive, no_wait])])
                    .map(|()| put_long(out, arguments.0))
            }
            Self::Cancel { tag } => put(&[60, 30], &[tag], &[0]),
            Self::Get { queue } => put(&[60, 70, 0], &[queue], &[0]),
            Self::GetEmpty => put(&[60, 72], &[b""], &[]),
            Self::RecoverOk => put(&[60, 111], &[], &[]),
            Self::Close(Farewell { code, text }) => put(&[10, 50, code], &[text], &[0; 4]),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_delivery_keeps_all_but_its_tag() {
        let frame = b"\x01\0\x01\0\0\0\x13\0\x3c\0\x3c\x01c\0\0\0\0\0\0\0\x07\x01\x01e\x01k\xce";
        let mut out = vec![9];
        write_delivery(&mut out, frame, 3);
        let piece = Scanner::default().peek(&out[1..], 99).unwrap().unwrap();
        let expected =
            Method::Deliver { consumer: Some(b"c"), tag: 3, redelivered: true, exchange: b"e", key: b"k" };
        assert_eq!(Method::parse(piece.payload), Ok(expected));
        assert!(Scanner::default().peek(&frame[..PREFIX], 18).is_err());
    }

    proptest! {
        #[test]
        fn pieces_add_up_to_the_stream_however_it_is_cut(body: Vec<u8>, step in 1_usize..40) {
            let mut stream = frame::HEARTBEAT.to_vec();
            frame::write_content(&mut stream, 3, 32, b"\0\0", &body).unwrap();
            let (mut scanner, mut waiting) = (Scanner::default(), Vec::new());
            let (mut raw, mut payloads) = (Vec::new(), Vec::new());
            for chunk in stream.chunks(step) {
                waiting.extend_from_slice(chunk);
                while let Some(piece) = scanner.peek(&waiting, 99).unwrap() {
                    scanner.pass(piece);
                    raw.extend_from_slice(piece.raw);
                    payloads.extend(piece.payload.iter().copied().filter(|_| piece.kind == Some(Kind::Body)));
                    waiting.drain(..piece.raw.len());
                }
            }
            prop_assert_eq!((raw, payloads), (stream, body));
        }
    }
}
