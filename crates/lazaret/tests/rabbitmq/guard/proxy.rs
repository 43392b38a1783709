//! A running `lazaret guard`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use lazaret_lab::{Vhost, wait_for, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::cli_for;
use crate::support::Cli;

/// Killed when dropped.
pub(super) struct Proxy {
    pub(super) cli: Cli,
    pub(super) address: String,
    /// The vhost's URL, through the proxy.
    pub(super) url: String,
    metrics: String,
    child: Child,
}

impl Proxy {
    /// Returns once it knows the vhost's queues.
    pub(super) fn start(vhost: &Vhost, options: &str, config: &str) -> Self {
        let proxy = Self::launch(cli_for(vhost).with_config(config), vhost, options);
        proxy.await_metric("management_up", "", 1.0);
        proxy
    }

    pub(super) fn launch(cli: Cli, vhost: &Vhost, options: &str) -> Self {
        let mut child =
            cli.command("", &format!("guard --listen 0 --metrics 0 --json {options} 2>log")).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let started: Value = serde_json::from_str(&line).unwrap();
        let [address, metrics] = ["listening", "metrics"]
            .map(|field| started[field].as_str().unwrap_or_else(|| panic!("{line}")).to_owned());
        let url = vhost.url().replace(&vhost.broker.endpoint.address(), &address);
        Self { cli, address, url, metrics, child }
    }

    pub(super) fn configure(&self, config: impl AsRef<[u8]>) {
        self.cli.write("draft.toml", config);
        std::fs::rename(self.cli.path("draft.toml"), self.cli.path("config.toml")).unwrap();
    }

    pub(super) fn page(&self, path: &str) -> String {
        let (mut socket, mut page) = (TcpStream::connect(&self.metrics).unwrap(), String::new());
        write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        socket.read_to_string(&mut page).unwrap();
        page
    }

    /// The sum of the series whose labels contain `label`.
    pub(super) fn metric(&self, name: &str, label: &str) -> f64 {
        let page = self.page("/metrics");
        let series = page
            .lines()
            .filter(|line| line.starts_with(&format!("lazaret_guard_{name}")) && line.contains(label));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    #[track_caller]
    pub(super) fn await_metric(&self, name: &str, label: &str, value: f64) {
        wait_until(&format!("{name} {label} is {value}"), || self.metric(name, label) == value);
    }

    #[track_caller]
    pub(super) fn await_notice(&self, words: &str) {
        wait_until(&format!("it says {words:?}"), || self.cli.read("log").contains(words));
    }

    pub(super) fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }

    pub(super) fn status(&mut self) -> Option<i32> {
        wait_for("it has ended", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("the guard said:\n{}", self.cli.read("log"));
        }
    }
}
