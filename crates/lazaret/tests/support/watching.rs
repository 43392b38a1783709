//! Runs `watch` or `serve` beside a test, and reads its alerts.

use lazaret_lab::{wait_for, wait_until};
use serde_json::Value;

use super::{Cli, Running, column};

pub(crate) struct Watching<'a> {
    cli: &'a Cli,
    name: String,
    running: Running,
}

impl Cli {
    /// Returns once its standard error has `ready`.
    pub(crate) fn start(&self, line: &str, ready: &str) -> Watching<'_> {
        let name = format!("run-{}", fastrand::u32(..));
        ["out", "err"].iter().for_each(|stream| self.write(&format!("{name}.{stream}"), ""));
        let running = self.spawn(&format!("{line} --json >{name}.out 2>{name}.err"));
        let mut watching = Watching { cli: self, name, running };
        wait_until(&format!("`{line}` says {ready:?}"), || {
            assert!(!watching.running.has_ended(), "{}", watching.notes());
            watching.notes().contains(ready)
        });
        watching
    }

    /// Returns once it has taken its first reading.
    pub(crate) fn watch(&self, options: &str) -> Watching<'_> {
        self.start(&format!("watch {options}"), "Watching")
    }

    /// For a cause that lies in the vault, and so does not depend on when the readings are taken.
    #[track_caller]
    pub(crate) fn diagnosed(&self, queue: &str, cause: &str) -> Value {
        let diagnosis = self.partly(&format!("diagnose {queue} --for 0s"));
        assert!(diagnosis["causes"][0]["cause"] == cause && diagnosis["decided"] == true, "{diagnosis:#}");
        diagnosis
    }

    /// For a cause that lies in the broker's figures, once those show it.
    #[track_caller]
    pub(crate) fn await_diagnosis(&self, line: &str, cause: &str) -> Value {
        wait_for(&format!("{line} is diagnosed as {cause}"), || {
            let diagnosis = self.run(&format!("diagnose {line} --json")).json();
            eprintln!("{} {}", diagnosis["verdict"], diagnosis["readings"]);
            (diagnosis["causes"][0]["cause"] == cause && diagnosis["decided"] == true).then_some(diagnosis)
        })
    }
}

impl Watching<'_> {
    pub(crate) fn notes(&self) -> String {
        self.cli.read(&format!("{}.err", self.name))
    }

    /// Where `serve` listens.
    pub(crate) fn url(&self) -> String {
        self.notes().split_whitespace().find(|word| word.starts_with("http://")).unwrap().into()
    }

    /// The lines so far of one alert on one queue, or with `""` on the broker.
    pub(crate) fn lines(&self, alert: &str, queue: &str) -> Vec<Value> {
        let text = self.cli.read(&format!("{}.out", self.name));
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let all = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        all.filter(|line| line["alert"] == alert && line["queue"].as_str().unwrap_or_default() == queue)
            .collect()
    }

    pub(crate) fn states(&self, alert: &str, queue: &str) -> Value {
        column(&self.lines(alert, queue), "state")
    }

    #[track_caller]
    pub(crate) fn awaits(&self, state: &str, alert: &str, queue: &str) -> Value {
        let what = format!("{alert} on {queue:?} is {state}");
        wait_for(&what, || self.lines(alert, queue).into_iter().find(|line| line["state"] == state))
    }

    pub(crate) fn stop(&mut self) {
        self.running.press_ctrl_c();
        wait_until("it has ended", || self.running.has_ended());
    }
}

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}{}", self.notes(), self.cli.read(&format!("{}.out", self.name)));
        }
    }
}

#[track_caller]
pub(crate) fn assert_has(value: &Value, text: &str) {
    assert!(value.to_string().contains(text), "no {text:?} in {value:#}");
}
