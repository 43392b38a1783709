//! The typed values of message properties, and of Map and Stream bodies.

use crate::Malformed;
use crate::java::{Input, put_counted, put_number};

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
/// From this length on, Java writes a big string.
const SHORT_STRING: usize = 8191;
const MAX_DEPTH: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Primitive<'a> {
    pub kind: u8,
    /// Without the length of a string or a byte array. A map or a list keeps its count.
    pub data: &'a [u8],
}

pub type Entries<'a> = Vec<(&'a [u8], Primitive<'a>)>;

impl<'a> Primitive<'a> {
    fn read(input: &mut Input<'a>, depth: usize) -> Result<Self, Malformed> {
        let kind = input.unsigned(1)? as u8;
        let data = match kind {
            NULL => &[][..],
            BOOLEAN | BYTE => input.take(1)?,
            CHAR | SHORT => input.take(2)?,
            INT | FLOAT => input.take(4)?,
            LONG | DOUBLE => input.take(8)?,
            STRING => input.counted(2)?,
            BYTES | BIG_STRING => input.counted(4)?,
            MAP | LIST if depth < MAX_DEPTH => {
                let start = input.0;
                read_entries(input, kind == MAP, depth + 1)?;
                &start[..start.len() - input.0.len()]
            }
            _ => return Err(Malformed("typed value")),
        };
        Ok(Self { kind: if kind == BIG_STRING { STRING } else { kind }, data })
    }

    pub fn write(self, out: &mut Vec<u8>) {
        let is_big = self.kind == STRING && self.data.len() >= SHORT_STRING;
        out.push(if is_big { BIG_STRING } else { self.kind });
        match self.kind {
            STRING if !is_big => put_counted(out, 2, self.data),
            STRING | BYTES => put_counted(out, 4, self.data),
            _ => out.extend_from_slice(self.data),
        }
    }

    /// Of a map, or with empty names of a list.
    pub fn entries(self) -> Result<Entries<'a>, Malformed> {
        read_entries(&mut Input(self.data), self.kind == MAP, 0)
    }
}

fn read_entries<'a>(input: &mut Input<'a>, named: bool, depth: usize) -> Result<Entries<'a>, Malformed> {
    // A null map has a count of -1.
    (0..input.signed(4)?)
        .map(|_| Ok((if named { input.counted(2)? } else { &[] }, Primitive::read(input, depth)?)))
        .collect()
}

/// No bytes at all are an empty map.
pub fn map(bytes: &[u8]) -> Result<Entries<'_>, Malformed> {
    if bytes.is_empty() { Ok(Vec::new()) } else { Primitive { kind: MAP, data: bytes }.entries() }
}

pub fn stream(bytes: &[u8]) -> Result<Vec<Primitive<'_>>, Malformed> {
    let mut input = Input(bytes);
    std::iter::from_fn(|| (!input.0.is_empty()).then(|| Primitive::read(&mut input, 0))).collect()
}

/// Writes a map or a list.
pub struct Builder {
    bytes: Vec<u8>,
    count: i64,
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
        let mut count = Vec::new();
        put_number(&mut count, 4, self.count);
        self.bytes.splice(..4, count);
        self.bytes
    }
}
