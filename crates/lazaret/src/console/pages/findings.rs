//! What `check` finds, and its rules.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Options, Parser};
use serde_json::{Value, json};

use super::frame::Page;
use super::parts::{self, badge, card, commands, empty, items, sentence, text};
use super::visit::Visit;
use crate::console::Problem;

pub(super) fn rows(visit: &Visit<'_>, broker: &Value, findings: &[Value]) -> Markup {
    html! {
        ul.rows {
            @for finding in findings {
                li { div {
                    (badge(&text(&finding["severity"])))
                    a.title href=(visit.item("rules", &finding["rule"])) { (text(&finding["rule"])) } " on "
                    @if finding["queue"] == ">" { "every queue" } @else { a href=(visit.queue_url(broker, &finding["queue"])) { (text(&finding["queue"])) } }
                    p { (sentence(&finding["message"])) }
                    details open[finding["severity"] != "advice"] {
                        summary { "Fix" }
                        p { (sentence(&finding["fix"])) }
                        (commands(items(&finding["paste"]).iter().map(text)))
                    }
                } }
            }
        }
    }
}

pub(super) fn page(visit: &Visit<'_>) -> Result<Page, Problem> {
    let view = visit.view()?;
    let broker = json!(view.on.name);
    let answer =
        visit.ask("findings", json!({ "broker": broker, "limit": 50, "cursor": visit.fields["cursor"] }));
    let findings = answer.as_ref().map_or(&[][..], |answer| items(&answer["findings"]));
    let body = html! {
        (visit.broker_tabs(&view))
        @match &answer {
            Err(problem) => (parts::problem(problem)),
            Ok(answer) => {
                section.card {
                    @if findings.is_empty() { (empty("No finding", html! { "None of the settings that could be judged loses or loops messages." })) }
                    (rows(visit, &broker, findings))
                }
                (visit.pager(answer))
                @if !items(&answer["accepted"]).is_empty() {
                    (card("Accepted", html! { ul { @for accepted in items(&answer["accepted"]) { li { (text(&accepted["rule"])) " on " (text(&accepted["queue"])) ": " (text(&accepted["reason"])) } } } }))
                }
                @if !items(&answer["not_judged"]).is_empty() {
                    (card("Not judged", html! { ul { @for what in items(&answer["not_judged"]) { li { (parts::coded(&parts::capital(&text(what)))) "." } } } }))
                }
            }
        }
    };
    let is_mendable = findings.iter().any(|finding| {
        finding["severity"] != "advice" && !finding["vhost"].is_null() && finding["paste"] != json!([])
    });
    let actions = html! { @if is_mendable { (visit.offer("fix", json!({ "broker": broker }), "Apply the policy fixes", true)) } };
    Ok(Page::new("/findings", "Findings", body)
        .about(html! { "Settings that lose or loop messages. No message was read." })
        .actions(actions))
}

pub(super) fn rule(visit: &Visit<'_>) -> Result<Page, Problem> {
    let rule = lazaret_core::check::find_rule(&visit.subject)
        .map_err(|error| Problem::new(axum::http::StatusCode::NOT_FOUND, error.message))?;
    // The explanation is part of this program, and holds nobody else's text.
    let mut explanation = String::new();
    pulldown_cmark::html::push_html(
        &mut explanation,
        Parser::new_ext(rule.explanation, Options::ENABLE_TABLES),
    );
    let about = html! { @for severity in rule.severities { (badge(&severity.to_string())) } (rule.name) " · " (rule.brokers()) };
    Ok(Page::new("/findings", rule.summary, html! { article.card { (PreEscaped(explanation)) } })
        .about(about))
}
