use super::{Framework, PLAIN, Report, parse_time, queue_in_address};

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
        "MT-Redelivery-Count",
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
    ..PLAIN
};
