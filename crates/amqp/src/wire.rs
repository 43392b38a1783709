//! The protocol's primitive types.

use bytes::BufMut;

use crate::{Error, Malformed};

#[derive(Debug, Clone, Copy)]
pub(crate) struct Cursor<'a>(pub(crate) &'a [u8]);

const CUT_SHORT: Malformed = Malformed("value that is cut short");

impl<'a> Cursor<'a> {
    pub(crate) fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(CUT_SHORT)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*head)
    }

    pub(crate) fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    pub(crate) fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    pub(crate) fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    pub(crate) fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_be_bytes)
    }

    pub(crate) fn short(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.u8()?;
        self.take(length.into())
    }

    pub(crate) fn long(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.u32()?;
        self.take(length as usize)
    }
}

pub(crate) fn put_short(out: &mut Vec<u8>, text: &[u8]) -> Result<(), Error> {
    let too_long = |_| Error::TooLarge { what: "name", size: text.len() as u64, limit: 255 };
    out.push(u8::try_from(text.len()).map_err(too_long)?);
    out.extend_from_slice(text);
    Ok(())
}

/// Frames are far smaller than 4 GiB, so a length that does not fit is refused with its frame.
pub(crate) fn put_long(out: &mut Vec<u8>, data: &[u8]) {
    out.put_u32(data.len() as u32);
    out.extend_from_slice(data);
}
