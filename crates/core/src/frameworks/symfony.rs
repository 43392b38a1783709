//! Symfony Messenger keeps its stamps in JSON headers or, with the default PHP serializer, in the body.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{Framework, FreshStart, PLAIN, Report, Text, owned, parked_if};
use crate::View;
use crate::body::MAX_DECODED;

const STAMP: &str = r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\";
const PHP_ENVELOPE: &[u8] = br#"O:36:\"Symfony\\Component\\Messenger\\Envelope\""#;
const PHP_ENVELOPE_BASE64: &[u8] = b"TzozNjpcIlN5bWZvbnlcXENvbXBvbmVudFxcTWVzc2VuZ2Vy";
const PARKED: &str = "SentToFailureTransportStamp";

pub(super) static FRAMEWORK: Framework = Framework {
    name: "Symfony Messenger",
    signs: &["X-Message-Stamp-*"],
    recognise: |view| view.body().starts_with(PHP_ENVELOPE) || view.body().starts_with(PHP_ENVELOPE_BASE64),
    read: |view| php_envelope(view).map_or_else(|| from_headers(view), |envelope| from_php(&envelope)),
    stale: &[
        r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\SentToFailureTransportStamp",
        r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\RedeliveryStamp",
        r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\DelayStamp",
    ],
    fresh_start: |view| match php_envelope(view) {
        Some(envelope) if envelope.contains(PARKED) => Err(
            "Symfony would drop it at its next failure, as its PHP-serialized body is stamped as parked; \
             restore it and run messenger:failed:retry",
        ),
        _ => Ok(FreshStart::default()),
    },
    ..PLAIN
};

fn from_headers<'a>(view: &View<'a>) -> Report<'a> {
    let stamps = |name: &str| -> Vec<Value> {
        view.text(&format!("{STAMP}{name}"))
            .and_then(|json| serde_json::from_str(&json).ok())
            .unwrap_or_default()
    };
    let (error, parked) = (stamps("ErrorDetailsStamp").pop().unwrap_or_default(), stamps(PARKED).pop());
    let flattened = &error["flattenException"];
    Report {
        parked_as: parked_if(parked.is_some()),
        origin_alias: parked.and_then(|stamp| owned(&stamp["originalReceiverName"])),
        message_type: view.text("type"),
        exception_type: owned(&error["exceptionClass"]),
        exception_message: owned(&error["exceptionMessage"]),
        stack_trace: owned(&flattened["trace_as_string"]).or_else(|| owned(&flattened["traceAsString"])),
        retries: stamps("RedeliveryStamp").iter().filter_map(|stamp| stamp["retryCount"].as_u64()).max(),
        ..Report::default()
    }
}

/// The serialized envelope with its slashes taken off. It is only searched, never unserialized.
fn php_envelope(view: &View<'_>) -> Option<String> {
    let body = view.body().get(..MAX_DECODED).unwrap_or(view.body());
    let escaped = match body {
        _ if body.starts_with(PHP_ENVELOPE) => body.to_vec(),
        _ if body.starts_with(PHP_ENVELOPE_BASE64) => BASE64_STANDARD.decode(body).ok()?,
        _ => return None,
    };
    let mut bytes = escaped.into_iter();
    let plain = std::iter::from_fn(|| match bytes.next()? {
        b'\\' => bytes.next().map(|byte| if byte == b'0' { 0 } else { byte }),
        byte => Some(byte),
    });
    Some(String::from_utf8_lossy(&plain.collect::<Vec<_>>()).into_owned())
}

fn from_php(envelope: &str) -> Report<'static> {
    // A string is `s:<length>:"<text>"` and an object's class is `O:<length>:"<name>"`.
    let after = |property: &str, kind: char| -> Text<'static> {
        let (length, rest) = envelope.rsplit_once(&format!("\0{property}\";{kind}:"))?.1.split_once(":\"")?;
        Some(rest.get(..length.parse().ok()?)?.to_owned().into())
    };
    let counts = envelope.split("\0retryCount\";i:").skip(1);
    Report {
        parked_as: parked_if(envelope.contains(PARKED)),
        origin_alias: after("originalReceiverName", 's'),
        message_type: after("Symfony\\Component\\Messenger\\Envelope\0message", 'O'),
        exception_type: after("exceptionClass", 's'),
        exception_message: after("exceptionMessage", 's'),
        stack_trace: after("traceAsString", 's'),
        retries: counts.filter_map(|rest| rest.split(';').next()?.parse().ok()).max(),
        ..Report::default()
    }
}
