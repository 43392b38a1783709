use super::{BLANK, Rule};
use crate::check::activemq::Setup;
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "expired-dropped",
    summary: "Expired messages are deleted, not dead-lettered",
    explanation: r#"With `processExpired="false"`, a message whose TTL passes is gone without a trace. So is one that fails and expires
while it is being retried. It is advice, since its producer chose the TTL.

**Fix.** Set `processExpired="true"`, which is the default."#,
    activemq: Some(check),
    ..BLANK
};

fn check(setup: &Setup) -> Vec<Finding> {
    let dropping = setup
        .work_entries()
        .filter(|entry| entry.keeping().is_some_and(|keeping| keeping.takes_expired.is(false)));
    let message = "processExpired is false, so a message is deleted when its TTL passes, even while it is being retried";
    dropping
        .map(|entry| {
            entry.site.finding(Severity::Advice, message, "Set processExpired to true on the strategy")
        })
        .collect()
}
