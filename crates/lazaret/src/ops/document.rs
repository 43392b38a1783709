//! A letter as JSON: what `show` prints and what `--where` looks at.

use lazaret_core::body::Decoder;
use lazaret_core::text::from_bytes;
use lazaret_core::{Failure, Letter, Masker, death, json, marks};
use serde_json::{Value, json};

use crate::time::rfc3339;

const MOST_HEX_BYTES: usize = 4096;
const MOST_DEATHS: usize = 100;

/// What `list` prints.
pub fn outline(letter: &Letter) -> Value {
    json!({
        "id": letter.id,
        "class": letter.class,
        "state": letter.state,
        "origin": letter.origin,
        "reason": letter.reason,
        "message_id": letter.message.view().message_id(),
        "queue": letter.source.queue,
        "vhost": letter.source.vhost,
        "address": letter.source.address,
        "died_at": rfc3339(letter.died_at),
        "captured_at": rfc3339(letter.captured_at),
        "size": letter.message.body.len(),
        "revision": letter.revision,
    })
}

pub fn describe(letter: &Letter, decoder: &Decoder, masker: &Masker) -> Value {
    let view = letter.message.view();
    let failure = Failure::read(&view, letter.origin.as_deref());
    let decoded = decoder.decode(&view);
    let exception = [&failure.exception_type, &failure.exception_message, &failure.stack_trace];
    let mut deaths: Vec<_> = (death::deaths(&view).take(MOST_DEATHS))
        .map(|death| json!({ "queue": death.queue, "reason": death.reason, "count": death.count, "time": death.time.map(rfc3339) }))
        .collect();
    deaths.reverse();
    let masked = |mut value: Value| {
        masker.value(&mut value);
        value
    };
    let is_opaque = decoded.format == "binary";
    let mut details = json!({
        "exchange": from_bytes(failure.exchange.as_deref().unwrap_or(&letter.message.exchange)),
        "routing_key": from_bytes(failure.routing_key.as_deref().unwrap_or(&letter.message.routing_key)),
        "framework": failure.framework,
        "message_type": failure.message_type,
        "retries": failure.retries,
        "replays": marks::replays(&view),
        "body_format": decoded.format,
        "body_compression": decoded.compression,
        "body_problem": decoded.problem,
        "body_hex": is_opaque.then(|| json::hex(view.body().get(..MOST_HEX_BYTES).unwrap_or(view.body()))),
    });
    if exception.iter().any(|part| part.is_some()) {
        details["exception"] =
            masked(json!({ "type": exception[0], "message": exception[1], "stack_trace": exception[2] }));
    }
    details["deaths"] = deaths.into();
    details["properties"] = masked(json::properties(&view).into());
    details["headers"] = masked(json::headers(&view).into());
    details["body"] = masked(decoded.value);
    merged(outline(letter), details)
}

/// The fields of both objects.
pub fn merged(mut first: Value, second: Value) -> Value {
    if let (Some(first), Value::Object(second)) = (first.as_object_mut(), second) {
        first.extend(second);
    }
    first
}
