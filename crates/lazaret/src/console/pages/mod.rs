//! The pages. Each is made of the API's own answers, so it can show no more than its reader may ask for.

mod actions;
mod alerts;
mod charts;
mod classes;
mod drawing;
mod findings;
mod frame;
mod jobs;
mod letter;
mod letters;
mod overview;
mod parts;
mod queue;
mod records;
mod sending;
mod sign_in;
mod visit;

use std::sync::Arc;

use axum::body::Body;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use frame::Page;
use serde_json::json;
use visit::{Visit, link};

use super::incoming::{Incoming, LARGEST_REQUEST, form_fields, path_fields};
use super::{Console, Lane, Problem};

type Show = fn(&Visit<'_>) -> Result<Page, Problem>;

/// Each with whether it reads the vault alone.
const PAGES: [(&str, Show, bool); 19] = [
    ("/", overview::page, true),
    ("/queues", queue::list, false),
    ("/queue", queue::page, true),
    ("/queue/route", queue::route, false),
    ("/queue/diagnosis", queue::diagnosis, false),
    ("/classes", classes::list, true),
    ("/classes/{class}", classes::page, true),
    ("/letters", letters::page, true),
    ("/letters/{id}", letter::page, true),
    ("/edit", sending::edit, false),
    ("/replay", sending::replay, false),
    ("/plan/{operation}", actions::plan, false),
    ("/jobs", jobs::list, true),
    ("/jobs/{job}", jobs::page, true),
    ("/findings", findings::page, false),
    ("/rules/{rule}", findings::rule, true),
    ("/alerts", alerts::page, true),
    ("/history", records::history, true),
    ("/tokens", records::tokens, true),
];

const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("/assets/console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub(super) async fn answer(console: Arc<Console>, path: &str, incoming: Incoming, body: Body) -> Response {
    if let Some((_, kind, text)) = ASSETS.iter().find(|(own, ..)| *own == path) {
        // Each is linked with a hash of them all.
        return ([(header::CONTENT_TYPE, *kind), (header::CACHE_CONTROL, "max-age=86400")], *text)
            .into_response();
    }
    let answer = match path.starts_with("/sign-in") {
        true => sign_in::answer(&console, path, incoming, body).await,
        false => for_members(&console, path, incoming, body).await,
    };
    answer.unwrap_or_else(|problem| {
        frame::outside(&console, problem.status, "Not possible", parts::problem(&problem))
    })
}

async fn for_members(
    console: &Arc<Console>,
    path: &str,
    incoming: Incoming,
    body: Body,
) -> Result<Response, Problem> {
    let is_post = incoming.head.method == Method::POST;
    let (identity, incoming) = match console.identified(incoming).await {
        (Err(problem), incoming) if problem.status == StatusCode::UNAUTHORIZED => {
            let wanted = (!is_post).then(|| link("", path, &incoming.query().into()));
            return Ok(Redirect::to(&link(
                &console.settings().prefix,
                "/sign-in",
                &json!({ "next": wanted }),
            ))
            .into_response());
        }
        (identity, incoming) => (identity?, incoming),
    };
    let (mut fields, path) = (incoming.query(), path.to_owned());
    if is_post {
        fields = form_fields(&incoming.body(body, LARGEST_REQUEST).await?);
        identity.require_csrf(fields.get("_csrf").and_then(|token| token.as_str()))?;
        if path == "/sign-out" {
            return sign_in::sign_out(console, &incoming).await;
        }
    }
    let found = PAGES
        .iter()
        .find_map(|(pattern, show, reads)| Some((*show, *reads, path_fields(pattern, &path)?)))
        .filter(|_| !is_post);
    let lane = Lane::of(found.as_ref().is_some_and(|(_, reads, _)| *reads), &fields);
    let work = move |console: &Arc<Console>| {
        let mut visit = Visit {
            console,
            identity: &identity,
            path: &path,
            fields: fields.into(),
            subject: String::new(),
        };
        let shown = match (found, path.strip_prefix("/do/").filter(|_| is_post)) {
            (Some((show, _, in_path)), _) => {
                visit.subject = in_path.values().filter_map(|value| value.as_str()).collect();
                show(&visit).map(|page| visit.frame(StatusCode::OK, page))
            }
            (None, Some(operation)) => actions::carry_out(&visit, operation),
            (None, None) => {
                Err(Problem::new(StatusCode::NOT_FOUND, "there is no such page; choose one from the menu"))
            }
        };
        shown.unwrap_or_else(|problem| {
            visit.frame(problem.status, Page::new("", "Not possible", parts::problem(&problem)))
        })
    };
    console.blocking(lane, work).await
}
