//! The conditions under which capture and replay are timed. Each case differs from the first in what its name says.

use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::Store;
use crate::letters::{Kind, LONG_TRACE, Letters};
use crate::measure::{Cost, cores, measure};
use crate::served::Served;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Network {
    Loopback,
    Tls,
    Delayed,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) letters: Letters,
    /// RabbitMQ's type of queue.
    pub(crate) queues: &'static str,
    pub(crate) network: Network,
    pub(crate) store: Store,
    /// Through `serve`, and not the command line.
    pub(crate) by_api: bool,
    /// The broker has half of the cores and its clients the rest, as if on two machines.
    pub(crate) is_apart: bool,
}

pub(crate) fn cases(count: u64) -> Vec<Case> {
    let orders = Letters::orders(count);
    let plain = Case {
        name: "1 KiB",
        letters: orders,
        queues: "quorum",
        network: Network::Loopback,
        store: Store::SQLite,
        by_api: false,
        is_apart: false,
    };
    let of = |name, letters| Case { name, letters, ..plain };
    // Large bodies come to about twice the bytes of the first case.
    let sized =
        |bytes: usize| Letters { bytes, count: (count * 2048 / bytes as u64).clamp(2, count), ..orders };
    let (traced, many) = (Kind::Traced { classes: 5, frames: LONG_TRACE }, Letters::in_many_classes(count));
    vec![
        plain,
        Case { name: "classic queues", queues: "classic", ..plain },
        Case { name: "cores apart", is_apart: true, ..plain },
        of("100 letters", Letters::orders(100)),
        of("100 B", sized(100)),
        of("64 KiB", sized(64 << 10)),
        of("8 MiB", sized(8 << 20)),
        of("binary", Letters { kind: Kind::Binary, ..orders }),
        of("traces of 8 KiB", Letters { kind: traced, count: count / 4, ..orders }),
        of("many classes", many),
        Case { name: "TLS", network: Network::Tls, ..plain },
        Case { name: "20 ms away", network: Network::Delayed, ..plain },
        Case { name: "API", by_api: true, ..plain },
        Case { name: "PostgreSQL", store: Store::PostgreSQL, ..plain },
        Case { store: Store::PostgreSQL, ..of("PostgreSQL, many classes", many) },
    ]
}

impl Case {
    /// Captures all of `queue`, and replays it. `lazaret` makes a command that has its broker and its vault.
    pub(crate) fn capture_and_replay(
        &self,
        queue: &str,
        lazaret: impl Fn(&[&str]) -> Command,
        between: impl FnOnce(),
    ) -> Result<[Cost; 2]> {
        let served = self.by_api.then(|| Served::start(&lazaret)).transpose()?;
        let run = |arguments: &[&str], path, body| match &served {
            Some(served) => Ok(served.run_job(path, body)),
            None => measure(&mut lazaret(arguments)),
        };
        let capture = run(&["capture", queue, "--yes"], "captures", json!({ "queue": queue }))?;
        between();
        Ok([capture, run(crate::shop::REPLAY, "replays", json!({ "all": true }))?])
    }

    fn rate(&self, cost: Cost) -> f64 {
        self.letters.count as f64 / cost.seconds
    }

    /// Lazaret's rate, and how it stands to the broker's own way of moving messages and to a bare client.
    fn compare(&self, own: Cost, moved: Cost, bare: Cost) -> String {
        let (times, share) = (moved.seconds / own.seconds, 100.0 * bare.seconds / own.seconds);
        format!("{:.0} | {times:.2} | {share:.0}%", self.rate(own))
    }

    /// Where the CPU went.
    fn print_profile(&self, names: [&str; 5], costs: [Cost; 5]) {
        println!("| {} | A second | Client, µs a message | All else, µs | Cores busy |", self.name);
        for (name, cost) in names.into_iter().zip(costs) {
            let [own, rest] =
                [cost.own_cpu, cost.all_cpu - cost.own_cpu].map(|cpu| cpu * 1e6 / self.letters.count as f64);
            let busy = 100.0 * cost.all_cpu / cost.seconds / cores() as f64;
            println!("| {name} | {:.0} | {own:.1} | {rest:.1} | {busy:.0}% |", self.rate(cost));
        }
    }
}

/// `time` gives the costs of `names`: the broker's own move, a bare consumer, capture, a bare sender, and replay.
pub(crate) fn report(
    broker: &str,
    names: [&str; 5],
    cases: impl Iterator<Item = Case>,
    time: impl Fn(&Case) -> Result<[Cost; 5]>,
) -> Result<()> {
    let ([own, consumer, _, sender, _], mut timed) = (names, Vec::new());
    println!(
        "\n| {broker} | Letters | Capture | × {own} | Of a {consumer} | Replay | × {own} | Of a {sender} | MB |"
    );
    for case in cases {
        let costs @ [moved, consumer, capture, sender, replay] = time(&case)?;
        let [captured, replayed] =
            [case.compare(capture, moved, consumer), case.compare(replay, moved, sender)];
        let megabytes = capture.megabytes.max(replay.megabytes);
        println!("| {} | {} | {captured} | {replayed} | {megabytes:.0} |", case.name, case.letters.count);
        timed.push((case, costs));
    }
    timed.into_iter().for_each(|(case, costs)| case.print_profile(names, costs));
    Ok(())
}
