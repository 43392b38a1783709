//! The command line against a real ActiveMQ, with a Java application. Each test has a broker of its own,
//! since the dead-letter queue is shared. `cargo xtask test` runs these on each supported release.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod alerts;
mod capture;
mod check;
mod diagnose;
mod replay;
mod rights;
#[path = "../support/mod.rs"]
mod support;

use lazaret_lab::ActiveMq;
use support::Cli;

const DLQ: &str = "ActiveMQ.DLQ";

/// Through OpenWire alone, as with a hosted broker. TLS keeps Lazaret from looking for a Jolokia.
fn bare_cli(broker: &ActiveMq) -> Cli {
    Cli::new().with("LAZARET_BROKER", broker.tls_url())
}

fn cli_for(broker: &ActiveMq) -> Cli {
    Cli::new().with("LAZARET_BROKER", broker.url()).with("LAZARET_MANAGEMENT", &broker.jolokia)
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}
