//! The OpenAPI document, made from the routes and their commands.

use serde_json::{Map, Value, json};

use super::options::{Field, Options};
use super::routes::{Paging, ROUTES, Route};
use crate::console::Console;
use crate::console::problem::KINDS;

const ABOUT: &str = "Each operation is a command of `lazaret`. Its fields are that command's options, and its answer is what `--json` prints, \
    with `warnings`, and with `complete` for exit status 0.";

fn schema(field: &Field) -> Value {
    let mut one = json!({ "type": field.kind });
    if !field.choices.is_empty() {
        one["enum"] = json!(field.choices);
    }
    let mut schema =
        if field.is_list { json!({ "type": "array", "items": one, "minItems": 1 }) } else { one };
    schema["description"] = json!(field.help);
    schema
}

fn content(description: &str, schema: Value) -> Value {
    json!({ "description": description, "content": { "application/json": { "schema": schema } } })
}

fn responses(route: &Route) -> Value {
    let mut answer = json!({ "type": "object", "properties": { "complete": { "type": "boolean" }, "warnings": { "type": "array", "items": { "type": "string" } } } });
    if let Some(paging) = route.paging {
        let list = match paging {
            Paging::Whole(list) | Paging::Before(list) => list,
            Paging::Letters => "letters",
        };
        answer["properties"][list] = json!({ "type": "array", "items": { "type": "object" } });
        answer["properties"]["next_cursor"] = json!({ "type": ["string", "null"] });
        answer["required"] = json!([list, "next_cursor"]);
    }
    let mut responses = json!({ "200": content("Done, or the plan of a dry run", answer), "default": { "$ref": "#/components/responses/Error" } });
    if route.download.is_some() || route.command.contains("--raw") {
        responses["200"]["content"]["application/octet-stream"] = json!({});
    }
    if route.starts_job {
        let started =
            json!({ "type": "object", "required": ["job"], "properties": { "job": { "type": "integer" } } });
        responses["202"] = content("A job has started; follow it at /jobs/{job}", started);
    }
    responses
}

fn operation(route: &Route, options: &Options) -> Value {
    let (in_path, others): (Vec<_>, Vec<_>) =
        options.offered.iter().partition(|field| route.path.contains(&format!("{{{}}}", field.name)));
    let parameter = |field: &&Field, place: &str| json!({ "name": field.name, "in": place, "required": field.is_required || place == "path", "schema": schema(field) });
    let mut parameters: Vec<_> = in_path.iter().map(|field| parameter(field, "path")).collect();
    parameters.extend(others.iter().filter(|_| route.is_get).map(|field| parameter(field, "query")));
    parameters.extend(route.must_not_repeat.then(|| {
        json!({ "name": "Idempotency-Key", "in": "header", "schema": { "type": "string" }, "description": "Within a day, the same key does the work only once" })
    }));
    let mut operation = json!({
        "operationId": route.name, "summary": options.summary, "x-role": route.role, "x-command": route.command,
        "description": format!("`lazaret {}`. Takes the {} role.", route.command, route.role),
        "parameters": parameters, "responses": responses(route),
    });
    if !route.is_get {
        let properties: Map<_, _> = others.iter().map(|field| (field.name.clone(), schema(field))).collect();
        let required: Vec<_> =
            others.iter().filter(|field| field.is_required).map(|field| &field.name).collect();
        let body = json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
        operation["requestBody"] = json!({ "required": !required.is_empty(), "content": { "application/json": { "schema": body } } });
    }
    operation
}

impl Console {
    /// For the generated API reference.
    pub fn openapi_document() -> Value {
        document("")
    }
}

pub(in crate::console) fn document(prefix: &str) -> Value {
    let brokers = json!({ "type": "object", "required": ["brokers"], "properties": { "brokers": { "type": "array", "items": { "type": "object" } } } });
    let responses = json!({ "200": content("As `watch` shows them", brokers), "default": { "$ref": "#/components/responses/Error" } });
    let mut paths = json!({ "/brokers": { "get": { "operationId": "brokers", "summary": "The brokers that are served, with the live signals of their worst queues", "x-role": "viewer", "responses": responses } } });
    for (route, options) in ROUTES.iter().filter_map(|route| Some((route, Options::of(route)?))) {
        paths[route.path][if route.is_get { "get" } else { "post" }] = operation(route, options);
    }
    let lines = json!({ "type": "array", "items": { "type": "string" } });
    let error = json!({
        "type": "object", "required": ["kind", "message"],
        "properties": { "kind": { "enum": KINDS.map(|(_, kind)| kind) }, "message": { "type": "string" }, "cure": lines, "plan": lines },
    });
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Lazaret", "version": env!("CARGO_PKG_VERSION"), "description": ABOUT },
        "servers": [{ "url": format!("{prefix}{}", super::ROOT) }],
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            "responses": { "Error": content("The cause, and the next step", json!({ "type": "object", "required": ["error"], "properties": { "error": error } })) },
        },
    })
}
