//! Times Lazaret through its command line, beside a baseline in the same run.

mod activemq;
mod broker;
mod check;
mod console;
mod guard;
mod vault;
mod watch;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lazaret_amqp::Content;
use lazaret_lab::{Node, Series, Vhost, message};
use serde_json::json;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Which parts to run [default: all]
    parts: Vec<Part>,
    /// Letters in each broker measurement; the vault's have a tenth and ten times as many, and `check` a tenth as many queues
    #[arg(long, default_value_t = 100_000)]
    letters: u64,
    /// Each figure is the median of this many runs
    #[arg(long, default_value_t = 3)]
    runs: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Quorum,
    Classic,
    Guard,
    Ramp,
    Vault,
    Postgres,
    Activemq,
    Check,
    Console,
    Alerts,
    Watch,
}

struct Bench {
    binary: PathBuf,
    node: Node,
    runs: usize,
}

struct Measured {
    time: Duration,
    peak_megabytes: f64,
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let bench = Bench {
        binary: crate::build("release")?,
        node: Node::start(Series::V4_3, "")?,
        runs: arguments.runs.max(1),
    };
    let is_wanted = |part| arguments.parts.is_empty() || arguments.parts.contains(&part);
    for (_, kind) in [(Part::Quorum, "quorum"), (Part::Classic, "classic")]
        .into_iter()
        .filter(|(part, _)| is_wanted(*part))
    {
        bench.capture_and_replay(kind, arguments.letters)?;
    }
    if is_wanted(Part::Guard) {
        bench.guard(arguments.letters)?;
    }
    if is_wanted(Part::Ramp) {
        bench.ramp_and_rate(arguments.letters)?;
    }
    if is_wanted(Part::Activemq) {
        bench.activemq(arguments.letters)?;
    }
    if is_wanted(Part::Check) {
        bench.check(arguments.letters as usize / 10)?;
    }
    if is_wanted(Part::Console) {
        bench.console(arguments.letters / 10, arguments.letters * 10)?;
    }
    if is_wanted(Part::Alerts) {
        bench.alert_times()?;
    }
    if is_wanted(Part::Watch) {
        bench.watch_cost()?;
    }
    if is_wanted(Part::Vault) {
        bench.queries(arguments.letters / 10, arguments.letters * 10, None)?;
    }
    if is_wanted(Part::Postgres) {
        let server = lazaret_lab::Postgres::start("")?;
        bench.capture_into_each(arguments.letters, &server)?;
        bench.queries(arguments.letters / 10, arguments.letters * 10, Some(&server))?;
    }
    Ok(())
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64()
}

fn timed(work: impl FnOnce()) -> Duration {
    let started = Instant::now();
    work();
    started.elapsed()
}

/// `status` is a process's file of that name in `/proc`.
fn peak_kilobytes(status: &str) -> Option<f64> {
    status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.trim_end_matches("kB").trim().parse().ok()
}

/// Runs to a successful end. The peak is the kernel's high-water mark, read every 20 ms.
fn measure(command: &mut Command) -> Result<Measured> {
    let (started, is_over) = (Instant::now(), AtomicBool::new(false));
    let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let status = format!("/proc/{}/status", child.id());
    std::thread::scope(|scope| {
        let peak = scope.spawn(|| {
            let mut kilobytes = 0.0;
            while let Some(text) =
                std::fs::read_to_string(&status).ok().filter(|_| !is_over.load(Ordering::Relaxed))
            {
                kilobytes = peak_kilobytes(&text).unwrap_or(kilobytes);
                std::thread::sleep(Duration::from_millis(20));
            }
            kilobytes * 1024.0 / 1e6
        });
        let (output, time) = (child.wait_with_output(), started.elapsed());
        is_over.store(true, Ordering::Relaxed);
        let output = output?;
        ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(Measured { time, peak_megabytes: peak.join().unwrap() })
    })
}

/// An order of about 1 KiB, with optional fields, arrays of any length, and one of five faults.
fn order(number: u64) -> Content {
    let mut random = fastrand::Rng::with_seed(number);
    let mut word = |length| (0..length).map(|_| random.lowercase()).collect::<String>();
    let (name, street, city) = (word(9), word(14), word(7));
    let item = |random: &mut fastrand::Rng| json!({ "sku": format!("sku-{}", random.u32(..90_000)), "quantity": random.u8(1..9), "price": f64::from(random.u16(..)) / 100.0 });
    let mut order = json!({
        "order_id": format!("ord-{number:09}"),
        "customer_id": format!("cus-{}", random.u32(..)),
        "amount": random.u32(..100_000),
        "created_at": format!("2027-01-02T{:02}:{:02}:00Z", random.u8(..24), random.u8(..60)),
        "address": { "name": name, "street": street, "city": city, "zip": random.u32(10_000..99_999) },
        "items": (0..random.u8(1..7)).map(|_| item(&mut random)).collect::<Vec<_>>(),
    });
    for optional in
        ["coupon", "gift_wrap", "referrer"].into_iter().filter(|_| random.bool()).collect::<Vec<_>>()
    {
        order[optional] = "yes".into();
    }
    let fault = random.u8(..5);
    match fault {
        0 => drop(order.as_object_mut().unwrap().shift_remove("customer_id")),
        1 => order["amount"] = "19.99".into(),
        2 => order["address"] = json!(null),
        _ => {}
    }
    let padding = 1010_usize.saturating_sub(order.to_string().len());
    order["remarks"] =
        (0..padding).map(|at| if at % 7 == 6 { ' ' } else { random.lowercase() }).collect::<String>().into();
    let mut body = order.to_string();
    body.truncate(body.len() - if fault == 3 { 20 } else { 0 });
    let properties =
        json!({ "message_id": message_id(number), "headers": { "tenant": format!("t{}", random.u8(..20)) } });
    message("shop", "order.created", body, properties)
}

fn message_id(number: u64) -> String {
    format!("{:032x}", fastrand::Rng::with_seed(!number).u128(..))
}

impl Bench {
    fn lazaret(&self, vhost: Option<&Vhost>, vault: &Path, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments).env("LAZARET_VAULT", vault).env_remove("LAZARET_CONFIG");
        command
            .env("LAZARET_MANAGEMENT", &self.node.broker.management)
            .envs(vhost.map(|vhost| ("LAZARET_BROKER", vhost.url())));
        command
    }

    /// A work queue and its dead-letter queue. That has no limit, so that no figure holds the one-time wait for protection.
    fn shop(&self, kind: &str) -> Vhost {
        let vhost = self.node.broker.vhost();
        vhost.exchange("shop", "topic");
        vhost.queue(
            "orders",
            kind,
            json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders.dlq" }),
        );
        vhost.queue(
            "orders.dlq",
            kind,
            if kind == "quorum" { json!({ "x-delivery-limit": -1 }) } else { json!({}) },
        );
        vhost.bind("shop", "order.#", "orders");
        vhost
    }

    fn new_vault(&self) -> tempfile::TempDir {
        tempfile::tempdir_in(self.node.folder()).unwrap()
    }
}

/// Really dead-letters them, a part at a time.
fn kill(vhost: &Vhost, mut orders: impl Iterator<Item = Content>) {
    let mut dead = 0;
    while let part @ [_, ..] = &orders.by_ref().take(50_000).collect::<Vec<_>>()[..] {
        vhost.publish(part.iter().cloned());
        vhost.reject("orders", part.len() as u64);
        dead += part.len() as u64;
        vhost.await_depth("orders.dlq", dead);
    }
}
