//! jq expressions, run in a process of their own.
//!
//! jaq has no step budget, and an expression can overflow its stack or take all memory. Only a separate
//! process can be stopped in all those cases without harm to the command that runs it.

pub(crate) mod worker;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use lazaret_core::{Error, Result, json};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const TIME_PER_LETTER: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Mode {
    /// Gives whether any output is true.
    Test,
    /// Gives the one output.
    Transform,
}

pub(crate) struct Jq {
    worker: Child,
    questions: ChildStdin,
    answers: Receiver<String>,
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
        let (questions, output) =
            worker.stdin.take().zip(worker.stdout.take()).ok_or_else(|| failed("no pipes"))?;
        let (sender, answers) = sync_channel(1);
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(|line| line.ok()).try_for_each(|line| sender.send(line))
        });
        let mut jq = Self { worker, questions, answers };
        jq.run(&serde_json::json!([program, mode]))?
            .map_err(|cause| Error::input(format!("the jq expression is not valid: {cause}")))?;
        Ok(jq)
    }

    /// The inner error is the expression's failure on this input; the outer one ends the command.
    pub(crate) fn run(&mut self, input: &Value) -> Result<Result<Value, String>> {
        let mut line = serde_json::to_vec(input).map_err(failed)?;
        line.push(b'\n');
        // If the worker has died, the missing answer says so.
        let _ = self.questions.write_all(&line);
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
