//! The commands that need only a vault. Letters get there by `import`.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod alerts;
mod check;
mod classes;
mod edit;
mod fuzz;
mod limits;
mod records;
mod search;
#[path = "../support/mod.rs"]
mod support;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use support::Cli;

/// 2027-01-02 00:00:00 UTC
const MIDNIGHT: u64 = 1_798_848_000;

/// As the management API's `get` gives it.
fn record(body: impl AsRef<[u8]>, reason: &str, seconds: u64) -> Value {
    let death = json!({ "queue": "orders", "reason": reason, "count": 1, "time": MIDNIGHT + seconds, "exchange": "shop", "routing-keys": ["k"] });
    let properties = json!({ "content_type": "application/json", "headers": { "x-death": [death] } });
    json!({ "exchange": "dlx", "routing_key": "k", "properties": properties, "payload": BASE64_STANDARD.encode(body), "payload_encoding": "base64" })
}

fn rejected(body: Value) -> Value {
    record(body.to_string(), "rejected", 0)
}

fn with(mut record: Value, pointer: &str, name: &str, value: impl Into<Value>) -> Value {
    record.pointer_mut(pointer).unwrap()[name] = value.into();
    record
}

fn with_header(record: Value, name: &str, value: impl Into<Value>) -> Value {
    with(record, "/properties/headers", name, value)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    lazaret_core::body::Compression::Gzip.compress(bytes).unwrap()
}

impl Cli {
    fn add(&self, records: impl IntoIterator<Item = Value>) -> &Self {
        self.write("get.json", format!("{:#}", Value::from_iter(records)));
        self.ok("import get.json --from dlq");
        self
    }

    fn ids(&self, selection: &str) -> String {
        self.list(selection).iter().map(|letter| letter["id"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    fn summaries(&self, options: &str) -> Vec<String> {
        self.classes(options).iter().map(|class| class["summary"].as_str().unwrap().into()).collect()
    }

    fn raw_body(&self, id: &str) -> Vec<u8> {
        self.command("", &format!("show {id} --raw")).output().unwrap().stdout
    }
}
