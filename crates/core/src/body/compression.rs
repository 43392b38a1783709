use std::borrow::Cow;
use std::io::{self, Read};

use flate2::read::{DeflateDecoder, DeflateEncoder, GzEncoder, MultiGzDecoder, ZlibDecoder, ZlibEncoder};

use super::Opaque;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    Gzip,
    /// Deflate in its zlib wrapping, which is what `deflate` usually means.
    Zlib,
    Deflate,
    Zstd,
}

impl Compression {
    /// No more than the first `most` bytes.
    fn inflate(self, bytes: &[u8], most: usize) -> Result<Vec<u8>, Opaque> {
        let reader: Box<dyn Read> = match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(bytes)),
            Self::Zlib => Box::new(ZlibDecoder::new(bytes)),
            Self::Deflate => Box::new(DeflateDecoder::new(bytes)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(bytes).map_err(|_| Opaque::BrokenCompression)?),
        };
        let mut plain = Vec::new();
        reader.take(most as u64).read_to_end(&mut plain).map_err(|_| Opaque::BrokenCompression)?;
        Ok(plain)
    }

    pub fn compress(self, plain: &[u8]) -> io::Result<Vec<u8>> {
        let level = flate2::Compression::default();
        let mut reader: Box<dyn Read> = match self {
            Self::Gzip => Box::new(GzEncoder::new(plain, level)),
            Self::Zlib => Box::new(ZlibEncoder::new(plain, level)),
            Self::Deflate => Box::new(DeflateEncoder::new(plain, level)),
            // The one-shot form records the size, without which Python's decoder refuses a frame.
            Self::Zstd => return zstd::bulk::compress(plain, 0),
        };
        let mut packed = Vec::new();
        reader.read_to_end(&mut packed)?;
        Ok(packed)
    }
}

/// Goes by the bytes, since producers seldom declare compression. Only raw deflate has no signature.
pub(super) fn inflate(
    body: &[u8],
    declared_deflate: bool,
    limit: usize,
) -> Result<(Cow<'_, [u8]>, Option<Compression>), Opaque> {
    let (compression, certain) = match body {
        _ if body.len() > limit => return Err(Opaque::TooLarge),
        [0x1f, 0x8b, ..] => (Compression::Gzip, true),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => (Compression::Zstd, true),
        [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] => (Compression::Zlib, declared_deflate),
        // With a smaller window than the usual one.
        [method, flags, ..]
            if declared_deflate
                && method & 0x8f == 8
                && u16::from_be_bytes([*method, *flags]).is_multiple_of(31) =>
        {
            (Compression::Zlib, true)
        }
        _ if declared_deflate => (Compression::Deflate, true),
        _ => return Ok((body.into(), None)),
    };
    match compression.inflate(body, limit.saturating_add(1)) {
        Ok(plain) if plain.len() > limit => Err(Opaque::TooLarge),
        Ok(plain) => Ok((plain.into(), Some(compression))),
        Err(Opaque::BrokenCompression) if !certain => Ok((body.into(), None)),
        Err(opaque) => Err(opaque),
    }
}

/// A compressed JMS `BytesMessage`. Java's client compresses its whole buffer, so only the length says where the
/// body ends and the padding begins.
pub(super) fn inflate_counted(body: &[u8], limit: usize) -> Result<Vec<u8>, Opaque> {
    let (length, packed) = body.split_first_chunk().ok_or(Opaque::BrokenCompression)?;
    let length = u32::from_be_bytes(*length) as usize;
    if length > limit {
        return Err(Opaque::TooLarge);
    }
    let plain = Compression::Zlib.inflate(packed, length)?;
    if plain.len() == length { Ok(plain) } else { Err(Opaque::BrokenCompression) }
}
