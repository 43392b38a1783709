use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

/// Below the range that the system hands out to clients, which could take a port before a broker has bound it.
/// They go in turn, since a port that has been given out looks free until its server is up.
pub fn free_port() -> u16 {
    static TURN: LazyLock<AtomicU32> = LazyLock::new(|| u32::from(fastrand::u16(..)).into());
    std::iter::repeat_with(|| 20_000 + (TURN.fetch_add(1, Ordering::Relaxed) % 12_000) as u16)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Runs to its end. A failure quotes what it printed.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {name}"))?;
    let [out, err] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    ensure!(output.status.success(), "{name} failed with {}:\n{out}{err}", output.status);
    Ok(out)
}

/// Waits for a line that never comes, and kills its own process group when the pipe closes.
const WATCHDOG: &str = r#"exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&- </dev/null"#;

/// A program and its children, which end when this is dropped or its owner dies.
pub struct Process(Child);

impl Process {
    pub fn spawn(command: &Command, log: &Path) -> Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WATCHDOG, "sh"]).arg(command.get_program()).args(command.get_args());
        shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.get_current_dir().inspect(|folder| _ = shell.current_dir(folder));
        Ok(Self(shell.process_group(0).stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log).spawn()?))
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().is_ok_and(|status| status.is_some())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}
