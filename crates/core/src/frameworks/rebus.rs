use super::{Framework, PLAIN, Report, parked_if};

/// The details hold every attempt, each after its time, as `2 unhandled exceptions: 10:00:01: Type: text`.
fn last_attempt(details: &str) -> &str {
    let heads = details.lines().filter(|line| !line.starts_with(char::is_whitespace));
    let is_type =
        |word: &&str| word.contains('.') && (word.ends_with("Exception:") || word.ends_with("Error:"));
    let thrown = heads.filter_map(|line| line.split(' ').find(is_type)).next_back();
    thrown.and_then(|kind| details.get(details.rfind(kind)?..)).unwrap_or(details)
}

pub(super) static FRAMEWORK: Framework = Framework {
    name: "Rebus",
    signs: &["rbs2-*"],
    read: |view| {
        let trace = view.text("rbs2-error-details").map(|details| last_attempt(&details).to_owned());
        Report {
            parked_as: parked_if(trace.is_some()),
            origin: view.text("rbs2-source-queue"),
            message_type: view.text("rbs2-msg-type"),
            exception_message: trace
                .clone()
                .filter(|trace| crate::trace::exception(trace).is_none())
                .map(Into::into),
            stack_trace: trace.map(Into::into),
            retries: view.count("rbs2-delivery-count"),
            ..Report::default()
        }
    },
    // A stale delivery count parks the message again without running its handler.
    stale: &["rbs2-delivery-count", "rbs2-defer-count", "rbs2-error-details", "rbs2-source-queue"],
    ..PLAIN
};
