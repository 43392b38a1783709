//! How messages lie in a chunk: one record after another, each a header and the message's five parts.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use lazaret_core::{LetterId, Message};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{Error, Result};

/// A chunk is closed once it is this large, so that reading one letter never costs much more.
pub(crate) const CHUNK_SIZE: usize = 256 << 10;
/// Letter id, flags, checksum, and five lengths.
pub(crate) const HEADER_SIZE: usize = 8 + 1 + 4 + 5 * 4;
/// Reaches past the end of any chunk.
pub(crate) const WHOLE: Range<usize> = 0..1 << 30;
const ENCODED: u8 = 1;

pub(crate) fn parts(message: &Message) -> [&Bytes; 5] {
    [&message.exchange, &message.routing_key, &message.properties, &message.body, &message.envelope]
}

fn checksum(message: &Message) -> u32 {
    parts(message).into_iter().fold(0, |seed, part| xxh3_64_with_seed(part, seed)) as u32
}

pub(crate) fn header(id: LetterId, message: &Message, is_encoded: bool) -> [u8; HEADER_SIZE] {
    let mut header = [0; HEADER_SIZE];
    let mut out = &mut header[..];
    out.put_i64_le(id.0);
    out.put_u8(if is_encoded { ENCODED } else { 0 });
    out.put_u32_le(checksum(message));
    parts(message).into_iter().for_each(|part| out.put_u32_le(part.len() as u32));
    header
}

pub(crate) struct Record {
    pub(crate) id: LetterId,
    pub(crate) is_encoded: bool,
    /// In the chunk, header included.
    pub(crate) range: Range<usize>,
    checksum: u32,
    lengths: [usize; 5],
}

impl Record {
    pub(crate) fn at(chunk: &[u8], start: usize) -> Result<Self> {
        let cut_short = || Error::Damaged("a stored message is cut short".into());
        let mut header = chunk.get(start..start + HEADER_SIZE).ok_or_else(cut_short)?;
        let (id, flags, checksum) = (LetterId(header.get_i64_le()), header.get_u8(), header.get_u32_le());
        let lengths = [(); 5].map(|()| header.get_u32_le() as usize);
        let range = start..start + HEADER_SIZE + lengths.iter().sum::<usize>();
        let record = Self { id, is_encoded: flags & ENCODED != 0, range, checksum, lengths };
        if record.range.end <= chunk.len() { Ok(record) } else { Err(cut_short()) }
    }

    pub(crate) fn message(&self, chunk: &Bytes) -> Result<Message> {
        let mut at = self.range.start + HEADER_SIZE;
        let [exchange, routing_key, properties, body, envelope] = self.lengths.map(|length| {
            at += length;
            chunk.slice(at - length..at)
        });
        let message = Message { exchange, routing_key, properties, body, envelope };
        if checksum(&message) == self.checksum {
            Ok(message)
        } else {
            Err(Error::Damaged(format!("letter {} fails its checksum", self.id)))
        }
    }
}

pub(crate) fn records(chunk: &[u8]) -> impl Iterator<Item = Result<Record>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let record = (start < chunk.len()).then(|| Record::at(chunk, start))?;
        start = record.as_ref().map_or(chunk.len(), |record| record.range.end);
        Some(record)
    })
}
