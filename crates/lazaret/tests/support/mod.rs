//! Runs the real binary, with a vault of its own.
#![allow(dead_code, reason = "each test binary uses a part of it")]

pub(crate) mod watching;

use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use lazaret_lab::{relay, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) struct Cli {
    folder: TempDir,
    environment: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap_or(-1), out, err }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "\n{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(
            self.out.contains(text) || self.err.contains(text),
            "no {text:?} in\n{}{}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub(crate) fn never_says(self, text: &str) -> Self {
        assert!(
            !self.out.contains(text) && !self.err.contains(text),
            "{text:?} in\n{}{}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out)
            .unwrap_or_else(|_| panic!("not one JSON object:\n{}{}", self.out, self.err))
    }
}

impl Cli {
    /// Its vault is on the run's PostgreSQL, if there is one.
    pub(crate) fn new() -> Self {
        let vault = lazaret_lab::shared_database().unwrap_or_else(|| "vault.db".into());
        Self {
            folder: lazaret_lab::data_folder().unwrap(),
            environment: vec![("LAZARET_VAULT", vault), ("TZ", "UTC".into())],
        }
    }

    /// For a test that looks at the vault's file.
    pub(crate) fn on_file(self) -> Self {
        self.with("LAZARET_VAULT", "vault.db")
    }

    pub(crate) fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.environment.push((name, value.into()));
        self
    }

    pub(crate) fn with_config(self, text: &str) -> Self {
        self.write("config.toml", text);
        self.with("LAZARET_CONFIG", "config.toml")
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// `line` is read by the shell, after the binary's name; `prelude` runs before.
    pub(crate) fn command(&self, prelude: &str, line: &str) -> Command {
        // With a PATH of its own, a bare name would make each run fork this large process.
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("{prelude} exec \"$0\" {line}"), env!("CARGO_BIN_EXE_lazaret")]);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .envs(self.environment.clone())
            .current_dir(self.folder.path());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Ran {
        self.command("", line).output().unwrap().into()
    }

    pub(crate) fn spawn(&self, line: &str) -> Running {
        Running(Some(self.command("", line).spawn().unwrap()))
    }

    /// With nobody to read its output, `watch` ends after its first reading.
    pub(crate) fn watch_once(&self, options: &str) -> Ran {
        let mut watch = self.command("", &format!("watch {options}")).spawn().unwrap();
        drop(watch.stdout.take());
        watch.wait_with_output().unwrap().into()
    }

    /// Runs a command through a relay to `broker`, and kills it once a random number of bytes has passed,
    /// again and again. Bytes, unlike time, land the kills in the midst of the work on any machine.
    pub(crate) fn kill_often(
        &self,
        broker: &str,
        line: impl Fn(u16) -> String,
        most_bytes: usize,
        is_done: &dyn Fn() -> bool,
    ) {
        let mut kills = 0;
        while kills < 20 && !is_done() {
            // Early enough that the first five cannot miss.
            let most = if kills < 5 { most_bytes / 4 } else { most_bytes };
            let (left, (reached, is_reached)) =
                (AtomicIsize::new(fastrand::isize(2000..most as isize)), mpsc::channel());
            let port = relay::start(broker, move |_, piece| {
                let before = left.fetch_sub(piece.len() as isize, Ordering::Relaxed);
                let _ = (before < piece.len() as isize).then(|| reached.send(()));
                // Nothing more passes, or it could finish before the kill.
                piece.truncate(if before < 0 { 0 } else { piece.len() });
                true
            });
            let mut running = self.spawn(&format!("{} --yes", line(port)));
            wait_until("it is time to kill", || {
                is_reached.recv_timeout(Duration::from_millis(50)).is_ok() || running.has_ended()
            });
            match running.has_ended() {
                true => {
                    let ran = running.wait();
                    assert!(ran.status <= 1, "it failed by itself: {}", ran.err);
                }
                false => kills += 1,
            }
        }
        assert!(kills >= 5, "only {kills} kills hit");
    }

    /// Answers yes, and expects success.
    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> Value {
        self.run(&format!("{line} --json --yes")).exits(0).json()
    }

    /// Answers yes, and expects it to be done only in part.
    #[track_caller]
    pub(crate) fn partly(&self, line: &str) -> Value {
        self.run(&format!("{line} --json --yes")).exits(1).json()
    }

    #[track_caller]
    pub(crate) fn list(&self, selection: &str) -> Vec<Value> {
        self.run(&format!("list --json {selection}"))
            .exits(0)
            .out
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    #[track_caller]
    pub(crate) fn classes(&self, selection: &str) -> Vec<Value> {
        self.ok(&format!("classes {selection}"))["classes"].as_array().unwrap().clone()
    }

    /// The `loss` and `loop` findings of `check`, each as `rule queue`, in order. The exit status must agree.
    #[track_caller]
    pub(crate) fn hazards(&self, options: &str) -> Vec<String> {
        let ran = self.run(&format!("check {options} --json"));
        let findings = ran.json()["findings"].take();
        let serious = findings
            .as_array()
            .unwrap_or_else(|| panic!("{ran:?}"))
            .iter()
            .filter(|finding| finding["severity"] != "advice");
        let mut found: Vec<_> = serious
            .map(|finding| ["rule", "queue"].map(|field| finding[field].as_str().unwrap()).join(" "))
            .collect();
        found.sort();
        ran.exits(i32::from(!found.is_empty()));
        found
    }

    /// The findings of one rule.
    #[track_caller]
    pub(crate) fn findings(&self, options: &str, rule: &str) -> Vec<Value> {
        let findings = self.run(&format!("check {options} --json")).json()["findings"].take();
        findings.as_array().unwrap().iter().filter(|finding| finding["rule"] == rule).cloned().collect()
    }

    /// Applies the patch that `check FILE --fix` prints.
    #[track_caller]
    pub(crate) fn patch(&self, options: &str) {
        self.run(&format!("check {options} --fix > fixes.patch")).exits(1);
        let mut git = Command::new("git");
        Ran::from(
            git.args(["apply", "-p0", "fixes.patch"]).current_dir(self.folder.path()).output().unwrap(),
        )
        .exits(0);
    }

    /// One term of the reconciliation, which must add up. 0 while there is no vault.
    #[track_caller]
    pub(crate) fn count(&self, term: &str) -> u64 {
        let ran = self.run("vault --json");
        if ran.err.contains("there is no vault") { 0 } else { ran.exits(0).json()[term].as_u64().unwrap() }
    }
}

/// Killed when dropped.
pub(crate) struct Running(Option<Child>);

impl Running {
    pub(crate) fn has_ended(&mut self) -> bool {
        self.0.as_mut().unwrap().try_wait().unwrap().is_some()
    }

    pub(crate) fn wait(mut self) -> Ran {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.0.as_ref().unwrap()), signal).unwrap();
    }

    pub(crate) fn press_ctrl_c(&self) {
        self.signal(Signal::INT);
    }

    pub(crate) fn interrupt(self) -> Ran {
        self.press_ctrl_c();
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = (child.kill(), child.wait());
        }
    }
}

/// One field of each object.
pub(crate) fn column(objects: &[Value], field: &str) -> Value {
    objects.iter().map(|object| object[field].clone()).collect()
}
