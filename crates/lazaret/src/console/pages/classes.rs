//! Failure classes.

use maud::{Markup, html};
use serde_json::{Value, json};

use super::frame::Page;
use super::parts::{badge, capital, card, coded, empty, facts, items, number, table, text, time, warnings};
use super::visit::{SELECTION, Visit};
use super::{charts, letters};
use crate::console::Problem;
use crate::ops::document::merged;

const PAGE: usize = 30;

/// A summary in two parts: the cause, and the counts in brackets at its end.
fn headline(summary: &Value) -> (String, String) {
    let mut cause = capital(&text(summary));
    let is_counts = |at: &usize| {
        cause[at + 2..].starts_with(|first: char| first.is_ascii_digit()) && cause.ends_with("others)")
    };
    let counts = cause.rfind(" (").filter(is_counts).map(|at| cause.split_off(at));
    (cause, counts.unwrap_or_default())
}

pub(super) fn summary(summary: &Value) -> Markup {
    let (cause, counts) = headline(summary);
    html! { (coded(&cause)) span.aside { (counts) } }
}

pub(super) fn rows(visit: &Visit<'_>, classes: &[Value]) -> Markup {
    html! {
        ul.rows.classes {
            @for class in classes {
                li {
                    div {
                        a.title href=(visit.item("classes", &class["id"])) { (summary(&class["summary"])) }
                        p.quiet { (badge(&text(&class["reason"]))) "in " (class["origin"].as_str().map_or("an unknown queue".into(), |_| text(&class["origin"]))) " · first " (time(&class["first_seen"])) }
                        @if !class["note"].is_null() { p.note { (text(&class["note"])) } }
                    }
                    (charts::bars(&class["trend"]))
                    strong.amount { (number(&class["count"])) }
                }
            }
        }
    }
}

pub(super) fn list(visit: &Visit<'_>) -> Result<Page, Problem> {
    let selection = visit.only(&SELECTION);
    let answer = visit.ask(
        "classes",
        merged(selection.clone(), json!({ "limit": PAGE, "cursor": visit.fields["cursor"] })),
    );
    let body = html! {
        (letters::filters(visit))
        @match &answer {
            Err(problem) => (super::parts::problem(problem)),
            Ok(answer) => {
                (warnings(answer))
                section.card {
                    @if answer["total"] != 0 { (rows(visit, items(&answer["classes"]))) }
                    @else if selection == json!({}) { (empty("The vault holds nothing to decide", html! { a href=(visit.at("/queues")) { "Capture a dead-letter queue" } ", or see " a href=(visit.again(json!({ "all": true }))) { "the classes that were dealt with" } "." })) }
                    @else { (empty("No class matches", html! { a href=(visit.at("/classes")) { "Clear the filters" } "." })) }
                }
                (visit.pager(answer))
            }
        }
    };
    Ok(Page::new("/classes", "Classes", body)
        .about(html! { "Letters that failed for one cause, the largest first." }))
}

fn claims(visit: &Visit<'_>, class: &Value) -> Markup {
    let share = |[some, all]: [&Value; 2]| {
        html! { @if *all != 0 { progress value=(text(some)) max=(text(all)) {} span.quiet { (number(some)) " of " (number(all)) } } }
    };
    let row = |claim: &Value| {
        let side = |name: &str| share([&claim[name][0], &claim[name][1]]);
        [
            html! { (coded(&capital(&text(&claim["statement"])))) @if claim["sampled"] == true { span.quiet { " (sampled)" } } },
            side("letters"),
            side("others"),
        ]
    };
    html! {
        @if items(&class["claims"]).is_empty() { p.quiet { "Nothing in their bodies or headers sets these letters apart from the queue's others." } }
        @else { (table(["Letters", "In this class", "In the others"], items(&class["claims"]).iter().map(row))) }
        p.quiet { "They share: " (coded(&text(&class["grouped_by"]))) ". " a href=(visit.url("/classes", json!({ "origin": class["origin"] }))) { "Compare with the queue's other classes" } }
    }
}

pub(super) fn page(visit: &Visit<'_>) -> Result<Page, Problem> {
    let answer = visit.ask("classes", json!({ "class": visit.subject, "all": true }))?;
    let class = &answer["classes"][0];
    let selection = json!({ "class": class["id"] });
    let first = visit.ask("letters", merged(selection.clone(), json!({ "limit": 8 })))?;
    let broker = json!(visit.broker_of(&first["letters"][0]));
    let states = html! {
        @for (state, letters) in class["states"].as_object().into_iter().flatten() {
            a.chip href=(visit.url("/letters", json!({ "class": class["id"], "state": state }))) { (number(letters)) " " (badge(state)) }
        }
    };
    let note = html! { div.fields { label.long { span { "Shown in the replay plan" } input name="text!" value=(class["note"].as_str().unwrap_or_default()) placeholder="Fixed in orders 1.4.2" autocomplete="off"; } button { "Save" } } };
    let body = html! {
        div.columns {
            div {
                (card("What sets it apart", claims(visit, class)))
                (card("Letters", html! { (letters::rows(visit, items(&first["letters"]))) a.more href=(visit.url("/letters", selection.clone())) { "All " (number(&class["count"])) } }))
            }
            div {
                (card("Trend", html! {
                    div.trend { (charts::bars(&class["trend"])) }
                    div.axis { (time(&class["first_seen"])) @if class["trend"]["estimated"] == true { span { "from a sample" } } (time(&class["last_seen"])) }
                }))
                section.card { (facts([
                    ("Letters", states),
                    ("Origin", html! { @if broker.is_null() || class["origin"].is_null() { (text(&class["origin"])) } @else { a href=(visit.queue_url(&broker, &class["origin"])) { (text(&class["origin"])) } } }),
                    ("Reason", badge(&text(&class["reason"]))),
                    ("Exception", html! { (text(&class["exception_type"])) }),
                    ("Type", html! { (text(&class["message_type"])) }),
                    ("Class", html! { code { (text(&class["id"])) } }),
                ])) }
                @if visit.may("note") { (card("Note", visit.form("note", selection.clone(), note))) }
                @else if !class["note"].is_null() { (card("Note", html! { p.note { (text(&class["note"])) } })) }
            }
        }
    };
    let is_waiting = !class["states"]["captured"].is_null();
    let actions = html! { @if is_waiting { (letters::actions(visit, &selection)) } };
    Ok(Page::new("/classes", headline(&class["summary"]).0, body).actions(actions))
}
