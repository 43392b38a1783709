use super::{BLANK, Rule};
use crate::check::activemq::{Setup, Site};
use crate::check::{Finding, Severity};

pub(super) const RULE: Rule = Rule {
    name: "redelivery-regression",
    summary: "5.16.0 and 5.16.1 take the plugin's redeliveries for duplicates",
    explanation: "The client of these two releases treats a message that the redelivery plugin brings back as a duplicate, and does not
hand it to the application (AMQ-8168). The fault is in the client's jar, so the broker's version is only a hint.

**Fix.** Upgrade the clients to 5.16.2 or later.",
    activemq: Some(check),
    ..BLANK
};

fn check(setup: &Setup) -> Vec<Finding> {
    let site = match setup.redelivery() {
        _ if !matches!(setup.release, Some([5, 16, 0 | 1])) => return Vec::new(),
        Some(plugin) => plugin.element.site(">"),
        None if setup.config.is_none() => Site { queue: ">".into(), place: None },
        None => return Vec::new(),
    };
    let message = "A client of this release takes what the redelivery plugin brings back for a duplicate, so those retries never reach the application";
    vec![site.finding(Severity::Advice, message, "Upgrade the clients' activemq-client to 5.16.2 or later")]
}
