//! A queue's dead-letter route, from top to bottom, with its hazards marked.

use std::collections::BTreeMap;

use lazaret_core::text::shorten;
use maud::{Markup, html};
use serde_json::Value;

use super::parts::{items, text};
use super::visit::Visit;

const BOX: [i32; 2] = [220, 52];
const GAP: [i32; 2] = [16, 48];
/// Room at the sides for the ways back.
const MARGIN: i32 = 44;
/// Narrower boxes where several share a row.
const NARROW: i32 = 150;

#[derive(Clone, Copy)]
struct Spot {
    x: i32,
    y: i32,
    width: i32,
}

fn arrow(from: Spot, to: Spot) -> String {
    let (start, end) = (from.x + from.width / 2, to.x + to.width / 2);
    if to.y > from.y {
        let (top, middle) = (from.y + BOX[1], (from.y + BOX[1] + to.y) / 2);
        return format!("M{start} {top}C{start} {middle} {end} {middle} {end} {}", to.y - 2);
    }
    let (out, back) = (from.x + from.width, to.x + to.width);
    let (side, leaves, returns) = (out.max(back) + MARGIN, from.y + BOX[1] * 2 / 3, to.y + BOX[1] / 3);
    format!("M{out} {leaves}C{side} {leaves} {side} {returns} {} {returns}", back + 2)
}

pub(super) fn route(visit: &Visit<'_>, broker: &Value, route: &Value, findings: &[Value]) -> Markup {
    let (stops, hops) = (items(&route["stops"]), items(&route["hops"]));
    let mut rows: BTreeMap<i64, Vec<Option<&str>>> = BTreeMap::new();
    stops.iter().for_each(|stop| {
        rows.entry(stop["distance"].as_i64().unwrap_or(0)).or_default().push(stop["queue"].as_str())
    });
    if hops.iter().any(|hop| hop["to"].is_null()) {
        rows.insert(i64::MAX, vec![None]);
    }
    let box_width = |row: &[Option<&str>]| if row.len() > 1 { NARROW } else { BOX[0] };
    let row_width = |row: &[Option<&str>]| row.len() as i32 * (box_width(row) + GAP[0]) - GAP[0];
    let (width, height) = (
        rows.values().map(|row| row_width(row)).max().unwrap_or(0) + 2 * MARGIN,
        rows.len() as i32 * (BOX[1] + GAP[1]) - GAP[1] + 4,
    );
    let mut spots = BTreeMap::new();
    for (y, row) in (2..).step_by((BOX[1] + GAP[1]) as usize).zip(rows.values()) {
        let places = ((width - row_width(row)) / 2..).step_by((box_width(row) + GAP[0]) as usize);
        spots.extend(row.iter().zip(places).map(|(queue, x)| (*queue, Spot { x, y, width: box_width(row) })));
    }
    let node = |spot: Spot, name: &str, about: &str| {
        let fits = (spot.width / 8) as usize;
        html! {
            rect x=(spot.x) y=(spot.y) width=(spot.width) height=(BOX[1]) rx="8" {}
            text.name x=(spot.x + spot.width / 2) y=(spot.y + 22) { title { (name) } (shorten(name, fits - 2)) }
            text x=(spot.x + spot.width / 2) y=(spot.y + 40) { (shorten(about, fits + 6)) }
        }
    };
    html! {
        svg.route viewBox={ "0 0 " (width) " " (height) } width=(width) role="group" aria-label="The dead-letter route" {
            defs { marker #tip viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto" { path d="M0 0L8 4L0 8Z" {} } }
            @for hop in hops {
                @if let Some((from, to)) = spots.get(&hop["from"].as_str()).zip(spots.get(&hop["to"].as_str())) {
                    path.hop.lost[hop["to"].is_null()] d=(arrow(*from, *to)) marker-end="url(#tip)" {}
                    @if to.y > from.y && from.width == BOX[0] { text.through x=(from.x + from.width / 2 + 8) y=(from.y + BOX[1] + 18) { (shorten(&text(&hop["through"]), 20)) } }
                }
            }
            @for stop in stops {
                @let is_hazard = findings.iter().any(|finding| finding["queue"] == stop["queue"] && finding["severity"] != "advice");
                @if let Some(spot) = spots.get(&stop["queue"].as_str()) {
                    a.stop.hazard[is_hazard].own[stop["distance"] == 0] href=(visit.queue_url(broker, &stop["queue"])) {
                        (node(*spot, &format!("{}{}", if is_hazard { "⚠ " } else { "" }, text(&stop["queue"])), &format!("{} · {}", text(&stop["role"]), text(&stop["about"]))))
                    }
                }
            }
            @if let Some(spot) = spots.get(&None) { g.stop.hazard.end { (node(*spot, "Dropped", "nothing catches them")) } }
        }
        @if route["omitted"] != 0 { p.quiet { (text(&route["omitted"])) " more queues are not drawn." } }
    }
}
