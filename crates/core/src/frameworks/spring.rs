//! Spring AMQP's `RepublishMessageRecoverer`, and Spring Cloud Stream, which writes the same headers.

use super::{Framework, PLAIN, Report, parked_if};

pub(super) static FRAMEWORK: Framework = Framework {
    name: "Spring AMQP",
    signs: &["x-exception-*", "x-original-routingKey", "x-original-exchange", "__TypeId__", "retry-count"],
    read: |view| Report {
        parked_as: parked_if(view.headers().any(|header| header.name.starts_with(b"x-exception-"))),
        parking_suffixes: &[".dlq"],
        // The default exchange is an empty string here, and still an answer.
        exchange: view
            .headers()
            .get("x-original-exchange")
            .map(|_| view.text("x-original-exchange").unwrap_or_default()),
        routing_key: view.text("x-original-routingKey"),
        message_type: view.text("__TypeId__"),
        exception_message: view.text("x-exception-message"),
        stack_trace: view.text("x-exception-stacktrace"),
        retries: view.count("retry-count"),
        ..Report::default()
    },
    stale: &["retry-count", "x-exception-*", "x-original-*", "x-delay"],
    ..PLAIN
};
