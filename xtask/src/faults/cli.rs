//! Runs the real binary, and reads its vault as a user can.

use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use lazaret_core::{Message, jms};
use lazaret_lab::wait_for;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::checker::Letter;
use super::order::Form;

const UNAVAILABLE: i32 = 4;

#[derive(Clone)]
pub(super) struct Cli {
    pub(super) binary: PathBuf,
    pub(super) broker: String,
    pub(super) management: String,
    pub(super) vault: String,
}

pub(super) struct Ran {
    /// `None` if it was killed.
    pub(super) status: Option<i32>,
    pub(super) out: String,
    pub(super) err: String,
}

impl Ran {
    /// Null if it gave none.
    pub(super) fn report(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_default()
    }
}

/// Killed when dropped.
pub(super) struct Running {
    child: Child,
    has_spoken: Arc<AtomicBool>,
    readers: Vec<JoinHandle<String>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Running {
    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(super) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// A command's first words are its plan.
    pub(super) fn has_spoken(&self) -> bool {
        self.has_spoken.load(Ordering::Relaxed)
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        if !self.has_ended() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub(super) fn kill(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }

    /// Its output is given once.
    pub(super) fn wait(&mut self) -> Ran {
        let status = wait_for("Lazaret ends", || self.child.try_wait().unwrap()).code();
        let [err, out] = [(); 2].map(|()| self.readers.pop().unwrap().join().unwrap());
        Ran { status, out, err }
    }
}

fn bytes_of(field: &Value) -> Bytes {
    match field["base64"].as_str() {
        Some(encoded) => BASE64_STANDARD.decode(encoded).unwrap().into(),
        None => field.as_str().unwrap_or_default().to_owned().into(),
    }
}

fn letter_in(line: &str) -> Letter {
    let record: Value = serde_json::from_str(line).unwrap();
    let form = |version: &Value| {
        let [properties, body, envelope] =
            [&version["properties"], &version["body"], &record["openwire"]].map(bytes_of);
        let message = Message { properties, body, envelope, ..Message::default() };
        match message.is_jms() {
            true => Form::of_openwire(&jms::to_wire(&message, message.view().headers()).unwrap()),
            false => Form::of_amqp(&message.properties, message.body),
        }
    };
    let revision = (record["revision"].as_u64().unwrap() as usize).checked_sub(1);
    Letter {
        uid: record["uid"].as_str().unwrap().into(),
        state: serde_json::from_value(record["state"].clone()).unwrap(),
        twin: record["twin"].as_str().map(Into::into),
        delivered: form(&record),
        current: form(revision.map_or(&record, |index| &record["revisions"][index])),
    }
}

impl Cli {
    pub(super) fn on_file(&self, vault: &Path) -> Self {
        Self { vault: vault.display().to_string(), ..self.clone() }
    }

    /// `launcher` runs the binary that is named after it.
    pub(super) fn spawn_by(&self, mut launcher: Command, words: &[impl AsRef<OsStr>]) -> Running {
        launcher.arg(&self.binary).args(words).args(["--json", "--yes"]).env_remove("LAZARET_CONFIG");
        launcher.env("LAZARET_BROKER", &self.broker).env("LAZARET_MANAGEMENT", &self.management);
        launcher.env("LAZARET_VAULT", &self.vault);
        let mut child =
            launcher.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let has_spoken = Arc::<AtomicBool>::default();
        let pipes: [Box<dyn Read + Send>; 2] =
            [Box::new(child.stdout.take().unwrap()), Box::new(child.stderr.take().unwrap())];
        let readers = pipes.map(|mut pipe| {
            let (has_spoken, mut bytes) = (has_spoken.clone(), Vec::new());
            std::thread::spawn(move || {
                pipe.by_ref().take(1).read_to_end(&mut bytes).unwrap();
                has_spoken.store(true, Ordering::Relaxed);
                pipe.read_to_end(&mut bytes).unwrap();
                String::from_utf8_lossy(&bytes).into_owned()
            })
        });
        Running { child, has_spoken, readers: readers.into() }
    }

    pub(super) fn spawn(&self, words: &[impl AsRef<OsStr>]) -> Running {
        // So that a write past the limit on files fails, as on a full disk, and does not end the process.
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"trap '' XFSZ; exec "$@""#, "sh"]);
        self.spawn_by(shell, words)
    }

    /// For a command that must succeed, though PostgreSQL may be recovering from another lane's fault.
    pub(super) fn ask(&self, words: &[&str]) -> Ran {
        let ran = wait_for("the vault answers", || {
            Some(self.spawn(words).wait()).filter(|ran| ran.status != Some(UNAVAILABLE))
        });
        assert_eq!(ran.status, Some(0), "{words:?}: {}{}", ran.out, ran.err);
        ran
    }

    /// Those that were captured from `queue`.
    pub(super) fn letters(&self, queue: &str) -> Vec<Letter> {
        self.ask(&["export", "--queue", queue]).out.lines().map(letter_in).collect()
    }
}
