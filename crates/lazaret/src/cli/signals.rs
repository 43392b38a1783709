//! `signals`.

use clap::Args;
use lazaret_core::text::thousands;
use lazaret_core::watch::{MINUTE, Period};
use lazaret_core::{Millis, Result, now};
use serde_json::json;

use super::Status;
use super::session::Session;
use super::terminal::{say, table};
use crate::ops::alerts::AlertReport;
use crate::ops::watch::Target;
use crate::time::{Edge, local, parse_moment, rfc3339};

#[derive(Args)]
pub(super) struct SignalsArgs {
    queue: String,
    /// From when
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = |text: &str| parse_moment(text, Edge::Start))]
    since: Millis,
}

pub(super) fn signals(session: &Session, SignalsArgs { queue, since }: SignalsArgs) -> Result<Status> {
    let (on, context) = (Target::new(session.broker_entry()?)?.on, session.context()?);
    let vault = context.vault();
    let periods = vault.periods(&on.key, &queue, since)?;
    let store = vault.broker_history(&on.key, since)?.into_iter().filter_map(|(at, figures)| {
        let store = figures.reading.store;
        store.journal_files.map(|files| json!({ "from": at, "to": at + MINUTE, "journal_files": files, "percent_used": store.percent_used }))
    });
    let mut alerts = vault.alerts(Some(since))?;
    alerts.retain(|stored| {
        stored.on.key == on.key && stored.alert.finding.key.queue.as_deref() == Some(&queue)
    });
    let alerts: Vec<_> = alerts.iter().map(|stored| AlertReport::stored(stored, &[])).collect();
    let marks: Vec<_> = vault
        .marks(since)?
        .into_iter()
        .map(|(at, text)| json!({ "at": rfc3339(at), "text": text }))
        .collect();
    let answer = json!({ "from": since, "to": now(), "periods": periods, "store": store.collect::<Vec<_>>(), "alerts": alerts, "marks": marks });
    let row = |period: &Period| {
        let Period { enqueued, completed, redelivered, dead_lettered, depth, .. } = *period;
        let [enqueued, completed, redelivered, dead_lettered, depth] =
            [enqueued, completed, redelivered, dead_lettered, depth]
                .map(|figure| figure.map_or_else(|| "-".into(), thousands));
        [local(period.from), enqueued, completed, redelivered, dead_lettered, depth]
    };
    session.terminal.answer(&answer, || match periods.is_empty() {
        true => say(format!("Nothing of {queue} is recorded for that time. `lazaret watch` and `lazaret serve` keep the history.")),
        false => table(["FROM", "ENQUEUED>", "COMPLETED>", "REDELIVERED>", "DEAD-LETTERED>", "DEPTH>"], periods.iter().map(row)),
    });
    Ok(Status::Done)
}
