//! Any OpenWire object, read and written by its schema, so that nothing in it is lost.

use std::sync::Arc;

use bytes::Bytes;

use crate::java::{self, Input, put_counted, put_number};
use crate::schema::{self, Fields, Type};
use crate::{Malformed, Thrown};

const MAX_DEPTH: usize = 16;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Field {
    /// Written as zero where the field is a number.
    #[default]
    Null,
    Number(i64),
    /// Text, in modified UTF-8, or a blob.
    Bytes(Bytes),
    Object(Arc<Object>),
    List(Vec<Field>),
    Throwable(Box<Thrown>),
}

impl From<i64> for Field {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl From<bool> for Field {
    fn from(truth: bool) -> Self {
        Self::Number(truth.into())
    }
}

impl From<&str> for Field {
    fn from(text: &str) -> Self {
        Self::Bytes(java::to_modified(text.as_bytes()).into_owned().into())
    }
}

impl From<Bytes> for Field {
    fn from(bytes: Bytes) -> Self {
        Self::Bytes(bytes)
    }
}

impl From<Object> for Field {
    fn from(object: Object) -> Self {
        Self::Object(object.into())
    }
}

impl<T: Into<Field>> From<Option<T>> for Field {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Object {
    pub kind: u8,
    /// One for each field of its schema.
    fields: Vec<Field>,
}

fn layout(kind: u8) -> impl Iterator<Item = &'static (&'static str, Type)> {
    schema::fields(kind).unwrap_or_default().iter()
}

impl Object {
    pub fn new(kind: u8) -> Self {
        Self { kind, fields: layout(kind).map(|_| Field::Null).collect() }
    }

    pub fn destination(kind: u8, name: &str) -> Self {
        Self::new(kind).with("name", name)
    }

    fn position(&self, name: &str) -> Option<usize> {
        layout(self.kind).position(|(own, _)| *own == name)
    }

    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Field>) -> Self {
        let position = self.position(name);
        debug_assert!(position.is_some(), "type {} has no field {name}", self.kind);
        position.into_iter().zip([value.into()]).for_each(|(at, value)| self.fields[at] = value);
        self
    }

    /// Null for a field that this kind of object lacks.
    pub fn get(&self, name: &str) -> &Field {
        self.position(name).map_or(&Field::Null, |at| &self.fields[at])
    }

    pub fn take(&mut self, name: &str) -> Field {
        self.position(name).map(|at| std::mem::take(&mut self.fields[at])).unwrap_or_default()
    }

    pub fn number(&self, name: &str) -> i64 {
        if let Field::Number(number) = self.get(name) { *number } else { 0 }
    }

    pub fn bytes(&self, name: &str) -> Option<&Bytes> {
        if let Field::Bytes(bytes) = self.get(name) { Some(bytes) } else { None }
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.bytes(name).map(|bytes| java::text(bytes))
    }

    pub fn object(&self, name: &str) -> Option<&Object> {
        if let Field::Object(object) = self.get(name) { Some(object) } else { None }
    }

    /// An id or a destination, as Java's `toString` writes it.
    pub fn label(&self) -> String {
        let text = |name| self.text(name).unwrap_or_default();
        match self.kind {
            schema::QUEUE => format!("queue://{}", text("name")),
            schema::TOPIC => format!("topic://{}", text("name")),
            schema::TEMPORARY_QUEUE => format!("temp-queue://{}", text("name")),
            schema::TEMPORARY_TOPIC => format!("temp-topic://{}", text("name")),
            schema::CONSUMER_ID | schema::PRODUCER_ID => {
                format!("{}:{}:{}", text("connection"), self.number("session"), self.number("value"))
            }
            schema::MESSAGE_ID => match self.text("text_view") {
                Some(view) if view.starts_with("ID:") => view,
                Some(view) => format!("ID:{view}"),
                None => format!(
                    "{}:{}",
                    self.object("producer_id").map(Self::label).unwrap_or_default(),
                    self.number("sequence")
                ),
            },
            _ => text("value"),
        }
    }

    /// The name of a text that [`Object::encode`] would cut.
    pub(crate) fn overlong_text(&self) -> Option<&'static str> {
        layout(self.kind).zip(&self.fields).find_map(|((name, kind), field)| match field {
            Field::Bytes(text) if *kind == Type::Text && text.len() > u16::MAX.into() => Some(*name),
            Field::Object(object) => object.overlong_text(),
            _ => None,
        })
    }

    /// From its type byte on. Text and blobs share the memory of `bytes`.
    pub fn decode(bytes: &Bytes) -> Result<Self, Malformed> {
        Self::read(bytes, &mut Input(bytes), 0)
    }

    /// One number of an encoded object, for much less than decoding it costs.
    pub fn number_in(bytes: &[u8], name: &str) -> Option<i64> {
        let input = &mut Input(bytes);
        for (own, kind) in read_kind(input, 0).ok()?.1 {
            if let Field::Number(number) = read_field(None, input, *kind, 0).ok()?
                && *own == name
            {
                return Some(number);
            }
        }
        None
    }

    fn read(source: &Bytes, input: &mut Input<'_>, depth: usize) -> Result<Self, Malformed> {
        let (kind, layout) = read_kind(input, depth)?;
        let mut fields = Vec::with_capacity(layout.len());
        for (_, kind) in layout {
            fields.push(read_field(Some(source), input, *kind, depth)?);
        }
        Ok(Self { kind, fields })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.kind);
        layout(self.kind).zip(&self.fields).for_each(|((_, kind), field)| write_field(out, *kind, field));
    }
}

fn read_kind(input: &mut Input<'_>, depth: usize) -> Result<(u8, Fields), Malformed> {
    let kind = input.unsigned(1)? as u8;
    if depth > MAX_DEPTH {
        return Err(Malformed("object that is nested too deep"));
    }
    Ok((kind, schema::fields(kind).ok_or(Malformed("object of a type that Lazaret does not know"))?))
}

/// Without `source`, which holds the input, texts, blobs and objects are passed over.
fn read_field(
    source: Option<&Bytes>,
    input: &mut Input<'_>,
    kind: Type,
    depth: usize,
) -> Result<Field, Malformed> {
    let shared = |bytes| source.map(|source| source.slice_ref(bytes)).into();
    Ok(match kind {
        Type::Number(width) => Field::Number(input.signed(width)?),
        _ if input.unsigned(1)? == 0 => Field::Null,
        Type::Text => shared(input.counted(2)?),
        Type::Blob => shared(input.counted(4)?),
        Type::Object => match source {
            Some(source) => Object::read(source, input, depth + 1)?.into(),
            None => {
                for (_, kind) in read_kind(input, depth + 1)?.1 {
                    read_field(None, input, *kind, depth + 1)?;
                }
                Field::Null
            }
        },
        Type::List => Field::List(
            (0..input.unsigned(2)?)
                .map(|_| read_field(source, input, Type::Object, depth))
                .collect::<Result<_, _>>()?,
        ),
        Type::Throwable => {
            let mut text =
                || Ok(if input.unsigned(1)? == 0 { String::new() } else { java::text(input.counted(2)?) });
            Field::Throwable(Thrown { class: text()?, message: text()? }.into())
        }
    })
}

fn write_field(out: &mut Vec<u8>, kind: Type, field: &Field) {
    if let Type::Number(width) = kind {
        return put_number(out, width, if let Field::Number(number) = field { *number } else { 0 });
    }
    out.push(u8::from(!matches!(field, Field::Null | Field::Number(_))));
    match field {
        Field::Null | Field::Number(_) => {}
        // A longer text would overrun its length and be read as the next fields.
        Field::Bytes(text) if kind == Type::Text => {
            put_counted(out, 2, text.get(..u16::MAX.into()).unwrap_or(text))
        }
        Field::Bytes(blob) => put_counted(out, 4, blob),
        Field::Object(object) => object.encode(out),
        Field::List(items) => {
            put_number(out, 2, items.len() as i64);
            items.iter().for_each(|item| write_field(out, Type::Object, item));
        }
        Field::Throwable(thrown) => [&thrown.class, &thrown.message]
            .into_iter()
            .for_each(|text| write_field(out, Type::Text, &text.as_str().into())),
    }
}
