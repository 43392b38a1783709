//! The history, and tokens.

use maud::html;
use serde_json::{Value, json};

use super::frame::Page;
use super::parts::{badge, card, choice, commands, empty, input, items, table, text, time};
use super::visit::Visit;
use crate::console::Problem;

pub(super) fn history(visit: &Visit<'_>) -> Result<Page, Problem> {
    let answer = visit.ask("history", json!({ "limit": 50, "cursor": visit.fields["cursor"] }))?;
    let row = |entry: &Value| {
        let what = html! { (badge(&text(&entry["action"]))) (text(&entry["detail"])) };
        [
            html! { (time(&entry["at"])) p.quiet { (text(&entry["actor"])) } },
            html! { @if entry["job"].is_null() { (what) } @else { a href=(visit.item("jobs", &entry["job"])) { (what) } } p.quiet { (text(&entry["outcome"])) } },
        ]
    };
    let mark = html! { div.fields { label.long { span { "Mark a deploy or anything else, which the charts then show" } input name="text" required placeholder="Deployed orders 1.4.2" autocomplete="off"; } button { "Mark" } } };
    let body = html! {
        (visit.form("mark", json!({}), mark))
        section.card.pairs {
            @if items(&answer["history"]).is_empty() { (empty("Nothing has been changed yet", html! { "Every change, export and unmasking is entered here." })) }
            @else { (table(["When, and who", "What, and how it ended"], items(&answer["history"]).iter().map(row))) }
        }
        (visit.pager(&answer))
    };
    Ok(Page::new("/history", "History", body))
}

pub(super) fn tokens(visit: &Visit<'_>) -> Result<Page, Problem> {
    let answer = visit.ask("tokens", json!({}))?;
    let row = |token: &Value| {
        let ends =
            html! { @if token["expires_at"].is_null() { "never" } @else { (time(&token["expires_at"])) } };
        [
            html! { (text(&token["name"])) },
            badge(&text(&token["role"])),
            time(&token["created_at"]),
            ends,
            visit.button("revoke", json!({ "name": token["name"] }), "Revoke"),
        ]
    };
    let new = html! {
        div.fields { (input("Name", "name", "", "on-call")) (choice("Role", "role", "viewer", ["viewer", "operator", "admin"])) (input("Lasts", "expires", "", "90d, or until revoked")) button.main { "Make a token" } }
    };
    let body = html! {
        (visit.form("add-token", json!({}), new))
        section.card {
            @if items(&answer["tokens"]).is_empty() { (empty("No tokens", html! { "Make one for each person or script, so that the history names them." })) }
            @else { (table(["Name", "Role", "~Made", "~Expires", ">"], items(&answer["tokens"]).iter().map(row))) }
        }
    };
    let about = html! { "A viewer sees masked values only. An operator captures, edits and replays. An admin also deletes and changes settings. " a href=(visit.at("/api/v1/openapi.json")) { "The API" } };
    Ok(Page::new("/tokens", "Tokens", body).about(about))
}

pub(super) fn new_token(visit: &Visit<'_>, answer: &Value) -> Page {
    let body = html! { p { "Keep it now. Only its hash is stored, so it cannot be shown again." } (commands([text(&answer["token"])])) a.button href=(visit.at("/tokens")) { "Done" } };
    Page::new("/tokens", "New token", card(&text(&answer["name"]), body))
}
