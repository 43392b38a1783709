//! What is wrong now, worst first.

use lazaret_core::watch::Kind;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::frame::Page;
use super::parts::{badge, card, empty, figures, items, number, sentence, table, text};
use super::visit::Visit;
use super::{alerts, classes, jobs};
use crate::console::Problem;
use crate::ops::watch::View;

const MOST_SHOWN: usize = 6;
const MOST_ALERTS: usize = 3;

fn broker(visit: &Visit<'_>, view: &View) -> Markup {
    let name = json!(view.on.name);
    html! {
        li {
            div {
                a.title href=(visit.url("/queues", json!({ "broker": name }))) { (text(&name)) }
                p.quiet { (text(&json!(view.description))) }
                @if let Some(failure) = &view.failure { p { (sentence(&json!(failure))) } }
                @for spot in &view.blind_spots { p.quiet { "Not seen: " (sentence(&json!(spot))) } }
            }
            @match (&view.failure, view.read_at) {
                (Some(_), _) => (badge("unreachable")),
                (None, None) => (badge("connecting")),
                (None, Some(_)) => a.button href=(visit.url("/findings", json!({ "broker": name }))) { "Check" },
            }
        }
    }
}

pub(super) fn page(visit: &Visit<'_>) -> Result<Page, Problem> {
    let views = visit.console.service.views();
    let (vault, listed) =
        (visit.ask("vault", json!({}))?, visit.ask("classes", json!({ "limit": MOST_SHOWN }))?);
    let latest = visit.ask("jobs", json!({ "limit": 20 }))?;
    let open_jobs: Vec<_> = items(&latest["jobs"])
        .iter()
        .filter(|job| !["done", "cancelled"].contains(&&*text(&job["state"])))
        .take(MOST_SHOWN)
        .collect();
    let mut firing: Vec<Value> = views
        .iter()
        .flat_map(|view| &view.firing)
        .filter(|alert| !alert.silenced)
        .map(|alert| json!(alert))
        .collect();
    firing.sort_by_key(|alert| Kind::ALL.iter().position(|kind| alert["alert"] == kind.name()));
    let queues = views.iter().flat_map(|view| view.queues.iter().map(move |queue| (&view.on.name, queue)));
    let mut dead: Vec<_> = queues
        .filter(|(_, queue)| queue.role == lazaret_topology::Role::DeadLetter && queue.depth != Some(0))
        .collect();
    dead.sort_by_key(|(_, queue)| std::cmp::Reverse(queue.depth));
    let is_all_read = views.iter().all(|view| view.read_at.is_some() && view.failure.is_none());
    let on_brokers = dead.iter().map(|(_, queue)| queue.depth).sum::<Option<u64>>().filter(|_| is_all_read);
    let rows = dead.iter().take(MOST_SHOWN).map(|(broker, queue)| {
        let (broker, name) = (json!(broker), json!(queue.queue));
        [
            html! { a.title href=(visit.queue_url(&broker, &name)) { (text(&name)) } p.quiet { (text(&broker)) } },
            html! { (number(&json!(queue.depth))) },
            visit.offer("capture", json!({ "broker": broker, "queue": name }), "Capture", false),
        ]
    });
    let body = html! {
        div #now data-live {
            (figures([
                ("alerts firing", number(&json!(firing.len())), !firing.is_empty()),
                ("dead letters on brokers", number(&json!(on_brokers)), false),
                ("letters waiting in the vault", number(&vault["waiting"]), false),
                ("letters in doubt", number(&vault["in_doubt"]), vault["in_doubt"] != 0),
            ]))
            div.columns {
                div {
                    @if !firing.is_empty() {
                        (card("Firing now", html! {
                            ul.rows { @for alert in firing.iter().take(MOST_ALERTS) { (alerts::row(visit, alert)) } }
                            @if firing.len() > MOST_ALERTS { a.more href=(visit.at("/alerts")) { "All " (firing.len()) " alerts" } }
                        }))
                    }
                    (card("Why letters failed", html! {
                        @if listed["total"] == 0 {
                            (empty("The vault holds nothing to decide", html! { "Capture a dead-letter queue to see why its messages failed." }))
                        } @else {
                            (classes::rows(visit, items(&listed["classes"])))
                            a.more href=(visit.at("/classes")) { "All " (number(&listed["total"])) " classes" }
                        }
                    }))
                    @if !open_jobs.is_empty() { (card("Unfinished jobs", jobs::rows(visit, open_jobs))) }
                }
                div {
                    (card("Dead letters on brokers", html! {
                        @if dead.is_empty() && is_all_read { (empty("None", html! { "Every dead-letter queue is empty." })) }
                        @else if dead.is_empty() { (empty("Unknown", html! { "Not every broker has been read; see below." })) }
                        @else { (table(["Queue", "Depth>", ">"], rows)) }
                    }))
                    (card("Brokers", html! { ul.rows { @for view in &views { (broker(visit, view)) } } }))
                }
            }
        }
    };
    Ok(Page::new("/", "Overview", body))
}
