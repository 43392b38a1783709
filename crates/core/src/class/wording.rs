//! A class in words.

use super::{Claim, Description};
use crate::Masker;

fn reason_in_words(reason: &str) -> Option<&'static str> {
    match reason {
        "expired" => Some("expired unread"),
        "maxlen" => Some("pushed out of a full queue"),
        "delivery_limit" => Some("hit the delivery limit"),
        "exhausted" => Some("failed until its retries ran out"),
        "crash_loop" => Some("its consumer kept disconnecting"),
        "duplicate" => Some("set aside by the broker as a duplicate"),
        "quarantined" => Some("taken out of its work queue"),
        "skipped" => Some("no consumer takes this message type"),
        _ => None,
    }
}

impl Description {
    /// One line on why these letters failed, with `claims` as its evidence.
    pub fn summary(&self, claims: &[Claim], masker: &Masker) -> String {
        let cause = &self.cause;
        let short_type = cause.exception_type.as_deref().and_then(|kind| kind.rsplit(['.', '\\']).next());
        let what = match (&cause.rule, short_type, &cause.exception_message) {
            (Some(rule), ..) => Some(rule.clone()),
            (_, Some(kind), Some(message)) => Some(format!("{kind}: {message}")),
            (_, Some(kind), None) => Some(kind.into()),
            (_, None, Some(message)) => Some(message.clone()),
            _ if self.ordinary && claims.is_empty() => {
                cause.body.as_ref().map(|body| match reason_in_words(&cause.reason) {
                    Some(_) => body.clone(),
                    None => format!("{body} in which no field stands out"),
                })
            }
            _ => cause.body.clone(),
        };
        let parts =
            [reason_in_words(&cause.reason).map(String::from), what.map(|what| masker.text(&what).into())];
        let mut summary = parts.into_iter().flatten().collect::<Vec<_>>().join(": ");
        if let Some(frame) = cause.frames.first() {
            summary += &format!(", at {frame}");
        }
        for (index, claim) in claims.iter().enumerate() {
            summary += &format!("{}{claim}", if index == 0 && cause.body.is_some() { " " } else { ", " });
        }
        if let Some(kind) = &cause.message_type {
            summary += &format!(" [{kind}]");
        }
        summary
    }

    /// What the letters have in common that makes them one class.
    pub fn grouped_by(&self) -> String {
        let cause = &self.cause;
        let split = self.claims.first().filter(|_| self.split_by_claim);
        let shared = [
            Some("origin".into()),
            Some("reason".into()),
            cause.rule.as_ref().map(|_| "a rule in the config file".into()),
            cause.message_type.as_ref().map(|_| "message type".into()),
            cause.exception_type.as_ref().map(|_| "exception type".into()),
            cause.exception_message.as_ref().map(|_| "exception message with its values masked".into()),
            cause.frames.first().map(|_| "top application frames".into()),
            cause.body.as_ref().map(|_| match split {
                Some(claim) => format!("a body {}", claim.statement),
                None => "body shape, optional fields aside".into(),
            }),
        ];
        shared.into_iter().flatten().collect::<Vec<String>>().join(", ")
    }
}
