//! Runs a command for a caller of the API, so that both faces share each command's checks, plan and answer.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use clap::Parser;
use lazaret_core::{Error, Result};
use lazaret_vault::JobId;
use serde_json::Value;

use super::args::{Arguments, Global};
use super::session::Session;
use super::terminal::{Terminal, fit_to_show};
use super::{Status, dispatch};
use crate::config::{BrokerEntry, Config};
use crate::context::Stop;

/// What a command is run with, in place of the process's own settings.
pub struct Caller {
    pub actor: Arc<str>,
    pub config: Arc<Config>,
    pub vault: PathBuf,
    /// Or why none is chosen, which matters only to a command that needs one.
    pub broker: Result<BrokerEntry>,
    pub only_reads: bool,
    pub stop: Stop,
    pub on_job: Box<dyn Fn(JobId) + Send + Sync>,
}

/// What would have gone to the terminal.
#[derive(Debug, Default)]
pub struct Transcript {
    pub answers: Vec<Value>,
    pub bytes: Option<Bytes>,
    pub warnings: Vec<String>,
    /// The plan that it stopped at for want of a yes.
    pub unapproved: Vec<String>,
}

tokio::task_local! {
    static CALL: (Arc<Caller>, RefCell<Transcript>);
}

/// False, and does nothing, on the command line.
pub(super) fn transcribe(write: impl FnOnce(&mut Transcript)) -> bool {
    CALL.try_with(|(_, transcript)| write(&mut transcript.borrow_mut())).is_ok()
}

pub(super) fn caller() -> Option<Arc<Caller>> {
    CALL.try_with(|(caller, _)| caller.clone()).ok()
}

pub(super) fn announce(job: JobId) {
    caller().inspect(|caller| (caller.on_job)(job));
}

/// `words` follow the program's name. Gives whether all was done, as exit status 0 says.
pub async fn run(words: Vec<String>, caller: Caller) -> (Result<bool>, Transcript) {
    let caller = Arc::new(caller);
    let work = async {
        let outcome = carry_out(words, &caller).await;
        (
            outcome.map(|status| status == Status::Done).map_err(|error| fit_to_show(&error)),
            CALL.with(|(_, transcript)| transcript.take()),
        )
    };
    CALL.scope((caller.clone(), RefCell::default()), work).await
}

async fn carry_out(words: Vec<String>, caller: &Caller) -> Result<Status> {
    let Arguments { global, command } =
        Arguments::try_parse_from(["lazaret".into()].into_iter().chain(words)).map_err(|usage| {
            let text = usage.to_string();
            let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            Error::input(cause.split_whitespace().collect::<Vec<_>>().join(" "))
        })?;
    let global = Global {
        vault: Some(caller.vault.clone()),
        json: true,
        broker: None,
        management: None,
        config: None,
        ..global
    };
    let terminal = Terminal::new(&global);
    let session = Session::with_config(global, terminal, caller.config.clone());
    let outcome = Box::pin(dispatch(&session, command)).await;
    session.close().await;
    outcome
}

/// For the history. A caller's file is known by its name alone, as the server holds it only for a moment.
pub(super) fn file_name(path: &std::path::Path) -> String {
    path.file_name().filter(|_| caller().is_some()).unwrap_or(path.as_os_str()).to_string_lossy().into()
}
