//! Java's `DataOutput`: big-endian numbers and modified UTF-8.

use std::borrow::Cow;

use crate::Malformed;

#[derive(Debug, Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(Malformed("value that is cut short"))
    }

    pub fn unsigned(&mut self, width: usize) -> Result<u64, Malformed> {
        Ok(self.take(width)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// `width` is from 1 to 8.
    pub fn signed(&mut self, width: usize) -> Result<i64, Malformed> {
        let unused = 64 - 8 * width;
        Ok((self.unsigned(width)? << unused) as i64 >> unused)
    }

    /// Bytes after their length, which takes `width` bytes.
    pub fn counted(&mut self, width: usize) -> Result<&'a [u8], Malformed> {
        let length = self.unsigned(width)?;
        self.take(length as usize)
    }
}

/// The lowest `width` bytes.
pub fn put_number(out: &mut Vec<u8>, width: usize, number: i64) {
    out.extend_from_slice(&number.to_be_bytes()[8 - width..]);
}

pub fn put_counted(out: &mut Vec<u8>, width: usize, bytes: &[u8]) {
    put_number(out, width, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// Java writes NUL as two bytes, and a character beyond 16 bits as two surrogates. All else, a lone
/// surrogate included, is left as it is, so that [`to_modified`] gives back what [`is_modified`].
pub fn from_modified(mut bytes: &[u8]) -> Cow<'_, [u8]> {
    if bytes.is_ascii() || !bytes.iter().any(|byte| matches!(byte, 0xc0 | 0xed)) {
        return bytes.into();
    }
    let mut plain = Vec::with_capacity(bytes.len());
    loop {
        bytes = match bytes {
            [] => return plain.into(),
            [0xc0, 0x80, rest @ ..] => {
                plain.push(0);
                rest
            }
            [0xed, a @ 0xa0..=0xaf, b @ 0x80..=0xbf, 0xed, c @ 0xb0..=0xbf, d @ 0x80..=0xbf, rest @ ..] => {
                let [high, low] = [(a, b), (c, d)]
                    .map(|(first, second)| u32::from(first & 0x0f) << 6 | u32::from(second & 0x3f));
                let character = char::from_u32(0x10000 + (high << 10 | low)).unwrap_or_default();
                plain.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                rest
            }
            [byte, rest @ ..] => {
                plain.push(*byte);
                rest
            }
        };
    }
}

/// False for plain UTF-8 with a NUL or a character beyond 16 bits, which the broker passes on as it is.
pub fn is_modified(bytes: &[u8]) -> bool {
    !bytes.contains(&0) && (bytes.is_ascii() || bytes.iter().all(|byte| *byte < 0xf0))
}

pub fn to_modified(bytes: &[u8]) -> Cow<'_, [u8]> {
    if is_modified(bytes) {
        return bytes.into();
    }
    let mut modified = Vec::with_capacity(bytes.len() + 8);
    for chunk in bytes.utf8_chunks() {
        for unit in chunk.valid().encode_utf16() {
            match unit {
                1..0x80 => modified.push(unit as u8),
                ..0x800 => modified.extend([0xc0 | (unit >> 6) as u8, 0x80 | unit as u8 & 0x3f]),
                _ => modified.extend([
                    0xe0 | (unit >> 12) as u8,
                    0x80 | (unit >> 6) as u8 & 0x3f,
                    0x80 | unit as u8 & 0x3f,
                ]),
            }
        }
        modified.extend_from_slice(chunk.invalid());
    }
    modified.into()
}

pub fn text(modified: &[u8]) -> String {
    String::from_utf8_lossy(&from_modified(modified)).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn writes_what_java_writes_and_keeps_a_lone_surrogate() {
        assert_eq!(*to_modified("\0é😀".as_bytes()), *b"\xc0\x80\xc3\xa9\xed\xa0\xbd\xed\xb8\x80");
        let lone = b"\xed\xa0\xbdx\xc0\x80";
        assert_eq!(*to_modified(&from_modified(lone)), *lone);
    }

    proptest! {
        #[test]
        fn any_text_survives(original: String) {
            prop_assert_eq!(text(&to_modified(original.as_bytes())), original);
        }
    }
}
