//! Lists of letters, and the filters that choose them.

use lazaret_core::State;
use lazaret_core::text::byte_size;
use maud::{Markup, html};
use serde_json::{Value, json};

use super::frame::Page;
use super::parts::{self, badge, choice, empty, input, items, table, text, time, warnings};
use super::visit::{SELECTION, Visit, hidden};
use crate::console::Problem;
use crate::console::incoming::pairs;
use crate::ops::document::merged;

const PAGE: usize = 50;

/// A value, which searches for itself.
pub(super) fn searching(visit: &Visit<'_>, field: &str, value: &Value) -> Markup {
    let wanted = value.as_str().map_or_else(|| value.to_string(), Into::into);
    html! {
        @if value.is_null() || wanted.is_empty() || wanted.len() > 200 || wanted.contains("***") { (text(value)) }
        @else { a.value href=(visit.url("/letters", json!({ field: wanted }))) { (text(value)) } }
    }
}

pub(super) fn rows(visit: &Visit<'_>, letters: &[Value]) -> Markup {
    let row = |letter: &Value| {
        [
            html! { a.title href=(visit.item("letters", &letter["id"])) { (text(&letter["id"])) } },
            html! { (badge(&text(&letter["state"]))) @if letter["revision"] != 0 { (badge("edited")) } @if letter["likely_bystander"] == true { (badge("bystander")) } },
            html! { @if letter["origin"].is_null() { span.quiet { "unknown" } } (searching(visit, "origin", &letter["origin"])) },
            html! { span.clip { (searching(visit, "id", &letter["message_id"])) } },
            time(&letter["died_at"]),
            html! { (byte_size(letter["size"].as_u64().unwrap_or(0))) },
        ]
    };
    table(["Letter", "State", "Origin", "~Message id", "~Died", "~Size>"], letters.iter().map(row))
}

/// What is selected, each part with a way to drop it.
pub(super) fn chips(visit: &Visit<'_>, names: &[&str]) -> Markup {
    html! {
        div.chips {
            @for (name, value) in pairs(&visit.only(names)) {
                a.chip href=(visit.again(json!({ name: null, "cursor": null }))) title="Remove this filter" { span.quiet { (name) } " " (text(&value.into())) " ×" }
            }
        }
    }
}

pub(super) fn filters(visit: &Visit<'_>) -> Markup {
    let carried = ["class", "queue", "id", "after", "through", "all"];
    let is_detailed =
        ["origin", "reason", "since", "until", "where"].iter().any(|name| !visit.fields[name].is_null());
    let any = || [""].into_iter();
    html! {
        form.filters action=(visit.at(visit.path)) role="search" {
            (hidden(&visit.only(&carried)))
            div.fields {
                label.long { span { "Search" } input #search type="search" name="search" value=(visit.field("search")) placeholder="An order number, or any text. Press / to get here"; }
                (choice("State", "state", visit.field("state"), any().chain(State::ALL.map(State::name))))
                button.main { "Find" }
            }
            details open[is_detailed] {
                summary { "More filters" }
                div.fields {
                    (input("Origin", "origin", visit.field("origin"), "orders"))
                    (choice("Reason", "reason", visit.field("reason"), any().chain(lazaret_core::REASONS.iter().copied())))
                    (input("Died since", "since", visit.field("since"), "2h")) (input("Died before", "until", visit.field("until"), "30m"))
                    (input("jq condition", "where", visit.field("where"), ".body.amount > 100"))
                }
            }
            (chips(visit, &carried))
        }
    }
}

pub(super) fn actions(visit: &Visit<'_>, selection: &Value) -> Markup {
    html! {
        (visit.offer("archive", selection.clone(), "Archive", false))
        (visit.offer("edit", selection.clone(), "Edit", false))
        (visit.offer("replay", selection.clone(), "Replay", true))
    }
}

pub(super) fn page(visit: &Visit<'_>) -> Result<Page, Problem> {
    let selection = visit.only(&SELECTION);
    let answer = visit.ask(
        "letters",
        merged(selection.clone(), json!({ "all": null, "limit": PAGE, "cursor": visit.fields["cursor"] })),
    );
    let letters = answer.as_ref().map_or(&[][..], |answer| items(&answer["letters"]));
    let is_all = selection == json!({});
    let body = html! {
        (filters(visit))
        @match &answer {
            Err(problem) => (parts::problem(problem)),
            Ok(answer) => {
                (warnings(answer))
                section.card {
                    @if !letters.is_empty() { (rows(visit, letters)) }
                    @else if is_all { (empty("The vault is empty", html! { a href=(visit.at("/queues")) { "Capture a dead-letter queue" } " to fill it." })) }
                    @else { (empty("No letter matches", html! { a href=(visit.at("/letters")) { "Clear the filters" } "." })) }
                }
                (visit.pager(answer))
            }
        }
    };
    let offers = html! {
        @if !letters.is_empty() {
            (visit.button("export", selection.clone(), "Export"))
            @if visit.field("state") == "in_doubt" {
                (visit.offer("settle", merged(selection.clone(), json!({ "as": "archived" })), "Settle as duplicates", false))
                (visit.offer("settle", merged(selection.clone(), json!({ "as": "captured" })), "Settle as not sent", false))
            } @else if !is_all { (actions(visit, &selection)) }
        }
    };
    Ok(Page::new("/letters", "Letters", body).actions(offers))
}
