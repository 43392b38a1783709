//! ActiveMQ Classic's own account of a dead letter, in `dlqDeliveryFailureCause`.

use lazaret_openwire::Object;

use super::{Framework, FreshStart, PLAIN, Report};
use crate::{View, jms, marks, text, trace};

fn reason(cause: &str) -> &'static str {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| cause.starts_with(prefix));
    match () {
        () if starts(&["Message Expired"]) => "expired",
        () if starts(&["duplicate ", "Suppressing duplicate", "Duplicate delivery"]) => "duplicate",
        () if starts(&["Dispatch[", "dispatch[", "listener dispatch["]) => "crash_loop",
        () if thrown(cause).is_some() => "exception",
        () if cause.contains("redelivery policy limit") => "exhausted",
        () if cause.is_empty() => "unknown",
        () => "rejected",
    }
}

/// A rollback carries none. A listener that throws leaves its outermost exception, without a trace.
fn thrown(cause: &str) -> Option<&str> {
    cause.split_once("}, cause:").map(|(_, thrown)| thrown).filter(|thrown| *thrown != "null")
}

fn read<'a>(view: &View<'a>) -> Report<'a> {
    let is_quarantined = view.message.exchange == jms::QUARANTINED;
    let stated = view.text(jms::CAUSE).filter(|_| !is_quarantined).unwrap_or_default();
    let cause = stated.strip_prefix("java.lang.Throwable: ").unwrap_or(&stated);
    let (kind, message) =
        thrown(cause).map(|thrown| trace::exception(thrown).unwrap_or(("", thrown))).unzip();
    let owned = |text: Option<&str>| text.filter(|text| !text.is_empty()).map(|text| text.to_owned().into());
    let origin = Some(text::from_bytes(&view.message.routing_key)).filter(|origin| !origin.is_empty());
    Report {
        parked_as: Some(if is_quarantined { "quarantined" } else { reason(cause) }),
        routing_key: origin.clone(),
        origin,
        // Spring's JMS converter has no fixed name for it, and these are the ones in use.
        message_type: view.text("_type").or_else(|| view.text("__TypeId__")),
        exception_type: owned(kind),
        exception_message: owned(message),
        retries: cause
            .split_once('[')
            .and_then(|(_, rest)| rest.split_once(']')?.0.parse::<u64>().ok()?.checked_sub(1)),
        // The broker sets it anew when the message enters the dead-letter queue.
        failed_at: Object::number_in(&view.message.envelope, "broker_in_time")
            .filter(|time| (1..1 << 43).contains(time)),
        ..Report::default()
    }
}

pub(super) static FRAMEWORK: Framework = Framework {
    name: "ActiveMQ",
    recognise: |view| view.message.is_jms(),
    read,
    stale: &[
        jms::CAUSE,
        "originalExpiration",
        "originalDeliveryMode",
        "redeliveryDelay",
        "scheduledJobId",
        "AMQ_SCHEDULED_*",
    ],
    fresh_start: |view| {
        let mut fresh = FreshStart {
            warning: Some("consumers will see a new JMSMessageID; the first is kept in lazaret_message_id"),
            ..FreshStart::default()
        };
        marks::keep_message_id(view, &mut fresh.set);
        Ok(fresh)
    },
    ..PLAIN
};
