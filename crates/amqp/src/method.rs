//! The methods that Lazaret sends and receives.

use bytes::{BufMut, Bytes};

use crate::wire::{Cursor, put_long, put_short};
use crate::{Closed, Error, Malformed, Table};

/// A method from client to broker.
#[derive(Clone, Copy)]
pub enum Request<'a> {
    StartOk {
        client: Table<'a>,
        mechanism: &'a str,
        response: &'a [u8],
    },
    TuneOk {
        channel_max: u16,
        frame_max: u32,
        heartbeat: u16,
    },
    Open {
        vhost: &'a str,
    },
    Close,
    CloseOk,
    OpenChannel,
    CloseChannel,
    CloseChannelOk,
    DeclareExchange {
        name: &'a str,
        kind: &'a str,
        durable: bool,
        auto_delete: bool,
        arguments: Table<'a>,
    },
    DeleteExchange {
        name: &'a str,
    },
    /// Durable unless exclusive: RabbitMQ 4.3 refuses queues that are neither.
    DeclareQueue {
        name: &'a str,
        exclusive: bool,
        arguments: Table<'a>,
    },
    /// A passive declare.
    InspectQueue {
        name: &'a str,
    },
    Bind {
        queue: &'a str,
        exchange: &'a str,
        key: &'a [u8],
    },
    DeleteQueue {
        name: &'a str,
        if_empty: bool,
    },
    Prefetch(u16),
    Consume {
        queue: &'a str,
        tag: &'a str,
    },
    Cancel {
        tag: &'a str,
    },
    Publish {
        exchange: &'a [u8],
        key: &'a [u8],
        mandatory: bool,
    },
    Get {
        queue: &'a str,
    },
    Ack {
        tag: u64,
        multiple: bool,
    },
    Reject {
        tag: u64,
        requeue: bool,
    },
    Nack {
        tag: u64,
        multiple: bool,
        requeue: bool,
    },
    SelectConfirms,
    SelectTransactions,
    Commit,
    Rollback,
    /// Gives back all that the channel holds.
    Recover,
}

const NORMAL_CLOSE: &[u8] = b"\0\xc8\0\0\0\0\0";
const RESERVED: &[u8] = &[0, 0];

pub(crate) fn bits<const N: usize>(flags: [bool; N]) -> u8 {
    flags.iter().rev().fold(0, |bits, flag| bits << 1 | u8::from(*flag))
}

impl Request<'_> {
    fn id(&self) -> (u16, u16) {
        match self {
            Self::StartOk { .. } => (10, 11),
            Self::TuneOk { .. } => (10, 31),
            Self::Open { .. } => (10, 40),
            Self::Close => (10, 50),
            Self::CloseOk => (10, 51),
            Self::OpenChannel => (20, 10),
            Self::CloseChannel => (20, 40),
            Self::CloseChannelOk => (20, 41),
            Self::DeclareExchange { .. } => (40, 10),
            Self::DeleteExchange { .. } => (40, 20),
            Self::DeclareQueue { .. } | Self::InspectQueue { .. } => (50, 10),
            Self::Bind { .. } => (50, 20),
            Self::DeleteQueue { .. } => (50, 40),
            Self::Prefetch(_) => (60, 10),
            Self::Consume { .. } => (60, 20),
            Self::Cancel { .. } => (60, 30),
            Self::Publish { .. } => (60, 40),
            Self::Get { .. } => (60, 70),
            Self::Ack { .. } => (60, 80),
            Self::Reject { .. } => (60, 90),
            Self::Nack { .. } => (60, 120),
            Self::Recover => (60, 110),
            Self::SelectConfirms => (85, 10),
            Self::SelectTransactions => (90, 10),
            Self::Commit => (90, 20),
            Self::Rollback => (90, 30),
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), Error> {
        let (class, method) = self.id();
        out.put_u16(class);
        out.put_u16(method);
        // Most methods are a reserved number, some names, one byte of flags and perhaps a table.
        let mut usual = |names: &[&[u8]], flags: u8, table: Option<Table<'_>>| {
            out.extend_from_slice(RESERVED);
            names.iter().try_for_each(|name| put_short(out, name))?;
            out.push(flags);
            table.inspect(|table| put_long(out, table.0));
            Ok(())
        };
        let none = Some(Table::default());
        match *self {
            Self::DeclareExchange { name, kind, durable, auto_delete, arguments } => {
                let flags = bits([false, durable, auto_delete]);
                return usual(&[name.as_bytes(), kind.as_bytes()], flags, Some(arguments));
            }
            Self::DeclareQueue { name, exclusive, arguments } => {
                return usual(&[name.as_bytes()], bits([false, !exclusive, exclusive]), Some(arguments));
            }
            Self::InspectQueue { name } => return usual(&[name.as_bytes()], bits([true]), none),
            Self::Bind { queue, exchange, key } => {
                return usual(&[queue.as_bytes(), exchange.as_bytes(), key], 0, none);
            }
            Self::DeleteQueue { name, if_empty } => {
                return usual(&[name.as_bytes()], bits([false, if_empty]), None);
            }
            Self::DeleteExchange { name } | Self::Get { queue: name } => {
                return usual(&[name.as_bytes()], 0, None);
            }
            Self::Consume { queue, tag } => return usual(&[queue.as_bytes(), tag.as_bytes()], 0, none),
            Self::Publish { exchange, key, mandatory } => {
                return usual(&[exchange, key], bits([mandatory]), None);
            }
            Self::StartOk { client, mechanism, response } => {
                put_long(out, client.0);
                put_short(out, mechanism.as_bytes())?;
                put_long(out, response);
                put_short(out, b"en_US")?;
            }
            Self::TuneOk { channel_max, frame_max, heartbeat } => {
                out.put_u16(channel_max);
                out.put_u32(frame_max);
                out.put_u16(heartbeat);
            }
            Self::Open { vhost } => {
                put_short(out, vhost.as_bytes())?;
                out.extend_from_slice(RESERVED);
            }
            Self::Close | Self::CloseChannel => out.extend_from_slice(NORMAL_CLOSE),
            Self::CloseOk
            | Self::CloseChannelOk
            | Self::SelectTransactions
            | Self::Commit
            | Self::Rollback => {}
            Self::Recover => out.push(bits([true])),
            Self::OpenChannel | Self::SelectConfirms => out.push(0),
            Self::Prefetch(count) => {
                out.put_u32(0);
                out.put_u16(count);
                out.push(0);
            }
            Self::Cancel { tag } => {
                put_short(out, tag.as_bytes())?;
                out.push(0);
            }
            Self::Ack { tag, multiple: flag } | Self::Reject { tag, requeue: flag } => {
                out.put_u64(tag);
                out.push(bits([flag]));
            }
            Self::Nack { tag, multiple, requeue } => {
                out.put_u64(tag);
                out.push(bits([multiple, requeue]));
            }
        }
        Ok(())
    }
}

/// A method from broker to client.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    Start {
        server: Bytes,
        mechanisms: Bytes,
    },
    Tune {
        channel_max: u16,
        frame_max: u32,
    },
    Close(Closed),
    Blocked(String),
    Unblocked,
    CloseChannel(Closed),
    CloseChannelOk,
    Queue {
        ready: u32,
        consumers: u32,
    },
    Cancel,
    Return {
        exchange: Bytes,
        key: Bytes,
    },
    Deliver {
        tag: u64,
        redelivered: bool,
        exchange: Bytes,
        key: Bytes,
        by_get: bool,
    },
    GetEmpty,
    Confirm {
        tag: u64,
        multiple: bool,
        accepted: bool,
    },
    /// Any answer that only says that the request succeeded.
    Ok,
}

impl Reply {
    pub fn parse(payload: &Bytes) -> Result<Self, Malformed> {
        let mut cursor = Cursor(payload);
        let short = |cursor: &mut Cursor<'_>| cursor.short().map(|bytes| payload.slice_ref(bytes));
        let text =
            |cursor: &mut Cursor<'_>| cursor.short().map(|bytes| String::from_utf8_lossy(bytes).into());
        let closed = |cursor: &mut Cursor<'_>| Ok(Closed { code: cursor.u16()?, text: text(cursor)? });
        Ok(match (cursor.u16()?, cursor.u16()?) {
            (10, 10) => {
                cursor.take(2)?;
                let server = payload.slice_ref(cursor.long()?);
                Self::Start { server, mechanisms: payload.slice_ref(cursor.long()?) }
            }
            (10, 30) => Self::Tune { channel_max: cursor.u16()?, frame_max: cursor.u32()? },
            (10, 50) => Self::Close(closed(&mut cursor)?),
            (10, 60) => Self::Blocked(text(&mut cursor)?),
            (10, 61) => Self::Unblocked,
            (20, 40) => Self::CloseChannel(closed(&mut cursor)?),
            (20, 41) => Self::CloseChannelOk,
            (50, 11) => {
                cursor.short()?;
                Self::Queue { ready: cursor.u32()?, consumers: cursor.u32()? }
            }
            (60, 30) => Self::Cancel,
            (60, 50) => {
                closed(&mut cursor)?;
                Self::Return { exchange: short(&mut cursor)?, key: short(&mut cursor)? }
            }
            (60, method @ (60 | 71)) => {
                let by_get = method == 71;
                if !by_get {
                    cursor.short()?;
                }
                let (tag, redelivered) = (cursor.u64()?, cursor.u8()? & 1 != 0);
                Self::Deliver {
                    tag,
                    redelivered,
                    exchange: short(&mut cursor)?,
                    key: short(&mut cursor)?,
                    by_get,
                }
            }
            (60, 72) => Self::GetEmpty,
            (60, method @ (80 | 120)) => {
                Self::Confirm { tag: cursor.u64()?, multiple: cursor.u8()? & 1 != 0, accepted: method == 80 }
            }
            (10, 41 | 51)
            | (20, 11)
            | (40, 11 | 21)
            | (50, 21 | 41)
            | (60, 11 | 21 | 31 | 111)
            | (85, 11)
            | (90, 11 | 21 | 31) => Self::Ok,
            _ => return Err(Malformed("method that was not asked for")),
        })
    }
}
