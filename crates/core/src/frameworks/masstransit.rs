use super::{Framework, FreshStart, PLAIN, Report, json_body, parse_time, queue_in_address};
use crate::Message;

const REDELIVERIES: &str = "MT-Redelivery-Count";

pub(super) static FRAMEWORK: Framework = Framework {
    name: "MassTransit",
    signs: &["MT-*"],
    read: |view| Report {
        parked_as: view.text("MT-Reason").map(|reason| if reason == "fault" { "parked" } else { "skipped" }),
        origin: queue_in_address(view.text("MT-Fault-InputAddress")),
        parking_suffixes: &["_error", "_skipped"],
        message_type: view.text("MT-Fault-MessageType").or_else(|| view.text("MT-MessageType")),
        exception_type: view.text("MT-Fault-ExceptionType"),
        exception_message: view.text("MT-Fault-Message"),
        stack_trace: view.text("MT-Fault-StackTrace"),
        retries: view.count("MT-Fault-RetryCount"),
        failed_at: view.text("MT-Fault-Timestamp").and_then(|time| parse_time(&time)),
        ..Report::default()
    },
    // Not `MT-Fault-*`: `MT-Fault-Address` tells the consumer where to report faults.
    stale: &[
        REDELIVERIES,
        "MT-Reason",
        "MT-Fault-ConsumerType",
        "MT-Fault-ExceptionType",
        "MT-Fault-InputAddress",
        "MT-Fault-Message*",
        "MT-Fault-RedeliveryCount",
        "MT-Fault-RetryCount",
        "MT-Fault-StackTrace",
        "MT-Fault-Timestamp",
    ],
    // A consumer reads the count from the JSON envelope, if the body is one.
    fresh_start: |view| {
        let mut envelope = view.count(REDELIVERIES).map(|_| json_body(view)).unwrap_or_default();
        let removed = envelope
            .get_mut("headers")
            .and_then(|headers| headers.as_object_mut()?.shift_remove(REDELIVERIES));
        let replacement =
            removed.map(|_| Message { body: envelope.to_string().into(), ..view.message.clone() });
        Ok(FreshStart { replacement, ..FreshStart::default() })
    },
    ..PLAIN
};
