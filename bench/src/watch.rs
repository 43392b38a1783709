//! How soon `watch` fires, and what it costs.

use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lazaret_lab::relay::{self, Direction};
use lazaret_lab::trouble::Client;
use lazaret_lab::{Answer, Consumer, Vhost, message, wait_until};
use serde_json::json;

use crate::Bench;
use crate::measure::{broker_process, median, peak_megabytes};

const QUEUES: usize = 5000;
const MEASURED_FOR: Duration = Duration::from_secs(65);
const WAYS: [(&str, &[&str]); 2] = [("with Prometheus", &[]), ("by the API alone", &["--prometheus", "off"])];

struct Watcher {
    child: Child,
    output: PathBuf,
    _folder: tempfile::TempDir,
}

impl Watcher {
    fn has_said(&self, text: &str) -> bool {
        std::fs::read_to_string(&self.output).is_ok_and(|said| said.contains(text))
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

/// In user and kernel mode together.
fn cpu_seconds(process: &str) -> Result<f64> {
    const TICKS_A_SECOND: f64 = 100.0;
    let status = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields = status.rsplit(") ").next().unwrap_or_default().split(' ');
    Ok(fields.skip(11).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / TICKS_A_SECOND)
}

impl Bench {
    fn start_watch(&self, vhost: &Vhost, options: &[&str]) -> Result<Watcher> {
        let folder = tempfile::tempdir_in(self.node.folder())?;
        let output = folder.path().join("output");
        let file = std::fs::File::create(&output)?;
        let mut command =
            self.lazaret(Some(vhost), &folder.path().join("vault"), &[&["watch"], options].concat());
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn()?;
        let watcher = Watcher { child, output, _folder: folder };
        wait_until("it is watching", || watcher.has_said("Watching"));
        Ok(watcher)
    }

    /// From the poison's publication to each watcher's line.
    fn time_alert(&self, poison: usize, healthy: u32) -> Result<[Duration; 2]> {
        let vhost = crate::shop::open(&self.node.broker, "quorum");
        let order = |body: &str| message("shop", "order.created", body, json!({}));
        let answer = |content: &lazaret_amqp::Content| {
            if content.body == "poison" { Answer::Requeue } else { Answer::Ack }
        };
        let _clients =
            (Consumer::start(&vhost, "orders", answer), Client::publisher(&vhost, order("fine"), healthy));
        let watchers =
            WAYS.iter().map(|(_, options)| self.start_watch(&vhost, options)).collect::<Result<Vec<_>>>()?;
        // The onset falls anywhere in the broker's five-second cycle.
        std::thread::sleep(Duration::from_millis(fastrand::u64(6000..11_000)));
        ensure!(
            watchers.iter().all(|watcher| !watcher.has_said("firing")),
            "healthy traffic raised an alert"
        );
        let (onset, mut times) = (Instant::now(), [None; 2]);
        vhost.publish(vec![order("poison"); poison]);
        while times.contains(&None) {
            ensure!(onset.elapsed() < Duration::from_secs(60), "no alert fired in a minute");
            for (time, watcher) in times.iter_mut().zip(&watchers) {
                *time = time.or_else(|| watcher.has_said("firing: redelivery-loop").then(|| onset.elapsed()));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        ensure!(vhost.depth("orders.dlq") == 0, "a message was dead-lettered");
        Ok(times.map(Option::unwrap))
    }

    pub(crate) fn alert_times(&self) -> Result<()> {
        println!("\nSeconds from the onset of a nack loop to its alert, over {} runs", self.runs);
        for (name, poison, healthy) in
            [("100 looping messages", 100, 0), ("1 among 1,000 healthy a second", 1, 1000)]
        {
            let runs =
                (0..self.runs).map(|_| self.time_alert(poison, healthy)).collect::<Result<Vec<_>>>()?;
            for (index, (way, _)) in WAYS.iter().enumerate() {
                let times: Vec<_> = runs.iter().map(|run| run[index]).collect();
                let slowest = times.iter().max().unwrap().as_secs_f64();
                println!("  {name}, {way}: median {:.1}, slowest {slowest:.1}", median(times));
            }
        }
        Ok(())
    }

    pub(crate) fn watch_cost(&self) -> Result<()> {
        let (vhost, names) =
            (self.node.broker.vhost(), || (0..QUEUES).map(|number| format!("service.{number}.orders")));
        vhost.exchange("dlx", "fanout");
        vhost.queue("dlq", "classic", json!({}));
        vhost.bind("dlx", "", "dlq");
        names().for_each(|name| vhost.queue(&name, "classic", json!({ "x-dead-letter-exchange": "dlx" })));
        // Each has had traffic and has a consumer, so that each has all its figures.
        let _consumers = Client::consumers(&vhost, names().collect());
        vhost.publish(names().map(|name| message("", &name, "{}", json!({}))));
        let broker = broker_process(&self.node).to_string();
        let requests = Arc::new(AtomicU64::new(0));
        let counted = requests.clone();
        let port = relay::start(
            self.node.broker.management.trim_start_matches("http://"),
            move |direction, piece| {
                counted.fetch_add(
                    u64::from(direction == Direction::ToServer && piece.starts_with(b"GET ")),
                    Ordering::Relaxed,
                );
                true
            },
        );
        let idle_for = Duration::from_secs(10);
        std::thread::sleep(idle_for + idle_for / 2);
        let before = cpu_seconds(&broker)?;
        std::thread::sleep(idle_for);
        let idle = (cpu_seconds(&broker)? - before) / idle_for.as_secs_f64();
        println!("\nWatching {QUEUES} queues, each with a consumer, for {} s", MEASURED_FOR.as_secs());
        let management = format!("http://127.0.0.1:{port}");
        for (way, options) in WAYS {
            let (started, before) = (Instant::now(), cpu_seconds(&broker)?);
            let watcher = self.start_watch(&vhost, &[options, &["--management", &management]].concat())?;
            std::thread::sleep(MEASURED_FOR.saturating_sub(started.elapsed()));
            let own = watcher.child.id().to_string();
            let answering = cpu_seconds(&broker)? - before - idle * started.elapsed().as_secs_f64();
            ensure!(
                watcher.has_said("Watching 5,001 queues") && !watcher.has_said("cannot be read"),
                "it did not see them all"
            );
            println!(
                "  {way}: {:.0} MB, {:.2} s of CPU against the broker's {answering:.2} s above idle, {} requests to the API",
                peak_megabytes(watcher.child.id()).unwrap(),
                cpu_seconds(&own)?,
                requests.swap(0, Ordering::Relaxed)
            );
        }
        Ok(())
    }
}
