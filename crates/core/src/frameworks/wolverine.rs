use super::{Framework, FreshStart, PLAIN, Report, is_past, parked_if, parse_time, queue_in_address};

pub(super) static FRAMEWORK: Framework = Framework {
    name: "Wolverine",
    // Not `attempts` or `message-type`: too many applications have headers of those names.
    signs: &[
        "exception-type",
        "exception-stack",
        "original-destination",
        "accepted-content-types",
        "wolverine-*",
    ],
    read: |view| Report {
        parked_as: parked_if(view.text("exception-type").is_some()),
        origin: queue_in_address(
            view.text("original-destination").filter(|address| address.contains("//queue/")),
        ),
        message_type: view.text("message-type"),
        exception_type: view.text("exception-type"),
        exception_message: view.text("exception-message"),
        stack_trace: view.text("exception-stack"),
        retries: view.count("attempts"),
        failed_at: view.text("failed-at").and_then(|time| parse_time(&time)),
        ..Report::default()
    },
    stale: &["attempts", "exception-*", "failed-at", "original-destination"],
    fresh_start: |view| {
        let warning = is_past(view.text("deliver-by"))
            .then_some("Wolverine will discard it: its deliver-by time has passed");
        Ok(FreshStart { warning, ..FreshStart::default() })
    },
    ..PLAIN
};
