//! A letter as JSON: what `show` prints and what `--where` looks at.

use std::cell::{LazyCell, RefCell};

use lazaret_core::body::Decoder;
use lazaret_core::text::from_bytes;
use lazaret_core::{Failure, Letter, Masker, death, json, marks};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::time::rfc3339;

const MOST_HEX_BYTES: usize = 4096;
const MOST_DEATHS: usize = 100;

/// An object of which only the wanted fields are worked out.
struct Document<'a> {
    fields: Map<String, Value>,
    is_wanted: &'a dyn Fn(&str) -> bool,
}

impl<'a> Document<'a> {
    fn put_json(&mut self, name: &str, value: impl FnOnce() -> Option<Value>) {
        self.fields.extend((self.is_wanted)(name).then(value).flatten().map(|value| (name.into(), value)));
    }

    fn put<T: Serialize>(&mut self, name: &str, value: impl FnOnce() -> T) {
        self.put_json(name, || Some(json!(value())));
    }

    fn outline(letter: &Letter, is_wanted: &'a dyn Fn(&str) -> bool) -> Self {
        let mut document = Self { fields: Map::new(), is_wanted };
        document.put("id", || letter.id);
        document.put("class", || &letter.class);
        document.put("state", || letter.state);
        document.put("origin", || &letter.origin);
        document.put("reason", || &letter.reason);
        document.put("message_id", || letter.message.view().message_id());
        document.put("queue", || &letter.source.queue);
        document.put("vhost", || &letter.source.vhost);
        document.put("address", || &letter.source.address);
        document.put("died_at", || rfc3339(letter.died_at));
        document.put("captured_at", || rfc3339(letter.captured_at));
        document.put("size", || letter.message.body.len());
        document.put("revision", || letter.revision);
        document
    }
}

/// What `list` prints.
pub fn outline(letter: &Letter) -> Value {
    Document::outline(letter, &|_| true).fields.into()
}

pub fn describe(letter: &Letter, decoder: &Decoder, masker: &Masker) -> Value {
    describe_some(letter, decoder, masker, &|_| true)
}

/// Those top-level fields of [`describe`]'s object that are wanted.
pub(crate) fn describe_some(
    letter: &Letter,
    decoder: &Decoder,
    masker: &Masker,
    is_wanted: &dyn Fn(&str) -> bool,
) -> Value {
    let view = letter.message.view();
    let failure = LazyCell::new(|| Failure::read(&view, letter.origin.as_deref()));
    let mut decoded = LazyCell::new(|| decoder.decode(&view));
    let masked = |mut value: Value| {
        masker.value(&mut value);
        Some(value)
    };
    let mut document = Document::outline(letter, is_wanted);
    document.put("exchange", || from_bytes(failure.exchange.as_deref().unwrap_or(&letter.message.exchange)));
    document.put("routing_key", || {
        from_bytes(failure.routing_key.as_deref().unwrap_or(&letter.message.routing_key))
    });
    document.put("framework", || &failure.framework);
    document.put("message_type", || &failure.message_type);
    document.put("retries", || failure.retries);
    document.put("replays", || marks::replays(&view));
    document.put("body_format", || &decoded.format);
    document.put("body_compression", || &decoded.compression);
    document.put("body_problem", || &decoded.problem);
    document.put("body_hex", || {
        (decoded.format == "binary")
            .then(|| json::hex(view.body().get(..MOST_HEX_BYTES).unwrap_or(view.body())))
    });
    document.put_json("exception", || {
        match [&failure.exception_type, &failure.exception_message, &failure.stack_trace] {
            [None, None, None] => None,
            [kind, message, trace] => {
                masked(json!({ "type": kind, "message": message, "stack_trace": trace }))
            }
        }
    });
    document.put_json("deaths", || {
        let mut deaths: Vec<_> = (death::deaths(&view).take(MOST_DEATHS))
            .map(|death| json!({ "queue": death.queue, "reason": death.reason, "count": death.count, "time": death.time.map(rfc3339) }))
            .collect();
        deaths.reverse();
        Some(deaths.into())
    });
    document.put_json("properties", || masked(json::properties(&view).into()));
    document.put_json("headers", || masked(json::headers(&view).into()));
    document.put_json("body", || masked(decoded.value.take()));
    document.fields.into()
}

/// The top-level fields that [`describe`]'s object can have.
pub(crate) fn field_names() -> Vec<String> {
    let names = RefCell::new(Vec::new());
    describe_some(&Letter::default(), &Decoder::default(), &Masker::off(), &|name| {
        names.borrow_mut().push(name.into());
        false
    });
    names.into_inner()
}

/// The fields of both objects.
pub fn merged(mut first: Value, second: Value) -> Value {
    if let (Some(first), Value::Object(second)) = (first.as_object_mut(), second) {
        first.extend(second);
    }
    first
}
