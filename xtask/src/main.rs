//! The project's own commands.
#![allow(
    clippy::print_stdout,
    clippy::unwrap_used,
    reason = "a tool for developers, whose output is its result"
)]

mod demo;
mod dist;
mod faults;
mod suites;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::Parser;
use lazaret_lab::{BROKER_VARIABLE, MANAGEMENT_VARIABLE, Node, Series};

const BROKERS: [&str; 5] = ["3.13", "4.2", "4.3", "5", "6"];

#[derive(Parser)]
enum Task {
    /// Stage an incident on each kind of broker, and walk through it
    Demo,
    /// Run the tests, against each supported broker
    Test {
        /// Only this broker: RabbitMQ 3.13, 4.2 or 4.3, or ActiveMQ 5 or 6
        #[arg(long, value_parser = BROKERS)]
        broker: Option<String>,
        /// Only tests whose name contains this
        filter: Option<String>,
    },
    /// Time Lazaret beside its baselines
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Build the archive, the Debian package and the crates
    Dist(dist::Arguments),
    /// Run Lazaret under faults, and account for every message
    Faults(faults::Arguments),
    /// Write the generated pages under docs/
    Docs,
    /// Keep a RabbitMQ running until Ctrl-C, and print how to reach it
    Broker {
        #[arg(value_parser = parse_series, default_value = "4.3")]
        series: Series,
    },
}

fn parse_series(text: &str) -> Result<Series, &'static str> {
    Series::ALL.into_iter().find(|series| series.name() == text).ok_or("the lab has 3.13, 4.2 and 4.3")
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn cargo(arguments: &[&str]) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts watch the variables that `cargo run` set for this tool, and would run again.
    let inherited = std::env::vars()
        .map(|(name, _)| name)
        .filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"));
    inherited.for_each(|name| _ = cargo.env_remove(name));
    cargo.current_dir(root()).args(arguments);
    cargo
}

fn succeed(command: &mut Command) -> Result<()> {
    let arguments: Vec<_> =
        command.get_args().map(|argument| argument.to_string_lossy().into_owned()).collect();
    ensure!(command.status()?.success(), "`{}` failed", arguments.join(" "));
    Ok(())
}

/// Gives the path of the binary. `profile` is `dev` or `release`.
fn build(profile: &str) -> Result<PathBuf> {
    succeed(&mut cargo(&["build", "--profile", profile]))?;
    built(profile, "lazaret")
}

fn built(profile: &str, program: &str) -> Result<PathBuf> {
    let target = std::env::current_exe()?.parent().and_then(Path::parent).unwrap().to_owned();
    Ok(target.join(profile.replace("dev", "debug")).join(program))
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test { broker, filter } => suites::run(broker.as_deref(), filter.as_deref()),
        Task::Bench { arguments } => {
            // The baselines are clients too, so they are optimised as Lazaret is.
            succeed(&mut cargo(&["build", "--release", "-p", "lazaret", "-p", "lazaret-bench"]))?;
            succeed(Command::new(built("release", "lazaret-bench")?).args(arguments))
        }
        Task::Dist(arguments) => dist::run(&arguments),
        Task::Faults(arguments) => faults::run(&arguments),
        Task::Docs => {
            succeed(cargo(&["test", "--workspace", "--test", "docs"]).env("LAZARET_WRITE_DOCS", "1"))
        }
        Task::Broker { series } => {
            let node = Node::start(series, "")?;
            let (url, management) = (node.url(), &node.broker.management);
            println!(
                "export LAZARET_BROKER={url} LAZARET_MANAGEMENT={management} {BROKER_VARIABLE}={url} {MANAGEMENT_VARIABLE}={management}"
            );
            loop {
                std::thread::park();
            }
        }
    }
}
