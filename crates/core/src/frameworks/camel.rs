//! Camel's failure details reach the wire only if the route copies them into headers.

use super::{Framework, PLAIN, Report};

pub(super) static FRAMEWORK: Framework = Framework {
    name: "Camel",
    signs: &["CamelExceptionCaught", "CamelFailure*"],
    read: |view| {
        let caught = view.text("CamelExceptionCaught");
        let is_bare_message = caught.as_deref().and_then(crate::trace::exception).is_none();
        Report {
            exception_message: caught.clone().filter(|_| is_bare_message),
            stack_trace: caught,
            ..Report::default()
        }
    },
    ..PLAIN
};
