//! The typed values of message properties, and of Map and Stream bodies.

use crate::Malformed;
use crate::java::{Input, put_counted};

pub const NULL: u8 = 0;
pub const BOOLEAN: u8 = 1;
pub const BYTE: u8 = 2;
pub const CHAR: u8 = 3;
pub const SHORT: u8 = 4;
pub const INT: u8 = 5;
pub const LONG: u8 = 6;
pub const DOUBLE: u8 = 7;
pub const FLOAT: u8 = 8;
pub const STRING: u8 = 9;
pub const BYTES: u8 = 10;
pub const MAP: u8 = 11;
pub const LIST: u8 = 12;
const BIG_STRING: u8 = 13;
/// From this many characters on, Java writes a big string.
const SHORT_STRING: usize = 8191;
/// As deep as the broker reads.
const MAX_DEPTH: usize = 127;
/// A value can take one byte here, and a hundred once it has been read.
pub const MOST_VALUES: usize = 1_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Primitive<'a> {
    pub kind: u8,
    /// Without the length of a string or a byte array. A map or a list keeps its count.
    pub data: &'a [u8],
}

pub type Entries<'a> = Vec<(&'a [u8], Primitive<'a>)>;

struct Reader<'a> {
    input: Input<'a>,
    values: usize,
}

impl<'a> Reader<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self { input: Input(bytes), values: 0 }
    }

    fn value(&mut self, depth: usize) -> Result<Primitive<'a>, Malformed> {
        self.values += 1;
        let input = &mut self.input;
        let kind = input.unsigned(1)? as u8;
        let data = match kind {
            _ if self.values > MOST_VALUES => return Err(Malformed("collection of too many values")),
            NULL => &[][..],
            BOOLEAN | BYTE => input.take(1)?,
            CHAR | SHORT => input.take(2)?,
            INT | FLOAT => input.take(4)?,
            LONG | DOUBLE => input.take(8)?,
            STRING => input.counted(2)?,
            BYTES | BIG_STRING => input.counted(4)?,
            MAP | LIST if depth < MAX_DEPTH => {
                let start = input.0;
                self.entries(kind == MAP, depth + 1, &mut |_, _| {})?;
                &start[..start.len() - self.input.0.len()]
            }
            _ => return Err(Malformed("typed value")),
        };
        Ok(Primitive { kind: if kind == BIG_STRING { STRING } else { kind }, data })
    }

    fn entries(
        &mut self,
        named: bool,
        depth: usize,
        visit: &mut dyn FnMut(&'a [u8], Primitive<'a>),
    ) -> Result<(), Malformed> {
        // A null map has a count of -1.
        for _ in 0..self.input.signed(4)? {
            let name = if named { self.input.counted(2)? } else { &[] };
            visit(name, self.value(depth)?);
        }
        Ok(())
    }
}

impl<'a> Primitive<'a> {
    pub fn write(self, out: &mut Vec<u8>) {
        let characters = || self.data.iter().filter(|byte| **byte & 0xc0 != 0x80).count();
        let is_big = self.kind == STRING
            && self.data.len() >= SHORT_STRING
            && (self.data.len() > u16::MAX.into() || characters() >= SHORT_STRING);
        out.push(if is_big { BIG_STRING } else { self.kind });
        match self.kind {
            STRING if !is_big => put_counted(out, 2, self.data),
            STRING | BYTES => put_counted(out, 4, self.data),
            _ => out.extend_from_slice(self.data),
        }
    }

    /// Of a map, or with empty names of a list.
    pub fn entries(self) -> Result<Entries<'a>, Malformed> {
        let mut entries = Vec::new();
        Reader::new(self.data)
            .entries(self.kind == MAP, 0, &mut |name, value| entries.push((name, value)))?;
        Ok(entries)
    }
}

/// No bytes at all are an empty map.
pub fn map(bytes: &[u8]) -> Result<Entries<'_>, Malformed> {
    if bytes.is_empty() { Ok(Vec::new()) } else { Primitive { kind: MAP, data: bytes }.entries() }
}

pub fn stream(bytes: &[u8]) -> Result<Vec<Primitive<'_>>, Malformed> {
    let mut reader = Reader::new(bytes);
    std::iter::from_fn(|| (!reader.input.0.is_empty()).then(|| reader.value(0))).collect()
}

/// Writes a map or a list.
pub struct Builder {
    bytes: Vec<u8>,
    count: u32,
}

impl Default for Builder {
    fn default() -> Self {
        Self { bytes: vec![0; 4], count: 0 }
    }
}

impl Builder {
    /// An item of a list has no name.
    pub fn push(&mut self, name: Option<&[u8]>, value: Primitive<'_>) -> &mut Self {
        name.inspect(|name| put_counted(&mut self.bytes, 2, name));
        value.write(&mut self.bytes);
        self.count += 1;
        self
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.bytes[..4].copy_from_slice(&self.count.to_be_bytes());
        self.bytes
    }
}
