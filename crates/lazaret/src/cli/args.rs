//! The arguments that commands share. Each command's own are beside its code.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use lazaret_core::text::shell_word;
use lazaret_core::{Error, LetterId, Masker, Millis, Result, State};
use lazaret_vault::Filter;

use super::{capture, classes, edit, jobs, letters, queues, records, replay, upkeep};
use crate::selection::Selection;
use crate::time::{Edge, Until, parse_moment, rfc3339};

const EXIT_STATUS: &str = "Exit status: 0 done; 1 findings, or done only in part; 2 bad usage or input; \
    3 refused, nothing changed; 4 broker or vault unreachable or failing.";

/// Keeps dead letters safe, says why they failed and replays them with care.
#[derive(Parser)]
#[command(name = "lazaret", version, after_help = EXIT_STATUS, max_term_width = 110)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub(super) command: Command,
    #[command(flatten)]
    pub(super) global: Global,
}

#[derive(Clone, Args)]
#[command(next_help_heading = "Global options")]
pub(super) struct Global {
    /// amqp[s]://user:password@host:port/vhost, tcp:// or ssl:// or failover:(...) for ActiveMQ, or a name from the config file
    #[arg(long, global = true, env = "LAZARET_BROKER", hide_env_values = true, value_name = "URL")]
    pub(super) broker: Option<String>,
    /// The management API, or ActiveMQ's Jolokia [default: the broker's host and login, on the usual port]
    #[arg(long, global = true, env = "LAZARET_MANAGEMENT", hide_env_values = true, value_name = "URL")]
    pub(super) management: Option<String>,
    /// The vault: a file, or a postgres:// URL [default: lazaret/vault.db in your data folder]
    #[arg(long, global = true, env = "LAZARET_VAULT", hide_env_values = true, value_name = "VAULT")]
    pub(super) vault: Option<PathBuf>,
    /// A TOML file of settings
    #[arg(long, global = true, env = "LAZARET_CONFIG", hide_env_values = true, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// Print JSON on standard output
    #[arg(long, global = true)]
    pub(super) json: bool,
    /// Answer yes to the plan
    #[arg(long, short, global = true)]
    pub(super) yes: bool,
    /// Show the plan and stop
    #[arg(long, global = true)]
    pub(super) dry_run: bool,
    /// Show the values of sensitive fields
    #[arg(long, global = true)]
    pub(super) unmask: bool,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// List queues with their role, depth and what a read would risk
    Queues(queues::ListArgs),
    /// Show a queue's messages, their budgets and classes; removes nothing
    Peek(queues::PeekArgs),
    /// Make a dead-letter queue safe to read
    Protect(queues::ProtectArgs),
    /// Take the protection off an empty queue
    Unprotect(queues::QueueArg),
    /// Move dead letters into the vault
    Capture(capture::CaptureArgs),
    /// Show why letters failed, largest class first
    Classes(classes::ListArgs),
    /// Attach a note to a class, which its replay plan will show
    Note(classes::NoteArgs),
    /// Group all letters again, under the config file's rules
    Regroup,
    /// List letters
    List(SelectionArgs),
    /// Show one letter
    Show(letters::ShowArgs),
    /// Send letters back to work, a canary first
    Replay(replay::ReplayArgs),
    /// Put letters back in the queue that they were captured from
    Restore(replay::RestoreArgs),
    /// Make a new revision of letters; the original is kept
    Edit(edit::EditArgs),
    /// List, show, pause, resume, cancel or undo jobs
    Jobs(jobs::JobsArgs),
    /// Show live signals and alerts; piped or with --json, one line for each alert
    Watch(super::watch::SensorArgs),
    /// Name the likely cause of a queue's trouble, with its evidence and the next step
    Diagnose(super::diagnose::DiagnoseArgs),
    /// Show what watching has recorded of a queue
    Signals(super::signals::SignalsArgs),
    /// List or silence alerts, or test their delivery
    Alerts(super::alerts::AlertsArgs),
    /// Run the console and the API, watch brokers, deliver alerts and capture dead letters
    Serve(super::serve::ServeArgs),
    /// Run the proxy that bounds retries on RabbitMQ
    Guard(super::guard::GuardArgs),
    /// Decide about letters that are in doubt
    Settle(upkeep::SettleArgs),
    /// Set letters aside, or bring them back
    Archive(upkeep::ArchiveArgs),
    /// Delete letters for good, and give their disk space back
    Prune(upkeep::PruneArgs),
    /// Show where every letter is; verify or back up the vault
    Vault(upkeep::VaultArgs),
    /// Write letters as JSON Lines or CSV
    Export(records::ExportArgs),
    /// Read letters from an export, or from the management API's get
    Import(records::ImportArgs),
    /// Show who changed what, and when
    History(records::HistoryArgs),
    /// Enter a remark in the history, such as a deploy
    Mark(records::MarkArgs),
    /// Find the settings that lose or loop messages, on a live broker or in a file
    Check(super::check::CheckArgs),
    /// Explain one of check's rules, or list them
    Explain(super::check::ExplainArgs),
    /// Measure on scratch queues what this RabbitMQ counts as a failed delivery
    Probe,
    /// Make, list or revoke tokens for the console and the API
    Token(super::tokens::TokenArgs),
    /// Stage an incident in a vhost of its own
    Demo,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Selection")]
pub(super) struct SelectionArgs {
    /// A class, by its id or the start of it
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    class: Vec<String>,
    /// The queue in which letters failed, or `unknown`
    #[arg(long, value_name = "QUEUE")]
    origin: Vec<String>,
    /// The queue that letters were captured from
    #[arg(long, value_name = "QUEUE")]
    queue: Vec<String>,
    /// As `classes` shows it, such as rejected, expired, delivery_limit or exception
    #[arg(long, value_delimiter = ',', value_parser = parse_reason)]
    reason: Vec<String>,
    /// Died at or after: 2h, yesterday, 14:00, "2027-01-02 14:00", or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_moment(text, Edge::Start))]
    since: Option<Millis>,
    /// Died before; a day alone includes that day
    #[arg(long, value_name = "TIME", value_parser = Until::parse)]
    until: Option<Until>,
    /// Text in the body, the headers or an id, in any case
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    search: Option<String>,
    /// A jq condition on a letter's fields, such as '.body.amount > 100'
    #[arg(long = "where", value_name = "JQ")]
    condition: Option<String>,
    /// A letter id or a message id
    #[arg(long)]
    id: Vec<String>,
    /// captured, in_doubt, replayed, restored or archived
    #[arg(long, value_delimiter = ',')]
    state: Vec<State>,
    /// Letters that were captured after this one
    #[arg(long, value_name = "LETTER", value_parser = parse_letter)]
    after: Option<LetterId>,
    /// Letters that were captured up to this one
    #[arg(long, value_name = "LETTER", value_parser = parse_letter)]
    through: Option<LetterId>,
    /// Only the first N letters, in order of capture
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Every letter that the command can apply to
    #[arg(long)]
    pub(super) all: bool,
}

fn parse_reason(text: &str) -> Result<String> {
    let reason = text.trim().to_ascii_lowercase().replace(['-', ' '], "_");
    match lazaret_core::REASONS.contains(&reason.as_str()) {
        true => Ok(reason),
        false => Err(Error::input(format!("the reasons are {}", lazaret_core::REASONS.join(", ")))),
    }
}

fn parse_letter(text: &str) -> Result<LetterId> {
    LetterId::parse(text.trim()).ok_or_else(|| Error::input("write a letter's id, such as L42"))
}

impl SelectionArgs {
    pub(super) fn selection(&self) -> Result<Selection> {
        let Self {
            class,
            origin,
            queue,
            reason,
            since,
            until,
            search,
            condition,
            id,
            state,
            after,
            through,
            limit,
            all: _,
        } = self.clone();
        let until = until.map(|until| until.after(since));
        if since.zip(until).is_some_and(|(since, until)| since > until) {
            return Err(Error::input("--since is later than --until, so nothing can match; swap them"));
        }
        // Brokers time a death to the second.
        let since = since.map(|since| since - since.rem_euclid(1000));
        let filter = Filter {
            classes: class,
            origins: origin,
            queues: queue,
            reasons: reason,
            states: state,
            since,
            until,
            after,
            through,
        };
        Ok(Selection { filter, search, condition, ids: id, needs_every_id: false, limit })
    }

    /// For commands that change letters, where selecting nothing must not mean everything.
    pub(super) fn required(&self) -> Result<Selection> {
        match self.describe(&Masker::off()).is_empty() {
            true => Err(Error::input(
                "say which letters, such as --class ID from `lazaret classes`, or pass --all",
            )),
            false => Ok(Selection { needs_every_id: true, ..self.selection()? }),
        }
    }

    /// As it could be typed, for the history.
    pub(super) fn describe(&self, masker: &Masker) -> String {
        let lists = [
            ("class", self.class.clone()),
            ("origin", self.origin.clone()),
            ("queue", self.queue.clone()),
            ("reason", self.reason.clone()),
            ("since", self.since.map(rfc3339).into_iter().collect()),
            ("until", self.until.map(|until| rfc3339(until.after(self.since))).into_iter().collect()),
            ("search", self.search.iter().cloned().collect()),
            ("where", self.condition.iter().cloned().collect()),
            ("id", self.id.clone()),
            ("state", self.state.iter().map(|state| state.name().into()).collect()),
            ("after", self.after.iter().map(LetterId::to_string).collect()),
            ("through", self.through.iter().map(LetterId::to_string).collect()),
            ("limit", self.limit.iter().map(u64::to_string).collect()),
        ];
        let flags = lists.iter().flat_map(|(flag, values)| {
            values.iter().map(move |value| format!("--{flag} {}", shell_word(&masker.text(value))))
        });
        flags.chain(self.all.then(|| "--all".into())).collect::<Vec<_>>().join(" ")
    }
}
