//! The plan of any operation, and carrying one out from a form.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::frame::Page;
use super::parts::{self, capital, card, empty, facts, items, text, warnings};
use super::visit::{SELECTION, Visit, is_own_path};
use super::{letter, queue, records};
use crate::console::Problem;
use crate::console::api::{Reply, Route};
use crate::ops::document::merged;
use crate::time::{Edge, Until, parse_moment, rfc3339};

const ON_LETTERS: [&str; 6] = ["replay", "restore", "edit", "archive", "settle", "prune"];

fn approval(
    visit: &Visit<'_>,
    operation: &str,
    fields: Value,
    plan: impl IntoIterator<Item = String>,
    label: &str,
) -> Markup {
    let buttons = html! { button.main { (label) } a.button data-back href=(visit.at("/")) { "Cancel" } };
    html! { (parts::plan(plan)) (visit.form(operation, merged(fields, json!({ "yes": true })), html! { div.actions { (buttons) } })) }
}

/// `30m` would mean other letters by the time that the plan is confirmed. What cannot be read is left to the command.
fn with_fixed_times(mut fields: Value) -> Value {
    let since = fields["since"].as_str().and_then(|text| parse_moment(text, Edge::Start).ok());
    let until = fields["until"].as_str().and_then(|text| Some(Until::parse(text).ok()?.after(since)));
    for (name, time) in [("since", since), ("until", until)] {
        time.into_iter().for_each(|time| fields[name] = rfc3339(time).into());
    }
    fields
}

/// What `operation` would do, with the button that does it. `then` is the page to show afterwards.
pub(super) fn proposal(
    visit: &Visit<'_>,
    operation: &str,
    fields: Value,
    then: &str,
) -> Result<Markup, Problem> {
    // Letters that arrive while the plan is being read are no part of it.
    let latest = ON_LETTERS.contains(&operation).then(|| visit.ask("vault", json!({}))).transpose()?;
    let through =
        latest.map(|vault| format!("L{}", vault["captured"])).filter(|_| fields["through"].is_null());
    let fields = with_fixed_times(fields);
    let answer = visit.ask(operation, fields.clone())?;
    let plan: Vec<_> = items(&answer["plan"]).iter().map(text).collect();
    let label = match answer["planned"].as_u64() {
        Some(letters) => format!("{} {}", capital(operation), lazaret_core::text::counted(letters, "letter")),
        None => capital(operation),
    };
    let fields = merged(fields, json!({ "_then": then }));
    let fields =
        through.into_iter().fold(fields, |fields, through| merged(fields, json!({ "through": through })));
    Ok(html! {
        (warnings(&answer))
        @if plan.is_empty() || answer["planned"] == 0 {
            (parts::plan(plan))
            (empty("Nothing to do", html! { "It would change nothing as things stand." }))
        } @else {
            (approval(visit, operation, fields, plan, &label))
        }
    })
}

pub(super) fn plan(visit: &Visit<'_>) -> Result<Page, Problem> {
    let operation = visit.subject.as_str();
    let planned = ["capture", "protect", "unprotect", "fix", "resume", "undo", "probe"];
    if !planned.contains(&operation) && !ON_LETTERS.contains(&operation) {
        return Err(Problem::new(StatusCode::NOT_FOUND, format!("there is no plan for {operation}")));
    }
    let then = match operation {
        "protect" | "unprotect" => super::visit::link("", "/queue", &visit.only(&["broker", "queue"])),
        "probe" | "undo" => String::new(),
        _ => super::visit::link("", "/letters", &merged(visit.only(&SELECTION), json!({ "state": null }))),
    };
    let body = card("The plan", proposal(visit, operation, visit.fields.clone(), &then)?);
    Ok(Page::new("", capital(operation), body).about(html! { "Nothing has been changed yet." }))
}

fn outcome(operation: &str, answer: &Value) -> Page {
    let fields = answer
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !["warnings", "complete"].contains(&name.as_str()));
    let title = format!(
        "{}: {}",
        capital(operation),
        if answer["complete"] == true { "done" } else { "done in part" }
    );
    Page::new(
        "",
        title,
        html! { (warnings(answer)) section.card { (facts(fields.map(|(name, value)| (name.as_str(), html! { (text(value)) })))) } },
    )
}

pub(super) fn carry_out(visit: &Visit<'_>, operation: &str) -> Result<Response, Problem> {
    let show = |page| Ok(visit.frame(StatusCode::OK, page));
    let answer = match visit.send(operation, visit.fields.clone(), visit.fields["_key"].as_str()) {
        Ok(Reply::Started(started)) => {
            return Ok(Redirect::to(&visit.item("jobs", &started["job"])).into_response());
        }
        Ok(Reply::Done(answer)) => answer,
        Ok(file) => return Ok(file.into_response()),
        Err(problem) if problem.plan.is_empty() => return Err(problem),
        Err(Problem { plan, .. }) => {
            let plan = plan.into_iter().map(|line| text(&line.into()));
            return show(Page::new(
                "",
                capital(operation),
                card("This comes first", approval(visit, operation, visit.fields.clone(), plan, "Go ahead")),
            ));
        }
    };
    let is_plain = answer["complete"] == true
        && items(&answer["warnings"]).is_empty()
        && Route::named(operation).is_some_and(|route| !route.starts_job);
    match operation {
        "peek" => show(queue::peeked(visit, &answer)),
        "unmask" => show(letter::render(visit, &answer, true)),
        "add-token" => show(records::new_token(visit, &answer)),
        _ if is_plain && is_own_path(visit.field("_then")) => {
            Ok(Redirect::to(&visit.at(visit.field("_then"))).into_response())
        }
        _ => show(outcome(operation, &answer)),
    }
}
