use super::{Framework, PLAIN, Report, parked_if, parse_time};

pub(super) static FRAMEWORK: Framework = Framework {
    name: "NServiceBus",
    signs: &["NServiceBus.*"],
    read: |view| Report {
        parked_as: parked_if(view.text("NServiceBus.FailedQ").is_some()),
        origin: view.text("NServiceBus.FailedQ"),
        // The first name is the message's own; its assembly's version follows, and changes with releases.
        message_type: (view.text("NServiceBus.EnclosedMessageTypes"))
            .and_then(|types| Some(types.split([',', ';']).next()?.to_owned().into())),
        exception_type: view.text("NServiceBus.ExceptionInfo.ExceptionType"),
        exception_message: view.text("NServiceBus.ExceptionInfo.Message"),
        stack_trace: view.text("NServiceBus.ExceptionInfo.StackTrace"),
        retries: view.count("NServiceBus.Retries"),
        failed_at: view.text("NServiceBus.TimeOfFailure").and_then(|time| parse_time(&time)),
        ..Report::default()
    },
    stale: &[
        "NServiceBus.ExceptionInfo.*",
        "NServiceBus.FailedQ",
        "NServiceBus.TimeOfFailure",
        "NServiceBus.Retries*",
        "NServiceBus.FLRetries",
    ],
    ..PLAIN
};
