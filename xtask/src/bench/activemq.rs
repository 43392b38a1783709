//! Capture and replay on ActiveMQ, beside the broker's own move.

use std::time::Duration;

use anyhow::{Result, ensure};
use lazaret_lab::{ActiveMq, RELEASES};
use serde_json::json;

use super::{Bench, measure, median, order, timed};

const DLQ: &str = "ActiveMQ.DLQ";
/// The stock journal size, room enough that memory is no limit, and the JVM's full compiler.
const OPTIONS: [&str; 4] = ["-Djournal=33554432", "-Dmemory=700000000", "-Xmx1g", "-XX:TieredStopAtLevel=4"];

impl Bench {
    pub(super) fn activemq(&self, letters: u64) -> Result<()> {
        let body = String::from_utf8_lossy(&order(4).body).replace("ord-", "ord-#");
        let (mut times, mut peak): ([Vec<Duration>; 4], f64) = Default::default();
        for _ in 0..self.runs {
            // What an earlier run had left in the broker's memory would slow its own move the most.
            let broker = ActiveMq::start(RELEASES[0], &OPTIONS, None)?;
            let (origin, aside, folder) = ("orders", "aside", self.new_vault());
            broker.send_and_fail(origin, letters, &body);
            let lazaret = |arguments| {
                let mut command = self.lazaret(None, &folder.path().join("vault"), arguments);
                measure(
                    command.env("LAZARET_BROKER", broker.url()).env("LAZARET_MANAGEMENT", &broker.jolokia),
                )
            };
            let capture = lazaret(&["capture", DLQ, "--yes"])?;
            times[3].push(timed(|| broker.flood("bare", letters, &body)));
            ensure!(broker.depth("bare") == letters, "the bare producer fell short");
            broker.ask_jolokia("bare", json!({ "type": "exec", "operation": "purge()" }));
            let replay = lazaret(&["replay", "--all", "--yes"])?;
            ensure!((broker.depth(DLQ), broker.depth(origin)) == (0, letters), "not all letters were moved");
            peak = peak.max(capture.peak_megabytes).max(replay.peak_megabytes);
            times[1].push(capture.time);
            times[2].push(replay.time);

            broker.java(&["roll-back", origin, &letters.to_string(), "0"]);
            broker.await_depth(DLQ, letters);
            let request = json!({ "type": "exec", "operation": "moveMatchingMessagesTo(java.lang.String,java.lang.String)", "arguments": ["", aside] });
            times[0].push(timed(|| drop(broker.ask_jolokia(DLQ, request))));
            ensure!(broker.depth(aside) == letters, "the broker moved {} of {letters}", broker.depth(aside));
        }
        let [own, capture, replay, bare] = times.map(|times| letters as f64 / median(times));
        println!("\n{letters} letters, ActiveMQ {}, messages a second", RELEASES[0]);
        println!(
            "  the broker's move {own:.0}; capture {capture:.0}, {:.2} times; replay {replay:.0}, {:.2} times; at most {peak:.0} MB",
            capture / own,
            replay / own
        );
        println!("  bare producer {bare:.0}; replay is {:.0}% of it", 100.0 * replay / bare);
        Ok(())
    }
}
