use super::{BLANK, Rule};
use crate::check::activemq::Setup;
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "non-persistent-dropped",
    summary: "Failed messages that are not persistent are deleted, not dead-lettered",
    explanation: r#"That is the default. STOMP messages are not persistent unless their producer says so. It is advice, since such a
message would not outlive a restart either.

**Fix.** Set `processNonPersistent="true"` on the strategy."#,
    activemq: Some(check),
    ..BLANK
};

fn check(setup: &Setup) -> Vec<Finding> {
    let dropping = setup
        .work_entries()
        .filter(|entry| entry.keeping().is_some_and(|keeping| keeping.takes_non_persistent.is(false)));
    let message = "processNonPersistent is false, so a message that is not persistent is deleted when it has used up its retries";
    dropping
        .map(|entry| {
            entry.site.finding(Severity::Advice, message, "Set processNonPersistent to true on the strategy")
        })
        .collect()
}
