//! Alerts and silences.

use lazaret_core::watch::Kind;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::frame::Page;
use super::parts::{badge, card, choice, empty, input, items, sentence, table, text, time};
use super::visit::Visit;
use crate::console::Problem;

const MOST_RESOLVED: usize = 100;

pub(super) fn row(visit: &Visit<'_>, alert: &Value) -> Markup {
    let target = match (&alert["class"], &alert["queue"]) {
        (class @ Value::String(_), _) => visit.item("classes", class),
        (_, Value::Null) => visit.url("/queues", json!({ "broker": alert["broker"] })),
        (_, queue) => visit.queue_url(&alert["broker"], queue),
    };
    let is_firing = alert["state"] == "firing";
    html! {
        li {
            div {
                (badge(&text(if is_firing { &alert["severity"] } else { &alert["state"] })))
                a.title href=(target) { (text(&alert["alert"])) @if !alert["queue"].is_null() { " on " (text(&alert["queue"])) } }
                @if alert["silenced"] == true { " " (badge("silenced")) }
                p { (sentence(&alert["summary"])) }
                p.quiet { (text(&alert["broker"])) " · since " (time(&alert["since"])) @if !is_firing { " · until " (time(&alert["resolved_at"])) } }
            }
            @if is_firing && alert["silenced"] == false {
                (visit.button("silence", json!({ "alert": alert["alert"], "queue": alert["queue"], "on": alert["broker"], "for": "1h" }), "Silence 1 h"))
            }
        }
    }
}

pub(super) fn page(visit: &Visit<'_>) -> Result<Page, Problem> {
    let answer = visit.ask("alerts", json!({ "since": "24h", "limit": 1000 }))?;
    let (mut firing, resolved): (Vec<_>, Vec<_>) =
        items(&answer["alerts"]).iter().rev().partition(|alert| alert["state"] == "firing");
    firing.sort_by_key(|alert| (alert["silenced"] == true, alert["severity"] != "critical"));
    let silences = items(&answer["silences"]);
    let silence = |own: &Value| {
        let scope =
            crate::ops::alerts::scope(own["alert"].as_str(), own["queue"].as_str(), own["broker"].as_str());
        [
            html! { (text(&scope.into())) },
            time(&own["until"]),
            html! { (text(&own["reason"])) },
            visit.button("unsilence", json!({ "id": own["id"] }), "End"),
        ]
    };
    let new_silence = html! {
        div.fields {
            (choice("Alert", "alert", "", [""].into_iter().chain(Kind::ALL.map(Kind::name))))
            (input("Queue", "queue", "", "any")) (input("For", "for", "1h", "30m")) (input("Reason", "reason", "", "deploying the fix"))
            button { "Silence" }
        }
    };
    let body = html! {
        div #now data-live {
            (card("Firing", html! {
                @if firing.is_empty() { (empty("No alert is firing", html! { "Loops, stalls and growing dead-letter queues show here within seconds." })) }
                ul.rows { @for alert in firing { (row(visit, alert)) } }
            }))
        }
        (card("Silences", html! {
            @if silences.is_empty() { p.quiet { "None is in force. A silenced alert still shows here, and is not delivered." } }
            @else { (table(["Of", "Until", "~Reason", ">"], silences.iter().map(silence))) }
            (visit.form("silence", json!({}), new_silence))
        }))
        @if !resolved.is_empty() { (card("Ended in the last day", html! { ul.rows { @for alert in resolved.iter().take(MOST_RESOLVED) { (row(visit, alert)) } } })) }
    };
    Ok(Page::new("/alerts", "Alerts", body))
}
