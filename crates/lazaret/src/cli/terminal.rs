//! Everything that reaches the terminal goes through here, where it is made harmless.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use lazaret_core::text::printable;
use lazaret_core::{Error, Result, json};
use regex::{Captures, Regex};
use serde::Serialize;
use serde_json::{Value, json};

use super::args::Global;
use super::remote::{self, transcribe};
use crate::context::Observer;

/// An error may quote a URL that was typed in the wrong place. Lazaret's own example stays as it is.
fn without_passwords(text: &str) -> Cow<'_, str> {
    static LOGIN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(://[^\s:/@]*):\S*@(host:)?").ok());
    match text.contains("://").then(|| LOGIN.as_ref()).flatten() {
        Some(login) => login.replace_all(text, |found: &Captures<'_>| match &found[0] {
            example @ "://user:password@host:" => example.into(),
            _ => format!("{}:***@{}", &found[1], found.get(2).map_or("", |host| host.as_str())),
        }),
        None => text.into(),
    }
}

static LOGS_AS_JSON: AtomicBool = AtomicBool::new(false);

pub(super) fn log_as_json() {
    LOGS_AS_JSON.store(true, Ordering::Relaxed);
}

fn log_entry(line: &str) -> Vec<u8> {
    let levels = [("error", "error: "), ("warning", "Warning: ")];
    let marked = levels.into_iter().find_map(|(level, mark)| Some((level, line.strip_prefix(mark)?)));
    let (level, message) = marked.unwrap_or(("info", line));
    let (time, mut entry) = (crate::time::rfc3339(lazaret_core::now()), Vec::new());
    let _ = json::write_line(&mut entry, &json!({ "time": time, "level": level, "message": message }));
    entry
}

/// One line on standard error.
pub(super) fn tell(line: &str) {
    let line = without_passwords(line);
    if !transcribe(|_| {}) {
        let line = if LOGS_AS_JSON.load(Ordering::Relaxed) {
            log_entry(&line)
        } else {
            format!("{}\n", printable(&line)).into_bytes()
        };
        let _ = io::stderr().write_all(&line);
    }
}

pub(super) fn tell_lines(text: &str) {
    text.lines().for_each(tell);
}

pub(super) fn warn(warning: impl AsRef<str>) {
    transcribe(|transcript| transcript.warnings.push(without_passwords(warning.as_ref()).into()));
    tell(&format!("Warning: {}.", warning.as_ref()));
}

/// One line on standard output. A reader that has gone away is no error.
pub(super) fn say(line: impl AsRef<str>) {
    let _ = writeln!(io::stdout(), "{}", printable(line.as_ref()));
}

/// JSON on standard output, a value to a line.
pub(super) struct JsonLines(io::BufWriter<io::Stdout>);

impl JsonLines {
    pub(super) fn new() -> Self {
        Self(io::BufWriter::with_capacity(1 << 16, io::stdout()))
    }

    /// False once the reader has gone away.
    pub(super) fn write(&mut self, value: &impl Serialize) -> bool {
        transcribe(|transcript| transcript.answers.push(json!(value)))
            || json::write_line(&mut self.0, value).is_ok()
    }
}

/// Exact bytes on standard output, unless that is a terminal.
pub(super) fn raw(bytes: &bytes::Bytes) -> Result<()> {
    if transcribe(|transcript| transcript.bytes = Some(bytes.clone())) {
        return Ok(());
    }
    if io::stdout().is_terminal() {
        return Err(Error::refused("raw bytes could take over the terminal; send them to a file or a pipe"));
    }
    let written = io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
    written.map_err(|cause| Error::unavailable(format!("cannot write the body: {cause}")))
}

/// A heading that ends in `>` aligns its column to the right. Only the last column wraps.
pub(super) fn table<const N: usize>(headings: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic);
    table.set_header(headings.map(|heading| heading.trim_end_matches('>')));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned())));
    let fixed: usize =
        table.column_max_content_widths().iter().rev().skip(1).map(|width| usize::from(*width) + 2).sum();
    if table.width().is_some_and(|width| usize::from(width) < fixed + 24) {
        table.set_content_arrangement(ContentArrangement::Disabled);
    }
    for (index, (column, heading)) in table.column_iter_mut().zip(headings).enumerate() {
        column.set_padding((0, 2));
        if heading.ends_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
        if index + 1 < N {
            column.set_constraint(ColumnConstraint::ContentWidth);
        }
    }
    let _ = writeln!(io::stdout(), "{}", table.trim_fmt());
}

#[derive(Clone, Copy)]
pub(super) struct Terminal {
    pub(super) json: bool,
    pub(super) dry_run: bool,
    pub(super) yes: bool,
}

impl Terminal {
    pub(super) fn new(global: &Global) -> Self {
        Self { json: global.json, dry_run: global.dry_run, yes: global.yes }
    }

    /// Prints `value` with `--json`, and otherwise lets `for_people` print.
    pub(super) fn answer(self, value: &impl Serialize, for_people: impl FnOnce()) {
        self.answer_with(|| value, for_people);
    }

    /// For a value that is costly to make.
    pub(super) fn answer_with<T: Serialize>(self, value: impl FnOnce() -> T, for_people: impl FnOnce()) {
        if self.json { _ = JsonLines::new().write(&value()) } else { for_people() }
    }

    /// Shows the plan and asks. False after a dry run, which answers with `if_dry` and the plan.
    pub(super) fn approve(self, plan: &[String], if_dry: Value) -> Result<bool> {
        if self.dry_run {
            let answer = crate::ops::document::merged(if_dry, json!({ "dry_run": true, "plan": plan }));
            self.answer(&answer, || {
                plan.iter().chain([&"Dry run: nothing was changed.".into()]).for_each(say)
            });
            return Ok(false);
        }
        plan.iter().for_each(|line| tell(line));
        if self.yes {
            return Ok(true);
        }
        if transcribe(|transcript| transcript.unapproved = plan.into()) {
            return Err(Error::refused("nothing was changed; read the plan, and send yes: true to go ahead"));
        }
        if !io::stdin().is_terminal() {
            return Err(Error::refused(
                "there is no terminal to ask on, so nothing was changed; pass --yes to go ahead",
            ));
        }
        let (_, mut reply) = (write!(io::stderr(), "Go ahead? [y/N] "), String::new());
        match io::stdin().read_line(&mut reply).map(|_| reply.trim().to_ascii_lowercase()).as_deref() {
            Ok("y" | "yes") => Ok(true),
            _ => Err(Error::refused("not confirmed, so nothing was changed")),
        }
    }

    /// For what changes no broker and deletes nothing: it asks nothing, but a dry run still stops.
    pub(super) fn approve_harmless(self, plan: String) -> Result<bool> {
        if self.dry_run { self.approve(&[plan], json!({})) } else { Ok(true) }
    }

    pub(super) fn fail(self, error: &Error) {
        let error = fit_to_show(error);
        self.answer(&json!({ "error": error }), || {});
        tell_error(&error);
    }
}

pub(super) fn fit_to_show(error: &Error) -> Error {
    Error { message: without_passwords(&error.message).into(), ..error.clone() }
}

pub(super) fn tell_error(error: &Error) {
    tell(&format!("error: {}", error.message));
    error.cure.iter().for_each(|command| tell(&format!("  {command}")));
}

/// A progress bar on standard error, if that is a terminal.
pub(super) struct Progress(ProgressBar);

impl Progress {
    pub(super) fn new() -> Self {
        let style = ProgressStyle::with_template("{bar:40} {human_pos} of {human_len}  {elapsed}");
        let bar = if transcribe(|_| {}) { ProgressBar::hidden() } else { ProgressBar::new(0) };
        Self(bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())))
    }
}

impl Observer for Progress {
    fn progress(&self, done: u64, total: u64) {
        if self.0.length() != Some(total) {
            self.0.set_length(total);
            self.0.enable_steady_tick(Duration::from_millis(250));
        }
        self.0.set_position(done);
    }

    fn began(&self, job: lazaret_vault::JobId) {
        remote::announce(job);
    }

    fn note(&self, text: &str) {
        self.0.suspend(|| tell(text));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
