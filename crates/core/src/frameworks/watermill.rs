use super::{Framework, PLAIN, Report, parked_if};

pub(super) static FRAMEWORK: Framework = Framework {
    name: "Watermill",
    signs: &["_watermill_*", "reason_poisoned"],
    read: |view| Report {
        parked_as: parked_if(view.text("reason_poisoned").is_some()),
        origin_alias: view.text("topic_poisoned"),
        exception_message: view.text("reason_poisoned"),
        retries: view.count("_watermill_requeuer_retries"),
        ..Report::default()
    },
    stale: &[
        "reason_poisoned",
        "topic_poisoned",
        "handler_poisoned",
        "subscriber_poisoned",
        "_watermill_requeuer_retries",
    ],
    ..PLAIN
};
