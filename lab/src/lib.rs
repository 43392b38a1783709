//! Starts real brokers and stages incidents, for tests, benchmarks and the demo.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a scenario that cannot be staged must fail its test"
)]

mod activemq;
pub mod browser;
pub mod certificates;
pub mod clients;
mod cluster;
mod consumer;
mod data;
pub mod guarded;
mod incident;
pub mod install;
pub mod monitoring;
mod node;
mod postgres;
mod process;
pub mod relay;
pub mod trouble;
mod vhost;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use activemq::{ActiveMq, RELEASE_VARIABLE, RELEASES};
pub use cluster::Cluster;
pub use consumer::{Answer, Consumer};
pub use data::{DATA_VARIABLE, InMemory, data_folder};
pub use incident::Incident;
pub use node::{Node, Series};
pub use postgres::{POSTGRES_VARIABLE, Postgres, shared_database};
pub use process::{Process, free_port};
pub use vhost::{BROKER_VARIABLE, Broker, MANAGEMENT_VARIABLE, Vhost, message};

/// Generous, since several brokers and tests share two cores. Only a failure waits this long.
const DEADLINE: Duration = Duration::from_secs(90);

/// Lets the lab's callers be plain functions.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> =
        LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());
    RUNTIME.block_on(future)
}

pub fn http() -> &'static reqwest::Client {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        let tls = lazaret_net::TlsFiles::default().client_config(true).unwrap();
        reqwest::Client::builder().tls_backend_preconfigured(tls).pool_max_idle_per_host(0).build().unwrap()
    });
    &CLIENT
}

/// Polls until `probe` gives a value, and panics at the deadline.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < DEADLINE, "gave up waiting until {what}");
        // A costly probe would take the cores from what it waits for.
        let rest = (started.elapsed() / 20).max(asked.elapsed());
        std::thread::sleep(rest.clamp(Duration::from_millis(1), Duration::from_millis(200)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
