//! One of several users of the broker, with a vault, a wire and queues of its own.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use tempfile::TempDir;

use super::Run;
use super::checker::Violation;
use super::cli::{Cli, Ran};
use super::fault::{Fault, Operation};
use super::order::Order;
use super::site::{Queues, Route};
use super::tally::Store;
use super::wire::Wire;

const ORDERS_PER_LANE: u32 = 10_000_000;

pub(super) enum Vault {
    File(TempDir),
    /// Lazaret reaches the database at `url` through `wire`.
    Server {
        url: String,
        wire: Wire,
    },
    /// The guard has none.
    Absent,
}

pub(super) struct Lane<'a> {
    pub(super) run: &'a Run<'a>,
    pub(super) random: fastrand::Rng,
    pub(super) wire: Wire,
    pub(super) vault: Vault,
    pub(super) cli: Cli,
    next_order: u32,
    /// What the present round has done, to be told if it goes wrong.
    journal: Vec<String>,
}

impl Drop for Lane<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.journal.join("\n"));
        }
    }
}

impl<'a> Lane<'a> {
    pub(super) fn new(run: &'a Run<'a>, store: Option<Store>) -> Result<Self> {
        let (number, site) = (run.next_lane(), run.site());
        let wire = Wire::to(&site.address());
        let (vault, place) = match store {
            Some(Store::Sqlite) => {
                let folder = lazaret_lab::data_folder()?;
                let file = folder.path().join("vault.db").display().to_string();
                (Vault::File(folder), file)
            }
            Some(Store::Postgres) => {
                let (url, port) = (run.postgres.database(), run.postgres.port);
                let wire = Wire::to(&format!("127.0.0.1:{port}"));
                let wired = url.replace(&format!("localhost:{port}"), &wire.address);
                (Vault::Server { url, wire }, wired)
            }
            None => (Vault::Absent, "none".into()),
        };
        let cli = Cli {
            binary: run.binary.into(),
            broker: site.url(&wire.address),
            management: site.management(),
            vault: place,
        };
        // So that the vault exists, however early a fault strikes.
        store.inspect(|_| _ = cli.ask(&["mark", "faults"]));
        let random = fastrand::Rng::with_seed(run.arguments.seed ^ u64::from(number) << 32);
        Ok(Self { run, random, wire, vault, cli, next_order: number * ORDERS_PER_LANE, journal: Vec::new() })
    }

    /// Gives new orders, and names for new queues.
    pub(super) fn begin_round(&mut self, count: u32, is_quorum: bool) -> (Vec<Order>, Queues) {
        let (first, work) = (self.next_order, format!("from-{}-work", self.next_order));
        self.next_order += count;
        self.journal = vec![format!("Queue {work}, quorum: {is_quorum}, vault: {:?}", self.store())];
        let route = if is_quorum { Route::AtLeastOnce } else { Route::AtMostOnce };
        let queues =
            Queues { dead: format!("{work}.dlq"), work, is_quorum, is_dead_quorum: is_quorum, route };
        ((first..first + count).map(Order).collect(), queues)
    }

    fn store(&self) -> Option<Store> {
        match self.vault {
            Vault::File(_) => Some(Store::Sqlite),
            Vault::Server { .. } => Some(Store::Postgres),
            Vault::Absent => None,
        }
    }

    pub(super) fn note(&mut self, words: &[String], ran: &Ran) {
        let brief = |text: &str| lazaret_core::text::shorten(text.trim(), 1500).to_string();
        self.journal.push(format!("{words:?}: {:?}\n{}\n{}", ran.status, brief(&ran.err), brief(&ran.out)));
    }

    pub(super) fn count(&mut self, fault: Fault, operation: Operation, has_hit: bool) {
        self.journal.push(format!("== {} in {}, hit: {has_hit}", fault.name(), operation.name()));
        let mut tally = self.run.tally();
        match has_hit {
            true => tally.hits.push((fault, operation, self.store())),
            false => tally.add("faults that came too late, and are not counted", 1),
        }
    }

    pub(super) fn expect(&self, found: &BTreeSet<Violation>, expected: &[Violation]) -> Result<()> {
        if *found != expected.iter().copied().collect() {
            let first: Vec<_> = found.iter().take(12).collect();
            let journal = self.journal.join("\n");
            bail!("{journal}\nExpected {expected:?}, and found {}: {first:?}", found.len());
        }
        Ok(())
    }
}
