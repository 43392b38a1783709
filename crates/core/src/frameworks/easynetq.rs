//! EasyNetQ parks an `Error` object that holds the failed message.

use base64::prelude::{BASE64_STANDARD, Engine};
use lazaret_amqp::Property;
use serde_json::Value;

use super::{Framework, FreshStart, PLAIN, Report, WouldBeLost, json_body, owned, parse_time};
use crate::{Message, View, json};

pub(super) static FRAMEWORK: Framework = Framework {
    name: "EasyNetQ",
    recognise: |view| {
        view.properties
            .get(Property::Type)
            .is_some_and(|kind| kind.starts_with(b"EasyNetQ.SystemMessages.Error"))
    },
    read: |view| {
        let error = json_body(view);
        Report {
            parked_as: Some("parked"),
            origin: owned(&error["Queue"]),
            exchange: owned(&error["Exchange"]),
            routing_key: owned(&error["RoutingKey"]),
            message_type: owned(&error["BasicProperties"]["Type"]),
            stack_trace: owned(&error["Exception"]),
            failed_at: error["DateTime"].as_str().and_then(parse_time),
            ..Report::default()
        }
    },
    fresh_start: unwrap,
    ..PLAIN
};

fn unwrap(view: &View<'_>) -> Result<FreshStart, WouldBeLost> {
    const UNREADABLE: &str = "its EasyNetQ error envelope cannot be read";
    let error = json_body(view);
    let text = error["Message"].as_str().ok_or(UNREADABLE)?;
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err("EasyNetQ stored its binary body as text, which damaged it");
    }
    // The envelope does not say whether it used base64. JSON and XML never decode as that.
    let decoded = BASE64_STANDARD.decode(text).ok().filter(|_| !text.is_empty());
    let warning =
        decoded.is_some().then_some("EasyNetQ's copy of the body looks like base64 and is sent decoded");
    let all = error["BasicProperties"].as_object().ok_or(UNREADABLE)?;
    let mut present = all.clone();
    present.retain(|name, value| match all.get(&format!("{name}Present")) {
        Some(flag) => flag == true,
        None => value.as_u64() != Some(0),
    });
    // Newer versions write it as a time span, which the broker refuses. Dead-lettering drops it too.
    present.retain(|name, value| {
        name != "Expiration" || value.as_str().is_some_and(|text| text.parse::<u64>().is_ok())
    });
    // .NET receives text headers as bytes, which its JSON writes as base64.
    for value in
        present.get_mut("Headers").and_then(Value::as_object_mut).into_iter().flat_map(|map| map.values_mut())
    {
        let bytes = value.as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
        if let Some(text) = bytes.and_then(|bytes| String::from_utf8(bytes).ok()) {
            *value = text.into();
        }
    }
    let properties = json::to_properties(&present).map_err(|_| UNREADABLE)?.into();
    let body = decoded.unwrap_or_else(|| text.into()).into();
    Ok(FreshStart {
        replacement: Some(Message { properties, body, ..view.message.clone() }),
        warning,
        ..FreshStart::default()
    })
}
