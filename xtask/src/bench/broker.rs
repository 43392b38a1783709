//! Capture and replay, beside a shovel, a bare consumer and a bare publisher.

use std::time::Duration;

use anyhow::{Result, ensure};
use lazaret_lab::{Answer, Consumer, wait_until};
use serde_json::{Value, json};

use super::{Bench, kill, measure, median, order, timed};

const SETTLE_SECONDS: f64 = 10.0;
const RATE: f64 = 2000.0;

impl Bench {
    pub(super) fn capture_and_replay(&self, kind: &str, letters: u64) -> Result<()> {
        let orders: Vec<_> = (0..letters).map(order).collect();
        let mut times: [Vec<Duration>; 5] = Default::default();
        // Each measurement gets fresh queues, and they take turns so that drift hits all alike.
        let staged = || {
            let vhost = self.shop(kind);
            kill(&vhost, orders.iter().cloned());
            vhost
        };
        for _ in 0..self.runs {
            let vhost = staged();
            times[0].push(timed(|| vhost.discard("orders.dlq", letters)));
            times[3].push(timed(|| vhost.publish(orders.iter().cloned())));
            drop(vhost);

            let vhost = staged();
            let uri = format!("amqp:///{}", vhost.name);
            let shovel = json!({ "src-uri": uri, "src-queue": "orders.dlq", "dest-uri": uri, "dest-queue": "orders", "ack-mode": "on-confirm" });
            times[1].push(timed(|| {
                vhost.broker.api(
                    "PUT",
                    &["parameters", "shovel", &vhost.name, "move"],
                    json!({ "value": shovel }),
                );
                wait_until("the shovel is done", || vhost.depth("orders") == letters);
            }));
            vhost.broker.api("DELETE", &["parameters", "shovel", &vhost.name, "move"], Value::Null);
            drop(vhost);

            let (vhost, folder) = (staged(), self.new_vault());
            let lazaret =
                |arguments| measure(&mut self.lazaret(Some(&vhost), &folder.path().join("vault"), arguments));
            times[2].push(lazaret(&["capture", "orders.dlq", "--yes"])?.time);
            times[4].push(lazaret(&["replay", "--all", "--yes"])?.time);
            ensure!(
                (vhost.depth("orders"), vhost.depth("orders.dlq")) == (letters, 0),
                "not all letters were moved"
            );
        }
        let [consumer, shovel, capture, publisher, replay] =
            times.map(|times| letters as f64 / median(times));
        println!("\n{letters} letters, {kind} queues, messages a second");
        println!("  bare consumer {consumer:.0}, shovel {shovel:.0}, bare publisher {publisher:.0}");
        println!(
            "  capture {capture:.0}: {:.2} times the shovel, {:.0}% of the bare consumer",
            capture / shovel,
            100.0 * capture / consumer
        );
        println!(
            "  replay {replay:.0}: {:.2} times the shovel, {:.0}% of the bare publisher",
            replay / shovel,
            100.0 * replay / publisher
        );
        Ok(())
    }

    pub(super) fn ramp_and_rate(&self, letters: u64) -> Result<()> {
        let replay = |letters: u64, options: &[&str]| -> Result<f64> {
            let (vhost, folder) = (self.shop("quorum"), self.new_vault());
            kill(&vhost, (0..letters).map(order));
            let lazaret = |arguments: &[&str]| {
                measure(&mut self.lazaret(Some(&vhost), &folder.path().join("vault"), arguments))
            };
            lazaret(&["capture", "orders.dlq", "--yes"])?;
            let consumer = Consumer::start(&vhost, "orders", |_| Answer::Ack);
            let time = lazaret(&[&["replay", "--all", "--yes"], options].concat())?.time;
            wait_until("all are processed", || consumer.count() as u64 == letters);
            Ok(time.as_secs_f64())
        };
        let (plain, ramped) = (replay(letters, &["--no-canary"])?, replay(letters, &[])?);
        println!("\n{letters} letters to a fast consumer");
        println!(
            "  --no-canary {plain:.1} s, default ramp {ramped:.1} s: {:.1} settle times more",
            (ramped - plain) / SETTLE_SECONDS
        );
        let paced = (RATE * 10.0).min(letters as f64)
            / replay(letters.min(RATE as u64 * 10), &["--no-canary", "--rate", &RATE.to_string()])?;
        println!("  --rate {RATE}: {paced:.0} a second, off by {:.1}%", 100.0 * (paced / RATE - 1.0));
        Ok(())
    }
}
