//! The HTTP face of `serve`.

mod metrics;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use serde_json::json;

use crate::ops::serve::Service;
use crate::time::rfc3339;

pub fn router(service: Service) -> Router {
    Router::new().route("/metrics", get(metrics::page)).route("/healthz", get(health)).with_state(service)
}

async fn health(State(service): State<Service>) -> impl IntoResponse {
    let (faults, views) = (service.faults(), service.views());
    let brokers = views.iter().map(|view| {
        let is_reachable = view.read_at.is_some() && view.failure.is_none();
        json!({ "broker": view.on.name, "vhost": view.on.vhost, "reachable": is_reachable, "read_at": view.read_at.map(rfc3339) })
    });
    let body =
        json!({ "healthy": faults.is_empty(), "faults": faults, "brokers": brokers.collect::<Vec<_>>() });
    let status = if faults.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, [(CONTENT_TYPE, "application/json")], body.to_string())
}
