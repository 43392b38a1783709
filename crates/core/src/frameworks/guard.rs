//! Lazaret's own guard. It takes out the messages of any framework, so it amends that one's report.

use super::Report;
use crate::death::deaths;
use crate::{REASONS, View, marks};

pub(super) fn amend<'a>(view: &View<'a>, report: Report<'a>) -> Report<'a> {
    let Some(origin) = view.text(marks::GUARD_ORIGIN) else { return report };
    let text = |name: &str| view.text(&format!("{}{name}", marks::GUARD));
    let number = |name: &str| view.count(&format!("{}{name}", marks::GUARD));
    let failed_at = number("time").filter(|time| *time < 1 << 43).map(|time| time as i64);
    // The guard replaces `x-death`, so any other death in that queue came after someone moved the message back.
    let own = (Some(1), failed_at.map(|time| time - time % 1000));
    if deaths(view).any(|death| death.queue == origin && (death.count, death.time) != own) {
        return report;
    }
    let reason = text("reason").and_then(|said| REASONS.into_iter().find(|reason| *reason == said));
    Report {
        parked_as: reason.or(Some("parked")),
        origin: Some(origin),
        exchange: Some(text("exchange").unwrap_or_default()),
        routing_key: Some(text("routing-key").unwrap_or_default()),
        exception_message: text("error").or(report.exception_message),
        retries: number("attempts").and_then(|attempts| attempts.checked_sub(1)),
        failed_at,
        ..report
    }
}
