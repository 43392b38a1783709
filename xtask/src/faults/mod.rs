//! `cargo xtask faults`: Lazaret under faults on real brokers, with every message accounted for.

mod checker;
mod cli;
mod fault;
mod guard;
mod lane;
mod order;
mod power_cut;
mod round;
mod scenes;
mod site;
mod tally;
mod tap;
mod trace;
mod wire;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, RwLock, RwLockReadGuard};
use std::thread::ScopedJoinHandle;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use lane::{Lane, Vault};
use lazaret_lab::{ActiveMq, Node, Postgres, RELEASES};
use site::{Rabbit, Site};
use tally::{Store, Tally};

const SLICE: u32 = 40;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// RabbitMQ 3.13, 4.2 or 4.3, or ActiveMQ 5 or 6
    #[arg(long, value_parser = crate::BROKERS, default_values = ["4.3", "6"])]
    broker: Vec<String>,
    /// Chooses the faults, and where each strikes
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// On each broker, start no more batches once this many faults have hit
    #[arg(long, value_name = "N", default_value_t = 500)]
    faults: usize,
    /// Or after this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 3600)]
    within: u64,
    /// How many of the faults are restarts of the broker
    #[arg(long, value_name = "N", default_value_t = 10)]
    restarts: usize,
    /// ActiveMQ drops a silent client within 24 seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 26, value_parser = clap::value_parser!(u64).range(1..60))]
    longest_stall: u64,
    /// How many batches are under way at once
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = clap::value_parser!(u8).range(1..=50))]
    lanes: u8,
    /// The messages that a capture or replay sets out to move when a fault strikes
    #[arg(long, value_name = "N", default_value_t = SLICE, value_parser = clap::value_parser!(u32).range(1..=20_000))]
    slice: u32,
    /// Leave out the planted harm, the power cuts and the other fixed scenes
    #[arg(long)]
    no_scenes: bool,
    /// The Lazaret to run [default: a debug build]
    #[arg(long, value_name = "FILE", env = "LAZARET_BINARY")]
    binary: Option<PathBuf>,
}

fn outcome(thread: ScopedJoinHandle<'_, Result<()>>) -> Result<()> {
    thread.join().ok().context("the harness could not go on, for the reason above")?
}

/// What the lanes on one broker share.
struct Run<'a> {
    arguments: &'a Arguments,
    binary: &'a Path,
    postgres: &'a Postgres,
    /// Locked for writing while the broker is down or starved, when the harness itself must not use it.
    site: RwLock<Box<dyn Site>>,
    tally: Mutex<Tally>,
    started: Instant,
    lanes: AtomicU32,
    restarts: AtomicUsize,
    has_failed: AtomicBool,
}

impl Run<'_> {
    fn site(&self) -> RwLockReadGuard<'_, Box<dyn Site>> {
        self.site.read().unwrap()
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap()
    }

    fn tell(&self, news: impl std::fmt::Display) {
        println!("{}: {news}", if self.site().is_rabbitmq() { "RabbitMQ" } else { "ActiveMQ" });
    }

    fn next_lane(&self) -> u32 {
        self.lanes.fetch_add(1, Ordering::Relaxed)
    }

    fn note_restart(&self) {
        self.restarts.fetch_add(1, Ordering::Relaxed);
    }

    /// From 0 to 1, and beyond that while the last batches end.
    fn progress(&self) -> f64 {
        let by_time = self.started.elapsed().as_secs_f64() / self.arguments.within as f64;
        by_time.max(self.tally().hits.len() as f64 / self.arguments.faults as f64)
    }

    fn is_restart_due(&self) -> bool {
        let (done, wanted) = (self.restarts.load(Ordering::Relaxed), self.arguments.restarts);
        done < wanted && self.progress() * wanted as f64 >= done as f64 + 0.5
    }

    fn scenes(&self) -> Result<()> {
        scenes::planted_harm(&mut Lane::new(self, Some(Store::Sqlite))?)?;
        power_cut::run(&mut Lane::new(self, Some(Store::Sqlite))?)?;
        if self.site().is_rabbitmq() {
            scenes::synchronous_commits(&mut Lane::new(self, Some(Store::Postgres))?)?;
            scenes::forgotten_acks(&mut Lane::new(self, Some(Store::Sqlite))?)?;
        }
        Ok(())
    }

    fn keep_busy(&self, mut lane: Lane<'_>) -> Result<()> {
        let has_vault = !matches!(lane.vault, Vault::Absent);
        if self.site().is_rabbitmq() {
            // So that both ends give up on a stall of three seconds.
            lane.cli.broker += "?heartbeat=1";
        }
        loop {
            let round = if has_vault { round::run(&mut lane) } else { guard::run(&mut lane) };
            round.inspect_err(|failure| {
                eprintln!("{failure}\n");
                self.has_failed.store(true, Ordering::Relaxed);
            })?;
            if self.progress() >= 1.0 || self.has_failed.load(Ordering::Relaxed) {
                break;
            }
        }
        has_vault.then(|| lane.cli.ask(&["vault", "verify"]));
        Ok(())
    }

    fn faults(&self) -> Result<()> {
        let stores = [Some(Store::Sqlite), Some(Store::Postgres), None];
        let stores = stores.into_iter().filter(|store| store.is_some() || self.site().is_rabbitmq()).cycle();
        let lanes = stores.take(self.arguments.lanes.into()).map(|store| Lane::new(self, store));
        let lanes: Vec<_> = lanes.collect::<Result<_>>()?;
        let failed_lanes = std::thread::scope(|scope| {
            let threads: Vec<_> =
                lanes.into_iter().map(|lane| scope.spawn(|| self.keep_busy(lane))).collect();
            threads.into_iter().filter_map(|thread| outcome(thread).err()).count()
        });
        let (seed, seconds) = (self.arguments.seed, self.started.elapsed().as_secs());
        print!("With seed {seed}, in {seconds} seconds:\n{}", self.tally());
        ensure!(failed_lanes == 0, "{failed_lanes} lanes went wrong under faults, as told above");
        self.tell("Every message is accounted for.");
        Ok(())
    }
}

fn run_on(site: Box<dyn Site>, arguments: &Arguments, binary: &Path) -> Result<()> {
    let postgres = Postgres::start("synchronous_commit = off")?;
    let mut run = Run {
        arguments,
        binary,
        postgres: &postgres,
        site: site.into(),
        tally: Mutex::default(),
        started: Instant::now(),
        lanes: 0.into(),
        restarts: 0.into(),
        has_failed: false.into(),
    };
    if !arguments.no_scenes {
        run.scenes()?;
        run.started = Instant::now();
    }
    run.faults()
}

fn activemq(release: &str) -> Result<Box<dyn Site>> {
    // A browse ends early when the broker's memory is full.
    Ok(Box::new(ActiveMq::start(release, &["-Dmemory=1073741824"], None)?))
}

pub(crate) fn run(arguments: &Arguments) -> Result<()> {
    let binary = arguments.binary.clone().map_or_else(|| crate::build("dev"), Ok)?;
    for broker in &arguments.broker {
        println!("\nOn {broker}");
        let site = match RELEASES.into_iter().find(|release| release.starts_with(broker)) {
            Some(release) => activemq(release)?,
            None => Box::new(Rabbit::on(Node::start(crate::parse_series(broker).unwrap(), "")?)),
        };
        run_on(site, arguments, &binary)?;
    }
    Ok(())
}

/// The fixed scenes and one batch in each kind of lane, on `node` and on ActiveMQ. Both mostly wait, so they run at once.
pub(crate) fn run_briefly(node: Node, binary: &Path) -> Result<()> {
    let with_lanes = |lanes| Arguments {
        broker: Vec::new(),
        seed: 1,
        faults: 1,
        within: 3600,
        // A scene has one.
        restarts: 0,
        longest_stall: 1,
        lanes,
        slice: SLICE,
        no_scenes: false,
        binary: None,
    };
    std::thread::scope(|scope| {
        let on_rabbitmq = scope.spawn(|| run_on(Box::new(Rabbit::on(node)), &with_lanes(3), binary));
        let on_activemq = scope.spawn(|| run_on(activemq(RELEASES[0])?, &with_lanes(2), binary));
        [on_rabbitmq, on_activemq].map(outcome).into_iter().collect()
    })
}
