//! Small pieces that many pages use. All text goes through `maud`, which escapes it.

use lazaret_core::text::{printable, thousands};
use maud::{Markup, html};
use serde_json::Value;

use crate::console::Problem;

/// One line, with characters that would hide or reorder text spelled out.
pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => printable(text).into(),
        other => printable(&other.to_string()).into(),
    }
}

/// The same for several lines.
pub(super) fn lines(text: &str) -> String {
    text.lines()
        .map(|line| printable(&line.replace('\t', "    ")).into_owned())
        .collect::<Vec<_>>()
        .join("\n")
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Unknown never shows as zero.
pub(super) fn number(value: &Value) -> String {
    match value.as_f64() {
        None => "unknown".into(),
        Some(small) if small < 10.0 && small.fract() != 0.0 => format!("{small:.1}"),
        Some(large) => thousands(large.round() as u64),
    }
}

/// What stands between backticks is code.
pub(super) fn coded(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    html! { @if is_paired { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } } @else { (text) } }
}

pub(super) fn capital(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

pub(super) fn sentence(value: &Value) -> Markup {
    coded(&format!("{}.", text(value).trim_end_matches('.')))
}

/// The script rewrites it for the reader's own time zone.
pub(super) fn time(value: &Value) -> Markup {
    let moment = text(value);
    html! { @if let Some(short) = moment.get(..19) { time datetime=(moment) { (short.replace('T', " ")) " UTC" } } }
}

pub(super) fn badge(word: &str) -> Markup {
    let tone = match word {
        "loss" | "loop" | "critical" | "failed" | "in_doubt" | "unreachable" | "not safe" => "bad",
        "warning" | "stopped" | "paused" | "interrupted" | "dead-letter" | "captured" => "warn",
        "done" | "replayed" | "restored" | "resolved" | "safe" | "protected" => "good",
        "running" | "edited" | "strong" => "busy",
        _ => "plain",
    };
    html! { span.badge.(tone) { (word.replace('_', " ")) } }
}

pub(super) fn empty(what: &str, next: Markup) -> Markup {
    html! { div.empty { strong { (what) } p { (next) } } }
}

pub(super) fn warnings(answer: &Value) -> Markup {
    html! { @for warning in items(&answer["warnings"]) { p.notice { "Warning: " (sentence(warning)) } } }
}

pub(super) fn commands(lines: impl IntoIterator<Item = String>) -> Markup {
    html! { @for line in lines { pre.command tabindex="0" { (line) } } }
}

pub(super) fn problem(problem: &Problem) -> Markup {
    html! {
        div.notice.bad role="alert" {
            p { (coded(&capital(&printable(&problem.message)))) "." }
            (commands(problem.cure.iter().map(|line| printable(line).into())))
        }
    }
}

/// A heading that ends in `>` is for numbers, and one that starts with `~` is left out on a phone.
pub(super) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
) -> Markup {
    let kinds = headings.map(|heading| (heading.ends_with('>'), heading.starts_with('~')));
    html! {
        div.scroll {
            table {
                thead { tr { @for (heading, (is_number, is_wide)) in headings.iter().zip(kinds) { th.number[is_number].wide[is_wide] scope="col" { (heading.trim_matches(['~', '>'])) } } } }
                tbody { @for row in rows { tr { @for (cell, (is_number, is_wide)) in row.into_iter().zip(kinds) { td.number[is_number].wide[is_wide] { (cell) } } } } }
            }
        }
    }
}

/// Those with nothing to say are left out.
pub(super) fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Markup)>) -> Markup {
    html! { dl { @for (name, fact) in facts.into_iter().filter(|(_, fact)| !fact.0.is_empty()) { dt { (name) } dd { (fact) } } } }
}

/// Each with whether it is a cause for worry.
pub(super) fn figures<'a>(figures: impl IntoIterator<Item = (&'a str, String, bool)>) -> Markup {
    html! { div.figures { @for (name, figure, is_bad) in figures { div.figure.bad[is_bad].unknown[figure == "unknown"] { strong { (figure) } span { (name) } } } } }
}

pub(super) fn card(title: &str, body: Markup) -> Markup {
    html! { section.card { h2 { (title) } (body) } }
}

/// A command's plan, whose indents and diff marks become its shape.
pub(super) fn plan(lines: impl IntoIterator<Item = String>) -> Markup {
    let mut is_in_diff = false;
    let line = |line: String| {
        let (indent, words) = (line.len() - line.trim_start().len(), line.trim_start());
        is_in_diff = line.starts_with("  --- ") || (is_in_diff && !line.starts_with("  Skipped"));
        match line.get(2..).filter(|_| is_in_diff) {
            Some(diff) if ["--- ", "@@"].iter().any(|start| diff.starts_with(start)) => html! {},
            Some(diff) if diff.starts_with("+++ ") => html! { li.diff.head { (diff[4..]) } },
            Some(diff) => {
                html! { li.diff.added[diff.starts_with('+')].removed[diff.starts_with('-')] { (diff) } }
            }
            None => {
                html! { li.first[indent == 0].inner[indent > 2].caution[words.starts_with("Warning") || words.starts_with("Skipped")] { (coded(words)) } }
            }
        }
    };
    html! { ul.plan { @for line in lines.into_iter().map(line) { (line) } } }
}

pub(super) fn input(label: &str, name: &str, value: &str, example: &str) -> Markup {
    html! { label { span { (label) } input name=(name) value=(value) placeholder=(example) autocomplete="off" spellcheck="false"; } }
}

pub(super) fn checkbox(label: &str, name: &str, is_on: bool) -> Markup {
    html! { label.check { input type="checkbox" name=(name) value="true" checked[is_on]; (label) } }
}

/// An empty choice is any.
pub(super) fn choice(
    label: &str,
    name: &str,
    chosen: &str,
    choices: impl IntoIterator<Item = impl AsRef<str>>,
) -> Markup {
    html! {
        label { span { (label) } select name=(name) {
            @for choice in choices { @let choice = choice.as_ref(); option value=(choice) selected[choice == chosen] { @if choice.is_empty() { "any" } @else { (choice.replace('_', " ")) } } }
        } }
    }
}
