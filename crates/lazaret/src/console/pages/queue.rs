//! Queues, and all that is known of one.

use lazaret_core::text::shorten;
use maud::html;
use serde_json::{Value, json};

use super::frame::Page;
use super::parts::{
    self, badge, capital, card, coded, commands, empty, figures, items, number, sentence, table, text, time,
    warnings,
};
use super::visit::Visit;
use super::{alerts, charts, classes, drawing, findings};
use crate::console::Problem;
use crate::ops::document::merged;

const SPANS: [&str; 4] = ["15m", "1h", "24h", "7d"];

pub(super) fn list(visit: &Visit<'_>) -> Result<Page, Problem> {
    let view = visit.view()?;
    let broker = json!(view.on.name);
    let row = |queue: &Value| {
        let signals = json!(view.queues.iter().find(|own| queue["name"] == *own.queue));
        let alerts = view.firing.iter().filter(|alert| alert.queue.as_deref() == queue["name"].as_str());
        let reading = if queue["protected"] == true {
            "protected"
        } else if queue["safe_to_read"] == true {
            "safe"
        } else {
            "not safe"
        };
        [
            html! { a.title href=(visit.queue_url(&broker, &queue["name"])) { (text(&queue["name"])) } @for alert in alerts { " " span.badge.bad { (alert.alert) } } },
            badge(&text(&queue["role"])),
            html! { (number(&queue["depth"])) },
            html! { (number(&queue["consumers"])) },
            html! { (number(&signals["redelivered"])) },
            html! { @if queue["role"] == "dead-letter" { span title=(text(&queue["risk"])) { (badge(reading)) } } },
        ]
    };
    let body = html! {
        (visit.broker_tabs(&view))
        @match visit.ask("queues", json!({ "broker": broker, "cursor": visit.fields["cursor"] })) {
            Err(problem) => (parts::problem(&problem)),
            Ok(answer) => {
                (warnings(&answer))
                section.card {
                    @if answer["total"] == 0 { (empty("No queues", html! { "Check the vhost in this broker's URL." })) }
                    @else { (table(["Queue", "Role", "Depth>", "~Consumers>", "~Redelivered/s>", "~A plain read is"], items(&answer["queues"]).iter().map(row))) }
                }
                (visit.pager(&answer))
            }
        }
    };
    Ok(Page::new("/queues", "Queues", body).about(html! { (text(&json!(view.description))) }))
}

pub(super) fn page(visit: &Visit<'_>) -> Result<Page, Problem> {
    let (view, name) = (visit.view()?, visit.field("queue"));
    let own = json!({ "broker": view.on.name, "queue": name });
    let now = json!(view.queues.iter().find(|queue| *queue.queue == *name));
    let (is_dead, length) = (
        now["role"] == "dead-letter",
        SPANS.into_iter().find(|own| *own == visit.field("span")).unwrap_or(SPANS[0]),
    );
    let history =
        charts::up_to_now(visit.ask("signals", merged(own.clone(), json!({ "since": length })))?, &now);
    let failed =
        visit.ask("classes", json!({ (if is_dead { "queue" } else { "origin" }): name, "limit": 5 }))?;
    let firing: Vec<_> = view
        .firing
        .iter()
        .filter(|alert| alert.queue.as_deref() == Some(name))
        .map(|alert| json!(alert))
        .collect();
    let shown: &[_] = match is_dead {
        true => &[
            ("depth", "dead letters", true),
            ("enqueued", "arriving a second", true),
            ("consumers", "readers", false),
        ],
        false => &[
            ("depth", "messages", false),
            ("completed", "completed a second", false),
            ("redelivered", "redelivered a second", true),
            ("dead_lettered", "dead-lettered a second", true),
            ("consumers", "consumers", false),
        ],
    };
    let spans = html! { nav.tabs aria-label="Time span" { @for own in SPANS { a href=(visit.again(json!({ "span": own }))) aria-current=[(own == length).then_some("page")] { (own) } } } };
    let body = html! {
        div #now data-live {
            @if now.is_null() {
                p.notice { @match &view.failure { Some(failure) => { "The broker cannot be read: " (sentence(&json!(failure))) }, None => "The broker has not shown this queue. It may be new, or gone." } }
            }
            (figures(shown.iter().map(|(field, label, is_bad)| (*label, number(&now[field]), *is_bad && now[field].as_f64() > Some(0.0)))))
            @if !firing.is_empty() { section.card { ul.rows { @for alert in &firing { (alerts::row(visit, alert)) } } } }
        }
        div.columns {
            div {
                section.card { div.split { h2 { "Signals" } (spans) } div #chart data-fresh { (charts::signals(&history, is_dead)) } }
                (card("Diagnosis", visit.later("/queue/diagnosis", own.clone(), "Take two readings", !firing.is_empty())))
                @if failed["total"] != 0 { (card("Its letters in the vault", classes::rows(visit, items(&failed["classes"])))) }
            }
            div { (card("Dead-letter route", visit.later("/queue/route", own.clone(), "Follow the route", true))) }
        }
    };
    let is_consumed = now["consumers"].as_u64() > Some(0);
    let actions = html! {
        (visit.button("peek", merged(own.clone(), json!({ "force": !is_dead || is_consumed })), "Peek"))
        @if is_dead && is_consumed { (visit.offer("capture", merged(own.clone(), json!({ "force": true })), "Take from its consumers", false)) }
        @if is_dead && !view.on.vhost.is_empty() {
            @if is_consumed { (visit.offer("protect", merged(own.clone(), json!({ "force": true })), "Protect despite its consumers", false)) }
            @else { (visit.offer("protect", own.clone(), "Protect", false)) }
        }
        @if is_dead { (visit.offer("capture", own.clone(), "Capture", true)) }
    };
    let about =
        html! { @if !now.is_null() { (badge(&text(&now["role"]))) } (text(&json!(view.description))) };
    Ok(Page::new("/queues", name, body).about(about).actions(actions))
}

pub(super) fn route(visit: &Visit<'_>) -> Result<Page, Problem> {
    let answer = visit.ask("findings", visit.only(&["broker", "queue"]))?;
    let (broker, found) = (&visit.fields["broker"], items(&answer["findings"]));
    let body = html! {
        (drawing::route(visit, broker, &answer["route"], found))
        (findings::rows(visit, broker, found))
        (warnings(&answer))
        @for what in items(&answer["not_judged"]) { p.notice { "Not judged: " (sentence(what)) } }
    };
    Ok(Page::new("/queues", format!("Dead-letter route of {}", visit.field("queue")), body))
}

pub(super) fn diagnosis(visit: &Visit<'_>) -> Result<Page, Problem> {
    let answer = visit.ask("diagnose", visit.only(&["broker", "queue"]))?;
    let points = |points: &Value| html! { ul { @for point in items(points) { li { (sentence(&capital(&text(point)).into())) } } } };
    let body = html! {
        p.verdict { (sentence(&answer["verdict"])) }
        @for found in items(&answer["suspicious_classes"]) { p.notice.bad { "Possible attack: " code { (text(&found["class"])) } ", " (sentence(&found["why"])) } }
        ul.rows {
            @for cause in items(&answer["causes"]) {
                li { div {
                    (badge(&text(&cause["confidence"]))) strong { (text(&cause["cause"])) }
                    @if !cause["class"].is_null() { " · " a href=(visit.item("classes", &cause["class"])) { "its class" } }
                    (points(&cause["evidence"]))
                    @for step in items(&cause["next"]) { p.next { (sentence(step)) } }
                } }
            }
        }
        @if !answer["onset"].is_null() {
            p { "It began at " (time(&answer["onset"]["at"])) @for deploy in items(&answer["onset"]["deploys"]) { "; " (text(&deploy["what"])) " was at " (time(&deploy["at"])) } "." }
        }
        (points(&answer["store"]))
        (commands(answer["selector"]["skip"].as_str().map(|_| text(&answer["selector"]["skip"]))))
        @for warning in items(&answer["warnings"]) { p.quiet { (coded(&capital(&text(warning)))) "." } }
    };
    Ok(Page::new("/queues", format!("Diagnosis of {}", visit.field("queue")), body))
}

pub(super) fn peeked(visit: &Visit<'_>, answer: &Value) -> Page {
    let row = |message: &Value| {
        let is_low = message["budget"]["left"].as_u64().is_some_and(|left| left <= 2);
        let body = text(if message["body"].is_null() { &message["body_hex"] } else { &message["body"] });
        [
            html! { (text(&message["position"])) },
            html! { details { summary { code { (shorten(&body, 80)) } } (super::letter::body(visit, message)) } p.quiet { (text(&message["message_id"])) } },
            html! { @if message["budget"].is_null() { span.quiet { "no limit" } } @else { span.badge.bad[is_low].plain[!is_low] { (text(&message["budget_text"])) } } },
        ]
    };
    let class = |class: &Value| {
        [
            coded(&capital(&text(&class["summary"]))),
            html! { (text(&class["origin"])) },
            html! { (number(&class["count"])) },
        ]
    };
    let budget =
        if answer["messages"][0]["budget_suspended"] == true { "Budget if unprotected" } else { "Budget" };
    let body = html! {
        (warnings(answer))
        @if answer["read"] == 0 { section.card { (empty("Nothing to see", html! { "The queue is empty, or its consumers hold all that is in it." })) } }
        @else {
            (card("Classes among these", table(["Why", "~Origin", "Seen>"], items(&answer["classes"]).iter().map(class))))
            (card("Messages", table(["~#", "Body", budget], items(&answer["messages"]).iter().map(row))))
        }
    };
    let own = visit.only(&["broker", "queue"]);
    let actions = html! { a.button href=(visit.url("/queue", own.clone())) { "Back to the queue" } @if visit.field("force") != "true" { (visit.offer("capture", own, "Capture", true)) } };
    let about = html! { "Read " (number(&answer["read"])) " of " (number(&answer["depth"])) ", and left them there." };
    Page::new("/queues", format!("Peek at {}", visit.field("queue")), body).about(about).actions(actions)
}
