//! `settle`, `archive`, `prune` and `vault`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use lazaret_core::text::{byte_size, counted, thousands};
use lazaret_core::{Error, Result, State, now};
use lazaret_vault::Vault;
use serde_json::json;

use super::Status;
use super::args::SelectionArgs;
use super::session::Session;
use super::terminal::{say, warn};
use crate::context::Context;
use crate::ops::document::merged;
use crate::ops::upkeep::{Decision, Frozen, decide, freeze};
use crate::selection::Selection;
use crate::time::{local, parse_duration, spoken};

#[derive(Args)]
pub(super) struct SettleArgs {
    /// captured: it did not arrive, or is no duplicate, and may be sent. replayed or restored: it did arrive. archived: it is a duplicate
    #[arg(long = "as", value_name = "STATE")]
    state_after: State,
    #[command(flatten)]
    selection: SelectionArgs,
}

#[derive(Args)]
pub(super) struct ArchiveArgs {
    /// Give archived letters the state that they had before
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    selection: SelectionArgs,
}

#[derive(Args)]
pub(super) struct PruneArgs {
    /// Letters that died longer ago than this, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    older_than: Option<Duration>,
    /// The oldest letters, until the vault is about this size, such as 2GB
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text).map_err(|_| "write a size such as 500MB or 2GiB"))]
    max_size: Option<u64>,
    /// Also letters that are captured or in doubt, of which the vault may hold the only copy
    #[arg(long)]
    include_undecided: bool,
    #[command(flatten)]
    selection: SelectionArgs,
}

#[derive(Args)]
pub(super) struct VaultArgs {
    #[command(subcommand)]
    action: Option<VaultAction>,
}

#[derive(Subcommand)]
enum VaultAction {
    /// Its path, its size, and where every letter is (the default)
    Status,
    /// Read every letter and check it against its checksum
    Verify,
    /// Copy it to a new file, also while it is in use
    Backup { file: PathBuf },
    /// Copy it into an unused vault of either kind, also while it is in use, and verify the copy
    Copy {
        /// A file, or a postgres:// URL
        to: PathBuf,
    },
}

/// Warns of the letters that it leaves out, before any plan is shown.
pub(super) fn select(context: &Context, selection: &Selection, most_bytes: u64) -> Result<Frozen> {
    let frozen = freeze(context, selection, most_bytes)?;
    frozen.warning.iter().for_each(warn);
    Ok(frozen)
}

/// `action` is the command, and `done` the word for what it does to a letter.
async fn carry_out(
    session: &Session,
    context: &Context,
    [action, done]: [&str; 2],
    detail: &str,
    frozen: &Frozen,
    decision: Decision,
) -> Result<Status> {
    // Without a plan nobody was asked, so a letter that has changed its state since must stay as it is.
    let is_idle = match &decision {
        Decision::Settle(from, _) => frozen.count_in(from) == 0,
        _ => frozen.ids.is_empty(),
    };
    let changed = match is_idle {
        true => 0,
        false => {
            context
                .recorded(action, detail, async { decide(context, frozen, &decision) }, |changed| {
                    format!("{changed} {done}")
                })
                .await?
        }
    };
    let skipped = frozen.ids.len() as u64 - changed;
    session.terminal.answer(&json!({ done: changed, "skipped": skipped }), || {
        say(format!("{} {done}.", counted(changed, "letter")));
        if skipped > 0 {
            say(format!("{} left alone: in another state, held by a running job, or needed to recognise second deliveries.", thousands(skipped)));
        }
    });
    Ok(Status::done_if(skipped == 0))
}

pub(super) async fn settle(session: &Session, args: SettleArgs) -> Result<Status> {
    let selection = args.selection.required()?.or_states(&[State::InDoubt]);
    let to = args.state_after;
    if to == State::InDoubt {
        return Err(Error::input("settle a letter as captured, replayed, restored or archived"));
    }
    let context = session.context()?;
    let frozen = select(&context, &selection, u64::MAX)?;
    // A letter that was sent can be made sendable again, but a waiting one is never marked as sent.
    let (from, in_words) = match to {
        State::Captured => {
            (vec![State::InDoubt, State::Replayed, State::Restored], "in doubt, replayed or restored")
        }
        _ => (vec![State::InDoubt], "in doubt"),
    };
    let planned = frozen.count_in(&from);
    if let others @ 1.. = frozen.ids.len() as u64 - planned {
        warn(format!(
            "{} cannot be settled as {}, which is only for letters that are {in_words}",
            counted(others, "letter"),
            to.name()
        ));
    }
    let consequence = match to {
        State::Captured => {
            "They can then be sent, and any that did reach their consumer will be processed twice"
        }
        _ => "They will not be sent, so any that never reached their consumer stay unprocessed",
    };
    let plan =
        [format!("Settle {} as {}.", counted(planned, "letter"), to.name()), format!("  {consequence}.")];
    if (planned > 0 || session.terminal.dry_run)
        && !session.terminal.approve(&plan, json!({ "settled": 0, "planned": planned }))?
    {
        return Ok(Status::Done);
    }
    let detail = format!("{} as {}", args.selection.describe(&session.config.masker), to.name());
    carry_out(session, &context, ["settle", "settled"], &detail, &frozen, Decision::Settle(from, to)).await
}

pub(super) async fn archive(session: &Session, args: ArchiveArgs) -> Result<Status> {
    let (words, states, decision) = match args.undo {
        true => (["unarchive", "unarchived"], &[State::Archived][..], Decision::Unarchive),
        false => (["archive", "archived"], &[State::Captured][..], Decision::Archive),
    };
    let (selection, context) = (args.selection.required()?.or_states(states), session.context()?);
    let frozen = select(&context, &selection, u64::MAX)?;
    let archived = frozen.count_in(&[State::Archived]);
    let planned = if args.undo { archived } else { frozen.ids.len() as u64 - archived };
    if !session.terminal.approve_harmless(format!("Would {} {}.", words[0], counted(planned, "letter")))? {
        return Ok(Status::Done);
    }
    carry_out(session, &context, words, &args.selection.describe(&session.config.masker), &frozen, decision)
        .await
}

pub(super) async fn prune(session: &Session, args: PruneArgs) -> Result<Status> {
    let mut selection = match args.older_than.is_some() || args.max_size.is_some() {
        true => args.selection.selection()?,
        false => args.selection.required().map_err(|_| {
            Error::input("say what to delete: --older-than 30d, --max-size 2GB, a selection, or --all")
        })?,
    };
    let is_allowed = |state: &State| args.include_undecided || !State::UNDECIDED.contains(state);
    if !selection.filter.states.iter().all(is_allowed) {
        return Err(Error::refused(
            "the vault may hold the only copy of captured and in-doubt letters; pass --include-undecided to delete them",
        ));
    }
    let allowed: Vec<_> = State::ALL.into_iter().filter(is_allowed).collect();
    if selection.filter.states.is_empty() {
        selection.filter.states = allowed.clone();
    }
    let cutoff = args.older_than.map(|age| now().saturating_sub(age.as_millis() as i64));
    selection.filter.until = selection.filter.until.into_iter().chain(cutoff).min();
    let context = session.context()?;
    let size = context.vault().size()?;
    let frozen =
        select(&context, &selection, args.max_size.map_or(u64::MAX, |most| size.saturating_sub(most)))?;
    let mut plan = vec![format!(
        "Delete {} ({}) from the vault for good.",
        counted(frozen.ids.len() as u64, "letter"),
        byte_size(frozen.bytes)
    )];
    plan.extend(selection.filter.until.map(|until| format!("  They died before {}.", local(until))));
    plan.push(match args.include_undecided {
        true => format!(
            "  {} of them are undecided, and exist nowhere else.",
            thousands(frozen.count_in(&State::UNDECIDED))
        ),
        false => "  Letters that are captured or in doubt are kept.".into(),
    });
    if (!frozen.ids.is_empty() || session.terminal.dry_run)
        && !session.terminal.approve(&plan, json!({ "pruned": 0, "planned": frozen.ids.len() }))?
    {
        return Ok(Status::Done);
    }
    let bounds = [
        args.older_than.map(|age| format!("older than {}", spoken(age))),
        args.max_size.map(|most| format!("down to {}", byte_size(most))),
    ];
    let detail = bounds
        .into_iter()
        .flatten()
        .chain([args.selection.describe(&session.config.masker)])
        .collect::<Vec<_>>()
        .join(" ");
    let status =
        carry_out(session, &context, ["prune", "pruned"], detail.trim(), &frozen, Decision::Prune(allowed))
            .await?;
    let is_short = args.max_size.is_some_and(|most| size.saturating_sub(frozen.bytes) > most);
    if is_short {
        warn(format!(
            "the vault still takes {}, in letters that may not be pruned and its own records",
            byte_size(context.vault().size()?)
        ));
    }
    Ok(if is_short { Status::Partial } else { status })
}

pub(super) async fn vault(session: &Session, args: VaultArgs) -> Result<Status> {
    let context = session.context()?;
    match args.action.unwrap_or(VaultAction::Status) {
        VaultAction::Status => status(session, &context.vault()),
        VaultAction::Verify => {
            let faults = context.vault().verify()?;
            session.terminal.answer(&json!({ "faults": faults }), || match faults.is_empty() {
                true => say("The vault is whole: every letter matches its checksum, and the counts add up."),
                false => faults.iter().for_each(say),
            });
            Ok(Status::done_if(faults.is_empty()))
        }
        VaultAction::Copy { to } => copy(session, &context, &to).await,
        VaultAction::Backup { file } if Vault::is_url(&file) => {
            Err(Error::input("a backup is a file; `lazaret vault copy` takes a URL"))
        }
        VaultAction::Backup { file } if file.exists() => Err(Error::refused(format!(
            "{} exists, and a backup replaces nothing; name a new file",
            file.display()
        ))),
        VaultAction::Backup { file } => {
            let name = super::remote::file_name(&file);
            if session.terminal.approve_harmless(format!("Would copy the vault to {name}."))? {
                context
                    .recorded("backup", &name, async { Ok(context.vault().backup(&file)?) }, |()| {
                        "done".into()
                    })
                    .await?;
                session.terminal.answer(&json!({ "backup": name }), || {
                    say(format!("The vault is copied to {name}, which --vault opens like any other."))
                });
            }
            Ok(Status::Done)
        }
    }
}

async fn copy(session: &Session, context: &Context, to: &std::path::Path) -> Result<Status> {
    if !session
        .terminal
        .approve_harmless(format!("Would copy {} into another vault.", context.vault().place()))?
    {
        return Ok(Status::Done);
    }
    let target = Vault::open_or_create(to)?;
    if target.place() == context.vault().place() {
        return Err(Error::input("that is this very vault; name another"));
    }
    let copied = async {
        let expected = context.vault().copy_into(&target)?;
        let mut faults = target.verify()?;
        faults.extend(
            (target.reconcile()? != expected).then(|| "the copy's counts differ from the original's".into()),
        );
        Ok((expected, faults))
    };
    let (counts, faults) = context
        .recorded("copy", &target.place(), copied, |(_, faults)| counted(faults.len() as u64, "fault"))
        .await?;
    let last_change =
        |vault: &Vault| vault.history(None, 1).map(|latest| latest.first().map(|entry| entry.id));
    let is_behind =
        context.vault().reconcile()? != counts || last_change(&context.vault())? != last_change(&target)?;
    let letters = counts.captured - counts.pruned;
    session.terminal.answer(
        &json!({ "copied": letters, "to": target.place(), "faults": faults, "changed_since": is_behind }),
        || {
            say(format!(
                "{} are copied to {}{}.",
                counted(letters, "letter"),
                target.place(),
                if faults.is_empty() { ", and verified" } else { "" }
            ));
            faults.iter().for_each(say);
        },
    );
    if is_behind {
        warn(
            "the vault has changed since the copy began, and the copy lacks that. To move a vault, stop its jobs and copy again",
        );
    }
    Ok(Status::done_if(faults.is_empty()))
}

fn status(session: &Session, vault: &Vault) -> Result<Status> {
    let (counts, size, free) = (vault.reconcile()?, vault.size()?, vault.free_space()?);
    let path = vault.place();
    let about = json!({ "adds_up": counts.adds_up(), "path": path, "format": Vault::format_version(), "bytes": size, "free_bytes": free });
    session.terminal.answer(&merged(json!(counts), about), || {
        say(format!(
            "{path}: format {}, {}{}.",
            Vault::format_version(),
            byte_size(size),
            free.map(|free| format!(", {} free on its disk", byte_size(free))).unwrap_or_default()
        ));
        let parts = [
            (counts.replayed, "replayed"),
            (counts.restored, "restored"),
            (counts.archived, "archived"),
            (counts.in_doubt, "in doubt"),
            (counts.waiting, "waiting"),
            (counts.pruned, "pruned"),
        ];
        let sum = parts.map(|(count, what)| format!("{} {what}", thousands(count))).join(" + ");
        say(format!(
            "{} captured {} {sum}",
            thousands(counts.captured),
            if counts.adds_up() { "=" } else { "does NOT equal" }
        ));
    });
    Ok(Status::done_if(counts.adds_up()))
}
