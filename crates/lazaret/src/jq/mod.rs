//! jq expressions, run in a process of their own.
//!
//! jaq has no step budget, and an expression can overflow its stack or take all memory. Only a separate
//! process can be stopped in all those cases without harm to the command that runs it.

mod reach;
pub(crate) mod worker;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use lazaret_core::{Error, Result, json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ops::document::field_names;

const TIME_PER_LETTER: Duration = Duration::from_secs(5);
/// Inputs go to the worker in batches of about so many bytes.
const BATCH_BYTES: usize = 64 << 10;

/// What the expression gave for one input, or why it failed on it.
pub(crate) type Answer = Result<Value, String>;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Mode {
    /// Of a whole letter. Gives whether any output is true.
    Test,
    /// Gives the one output.
    Transform,
}

pub(crate) struct Jq {
    worker: Child,
    /// A thread writes them, so that a worker which has stopped reading cannot hold us up.
    questions: Sender<Vec<u8>>,
    answers: Receiver<String>,
    /// The only fields of an input that the expression can see, where that is known.
    fields: Option<BTreeSet<String>>,
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("cannot run the jq expression: {cause}"))
}

impl Jq {
    pub(crate) fn start(program: &str, mode: Mode) -> Result<Self> {
        let mut worker = Command::new(std::env::current_exe().map_err(failed)?)
            .arg(worker::COMMAND)
            .env_clear()
            .envs(std::env::var_os("TZ").map(|zone| ("TZ", zone)))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .map_err(failed)?;
        let (mut input, output) =
            worker.stdin.take().zip(worker.stdout.take()).ok_or_else(|| failed("no pipes"))?;
        let (sender, answers) = channel();
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(|line| line.ok()).try_for_each(|line| sender.send(line))
        });
        let (questions, unwritten) = channel::<Vec<u8>>();
        std::thread::spawn(move || unwritten.iter().try_for_each(|lines| input.write_all(&lines)));
        let _ = questions.send(format!("{}\n", serde_json::json!([program, mode])).into());
        let mut jq = Self { worker, questions, answers, fields: None };
        let fields =
            jq.answer()?.map_err(|cause| Error::input(format!("the jq expression is not valid: {cause}")))?;
        jq.fields = serde_json::from_value(fields).map_err(failed)?;
        // To jq a missing field is null, which is less than any number, so `.amount < 5` would select every letter.
        let known = field_names();
        let unknown = jq.fields.iter().flatten().find(|field| !known.contains(field)).cloned();
        match (mode, unknown) {
            (Mode::Test, Some(field)) => Err(Error::input(format!(
                "--where sees no field {field:?} in a letter; a field of the body starts with .body, as in .body.amount. It sees {}",
                known.join(", ")
            ))),
            _ => Ok(jq),
        }
    }

    pub(crate) fn may_see(&self, field: &str) -> bool {
        self.fields.as_ref().is_none_or(|fields| fields.contains(field))
    }

    /// Gives `take` each item with its input and its answer. The worker has one batch while the next is made.
    pub(crate) fn run_each<T>(
        &self,
        mut inputs: impl Iterator<Item = (T, Value)>,
        mut take: impl FnMut(T, Value, Answer),
    ) -> Result<()> {
        let mut asked = Vec::new();
        loop {
            let (mut batch, mut lines) = (Vec::new(), Vec::new());
            while lines.len() < BATCH_BYTES
                && let Some((item, input)) = inputs.next()
            {
                serde_json::to_writer(&mut lines, &input).map_err(failed)?;
                lines.push(b'\n');
                batch.push((item, input));
            }
            // If the worker has died, the missing answer says so.
            let _ = self.questions.send(lines);
            for (item, input) in std::mem::replace(&mut asked, batch) {
                take(item, input, self.answer()?);
            }
            if asked.is_empty() {
                return Ok(());
            }
        }
    }

    fn answer(&self) -> Result<Answer> {
        let problem = match self.answers.recv_timeout(TIME_PER_LETTER) {
            Ok(answer) => {
                return Ok(match answer.strip_prefix(worker::FAILURE) {
                    Some(cause) => Err(cause.into()),
                    None => json::parse(answer.as_bytes())
                        .map_err(|_| "its result is not JSON, or is nested too deep".into()),
                });
            }
            Err(RecvTimeoutError::Timeout) => {
                format!("ran for {} seconds on one letter", TIME_PER_LETTER.as_secs())
            }
            Err(RecvTimeoutError::Disconnected) => "ran out of memory or stack".into(),
        };
        Err(Error::input(format!(
            "the jq expression {problem} and was stopped; look for a loop or a recursion without end"
        )))
    }
}

impl Drop for Jq {
    fn drop(&mut self) {
        let _ = self.worker.kill();
        let _ = self.worker.wait();
    }
}
