//! Editing letters and replaying them: the choices, and under them what they would do.

use maud::{Markup, html};
use serde_json::{Value, json};

use super::actions::proposal;
use super::frame::Page;
use super::parts::{card, checkbox, choice, empty, input, problem, text};
use super::visit::{SELECTION, Visit, hidden, link};
use super::{letter, letters};
use crate::console::Problem;
use crate::ops::document::merged;

const EDITS: [&str; 4] = ["jq", "set_header", "remove_header", "revert"];
const REPLAY_OPTIONS: [&str; 7] =
    ["to", "rate", "settle", "no_canary", "ordered", "accept_risk", "max_replays"];

/// The first letter of the selection that is waiting.
fn example(visit: &Visit<'_>) -> Result<Value, Problem> {
    let waiting = merged(
        json!({ "state": "captured" }),
        merged(visit.only(&SELECTION), json!({ "all": null, "limit": 1 })),
    );
    Ok(visit.ask("letters", waiting)?["letters"][0].clone())
}

fn choices(visit: &Visit<'_>, inside: Markup, label: &str) -> Markup {
    html! { form action=(visit.at(visit.path)) { (hidden(&visit.only(&SELECTION))) (inside) div.actions { button { (label) } } } }
}

pub(super) fn edit(visit: &Visit<'_>) -> Result<Page, Problem> {
    visit.require("edit")?;
    let (selection, first) = (visit.only(&SELECTION), example(visit)?);
    let change = html! {
        label { span { "A jq expression, from the old body to the new" } textarea name="jq" rows="3" spellcheck="false" placeholder=".customer_id = \"unknown\"" autofocus { (visit.field("jq")) } }
        div.fields {
            (input("Set a header", "set_header", visit.field("set_header"), "tenant=acme")) (input("Remove a header", "remove_header", visit.field("remove_header"), "x-retries"))
        }
        (checkbox("Go back to the message as it was delivered", "revert", visit.field("revert") == "true"))
    };
    let then = match (selection["id"].as_str(), selection["class"].as_str()) {
        (Some(id), _) => format!("/letters/{id}"),
        (None, Some(class)) => format!("/classes/{class}"),
        (None, None) => link("", "/letters", &selection),
    };
    let diff = match visit.only(&EDITS) {
        edits if edits == json!({}) => {
            empty("No change yet", html! { "Write one, and see its diff here before it is saved." })
        }
        edits => {
            proposal(visit, "edit", merged(selection, edits), &then).unwrap_or_else(|cause| problem(&cause))
        }
    };
    let shown = (!first.is_null()).then(|| visit.ask("letter", json!({ "id": first["id"] }))).transpose()?;
    let body = html! {
        div.columns.even {
            div {
                (card("The change", choices(visit, change, "Show the diff")))
                @if let Some(shown) = shown { (card(&format!("{}, as it is now", text(&first["id"])), letter::body(visit, &shown))) }
            }
            div { (card("The diff", diff)) }
        }
    };
    Ok(Page::new("/letters", "Edit", body).about(letters::chips(visit, &SELECTION)))
}

pub(super) fn replay(visit: &Visit<'_>) -> Result<Page, Problem> {
    visit.require("replay")?;
    let views = visit.console.service.views();
    let broker = match visit.fields["broker"].as_str() {
        Some(chosen) => Some(chosen.to_owned()),
        None => visit.broker_of(&example(visit)?).or_else(|| views.first().map(|view| view.on.name.clone())),
    };
    let (field, is_on) = (|name| visit.field(name), |name| visit.field(name) == "true");
    let options = html! {
        div.fields {
            @if views.len() > 1 { (choice("Broker", "broker", broker.as_deref().unwrap_or_default(), views.iter().map(|view| &view.on.name))) }
            (input("To another queue", "to", field("to"), "its origin")) (input("Letters a second", "rate", field("rate"), "as fast as is safe"))
            (input("Watch each step for", "settle", field("settle"), "10s"))
        }
        (checkbox("Keep the order, and stop everything at a failure", "ordered", is_on("ordered")))
        (checkbox("Send all at once, with no canary", "no_canary", is_on("no_canary")))
        (checkbox("Send even where a second death would be lost", "accept_risk", is_on("accept_risk")))
    };
    let fields =
        merged(merged(visit.only(&SELECTION), visit.only(&REPLAY_OPTIONS)), json!({ "broker": broker }));
    let plan = proposal(visit, "replay", fields, "/jobs").unwrap_or_else(|cause| problem(&cause));
    let body = html! { div.columns { div { (card("The plan", plan)) } div { (card("Options", choices(visit, options, "Plan again"))) } } };
    Ok(Page::new("/letters", "Replay", body).about(letters::chips(visit, &SELECTION)))
}
