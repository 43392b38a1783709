//! Charts, as SVG that stretches with the page. Labels are HTML beside it, so that they do not.

use std::fmt::Write;

use maud::{Markup, html};
use serde_json::{Value, json};

use super::parts::{items, number, text, time};
use crate::time::rfc3339;

/// The milliseconds that the latest rates are taken over.
const LATEST_COVER: i64 = 15_000;
const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;
/// A longer span is drawn with the highest figure of each of so many columns.
const COLUMNS: f64 = 400.0;

/// A field of the history, its name, its colour, and whether it is counted over a period.
type Series = (&'static str, &'static str, &'static str, bool);

const WORK: [&[Series]; 4] = [
    &[("redelivered", "Redelivered/s", "red", true)],
    &[("completed", "Completed/s", "green", true), ("dead_lettered", "Dead-lettered/s", "amber", true)],
    &[("depth", "Depth", "blue", false), ("in_flight", "In flight", "violet", false)],
    &[("oldest_seconds", "Oldest message, s", "grey", false)],
];
const DEAD: [&[Series]; 3] =
    [&[("depth", "Depth", "blue", false)], &[("enqueued", "Arriving/s", "amber", true)], WORK[3]];
const STORE: [&[Series]; 2] = [
    &[("journal_files", "Journal files", "violet", false)],
    &[("percent_used", "Store used, %", "grey", false)],
];

pub(super) fn bars(trend: &Value) -> Markup {
    let counts: Vec<_> = items(&trend["letters"]).iter().filter_map(Value::as_f64).collect();
    let highest = counts.iter().copied().fold(1.0, f64::max);
    html! {
        svg.bars viewBox={ "0 0 " (counts.len().max(1) * 4) " 24" } preserveAspectRatio="none" role="img" aria-label="Deaths over time" {
            @for (index, count) in counts.iter().enumerate() {
                @let height = (count / highest * 24.0).max(1.0);
                rect.none[*count == 0.0] x=(index * 4) y=(format!("{:.1}", 24.0 - height)) width="3" height=(format!("{height:.1}")) {}
            }
        }
    }
}

struct Axis([f64; 2]);

impl Axis {
    fn x(&self, moment: &Value) -> f64 {
        let at = moment
            .as_f64()
            .or_else(|| Some(moment.as_str()?.parse::<jiff::Timestamp>().ok()?.as_millisecond() as f64));
        let [from, to] = self.0;
        ((at.unwrap_or(to) - from) / (to - from).max(1.0) * WIDTH).clamp(0.0, WIDTH)
    }

    /// The left and right edge and the value of each step.
    fn steps(&self, periods: &[Value], (field, _, _, is_count): Series) -> Vec<[f64; 3]> {
        let mut steps: Vec<[f64; 3]> = Vec::new();
        for period in periods {
            let Some(figure) = period[field].as_f64() else { continue };
            let seconds =
                (period["to"].as_f64().unwrap_or(0.0) - period["from"].as_f64().unwrap_or(0.0)) / 1000.0;
            let step = [
                self.x(&period["from"]),
                self.x(&period["to"]),
                if is_count { figure / seconds.max(0.001) } else { figure },
            ];
            match steps.last_mut() {
                Some(last) if step[1] - last[0] < WIDTH / COLUMNS => {
                    *last = [last[0], step[1], last[2].max(step[2])]
                }
                _ => steps.push(step),
            }
        }
        steps
    }
}

/// Only changes are recorded, so between two steps a rate was nothing and a level stayed.
fn outline(steps: &[[f64; 3]], highest: f64, is_count: bool) -> String {
    let (mut path, y) = (String::new(), |value: f64| HEIGHT - 1.0 - value / highest * (HEIGHT - 6.0));
    for (index, [left, right, value]) in steps.iter().enumerate() {
        let _ = match index.checked_sub(1).map(|before| steps[before][1]) {
            None => write!(path, "M{left:.1} {:.1}", y(*value)),
            Some(end) if is_count && left - end > 1.0 && index + 1 < steps.len() => {
                write!(path, "V{:.1}H{left:.1}V{:.1}", y(0.0), y(*value))
            }
            Some(_) => write!(path, "H{left:.1}V{:.1}", y(*value)),
        };
        let _ = write!(path, "H{right:.1}");
    }
    path
}

fn panel(axis: &Axis, periods: &[Value], series: &[Series], events: &Markup) -> Markup {
    let drawn: Vec<_> = series.iter().map(|series| (series, axis.steps(periods, *series))).collect();
    let peak = |steps: &[[f64; 3]]| steps.iter().map(|step| step[2]).fold(0.0, f64::max);
    let highest = drawn.iter().map(|(_, steps)| peak(steps)).fold(0.0, f64::max);
    html! {
        figure {
            figcaption {
                @for ((_, name, colour, _), steps) in &drawn {
                    span.legend.(colour) { (name) " " span.quiet { @if steps.is_empty() { "unavailable" } @else { "peak " (number(&json!(peak(steps)))) } } }
                }
            }
            @if drawn.iter().any(|(_, steps)| !steps.is_empty()) {
                svg.plot viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(series[0].1) {
                    (events)
                    @for ((_, _, colour, is_count), steps) in &drawn {
                        @if let Some([start, ..]) = steps.first() {
                            @let path = outline(steps, highest.max(1.0), *is_count);
                            path.area.(colour) d={ (path) "V" (HEIGHT) "H" (format!("{start:.1}")) "Z" } {}
                            path.line.(colour) d=(path) {}
                        }
                    }
                }
            }
        }
    }
}

/// The history is kept by the minute, so the latest figures stand in for the last seconds.
pub(super) fn up_to_now(mut history: Value, latest: &Value) -> Value {
    let to = history["to"].as_i64().unwrap_or(0);
    let from = items(&history["periods"])
        .last()
        .and_then(|last| last["to"].as_i64())
        .unwrap_or(0)
        .clamp(to - LATEST_COVER, to - 1);
    let figure = |(field, _, _, is_count): &Series| {
        (
            *field,
            latest[field]
                .as_f64()
                .map(|figure| if *is_count { figure * (to - from) as f64 / 1000.0 } else { figure }),
        )
    };
    let period = WORK.iter().chain(&DEAD).copied().flatten().map(figure).collect();
    if let Some(periods) = history["periods"].as_array_mut().filter(|_| !latest.is_null()) {
        periods.push(crate::ops::document::merged(period, json!({ "from": from, "to": to })));
    }
    history
}

/// `history` is what `signals` answers.
pub(super) fn signals(history: &Value, is_dead: bool) -> Markup {
    let (periods, store, marks) =
        (items(&history["periods"]), items(&history["store"]), items(&history["marks"]));
    let [from, to] = ["from", "to"].map(|end| history[end].as_i64().unwrap_or(0));
    // A watch that has only just begun would otherwise be a sliver at the edge.
    let from =
        from.max(periods.first().and_then(|first| first["from"].as_i64()).unwrap_or(from).min(to - 60_000));
    let axis = Axis([from as f64, to as f64]);
    let events = html! {
        @for alert in items(&history["alerts"]) {
            @let [left, right] = [&alert["since"], &alert["resolved_at"]].map(|moment| axis.x(moment));
            rect.alert x=(format!("{left:.1}")) width=(format!("{:.1}", (right - left).max(2.0))) y="0" height=(HEIGHT) { title { (text(&alert["alert"])) } }
        }
        @for mark in marks { @let x = format!("{:.1}", axis.x(&mark["at"])); line.mark x1=(x) x2=(x) y1="0" y2=(HEIGHT) { title { (text(&mark["text"])) } } }
    };
    html! {
        @if periods.is_empty() { (super::parts::empty("No history yet", html! { "The first figures come within a minute of the start." })) }
        @else {
            @for series in if is_dead { &DEAD[..] } else { &WORK[..] } { (panel(&axis, periods, series, &events)) }
            @for series in STORE.iter().filter(|_| is_dead && !store.is_empty()) { (panel(&axis, store, series, &events)) }
            div.axis { @for moment in [from, from.midpoint(to), to] { (time(&json!(rfc3339(moment)))) } }
            @if !items(&history["alerts"]).is_empty() { p.quiet { span.swatch {} "An alert was firing." } }
            @for mark in marks.iter().rev().take(5) { p.quiet { span.swatch.mark {} (time(&mark["at"])) " " (text(&mark["text"])) } }
        }
    }
}
