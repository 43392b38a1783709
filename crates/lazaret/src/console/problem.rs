//! The one shape of every error.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use lazaret_core::{Error, ErrorKind};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Debug, Clone, Serialize)]
pub(super) struct Problem {
    #[serde(skip)]
    pub(super) status: StatusCode,
    pub(super) kind: &'static str,
    pub(super) message: String,
    /// Shell commands that remove the cause.
    pub(super) cure: Vec<String>,
    /// What would be done, where only a yes is missing.
    pub(super) plan: Vec<String>,
}

pub(super) const KINDS: [(StatusCode, &str); 9] = [
    (StatusCode::BAD_REQUEST, "input"),
    (StatusCode::UNAUTHORIZED, "unauthenticated"),
    (StatusCode::FORBIDDEN, "forbidden"),
    (StatusCode::NOT_FOUND, "not-found"),
    (StatusCode::METHOD_NOT_ALLOWED, "wrong-method"),
    (StatusCode::CONFLICT, "refused"),
    (StatusCode::PAYLOAD_TOO_LARGE, "too-large"),
    (StatusCode::TOO_MANY_REQUESTS, "too-many"),
    (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
];

impl Problem {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        let kind = KINDS.iter().find(|(known, _)| *known == status).map_or("unavailable", |(_, kind)| kind);
        Self { status, kind, message: message.into(), cure: Vec::new(), plan: Vec::new() }
    }

    pub(super) fn input(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(super) fn unavailable(cause: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::Input => StatusCode::BAD_REQUEST,
            ErrorKind::Refused => StatusCode::CONFLICT,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self { cure: error.cure, ..Self::new(status, error.message) }
    }
}

impl From<lazaret_vault::Error> for Problem {
    fn from(error: lazaret_vault::Error) -> Self {
        Error::from(error).into()
    }
}

pub(super) fn json_response(status: StatusCode, value: &Value) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], value.to_string()).into_response()
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = json_response(self.status, &json!({ "error": self }));
        let extra = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "60")),
            _ => None,
        };
        response
            .headers_mut()
            .extend(extra.map(|(name, value)| (name, header::HeaderValue::from_static(value))));
        response
    }
}
