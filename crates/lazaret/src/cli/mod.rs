//! The command line.

mod alerts;
mod args;
mod board;
mod capture;
mod check;
mod classes;
mod diagnose;
mod edit;
mod guard;
mod jobs;
mod letters;
mod queues;
mod records;
pub mod remote;
mod replay;
mod serve;
mod session;
mod signals;
mod terminal;
mod tokens;
mod upkeep;
mod watch;

use std::process::ExitCode;

use args::{Arguments, Command};
use clap::{CommandFactory, Parser};
use lazaret_core::{Error, ErrorKind, Result};
use session::Session;
use terminal::Terminal;

use crate::jq;

/// How a command that ran has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Status {
    Done = 0,
    /// Findings, or done only in part.
    Partial = 1,
    BadInput = 2,
    Refused = 3,
    Unavailable = 4,
}

impl Status {
    fn done_if(is_complete: bool) -> Self {
        if is_complete { Self::Done } else { Self::Partial }
    }

    /// A refusal or a bad input promises that nothing changed, which no longer holds once letters have moved.
    fn after_changes(self, letters: u64) -> Self {
        if letters > 0 && self != Self::Unavailable { Self::Partial } else { self }
    }

    fn of(error: &Error) -> Self {
        match error.kind {
            ErrorKind::Input => Self::BadInput,
            ErrorKind::Refused => Self::Refused,
            ErrorKind::Unavailable => Self::Unavailable,
        }
    }
}

/// For the generated command reference.
pub fn definition() -> clap::Command {
    Arguments::command()
}

pub(crate) fn runtime() -> Result<tokio::runtime::Runtime> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.map_err(|cause| Error::unavailable(format!("cannot start: {cause}")))
}

pub fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == jq::worker::COMMAND) {
        return jq::worker::serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let Arguments { mut global, command } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(usage) if usage.use_stderr() => {
            terminal::tell_lines(&usage.to_string());
            return ExitCode::from(Status::BadInput as u8);
        }
        Err(help) => help.exit(),
    };
    if matches!(&command, Command::Serve(args) if args.log_format == serve::LogFormat::Json) {
        global.json = true;
        terminal::log_as_json();
    }
    let terminal = Terminal::new(&global);
    let outcome = runtime().and_then(|runtime| {
        runtime.block_on(async {
            let session = Session::new(global, terminal)?;
            let outcome = dispatch(&session, command).await;
            session.close().await;
            outcome
        })
    });
    let status = outcome.unwrap_or_else(|error| {
        terminal.fail(&error);
        Status::of(&error)
    });
    ExitCode::from(status as u8)
}

async fn dispatch(session: &Session, command: Command) -> Result<Status> {
    match command {
        Command::Queues(args) => queues::list(session, args).await,
        Command::Peek(args) => queues::peek(session, args).await,
        Command::Protect(args) => queues::protect(session, args).await,
        Command::Unprotect(args) => queues::unprotect(session, args).await,
        Command::Capture(args) => capture::capture(session, args).await,
        Command::Classes(args) => classes::list(session, args),
        Command::Note(args) => classes::note(session, args).await,
        Command::Regroup => classes::regroup(session).await,
        Command::List(args) => letters::list(session, args),
        Command::Show(args) => letters::show(session, args),
        Command::Replay(args) => replay::replay(session, args).await,
        Command::Restore(args) => replay::restore(session, args).await,
        Command::Edit(args) => edit::edit(session, args).await,
        Command::Jobs(args) => jobs::jobs(session, args).await,
        Command::Watch(args) => watch::watch(session, args).await,
        Command::Diagnose(args) => diagnose::diagnose(session, args).await,
        Command::Alerts(args) => alerts::alerts(session, args).await,
        Command::Serve(args) => serve::serve(session, args).await,
        Command::Guard(args) => guard::guard(session, args).await,
        Command::Settle(args) => upkeep::settle(session, args).await,
        Command::Archive(args) => upkeep::archive(session, args).await,
        Command::Prune(args) => upkeep::prune(session, args).await,
        Command::Vault(args) => upkeep::vault(session, args).await,
        Command::Export(args) => records::export(session, args).await,
        Command::Import(args) => records::import(session, args).await,
        Command::History(args) => records::history(session, args),
        Command::Mark(args) => records::mark(session, args).await,
        Command::Check(args) => check::check(session, args).await,
        Command::Explain(args) => check::explain(session, args),
        Command::Probe => check::probe(session).await,
        Command::Token(args) => tokens::token(session, args).await,
        Command::Signals(args) => signals::signals(session, args),
        Command::Demo => queues::demo(session).await,
    }
}
