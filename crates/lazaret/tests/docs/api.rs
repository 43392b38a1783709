//! The API reference, from the OpenAPI document.

use lazaret::console::Console;
use serde_json::Value;

use crate::{hold_to, table};

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Those in the query or the body, each with whether it is required.
fn fields(operation: &Value) -> Vec<(&str, bool)> {
    let in_query = items(&operation["parameters"]).filter(|parameter| parameter["in"] == "query");
    let in_query =
        in_query.map(|parameter| (parameter["name"].as_str().unwrap(), parameter["required"] == true));
    let body = &operation["requestBody"]["content"]["application/json"]["schema"];
    let in_body = entries(&body["properties"])
        .map(|(name, _)| (name.as_str(), items(&body["required"]).any(|required| required == name)));
    in_query.chain(in_body).collect()
}

/// Leaves out what the page says once for all operations.
fn field_list(operation: &Value, selection: &[(&str, bool)]) -> String {
    let fields = fields(operation);
    let selects = fields.contains(&("where", false));
    let own = fields.iter().filter(|field| match field.0 {
        "yes" | "dry_run" | "cursor" => false,
        name => !(selects && (["all", "after"].contains(&name) || selection.contains(field))),
    });
    let own = own
        .map(|(name, is_required)| if *is_required { format!("**`{name}`**") } else { format!("`{name}`") });
    selects.then(|| "a selection".into()).into_iter().chain(own).collect::<Vec<_>>().join(", ")
}

fn answer(responses: &Value) -> &'static str {
    let content = &responses["200"]["content"];
    let kinds = [
        (&responses["202"], "a job"),
        (&content["application/octet-stream"], "a file"),
        (&content["application/json"]["schema"]["properties"]["next_cursor"], "pages"),
    ];
    kinds.into_iter().find(|(part, _)| !part.is_null()).map_or("JSON", |(_, kind)| kind)
}

fn purpose(operation: &Value) -> String {
    let Some(command) = operation["x-command"].as_str() else {
        return operation["summary"].as_str().unwrap().into();
    };
    format!("[`{command}`](commands.md#lazaret-{})", command.split(" --").next().unwrap().replace(' ', "-"))
}

#[test]
fn the_api_reference_is_current() {
    let paths = &Console::openapi_document()["paths"];
    let selection = &fields(&paths["/letters"]["get"]);
    let rows = entries(paths).flat_map(|(path, methods)| {
        entries(methods).map(move |(method, operation)| {
            vec![
                format!("`{} {path}`", method.to_uppercase()),
                purpose(operation),
                operation["x-role"].as_str().unwrap().into(),
                field_list(operation, selection),
                answer(&operation["responses"]).into(),
            ]
        })
    });
    hold_to("api.md", &table(&["Operation", "Runs", "Role", "Fields", "Gives"], rows));
}
