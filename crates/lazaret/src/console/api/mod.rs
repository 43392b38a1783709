//! `/api/v1`.

mod call;
mod openapi;
mod options;
mod routes;

use std::sync::Arc;

use axum::body::Body;
use axum::http::{Method, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
pub(super) use call::{Call, Reply};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
pub(super) use routes::Route;
use serde_json::{Value, json};
use tokio_util::io::ReaderStream;

use super::incoming::{Incoming, LARGEST_REQUEST, path_fields};
use super::problem::json_response;
use super::{Console, Lane, Problem};

pub(super) const ROOT: &str = "/api/v1";
const IN_HEADER: &AsciiSet = &CONTROLS.add(b'%');

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let attachment = |name: &str, body: Body| {
            let headers = [
                (header::CONTENT_TYPE, "application/octet-stream".into()),
                (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
            ];
            (headers, body).into_response()
        };
        match self {
            Self::Done(answer) => json_response(StatusCode::OK, &answer),
            Self::Started(answer) => json_response(StatusCode::ACCEPTED, &answer),
            Self::Bytes(bytes) => attachment("body", bytes.into()),
            Self::File { name, file, is_complete, warnings } => {
                let stream = ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 18);
                // A browser shows no header, only the name.
                let name = if is_complete { name.into() } else { format!("partial-{name}") };
                let warnings = warnings
                    .iter()
                    .map(|text| ("lazaret-warning", utf8_percent_encode(text, IN_HEADER).to_string()));
                let notes = AppendHeaders(warnings.chain([("lazaret-complete", is_complete.to_string())]));
                (notes, attachment(&name, Body::from_stream(stream))).into_response()
            }
        }
    }
}

fn brokers(console: &Console) -> Value {
    let broker = |view: &Arc<crate::ops::watch::View>| {
        json!({
            "name": view.on.name, "vhost": view.on.vhost, "description": view.description, "failure": view.failure,
            "read_at": view.read_at.map(crate::time::rfc3339), "signals": view.broker, "blind_spots": view.blind_spots,
            "worst_queues": view.queues.iter().take(100).collect::<Vec<_>>(),
        })
    };
    json!({ "brokers": console.service.views().iter().map(broker).collect::<Vec<_>>() })
}

/// `path` follows [`ROOT`].
pub(super) async fn answer(
    console: Arc<Console>,
    path: &str,
    incoming: Incoming,
    body: Body,
) -> Result<Response, Problem> {
    let is_get = [Method::GET, Method::HEAD].contains(&incoming.head.method);
    // It holds nothing of this installation's.
    if is_get && path == "/openapi.json" {
        return Ok(json_response(StatusCode::OK, &openapi::document(&console.settings().prefix)));
    }
    let (identity, incoming) = console.identified(incoming).await;
    let identity = identity?;
    if is_get && path == "/brokers" {
        return Ok(json_response(StatusCode::OK, &brokers(&console)));
    }
    let fitting: Vec<_> =
        routes::ROUTES.iter().filter_map(|route| Some((route, path_fields(route.path, path)?))).collect();
    let allowed = fitting
        .iter()
        .map(|(route, _)| if route.is_get { "GET" } else { "POST" })
        .collect::<Vec<_>>()
        .join(", ");
    let Some((route, in_path)) = fitting
        .into_iter()
        .find(|(route, _)| if route.is_get { is_get } else { incoming.head.method == Method::POST })
    else {
        return match allowed.is_empty() {
            true => Err(Problem::new(
                StatusCode::NOT_FOUND,
                format!("there is no such operation; {ROOT}/openapi.json lists them"),
            )),
            false => Ok((
                [(header::ALLOW, &allowed)],
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed}")),
            )
                .into_response()),
        };
    };
    identity.require(route.role)?;
    let mut fields = incoming.query();
    if !is_get {
        identity.require_csrf(incoming.header("x-csrf-token"))?;
        let body = incoming.body(body, LARGEST_REQUEST).await?;
        match serde_json::from_slice(if body.trim_ascii().is_empty() { b"{}" } else { &body }) {
            Ok(Value::Object(given)) => fields.extend(given),
            Ok(_) => return Err(Problem::input("send one JSON object")),
            Err(cause) => return Err(Problem::input(format!("the body is not JSON: {cause}"))),
        }
    }
    fields.extend(in_path);
    let lane = Lane::of(route.is_get && !route.uses_broker, &fields);
    let call = move |console: &Arc<Console>| {
        Call { route, identity: &identity, fields, idempotency_key: incoming.header("idempotency-key") }
            .run(console)
            .map(Reply::into_response)
    };
    console.blocking(lane, call).await?
}
