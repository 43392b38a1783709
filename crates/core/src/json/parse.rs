//! JSON that strangers wrote, read by the parser that also gives a body its class.
//!
//! `serde_json` takes an object whose first key is one of its private markers for a number, or for more JSON in a
//! string. Such keys leak from producers written in Rust, and are then the very thing that the user needs to see.

use jiter::{Jiter, JiterError, Peek};
use serde_json::{Map, Value};

use crate::body::MAX_DEPTH;

#[derive(Debug, thiserror::Error)]
#[error("{cause} at line {line} column {column}")]
pub struct NotJson {
    pub cause: String,
    pub line: usize,
    pub column: usize,
}

/// A cause, and its offset in the text.
struct Fault(String, usize);

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        Self(error.error_type.to_string(), error.index)
    }
}

/// Numbers keep their digits, and objects their order.
pub fn parse(text: &[u8]) -> Result<Value, NotJson> {
    let mut json = Jiter::new(text);
    document(&mut json).map_err(|Fault(cause, offset)| {
        let position = json.error_position(offset);
        NotJson { cause, line: position.line, column: position.column }
    })
}

fn document(json: &mut Jiter<'_>) -> Result<Value, Fault> {
    let first = json.peek()?;
    let whole = value(json, first, 1)?;
    json.finish()?;
    Ok(whole)
}

fn value(json: &mut Jiter<'_>, peek: Peek, level: usize) -> Result<Value, Fault> {
    let start = json.current_index();
    Ok(match peek {
        Peek::Array | Peek::Object if level >= MAX_DEPTH => {
            return Err(Fault(format!("more than {} levels of nesting", MAX_DEPTH - 1), start));
        }
        Peek::Array => {
            let (mut items, mut next) = (Vec::new(), json.known_array()?);
            while let Some(peek) = next {
                items.push(value(json, peek, level + 1)?);
                next = json.array_step()?;
            }
            items.shrink_to_fit();
            Value::Array(items)
        }
        Peek::Object => {
            let (mut fields, mut next) = (Map::new(), json.known_object()?.map(String::from));
            while let Some(key) = next {
                let peek = json.peek()?;
                fields.insert(key, value(json, peek, level + 1)?);
                next = json.next_key()?.map(String::from);
            }
            Value::Object(fields)
        }
        Peek::Null => json.known_null().map(|()| Value::Null)?,
        Peek::True | Peek::False => json.known_bool(peek)?.into(),
        Peek::String => json.known_str()?.into(),
        _ => {
            let number = String::from_utf8_lossy(json.known_number_bytes(peek)?).parse();
            Value::Number(number.map_err(|_| Fault("invalid number".into(), start))?)
        }
    })
}
