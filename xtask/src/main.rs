//! The project's own commands.
#![allow(
    clippy::print_stdout,
    clippy::unwrap_used,
    reason = "a tool for developers, whose output is its result"
)]

mod bench;
mod demo;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::Parser;
use lazaret_lab::{BROKER_VARIABLE, MANAGEMENT_VARIABLE, Node, Series};

/// Most tests wait for a broker's statistics, so more of them run at once than there are cores.
const TEST_THREADS: &str = "8";

#[derive(Parser)]
enum Task {
    /// Stage an incident on a real RabbitMQ, and walk through it
    Demo,
    /// Run every test, against each supported RabbitMQ
    Test {
        /// Only this RabbitMQ: 3.13, 4.2 or 4.3
        #[arg(long, value_parser = parse_series)]
        rabbitmq: Option<Series>,
        /// Only tests whose name contains this
        filter: Option<String>,
    },
    /// Time Lazaret beside its baselines
    Bench(bench::Arguments),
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
    let target = std::env::current_exe()?.parent().and_then(Path::parent).unwrap().to_owned();
    Ok(target.join(profile.replace("dev", "debug")).join("lazaret"))
}

fn test(only: Option<Series>, filter: Option<&str>) -> Result<()> {
    succeed(&mut cargo(&["test", "--workspace", "--no-run"]))?;
    lazaret_lab::clients::prepare()?;
    let tests = |which: &[&str]| {
        let mut tests = cargo(&["test", "--workspace", "--no-fail-fast"]);
        tests.args(which).arg("--").args(filter).args(["--test-threads", TEST_THREADS]);
        tests
    };
    if std::env::var_os(BROKER_VARIABLE).is_some() {
        return succeed(&mut tests(&[]));
    }
    for (round, series) in
        Series::ALL.into_iter().filter(|series| only.is_none_or(|only| only == *series)).enumerate()
    {
        let node = Node::start(series, "")?;
        println!("\nAgainst RabbitMQ {}", series.name());
        let mut tests = tests(if round == 0 { &[] } else { &["--test", "rabbitmq"] });
        succeed(tests.env(BROKER_VARIABLE, node.url()).env(MANAGEMENT_VARIABLE, &node.broker.management))?;
    }
    Ok(())
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test { rabbitmq, filter } => test(rabbitmq, filter.as_deref()),
        Task::Bench(arguments) => bench::run(&arguments),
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
