//! `edit`.

use std::process::Command;

use bytes::Bytes;
use clap::{ArgGroup, Args};
use lazaret_core::body::{MAX_DECODED, Unpacked};
use lazaret_core::text::{counted, thousands};
use lazaret_core::{Error, Letter, Result, State};
use serde_json::{Value, json};

use super::Status;
use super::args::SelectionArgs;
use super::replay::skip_lines;
use super::session::Session;
use super::terminal::say;
use super::upkeep::select;
use crate::ops::document::merged;
use crate::ops::edit::{self, Edit};

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub(super) struct EditArgs {
    /// A jq expression from the old body to the new one; a body that is not JSON comes as a string
    #[arg(long, value_name = "EXPR", group = "change")]
    jq: Option<String>,
    /// Set a header to text, or with NAME:=JSON to a number, a boolean or a table
    #[arg(long, value_name = "NAME=TEXT", group = "change", value_parser = parse_header)]
    set_header: Vec<(String, Value)>,
    /// Remove a header
    #[arg(long, value_name = "NAME", group = "change")]
    remove_header: Vec<String>,
    /// Open one letter's body in $VISUAL or $EDITOR
    #[arg(long, group = "change", conflicts_with = "jq")]
    editor: bool,
    /// Go back to the message as it was delivered
    #[arg(long, group = "change", conflicts_with_all = ["jq", "set_header", "remove_header", "editor"])]
    revert: bool,
    #[command(flatten)]
    selection: SelectionArgs,
}

fn parse_header(text: &str) -> Result<(String, Value)> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !["", ":"].contains(name))
        .ok_or_else(|| Error::input("write NAME=TEXT, or NAME:=JSON"))?;
    let Some(name) = name.strip_suffix(':') else { return Ok((name.into(), value.into())) };
    let value: Value = serde_json::from_str(value)
        .map_err(|cause| Error::input(format!("what follows := is not JSON: {cause}")))?;
    match fits_a_header(&value) {
        true => Ok((name.into(), value)),
        false => Err(Error::input("a header holds no number beyond int64 or a double; set it as text")),
    }
}

fn fits_a_header(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.is_i64() || number.is_f64(),
        Value::Array(items) => items.iter().all(fits_a_header),
        Value::Object(fields) => fields.values().all(fits_a_header),
        _ => true,
    }
}

fn open_editor(session: &Session, letter: &Letter) -> Result<Bytes> {
    let editor = ["VISUAL", "EDITOR"]
        .into_iter()
        .filter_map(|name| std::env::var(name).ok())
        .find(|editor| !editor.is_empty());
    let editor = editor.ok_or_else(|| Error::input("no editor is set; set $EDITOR, or use --jq"))?;
    let view = letter.message.view();
    let old = Unpacked::new(&view, MAX_DECODED)
        .map_err(|opaque| Error::input(format!("the body of {} is {}", letter.id, opaque.describe())))?;
    let was_json = session.config.decoder.decode(&view).format == "JSON";
    let failed = |cause| Error::input(format!("cannot edit with {editor}: {cause}"));
    // A folder of our own, as editors replace the file and leave backups beside it.
    let folder = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()
        .map_err(failed)?;
    let path = folder.path().join(format!("{}.{}", letter.id, if was_json { "json" } else { "txt" }));
    std::fs::write(&path, &old.bytes).map_err(failed)?;
    if !Command::new("sh")
        .arg("-c")
        .arg(format!("{editor} \"$1\""))
        .arg("sh")
        .arg(&path)
        .status()
        .map_err(failed)?
        .success()
    {
        return Err(Error::refused("the editor ended with an error, so nothing was changed"));
    }
    let mut new = std::fs::read(&path).map_err(failed)?;
    // Editors end the last line, whether or not it was.
    let was_ended = !old.bytes.ends_with(b"\n") && new.pop_if(|last| *last == b'\n').is_some();
    if was_ended && !old.bytes.ends_with(b"\r") {
        new.pop_if(|last| *last == b'\r');
    }
    match serde_json::from_str::<Value>(&old.charset.decode(&new).0) {
        Err(cause) if was_json => {
            Err(Error::input(format!("the edited body is no longer JSON ({cause}), so nothing was changed")))
        }
        _ => Ok(new.into()),
    }
}

pub(super) async fn edit(session: &Session, args: EditArgs) -> Result<Status> {
    let selection = args.selection.required()?.or_states(&[State::Captured]);
    let context = session.context()?;
    let frozen = select(&context, &selection, u64::MAX)?;
    let mut edit = Edit {
        jq: args.jq,
        body: None,
        set_headers: args.set_header,
        remove_headers: args.remove_header,
        revert: args.revert,
    };
    if args.editor {
        let letter = context
            .vault()
            .load(frozen.ids.get(..1).filter(|_| frozen.ids.len() == 1).unwrap_or_default())?
            .pop();
        let many = || {
            Error::input(format!(
                "--editor takes one letter, and {} match; name one with --id",
                thousands(frozen.ids.len() as u64)
            ))
        };
        edit.body = Some(open_editor(session, &letter.ok_or_else(many)?)?);
    }
    let mut report = edit::run(&context, &frozen.ids, &edit, &session.masker, false)?;
    if report.edited > 0 || session.terminal.dry_run {
        let mut plan = vec![format!(
            "Edit {}. The message as delivered is kept, and `edit --revert` goes back to it.",
            counted(report.edited, "letter")
        )];
        plan.extend(
            report
                .diffs
                .iter()
                .flat_map(|diff| diff.lines())
                .map(|line| format!("  {line}"))
                .chain(skip_lines(&report.skip_reasons)),
        );
        if !session
            .terminal
            .approve(&plan, merged(json!(report), json!({ "edited": 0, "planned": report.edited })))?
        {
            return Ok(Status::Done);
        }
        let headers = edit
            .set_headers
            .iter()
            .map(|(name, _)| name)
            .chain(&edit.remove_headers)
            .map(|name| format!("header {name}"));
        let ways = [
            edit.jq.as_ref().map(|jq| format!("jq {}", session.config.masker.text(jq))),
            args.editor.then(|| "editor".into()),
            edit.revert.then(|| "revert".into()),
        ];
        let detail = format!(
            "{}: {}",
            args.selection.describe(&session.config.masker),
            ways.into_iter().flatten().chain(headers).collect::<Vec<_>>().join(", ")
        );
        let applied = async { edit::run(&context, &frozen.ids, &edit, &session.masker, true) };
        report = context
            .recorded("edit", &detail, applied, |report| {
                format!("{} edited, {} skipped", report.edited, report.skipped)
            })
            .await?;
    }
    session.terminal.answer(&report, || {
        say(format!(
            "{} edited, {} unchanged, {} skipped.",
            counted(report.edited, "letter"),
            thousands(report.unchanged),
            thousands(report.skipped)
        ));
        skip_lines(&report.skip_reasons).for_each(say);
    });
    Ok(Status::done_if(report.skipped == 0))
}
