//! The properties of a message, as slices of the bytes that carried them.

use bytes::BufMut;

use crate::wire::{Cursor, put_long, put_short};
use crate::{Error, Malformed, Table};

/// In wire order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Property {
    ContentType,
    ContentEncoding,
    Headers,
    DeliveryMode,
    Priority,
    CorrelationId,
    ReplyTo,
    Expiration,
    MessageId,
    Timestamp,
    Type,
    UserId,
    AppId,
    ClusterId,
}

impl Property {
    pub const ALL: [(Self, &'static str); 14] = [
        (Self::ContentType, "content_type"),
        (Self::ContentEncoding, "content_encoding"),
        (Self::Headers, "headers"),
        (Self::DeliveryMode, "delivery_mode"),
        (Self::Priority, "priority"),
        (Self::CorrelationId, "correlation_id"),
        (Self::ReplyTo, "reply_to"),
        (Self::Expiration, "expiration"),
        (Self::MessageId, "message_id"),
        (Self::Timestamp, "timestamp"),
        (Self::Type, "type"),
        (Self::UserId, "user_id"),
        (Self::AppId, "app_id"),
        (Self::ClusterId, "cluster_id"),
    ];

    /// The size of a numeric property.
    pub fn width(self) -> Option<usize> {
        match self {
            Self::DeliveryMode | Self::Priority => Some(1),
            Self::Timestamp => Some(8),
            _ => None,
        }
    }

    fn flag(self) -> u16 {
        0x8000 >> self as u16
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Properties<'a>([Option<&'a [u8]>; 14]);

impl<'a> Properties<'a> {
    /// Reads the flags and the property list of a content header.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut cursor = Cursor(bytes);
        let (mut flags, mut values) = (cursor.u16()?, [None; 14]);
        while let Some(&(property, _)) = Property::ALL.get(flags.leading_zeros() as usize) {
            flags &= !property.flag();
            values[property as usize] = Some(match property.width() {
                Some(width) => cursor.take(width)?,
                None if property == Property::Headers => cursor.long()?,
                None => cursor.short()?,
            });
        }
        Ok(Self(values))
    }

    pub fn get(&self, property: Property) -> Option<&'a [u8]> {
        self.0[property as usize]
    }

    pub fn number(&self, property: Property) -> Option<u64> {
        self.get(property).map(|bytes| bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    pub fn headers(&self) -> Table<'a> {
        Table(self.get(Property::Headers).unwrap_or_default())
    }

    /// A numeric property takes its big-endian bytes.
    #[must_use]
    pub fn with(mut self, property: Property, value: &'a [u8]) -> Self {
        self.0[property as usize] = Some(value);
        self
    }

    #[must_use]
    pub fn without(mut self, property: Property) -> Self {
        self.0[property as usize] = None;
        self
    }

    pub fn encode(&self) -> Result<Vec<u8>, Error> {
        let present =
            || Property::ALL.iter().zip(&self.0).filter_map(|((key, _), value)| Some((*key, (*value)?)));
        let mut out = Vec::with_capacity(present().map(|(_, value)| value.len() + 4).sum::<usize>() + 2);
        out.put_u16(present().fold(0, |flags, (property, _)| flags | property.flag()));
        for (property, value) in present() {
            match property.width() {
                Some(width) if width == value.len() => out.extend_from_slice(value),
                Some(_) => return Err(Malformed("numeric property").into()),
                None if property == Property::Headers => put_long(&mut out, value),
                None => put_short(&mut out, value)?,
            }
        }
        Ok(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_wire_order_and_keeps_bytes_that_are_not_utf8() {
        let bytes = b"\x90\x80\x01a\x02\x02\xff\xfe";
        let properties = Properties::parse(bytes).unwrap();
        assert_eq!(properties.get(Property::ContentType), Some(&b"a"[..]));
        assert_eq!(properties.number(Property::DeliveryMode), Some(2));
        assert_eq!(properties.get(Property::MessageId), Some(&b"\xff\xfe"[..]));
        assert_eq!(properties.encode().unwrap(), bytes);
    }
}
