//! `export`, `import`, `history` and `mark`.

use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use clap::Args;
use lazaret_core::text::{counted, thousands};
use lazaret_core::{Error, Result};
use lazaret_vault::Entry;
use serde_json::json;

use super::Status;
use super::args::SelectionArgs;
use super::session::Session;
use super::terminal::{say, table, tell, warn};
use crate::ops::records::{self, Format};
use crate::time::{local, rfc3339};

#[derive(Args)]
pub(super) struct ExportArgs {
    /// Write to FILE, which only you can read, instead of standard output
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// [default: csv for a FILE that ends in .csv, else jsonl]
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    selection: SelectionArgs,
}

#[derive(Args)]
pub(super) struct ImportArgs {
    /// The file, or - for standard input
    file: PathBuf,
    /// The queue that messages from the management API's get were read from
    #[arg(long, value_name = "QUEUE")]
    from: Option<String>,
}

#[derive(Args)]
pub(super) struct HistoryArgs {
    /// The latest N entries
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u32,
    /// Entries before the one with this id
    #[arg(long, value_name = "ID")]
    before: Option<i64>,
}

#[derive(Args)]
pub(super) struct MarkArgs {
    #[arg(required = true)]
    text: Vec<String>,
}

pub(super) async fn export(session: &Session, args: ExportArgs) -> Result<Status> {
    let context = session.context()?;
    let mut cursor = args.selection.selection()?.open(&context.vault(), &session.config)?;
    let path = args.output.filter(|path| path != Path::new("-"));
    let is_csv = path
        .as_ref()
        .and_then(|path| path.extension())
        .is_some_and(|ending| ending.eq_ignore_ascii_case("csv"));
    let format = args.format.unwrap_or(if is_csv { Format::Csv } else { Format::Jsonl });
    let file = match &path {
        Some(path) => match session.output(path)? {
            None => return Ok(Status::Done),
            file => file,
        },
        None => None,
    };
    let place = path.as_ref().map_or_else(|| "standard output".into(), |path| super::remote::file_name(path));
    let written = async {
        let Some(mut file) = file else {
            return records::export(
                &context,
                &mut cursor,
                format,
                &session.masker,
                &mut BufWriter::with_capacity(1 << 18, io::stdout()),
            );
        };
        let exported = records::export(&context, &mut cursor, format, &session.masker, &mut file)?;
        file.finish().map(|()| exported)
    };
    let detail = format!("{} to {place}", args.selection.describe(&session.config.masker));
    let exported =
        context.recorded("export", detail.trim(), written, |letters| counted(*letters, "letter")).await?;
    let line = format!(
        "Exported {} to {place}{}.",
        counted(exported, "letter"),
        if format == Format::Jsonl { ", whole and unmasked" } else { "" }
    );
    match path {
        Some(_) => session.terminal.answer(&json!({ "exported": exported }), || say(&line)),
        None => tell(&line),
    }
    cursor.warning().iter().for_each(warn);
    Ok(Status::Done)
}

pub(super) async fn import(session: &Session, args: ImportArgs) -> Result<Status> {
    let (context, dry_run) = (session.new_or_old_context()?, session.terminal.dry_run);
    let imported = async { records::import(&context, &args.file, args.from.as_deref(), dry_run) };
    let report = match dry_run {
        true => imported.await?,
        false => {
            context
                .recorded("import", &super::remote::file_name(&args.file), imported, |report| {
                    counted(report.imported, "letter")
                })
                .await?
        }
    };
    session.terminal.answer(&report, || {
        let verb = if dry_run { "Would import" } else { "Imported" };
        say(format!(
            "{verb} {}; the vault held {} already.",
            counted(report.imported, "letter"),
            thousands(report.skipped)
        ));
    });
    if report.twins > 0 {
        warn(format!(
            "the vault holds the same bytes from another queue, which puts {} in doubt; `lazaret settle` decides",
            counted(report.twins, "letter")
        ));
    }
    if report.from_management_api > 0 {
        warn(
            "the management API keeps no header types, and unless it was told to remove these messages they are still in their queue",
        );
    }
    Ok(Status::Done)
}

pub(super) fn history(session: &Session, args: HistoryArgs) -> Result<Status> {
    let entries = session.context()?.vault().history(args.before, args.limit)?;
    let to_json = |entry: &Entry| {
        let Entry { id, at, actor, action, detail, outcome, job } = entry;
        json!({ "id": id, "at": rfc3339(*at), "actor": actor, "action": action, "detail": detail, "outcome": outcome, "job": job })
    };
    let row = |entry: &Entry| {
        [
            local(entry.at),
            entry.actor.clone(),
            entry.action.clone(),
            format!("{} \u{2192} {}", entry.detail, entry.outcome),
        ]
    };
    session.terminal.answer(&json!({ "history": entries.iter().map(to_json).collect::<Vec<_>>() }), || {
        match entries.is_empty() {
            true => say("Nothing has been changed yet."),
            false => {
                table(["WHEN", "WHO", "ACTION", "WHAT, AND HOW IT ENDED"], entries.iter().rev().map(row))
            }
        }
    });
    Ok(Status::Done)
}

pub(super) async fn mark(session: &Session, args: MarkArgs) -> Result<Status> {
    let text = args.text.join(" ");
    if text.trim().is_empty() {
        return Err(Error::input("say what happened, such as: lazaret mark \"deployed orders 1.4.2\""));
    }
    if session.terminal.approve_harmless(format!("Would enter in the history: {text}"))? {
        session.new_or_old_context()?.recorded("mark", &text, async { Ok(()) }, |()| "noted".into()).await?;
        session.terminal.answer(&json!({ "mark": text }), || say("It is in the history."));
    }
    Ok(Status::Done)
}
