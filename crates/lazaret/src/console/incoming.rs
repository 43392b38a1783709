//! A request, read whole and within bounds.

use std::net::IpAddr;
use std::time::Duration;

use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use bytes::Bytes;
use serde_json::{Map, Value};

use super::Problem;

/// Named values. One that is given several times is a list.
pub(super) type Fields = Map<String, Value>;

pub(super) const LARGEST_REQUEST: usize = 32 << 20;
/// For a request from somebody who has not signed in.
pub(super) const LARGEST_FORM: usize = 16 << 10;
const READ_WITHIN: Duration = Duration::from_secs(120);

pub(super) struct Incoming {
    pub(super) head: Parts,
    pub(super) peer: IpAddr,
}

/// An empty value is a field of a form that was left blank, and is kept only if its name ends in `!`.
pub(super) fn form_fields(encoded: &[u8]) -> Fields {
    let mut fields = Fields::new();
    for (name, value) in
        form_urlencoded::parse(encoded).filter(|(name, value)| !value.is_empty() || name.ends_with('!'))
    {
        match fields.entry(name.trim_end_matches('!')).or_insert(Value::Null) {
            Value::Array(values) => values.push(value.into()),
            field @ Value::Null => *field = value.into(),
            field => *field = Value::Array(vec![field.take(), value.into()]),
        }
    }
    fields
}

/// Each value of each field, as text.
pub(super) fn pairs(fields: &Value) -> impl Iterator<Item = (&str, String)> {
    fields.as_object().into_iter().flatten().flat_map(|(name, value)| {
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        values
            .iter()
            .filter(|value| !value.is_null())
            .map(move |value| (name.as_str(), value.as_str().map_or_else(|| value.to_string(), Into::into)))
    })
}

impl Incoming {
    pub(super) fn split(request: Request, peer: IpAddr) -> (Self, axum::body::Body) {
        let (head, body) = request.into_parts();
        (Self { head, peer }, body)
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    pub(super) fn cookie(&self, name: &str) -> Option<&str> {
        let lines =
            self.head.headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
        lines
            .flat_map(|line| line.split(';'))
            .find_map(|cookie| cookie.trim().strip_prefix(name)?.strip_prefix('='))
    }

    pub(super) fn query(&self) -> Fields {
        form_fields(self.head.uri.query().unwrap_or_default().as_bytes())
    }

    pub(super) async fn body(&self, body: axum::body::Body, most: usize) -> Result<Bytes, Problem> {
        let too_large = || {
            Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!(
                    "the request is over the limit of {}; use the command line for larger files",
                    lazaret_core::text::byte_size(most as u64)
                ),
            )
        };
        if self
            .header("content-length")
            .and_then(|length| length.parse().ok())
            .is_some_and(|length: usize| length > most)
        {
            return Err(too_large());
        }
        let read = tokio::time::timeout(READ_WITHIN, axum::body::to_bytes(body, most)).await;
        read.map_err(|_| Problem::input("the request took too long to arrive"))?.map_err(|_| too_large())
    }
}

/// The values of the `{name}` parts of `pattern`, if `path` fits it.
pub(super) fn path_fields(pattern: &str, path: &str) -> Option<Fields> {
    let (mut fields, mut parts) = (Fields::new(), path.split('/'));
    for wanted in pattern.split('/') {
        let part = parts.next()?;
        match wanted.strip_prefix('{').and_then(|name| name.strip_suffix('}')) {
            Some(name) if !part.is_empty() => {
                _ = fields.insert(
                    name.into(),
                    percent_encoding::percent_decode_str(part).decode_utf8_lossy().into(),
                )
            }
            _ if part == wanted => {}
            _ => return None,
        }
    }
    parts.next().is_none().then_some(fields)
}
