//! One letter.

use lazaret_core::text::{byte_size, shorten};
use maud::{Markup, html};
use serde_json::{Value, json};

use super::frame::Page;
use super::letters::{self, searching};
use super::parts::{badge, card, facts, items, lines, table, text, time};
use super::visit::Visit;
use crate::console::Problem;

/// A larger body is shown as plain text, and cut.
const LARGEST_LINKED: usize = 64 << 10;
const MOST_CHARACTERS: usize = 200_000;

fn tree(visit: &Visit<'_>, value: &Value, depth: usize) -> Markup {
    let (members, [open, close]): (Vec<_>, _) = match value {
        Value::Object(fields) if !fields.is_empty() => {
            (fields.iter().map(|(name, value)| (Some(name), value)).collect(), ["{", "}"])
        }
        Value::Array(values) if !values.is_empty() => {
            (values.iter().map(|value| (None, value)).collect(), ["[", "]"])
        }
        Value::String(_) => return html! { span.string { "\"" (searching(visit, "search", value)) "\"" } },
        Value::Number(_) => return html! { span.digits { (searching(visit, "search", value)) } },
        other => return html! { span.word { (other.to_string()) } },
    };
    html! {
        (open) "\n"
        @for (index, (name, member)) in members.iter().enumerate() {
            ("  ".repeat(depth + 1))
            @if let Some(name) = name { span.key { "\"" (text(&json!(name))) "\"" } ": " }
            (tree(visit, member, depth + 1))
            @if index + 1 < members.len() { "," } "\n"
        }
        ("  ".repeat(depth)) (close)
    }
}

pub(super) fn body(visit: &Visit<'_>, letter: &Value) -> Markup {
    let plain = |text: &str| html! { (lines(&shorten(text, MOST_CHARACTERS))) };
    html! {
        pre.body tabindex="0" {
            @match (&letter["body"], letter["body_hex"].as_str()) {
                (_, Some(hex)) => @for line in hex.as_bytes().chunks(64) { (String::from_utf8_lossy(line)) "\n" },
                (Value::String(text), _) => (plain(text)),
                (value, _) if value.to_string().len() > LARGEST_LINKED => (plain(&format!("{value:#}"))),
                (value, _) => (tree(visit, value, 0)),
            }
        }
    }
}

fn fields(visit: &Visit<'_>, fields: &Value, types: &Value) -> Markup {
    let row = |(name, value): (&String, &Value)| {
        let shown = match value {
            Value::Object(_) | Value::Array(_) => {
                html! { pre.nested { (lines(&shorten(&format!("{value:#}"), 5000))) } }
            }
            Value::String(long) if long.len() > 500 => html! { (text(&json!(shorten(long, 500)))) },
            value => searching(visit, "search", value),
        };
        [html! { span.key { (text(&json!(name))) } p.quiet { (text(&types[name])) } }, shown]
    };
    html! {
        @match fields.as_object().filter(|fields| !fields.is_empty()) {
            Some(fields) => div.pairs { (table(["Name", "Value"], fields.iter().map(row))) },
            None => p.quiet { "It has none." },
        }
    }
}

pub(super) fn render(visit: &Visit<'_>, letter: &Value, is_unmasked: bool) -> Page {
    let (own, exception) = (json!({ "id": letter["id"] }), &letter["exception"]);
    let linked = |list: &str, ids: &[Value]| html! { @for id in ids.iter().filter(|id| !id.is_null()) { a.chip href=(visit.item(list, id)) { (text(id)) } } };
    let format = ["body_format", "body_compression", "body_problem"].map(|name| text(&letter[name]));
    let size = byte_size(letter["size"].as_u64().unwrap_or(0));
    let format =
        format.iter().chain([&size]).filter(|part| !part.is_empty()).cloned().collect::<Vec<_>>().join(", ");
    let is_original = visit.field("original") == "true";
    let content = html! {
        @if is_unmasked { p.notice { "Sensitive values are shown. That is in the history." } }
        @if !letter["doubt"].is_null() { p.notice.bad { "In doubt: " (text(&letter["doubt"])) ". " a href=(visit.url("/letters", json!({ "id": letter["id"], "state": "in_doubt" }))) { "Decide about it" } } }
        @if letter["likely_bystander"] == true { p.notice { "It looks ordinary, and died beside a letter that does not. It is likely a bystander." } }
        div.columns {
            div {
                @if !exception.is_null() {
                    (card("Exception", html! {
                        p { strong { (searching(visit, "search", &exception["type"])) } " " (text(&exception["message"])) }
                        @if let Some(trace) = exception["stack_trace"].as_str() { pre.body tabindex="0" { (lines(&shorten(trace, MOST_CHARACTERS))) } }
                    }))
                }
                (card("Body", html! {
                    p.quiet {
                        (format) ". Click a value to find the letters that have it. "
                        @if is_original { a href=(visit.item("letters", &letter["id"])) { "Show the latest revision" } }
                        @else if letter["revision"] != 0 { a href=(visit.url(&format!("/letters/{}", text(&letter["id"])), json!({ "original": true }))) { "Show it as delivered" } }
                    }
                    (body(visit, letter))
                }))
                (card("Headers", fields(visit, &letter["headers"], &letter["header_types"])))
            }
            div {
                (card("Death path", html! { ol.path { @for step in text(&letter["path"]).split(" → ") { li { (step) } } } }))
                section.card { (facts([
                    ("Died", time(&letter["died_at"])),
                    ("Captured", time(&letter["captured_at"])),
                    ("Exchange", html! { (text(&letter["exchange"])) }),
                    ("Key", searching(visit, "search", &letter["routing_key"])),
                    ("Framework", html! { (text(&letter["framework"])) }),
                    ("Type", searching(visit, "search", &letter["message_type"])),
                    ("Retries", html! { (text(&letter["retries"])) }),
                    ("Earlier lives", linked("letters", items(&letter["earlier_lives"]))),
                    ("Later lives", linked("letters", items(&letter["later_lives"]))),
                    ("Sent by job", linked("jobs", std::slice::from_ref(&letter["job"]))),
                ])) }
                (card("Properties", fields(visit, &letter["properties"], &Value::Null)))
            }
        }
    };
    let about = html! {
        (badge(&text(&letter["state"]))) @if letter["revision"] != 0 { (badge("edited")) }
        a href=(visit.item("classes", &letter["class"])) { (super::classes::summary(&letter["summary"])) }
    };
    let actions = html! {
        @if !is_unmasked { (visit.button("unmask", json!({ "id": letter["id"], "original": is_original }), "Unmask")) }
        @if letter["state"] == "captured" { (letters::actions(visit, &own)) }
    };
    Page::new("/letters", format!("Letter {}", text(&letter["id"])), content).about(about).actions(actions)
}

pub(super) fn page(visit: &Visit<'_>) -> Result<Page, Problem> {
    Ok(render(
        visit,
        &visit.ask("letter", json!({ "id": visit.subject, "original": visit.fields["original"] }))?,
        false,
    ))
}
