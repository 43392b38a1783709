//! Signing in and out.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{Method, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::visit::{hidden, is_own_path, link};
use super::{frame, parts};
use crate::console::gate::{SESSION_COOKIE, SESSION_LASTS};
use crate::console::incoming::{Incoming, LARGEST_FORM, form_fields};
use crate::console::oidc::{CALLBACK, Provider};
use crate::console::{Console, Lane, Problem};
use crate::ops::access::{Grant, SESSION, digest, new_secret};

/// Holds the attempt's secret, and the page to go on to.
const ATTEMPT_COOKIE: &str = "lazaret_attempt";
const ATTEMPT_LASTS: Duration = Duration::from_secs(600);

fn form(console: &Console, fields: &Value, status: StatusCode, notice: Markup) -> Response {
    let (prefix, next) = (&console.settings().prefix, json!({ "next": fields["next"] }));
    let content = html! {
        (notice)
        form method="post" action={ (prefix) "/sign-in" } {
            (hidden(&next))
            // Opening the link spends nothing, since chat programs open links by themselves.
            @if let Some(secret) = fields["link"].as_str() {
                p { "This link signs you in as an admin, once." }
                input type="hidden" name="token" value=(secret);
                button.main autofocus { "Sign in" }
            } @else {
                @if console.settings().oidc.is_some() { a.button.main href=(link(prefix, "/sign-in/start", &next)) { "Sign in with your organisation" } }
                label { span { "Token" } input type="password" name="token" required autofocus autocomplete="current-password"; }
                button.main[console.settings().oidc.is_none()] { "Sign in" }
                p.quiet { "Without a token, run " code { "lazaret token link" } " on the server." }
            }
        }
    };
    frame::outside(console, status, "Sign in", content)
}

fn enter(console: &Console, session: &str, next: Option<&str>) -> Response {
    let cookies = [
        console.cookie(SESSION_COOKIE, session, SESSION_LASTS),
        console.cookie(ATTEMPT_COOKIE, "", Duration::ZERO),
    ];
    let next =
        format!("{}{}", console.settings().prefix, next.filter(|next| is_own_path(next)).unwrap_or("/"));
    (AppendHeaders(cookies.map(|cookie| (header::SET_COOKIE, cookie))), Redirect::to(&next)).into_response()
}

pub(super) async fn answer(
    console: &Arc<Console>,
    path: &str,
    incoming: Incoming,
    body: Body,
) -> Result<Response, Problem> {
    let query = Value::from(incoming.query());
    match (path, &console.settings().oidc) {
        ("/sign-in", _) if incoming.head.method == Method::POST => {
            let (fields, peer) =
                (Value::from(form_fields(&incoming.body(body, LARGEST_FORM).await?)), incoming.peer);
            let secret = fields["token"].as_str().unwrap_or_default().to_owned();
            Ok(match console.blocking(Lane::Other, move |console| console.sign_in(&secret, peer)).await? {
                Ok(session) => enter(console, &session, fields["next"].as_str()),
                Err(problem) => form(console, &fields, problem.status, parts::problem(&problem)),
            })
        }
        ("/sign-in", _) => Ok(form(console, &query, StatusCode::OK, html! {})),
        ("/sign-in/start", Some(oidc)) => {
            let secret = new_secret()?;
            let attempt = link("", "", &json!({ "secret": secret, "next": query["next"] }));
            let cookie = console.cookie(ATTEMPT_COOKIE, attempt.trim_start_matches('?'), ATTEMPT_LASTS);
            let onward = Provider::discover(oidc, &console.url).await?.sign_in_url(&secret)?;
            Ok(([(header::SET_COOKIE, cookie)], Redirect::to(&onward)).into_response())
        }
        (CALLBACK, Some(oidc)) => {
            let attempt =
                Value::from(form_fields(incoming.cookie(ATTEMPT_COOKIE).unwrap_or_default().as_bytes()));
            let stale = || {
                Problem::new(
                    StatusCode::UNAUTHORIZED,
                    "this sign-in took too long, or was not begun in this browser; sign in again",
                )
            };
            let secret = attempt["secret"].as_str().ok_or_else(stale)?;
            let (name, role) = Provider::discover(oidc, &console.url).await?.person(secret, &query).await?;
            let begin = move |console: &Arc<Console>| {
                Grant { kind: SESSION, name: &name, role, lasts: Some(SESSION_LASTS), parent: None }
                    .issue(&console.vault())
            };
            Ok(enter(console, &console.blocking(Lane::Other, begin).await??, attempt["next"].as_str()))
        }
        _ => Err(Problem::new(StatusCode::NOT_FOUND, "there is no such page")),
    }
}

pub(super) async fn sign_out(console: &Arc<Console>, incoming: &Incoming) -> Result<Response, Problem> {
    let hash = digest(incoming.cookie(SESSION_COOKIE).unwrap_or_default());
    console.blocking(Lane::Other, move |console| console.vault().remove_credential(&hash)).await??;
    Ok(enter(console, "", Some("/sign-in")))
}
