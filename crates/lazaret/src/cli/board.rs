//! `watch` in a terminal: a live table, the worst queue first.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;

use console::{Alignment, Term, measure_text_width, pad_str, style, truncate_str};
use foldhash::HashMap;
use lazaret_core::Millis;
use lazaret_core::text::{byte_size, counted, printable, thousands};
use lazaret_core::watch::{BrokerSignals, QueueSignals, SECOND, figure, roughly};
use lazaret_topology::Role;

use crate::ops::watch::{Event, View};
use crate::time::local;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const TREND: usize = 12;
const TREND_STEP: Millis = 5 * SECOND;
const MOST_LOGGED: usize = 200;
const ENTER: &str = "\x1b[?1049h\x1b[?25l";
const LEAVE: &str = "\x1b[?25h\x1b[?1049l";
/// In the order in which they are shown, each with its rank for a narrow screen.
const COLUMNS: [(&str, u8); 12] = [
    ("QUEUE", 0),
    ("ALERTS", 0),
    ("DEPTH", 1),
    ("IN/S", 4),
    ("DONE/S", 2),
    ("", 7),
    ("REDELIV/S", 1),
    ("DEAD/S", 5),
    ("EXPIRED/S", 9),
    ("FAILURES", 3),
    ("IN FLIGHT", 6),
    ("OLDEST", 8),
];

#[derive(Default)]
pub(super) struct Board {
    /// Completions and failures, for the queues that have had any.
    trends: HashMap<Arc<str>, VecDeque<[f64; 2]>>,
    stepped_at: Millis,
    log: VecDeque<Event>,
}

fn write(text: &str) {
    let mut output = std::io::stdout().lock();
    let _ = output.write_all(text.as_bytes()).and_then(|()| output.flush());
}

fn sparkline(values: impl Iterator<Item = f64> + Clone) -> String {
    let highest = values.clone().fold(0.0, f64::max);
    let bar =
        |value: f64| if value > 0.0 { BARS[((value / highest * 7.0).round() as usize).min(7)] } else { ' ' };
    format!("{:>TREND$}", values.map(bar).collect::<String>())
}

fn broker_line(BrokerSignals { reading, seconds_until_full }: &BrokerSignals) -> String {
    let store = &reading.store;
    let parts = [
        reading.destroyed.map(|count| format!("{} destroyed since its start", thousands(count))),
        reading.alarms.as_ref().map(|alarms| {
            format!("alarms: {}", if alarms.is_empty() { "none".into() } else { alarms.join(", ") })
        }),
        store.journal_files.map(|files| counted(files, "journal file")),
        store.percent_used.map(|percent| format!("store {percent}% used")),
        reading.scheduled.map(|count| format!("{} scheduled", thousands(count))),
        store.disk_free.map(|free| format!("{} of disk left", byte_size(free))),
        seconds_until_full
            .filter(|seconds| *seconds < 86_400.0)
            .map(|seconds| format!("full in {}", roughly(seconds as Millis * SECOND))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" \u{b7} ")
}

impl Board {
    pub(super) fn open() -> Self {
        write(ENTER);
        Self::default()
    }

    pub(super) fn close(mut self) -> VecDeque<Event> {
        std::mem::take(&mut self.log)
    }

    pub(super) fn log(&mut self, event: Event) {
        if self.log.len() == MOST_LOGGED {
            self.log.pop_front();
        }
        self.log.push_back(event);
    }

    fn step(&mut self, view: &View) {
        let mut earlier = std::mem::take(&mut self.trends);
        let is_new_step = (view.tried_at - self.stepped_at).abs() >= TREND_STEP;
        self.stepped_at = if is_new_step { view.tried_at } else { self.stepped_at };
        for queue in &view.queues {
            let mut trend = earlier.remove(&queue.queue).unwrap_or_default();
            _ = if !is_new_step {
                trend.pop_back()
            } else if trend.len() == TREND {
                trend.pop_front()
            } else {
                None
            };
            trend.push_back([queue.completed.unwrap_or(0.0), queue.failures()]);
            if trend.iter().any(|rates| *rates != [0.0; 2]) {
                self.trends.insert(queue.queue.clone(), trend);
            }
        }
    }

    fn row(&self, queue: &QueueSignals) -> [String; COLUMNS.len()] {
        let marked = |field: &str, text: Option<String>| match text {
            Some(text) if text != "0" && queue.estimated.contains(&field) => format!("~{text}"),
            text => text.unwrap_or_else(|| "-".into()),
        };
        let rate = |field, rate: Option<f64>| marked(field, rate.map(figure));
        let trend = |which: usize| {
            sparkline(self.trends.get(&queue.queue).into_iter().flatten().map(move |rates| rates[which]))
        };
        let prefetch = queue
            .prefetch
            .filter(|prefetch| *prefetch > 0)
            .map(|prefetch| format!("/{}", thousands(prefetch)));
        let age = |seconds: f64| if seconds < 1.0 { "0".into() } else { roughly(seconds as Millis * SECOND) };
        let role = if queue.role == Role::Work { String::new() } else { format!(" ({})", queue.role) };
        [
            truncate_str(&printable(&queue.queue), 32, "\u{2026}").into_owned() + &role,
            queue
                .alerts
                .first()
                .map(|first| format!("{first}{}", if queue.alerts.len() > 1 { " +" } else { "" }))
                .unwrap_or_default(),
            marked("", queue.depth.map(thousands)),
            rate("enqueued", queue.enqueued),
            rate("completed", queue.completed),
            trend(0),
            rate("redelivered", queue.redelivered),
            rate("dead_lettered", queue.dead_lettered),
            rate("expired", queue.expired),
            trend(1),
            marked("", queue.in_flight.map(|held| thousands(held) + &prefetch.unwrap_or_default())),
            marked("oldest_seconds", queue.oldest_seconds.map(age)),
        ]
    }

    fn table(&self, queues: &[QueueSignals], width: usize) -> Vec<String> {
        let rows: Vec<_> = [COLUMNS.map(|(title, _)| title.to_owned())]
            .into_iter()
            .chain(queues.iter().map(|queue| self.row(queue)))
            .collect();
        let width_of =
            |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0);
        let mut shown: Vec<_> = (0..COLUMNS.len()).map(|column| (column, width_of(column))).collect();
        for rank in (1..=9).rev() {
            if shown.iter().map(|(_, width)| width + 2).sum::<usize>() > width + 2 {
                shown.retain(|(column, _)| COLUMNS[*column].1 != rank);
            }
        }
        let line = |row: &[String; COLUMNS.len()]| {
            let cell = |(column, width): &(usize, usize)| {
                pad_str(
                    &row[*column],
                    *width,
                    if *column < 2 { Alignment::Left } else { Alignment::Right },
                    None,
                )
            };
            shown.iter().map(cell).collect::<Vec<_>>().join("  ")
        };
        rows.iter().map(line).collect()
    }

    pub(super) fn draw(&mut self, view: &View) {
        self.step(view);
        let (height, width) = Term::stdout().size();
        let (height, width) = (usize::from(height), usize::from(width));
        let fit = |text: &str| truncate_str(&printable(text), width, "\u{2026}").into_owned();
        let title =
            format!("{}  {}", local(view.tried_at), view.description.as_deref().unwrap_or(&view.on.name));
        let mut lines = vec![style(fit(&title)).bold().to_string(), fit(&broker_line(&view.broker))];
        lines.extend(
            [&view.failure, &view.vault_failure]
                .into_iter()
                .flatten()
                .map(|failure| style(fit(failure)).red().to_string()),
        );
        for alert in view.firing.iter().take(height / 8) {
            let on = alert.queue.as_deref().map(|queue| format!(" on {queue}")).unwrap_or_default();
            let headline = style(fit(&format!("{}{on} \u{2192} {}", alert.alert, alert.next)));
            lines.push((if alert.silenced { headline.dim() } else { headline.red().bold() }).to_string());
            lines.push(fit(&format!("  {}", alert.summary)));
        }
        lines.push(String::new());
        let queues = &view.queues
            [..view.queues.len().min(height.saturating_sub(lines.len() + view.blind_spots.len() + 2))];
        for (index, line) in self.table(queues, width).iter().enumerate() {
            let is_alerted = index.checked_sub(1).map(|index| !queues[index].alerts.is_empty());
            lines.push(match is_alerted {
                None => style(fit(line)).reverse().to_string(),
                Some(true) => style(fit(line)).red().to_string(),
                Some(false) => fit(line),
            });
        }
        let (shown, all) = (queues.len(), counted(view.queues.len() as u64, "queue"));
        let legend = format!(
            "{shown} of {all}, {} firing. ~ estimate, - unavailable. Ctrl-C ends.",
            view.firing.len()
        );
        lines.extend(
            [&legend].into_iter().chain(&view.blind_spots).map(|line| style(fit(line)).dim().to_string()),
        );
        lines.truncate(height);
        // Each line is cleared before it is written, as a full one would lose its last cell afterwards.
        write(&format!("\x1b[H\x1b[K{}\x1b[J", lines.join("\r\n\x1b[K")));
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        write(LEAVE);
    }
}
