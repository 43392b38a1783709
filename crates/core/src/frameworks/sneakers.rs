//! The Maxretry handler of Sneakers and Kicks. The original properties survive only inside `retry_info`.

use serde_json::Value;

use super::{Framework, FreshStart, PLAIN, Report, owned, parse_time};
use crate::{Message, View, json, text};

/// An object after one parking, and after more an array that starts with the latest.
fn latest_info(view: &View<'_>) -> Value {
    match view.text("retry_info").and_then(|info| serde_json::from_str(&info).ok()) {
        Some(Value::Array(all)) => all.into_iter().next().unwrap_or_default(),
        info => info.unwrap_or_default(),
    }
}

pub(super) static FRAMEWORK: Framework = Framework {
    name: "Sneakers",
    signs: &["retry_info"],
    read: |view| {
        let info = latest_info(view);
        let frames = info["backtrace"]
            .as_array()
            .map(|frames| frames.iter().filter_map(Value::as_str).collect::<Vec<_>>());
        let trace = frames
            .map(|frames| frames.join("\n"))
            .or_else(|| Some(info["backtrace"].as_str()?.replace(", ", "\n")));
        Report {
            parked_as: Some("parked"),
            parking_suffixes: &["-error"],
            routing_key: Some(text::from_bytes(&view.message.routing_key)),
            exception_type: owned(&info["error_class"]),
            exception_message: owned(&info["error_message"]).or_else(|| owned(&info["error"])),
            stack_trace: trace.map(Into::into),
            retries: info["num_attempts"].as_u64(),
            failed_at: info["failed_at"].as_str().and_then(parse_time),
            ..Report::default()
        }
    },
    stale: &["retry_info"],
    fresh_start: |view| {
        let mut original = match latest_info(view)["properties"].clone() {
            Value::String(nested) => serde_json::from_str(&nested).unwrap_or_default(),
            properties => properties,
        };
        let Some(original) = original.as_object_mut() else { return Ok(FreshStart::default()) };
        // Ruby's JSON writes a time as text, which is no AMQP timestamp.
        original.retain(|name, value| name != "timestamp" || value.is_number());
        let properties =
            json::to_properties(original).map_err(|_| "its properties in retry_info cannot be read")?.into();
        Ok(FreshStart {
            replacement: Some(Message { properties, ..view.message.clone() }),
            ..FreshStart::default()
        })
    },
    ..PLAIN
};
