//! Gives RabbitMQ half of the cores, and this process and its children the rest.

use std::process::Command;

use lazaret_lab::Node;

use crate::measure::{broker_process, cores};

/// All share every core again once it is dropped.
pub(crate) struct Apart<'a>(&'a Node);

fn confine(process: u32, cores: std::ops::Range<usize>) {
    let list = format!("{}-{}", cores.start, cores.end - 1);
    let confined = Command::new("taskset").args(["-acp", &list, &process.to_string()]).output().unwrap();
    assert!(confined.status.success(), "{}", String::from_utf8_lossy(&confined.stderr));
}

impl<'a> Apart<'a> {
    pub(crate) fn new(node: &'a Node) -> Self {
        let own = Self(node);
        own.divide(cores() / 2, cores() / 2);
        own
    }

    /// The broker gets the first `broker` cores, and we those from `first_own` on.
    fn divide(&self, broker: usize, first_own: usize) {
        self.0.control(&["eval", &format!("erlang:system_flag(schedulers_online, {broker}).")]);
        confine(broker_process(self.0), 0..broker);
        confine(std::process::id(), first_own..cores());
    }
}

impl Drop for Apart<'_> {
    fn drop(&mut self) {
        self.divide(cores(), 0);
    }
}
