//! Framing.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use crate::wire::Cursor;
use crate::{Error, Malformed};

pub const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";
pub const HEARTBEAT: &[u8] = b"\x08\0\0\0\0\0\0\xce";
/// The broker delivers header frames beyond the agreed `frame_max`, so reading has a limit of its own.
pub const MAX_FRAME: usize = 16 << 20;
pub const MAX_BODY: u64 = 512 << 20;
/// What a frame adds to its payload.
pub const OVERHEAD: usize = 8;
/// What a content header's payload adds to the properties.
pub const HEADER_PREFIX: usize = 12;

pub(crate) const END: u8 = 0xce;
const BASIC_CLASS: u16 = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    pub kind: Kind,
    pub channel: u16,
    pub payload: Bytes,
}

/// The type, if the protocol has it, the channel and the payload's size, once they have arrived.
pub(crate) fn prefix(bytes: &[u8]) -> Option<(Option<Kind>, u16, u32)> {
    let mut cursor = Cursor(bytes);
    let kind = match cursor.u8().ok()? {
        1 => Some(Kind::Method),
        2 => Some(Kind::Header),
        3 => Some(Kind::Body),
        8 => Some(Kind::Heartbeat),
        _ => None,
    };
    Some((kind, cursor.u16().ok()?, cursor.u32().ok()?))
}

impl Frame {
    /// Takes one whole frame off the front of `buffer`, if there is one.
    pub fn split_from(buffer: &mut BytesMut) -> Result<Option<Self>, Error> {
        let Some((kind, channel, size)) = prefix(buffer) else { return Ok(None) };
        let kind = kind.ok_or(Malformed("frame"))?;
        if size as usize > MAX_FRAME {
            return Err(Error::TooLarge { what: "frame", size: size.into(), limit: MAX_FRAME as u64 });
        }
        match buffer.get(OVERHEAD - 1 + size as usize) {
            None => return Ok(None),
            Some(&END) => {}
            Some(_) => return Err(Malformed("frame end").into()),
        }
        buffer.advance(OVERHEAD - 1);
        let payload = buffer.split_to(size as usize).freeze();
        buffer.advance(1);
        Ok(Some(Self { kind, channel, payload }))
    }

    /// The body size and the properties of a content header.
    pub fn content_header(mut self) -> Result<(usize, Bytes), Error> {
        let (size, _) = crate::passing::content_header(&self.payload)?;
        if size > MAX_BODY {
            return Err(Error::TooLarge { what: "body", size, limit: MAX_BODY });
        }
        self.payload.advance(HEADER_PREFIX);
        Ok((size as usize, self.payload))
    }
}

/// Appends one frame, or nothing if `payload` fails.
pub fn write(
    out: &mut Vec<u8>,
    kind: Kind,
    channel: u16,
    payload: impl FnOnce(&mut Vec<u8>) -> Result<(), Error>,
) -> Result<(), Error> {
    let start = out.len();
    out.put_u8(kind as u8);
    out.put_u16(channel);
    out.put_u32(0);
    payload(out).inspect_err(|_| out.truncate(start))?;
    let size = (out.len() - start - (OVERHEAD - 1)) as u32;
    out[start + 3..start + 7].copy_from_slice(&size.to_be_bytes());
    out.push(END);
    Ok(())
}

/// Appends a content header and as many body frames as `frame_max` calls for.
pub fn write_content(
    out: &mut Vec<u8>,
    channel: u16,
    frame_max: usize,
    properties: &[u8],
    body: &[u8],
) -> Result<(), Error> {
    let piece_size = frame_max - OVERHEAD;
    out.reserve(HEADER_PREFIX + properties.len() + body.len() + OVERHEAD * (body.len() / piece_size + 2));
    write(out, Kind::Header, channel, |out| {
        out.put_u16(BASIC_CLASS);
        out.put_u16(0);
        out.put_u64(body.len() as u64);
        out.extend_from_slice(properties);
        Ok(())
    })?;
    body.chunks(piece_size).try_for_each(|piece| {
        write(out, Kind::Body, channel, |out| {
            out.extend_from_slice(piece);
            Ok(())
        })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn refuses_an_oversized_frame_from_its_first_bytes() {
        let mut buffer = BytesMut::from(&b"\x02\0\x01\x01\0\0\x01"[..]);
        assert!(matches!(Frame::split_from(&mut buffer), Err(Error::TooLarge { what: "frame", .. })));
    }

    proptest! {
        #[test]
        fn content_survives_any_way_of_cutting_the_stream(body: Vec<u8>, step in 1_usize..40) {
            let mut stream = Vec::new();
            write_content(&mut stream, 3, 32, b"\0\0", &body).unwrap();
            let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
            for piece in stream.chunks(step) {
                buffer.extend_from_slice(piece);
                frames.extend(std::iter::from_fn(|| Frame::split_from(&mut buffer).unwrap()));
            }
            prop_assert_eq!(frames.remove(0).content_header().unwrap().0, body.len());
            prop_assert!(frames.iter().all(|frame| frame.payload.len() + OVERHEAD <= 32));
            prop_assert_eq!(frames.iter().flat_map(|frame| frame.payload.to_vec()).collect::<Vec<_>>(), body);
        }
    }
}
