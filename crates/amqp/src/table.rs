//! Field tables, read lazily: a nested table costs nothing until it is opened, however deep it is.

use std::fmt::Display;
use std::io::Write;

use crate::Malformed;
use crate::wire::{Cursor, put_long};

/// The entries of a table, without its length prefix. Iteration ends at the first malformed entry.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Table<'a>(pub &'a [u8]);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Array<'a>(pub &'a [u8]);

#[derive(Debug, Clone, Copy)]
pub struct Entry<'a> {
    pub name: &'a [u8],
    pub field: Field<'a>,
}

/// A value with its wire type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Field<'a> {
    pub tag: u8,
    /// Without the length prefix, for the types that have one.
    pub data: &'a [u8],
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Void,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// Signed, by the errata and as clients write it, though the specification's grammar says otherwise.
    Decimal {
        scale: u8,
        unscaled: i32,
    },
    Timestamp(u64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Array(Array<'a>),
    Table(Table<'a>),
}

impl<'a> Field<'a> {
    // Every look at a header passes here, and the call costs more than the work.
    #[inline(always)]
    fn read(cursor: &mut Cursor<'a>) -> Result<Self, Malformed> {
        let tag = cursor.u8()?;
        // These tags are RabbitMQ's, which differ from the specification's: `s` is a 16-bit integer.
        let data = match tag {
            b'V' => &[][..],
            b't' | b'b' | b'B' => cursor.take(1)?,
            b's' | b'u' => cursor.take(2)?,
            b'I' | b'i' | b'f' => cursor.take(4)?,
            b'D' => cursor.take(5)?,
            b'l' | b'L' | b'd' | b'T' => cursor.take(8)?,
            b'S' | b'x' | b'A' | b'F' => cursor.long()?,
            _ => return Err(Malformed("field type")),
        };
        Ok(Self { tag, data })
    }

    fn write(self, out: &mut Vec<u8>) {
        out.push(self.tag);
        match self.tag {
            b'S' | b'x' | b'A' | b'F' => put_long(out, self.data),
            _ => out.extend_from_slice(self.data),
        }
    }

    pub fn value(self) -> Value<'a> {
        let bits = || self.data.iter().fold(0_u64, |bits, byte| bits << 8 | u64::from(*byte));
        match self.tag {
            b't' => Value::Bool(bits() != 0),
            b'b' => Value::Int((bits() as i8).into()),
            b's' => Value::Int((bits() as i16).into()),
            b'I' => Value::Int((bits() as i32).into()),
            b'B' | b'u' | b'i' | b'l' | b'L' => Value::Int(bits() as i64),
            b'f' => Value::Float(f32::from_bits(bits() as u32).into()),
            b'd' => Value::Float(f64::from_bits(bits())),
            b'D' => Value::Decimal { scale: (bits() >> 32) as u8, unscaled: bits() as i32 },
            b'T' => Value::Timestamp(bits()),
            b'S' => Value::Text(self.data),
            b'x' => Value::Bytes(self.data),
            b'A' => Value::Array(Array(self.data)),
            b'F' => Value::Table(Table(self.data)),
            _ => Value::Void,
        }
    }

    pub fn type_name(self) -> &'static str {
        match self.tag {
            b't' => "boolean",
            b'b' => "int8",
            b'B' => "uint8",
            b's' => "int16",
            b'u' => "uint16",
            b'I' => "int32",
            b'i' => "uint32",
            b'l' | b'L' => "int64",
            b'f' => "float",
            b'd' => "double",
            b'D' => "decimal",
            b'T' => "timestamp",
            b'S' => "string",
            b'x' => "bytes",
            b'A' => "array",
            b'F' => "table",
            _ => "void",
        }
    }

    /// Strings and byte arrays alike: .NET clients send text as either.
    pub fn bytes(self) -> Option<&'a [u8]> {
        matches!(self.tag, b'S' | b'x').then_some(self.data)
    }

    pub fn int(self) -> Option<i64> {
        match self.value() {
            Value::Int(number) => Some(number),
            _ => None,
        }
    }

    pub fn table(self) -> Option<Table<'a>> {
        (self.tag == b'F').then_some(Table(self.data))
    }

    pub fn array(self) -> Option<Array<'a>> {
        (self.tag == b'A').then_some(Array(self.data))
    }
}

impl<'a> Table<'a> {
    pub fn get(mut self, name: &str) -> Option<Field<'a>> {
        self.find(|entry| entry.name == name.as_bytes()).map(|entry| entry.field)
    }

    /// Whether iteration reaches every byte.
    pub fn is_whole(mut self) -> bool {
        while self.next().is_some() {}
        self.0.is_empty()
    }
}

impl<'a> Iterator for Table<'a> {
    type Item = Entry<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Entry<'a>> {
        let mut cursor = Cursor(self.0);
        let entry = Entry { name: cursor.short().ok()?, field: Field::read(&mut cursor).ok()? };
        self.0 = cursor.0;
        Some(entry)
    }
}

impl<'a> Iterator for Array<'a> {
    type Item = Field<'a>;

    fn next(&mut self) -> Option<Field<'a>> {
        let mut cursor = Cursor(self.0);
        let field = Field::read(&mut cursor).ok()?;
        self.0 = cursor.0;
        Some(field)
    }
}

/// Writes a table. A name is cut to the protocol's 255 bytes, so check names that come from users.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TableBuilder(Vec<u8>);

impl TableBuilder {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    /// Starts with the entries of `table`, and has room for so many bytes more.
    pub fn extending(table: Table<'_>, room: usize) -> Self {
        let mut own = Self::with_capacity(table.0.len() + room);
        own.0.extend_from_slice(table.0);
        own
    }

    pub fn field(&mut self, name: impl AsRef<[u8]>, field: Field<'_>) -> &mut Self {
        let name = name.as_ref();
        let name = name.get(..255).unwrap_or(name);
        self.0.push(name.len() as u8);
        self.0.extend_from_slice(name);
        field.write(&mut self.0);
        self
    }

    pub fn text(&mut self, name: impl AsRef<[u8]>, text: impl AsRef<[u8]>) -> &mut Self {
        self.field(name, Field { tag: b'S', data: text.as_ref() })
    }

    /// As [`TableBuilder::text`], without making a string first.
    pub fn display(&mut self, name: impl AsRef<[u8]>, text: impl Display) -> &mut Self {
        self.long(name, b'S', |out| _ = write!(out, "{text}"))
    }

    /// A field of a type that has a length, whose data `fill` appends.
    fn long(&mut self, name: impl AsRef<[u8]>, tag: u8, fill: impl FnOnce(&mut Vec<u8>)) -> &mut Self {
        let start = self.field(name, Field { tag, data: &[] }).0.len();
        fill(&mut self.0);
        let length = (self.0.len() - start) as u32;
        self.0[start - 4..start].copy_from_slice(&length.to_be_bytes());
        self
    }

    pub fn int(&mut self, name: impl AsRef<[u8]>, number: i64) -> &mut Self {
        self.field(name, Field { tag: b'l', data: &number.to_be_bytes() })
    }

    pub fn bool(&mut self, name: impl AsRef<[u8]>, truth: bool) -> &mut Self {
        self.field(name, Field { tag: b't', data: &[truth.into()] })
    }

    pub fn table(&mut self, name: impl AsRef<[u8]>, table: Table<'_>) -> &mut Self {
        self.field(name, Field { tag: b'F', data: table.0 })
    }

    pub fn array<'f>(
        &mut self,
        name: impl AsRef<[u8]>,
        items: impl IntoIterator<Item = Field<'f>>,
    ) -> &mut Self {
        self.long(name, b'A', |out| items.into_iter().for_each(|item| item.write(out)))
    }

    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use amq_protocol_types::{AMQPValue, DecimalValue, FieldTable, generation, parsing};

    use super::*;

    #[test]
    fn reads_and_rewrites_what_an_independent_codec_wrote() {
        let cases = [
            (AMQPValue::Boolean(true), Value::Bool(true)),
            (AMQPValue::ShortShortInt(-3), Value::Int(-3)),
            (AMQPValue::ShortShortUInt(250), Value::Int(250)),
            (AMQPValue::ShortInt(-300), Value::Int(-300)),
            (AMQPValue::ShortUInt(65_000), Value::Int(65_000)),
            (AMQPValue::LongInt(-70_000), Value::Int(-70_000)),
            (AMQPValue::LongUInt(4_000_000_000), Value::Int(4_000_000_000)),
            (AMQPValue::LongLongInt(i64::MIN), Value::Int(i64::MIN)),
            (AMQPValue::Float(1.5), Value::Float(1.5)),
            (AMQPValue::Double(-2.25), Value::Float(-2.25)),
            (
                AMQPValue::DecimalValue(DecimalValue { scale: 2, value: (-1999_i32).cast_unsigned() }),
                Value::Decimal { scale: 2, unscaled: -1999 },
            ),
            (AMQPValue::LongString("text".into()), Value::Text(b"text")),
            (AMQPValue::Timestamp(u64::MAX), Value::Timestamp(u64::MAX)),
            (AMQPValue::ByteArray(vec![0, 255].into()), Value::Bytes(&[0, 255])),
            (AMQPValue::FieldArray(vec![AMQPValue::Void].into()), Value::Array(Array(b"V"))),
            (AMQPValue::FieldTable(FieldTable::default()), Value::Table(Table(b""))),
            (AMQPValue::Void, Value::Void),
        ];
        for (theirs, ours) in cases {
            let mut table = FieldTable::default();
            table.insert("key".into(), theirs);
            let encoded = generation::gen_field_table(&table)(Vec::new().into()).unwrap().into_inner().0;
            let field = Table(&encoded[4..]).get("key").unwrap();
            assert_eq!(field.value(), ours);

            let mut rewritten = Vec::new();
            put_long(&mut rewritten, TableBuilder::default().field("key", field).as_table().0);
            assert_eq!(parsing::parse_field_table(&rewritten[..]).unwrap().1, table);
        }
    }
}
