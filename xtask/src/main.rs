//! The project's own commands.
#![allow(
    clippy::print_stdout,
    clippy::unwrap_used,
    reason = "a tool for developers, whose output is its result"
)]

mod demo;
mod dist;
mod faults;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::thread::JoinHandle;

use anyhow::{Result, ensure};
use clap::Parser;
use lazaret_lab::{
    BROKER_VARIABLE, MANAGEMENT_VARIABLE, Node, POSTGRES_VARIABLE, Postgres, RELEASE_VARIABLE, RELEASES,
    Series,
};
use serde_json::Value;

/// Most tests wait for a broker's statistics, so more of them run at once than there are cores.
const RABBITMQ_THREADS: &str = "11";
const ACTIVEMQ_THREADS: &str = "5";
/// A long simulation without deadlines, which can do with the time in which other tests wait.
const PATIENT_SUITE: &str = "watching";
const BROKERS: [&str; 5] = ["3.13", "4.2", "4.3", "5", "6"];
/// Left out on the older brokers unless one is asked for by name, which keeps a whole run under half an hour.
const SLOWEST_TESTS: [&str; 16] = [
    "rights::",
    "unanswered::",
    "connecting::tls",
    "a_broker_that_is_killed",
    "a_killed_replay_resumes",
    "of_identical_messages",
    "no_queue_is_missed",
    "without_rights_it_prints",
    "far_larger_than_the_brokers_memory",
    "behind_a_long_backlog",
    "through_openwire_alone",
    "that_cannot_be_confirmed",
    "a_canary_misses_neither",
    "beyond_the_guards_memory",
    "whose_time_has_passed",
    "that_jolokia_does_not_show",
];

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

fn suites_without_a_broker() -> Result<BTreeSet<String>> {
    let metadata: Value =
        serde_json::from_slice(&cargo(&["metadata", "--no-deps", "--format-version", "1"]).output()?.stdout)?;
    let targets = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|package| package["targets"].as_array().unwrap());
    let suites =
        targets.filter(|target| target["kind"][0] == "test").map(|target| target["name"].as_str().unwrap());
    Ok(suites
        .filter(|suite| !["rabbitmq", "activemq", "console", PATIENT_SUITE].contains(suite))
        .map(Into::into)
        .collect())
}

/// At the lowest priority, and with its output kept until it ends.
fn succeed_meanwhile(mut command: Command) -> JoinHandle<Result<()>> {
    std::thread::spawn(move || {
        // On Linux this concerns the one thread, and what it starts.
        rustix::process::nice(19)?;
        let Output { status, stdout, stderr } = command.output()?;
        print!("{}{}", String::from_utf8_lossy(&stderr), String::from_utf8_lossy(&stdout));
        ensure!(status.success(), "{command:?} failed");
        Ok(())
    })
}

fn test(only: Option<&str>, filter: Option<&str>) -> Result<()> {
    // Installing mostly waits for downloads, so it goes on beside the build.
    let wanted = Series::ALL.into_iter().filter(|series| only.is_none_or(|only| only == series.name()));
    let wanted: Vec<_> = wanted.filter(|_| std::env::var_os(BROKER_VARIABLE).is_none()).collect();
    let brokers = wanted.clone();
    let installing = std::thread::spawn(|| {
        lazaret_lab::clients::prepare()?;
        brokers.into_iter().try_for_each(|series| series.install().map(drop))
    });
    let built = succeed(&mut cargo(&["test", "--workspace", "--no-run"]));
    built.and(installing.join().unwrap())?;
    let tests = |which: &[&str], threads: &str| {
        let mut tests = cargo(&["test", "--workspace", "--no-fail-fast"]);
        tests.args(which).arg("--").args(filter).args(["--test-threads", threads]);
        tests
    };
    // A suite that fails does not hide how the others go.
    let mut failures = Vec::new();
    let mut run =
        |suite: &mut Command| failures.extend(succeed(suite).err().map(|failure| failure.to_string()));
    // Every command is also run with its vault on PostgreSQL, beside one broker of each kind.
    let postgres = Postgres::start("max_connections = 300")?;
    let on_postgres = |is_wanted: bool| is_wanted.then(|| (POSTGRES_VARIABLE, postgres.database()));
    let mut patient = None;
    if only.is_none() {
        run(&mut tests(&["--lib"], "2"));
        run(&mut tests(&["--doc"], "2"));
        for suite in suites_without_a_broker()? {
            run(&mut tests(&["--test", &suite], "2"));
        }
        run(tests(&["--test", "vault"], "2").envs(on_postgres(true)));
        patient = Some(succeed_meanwhile(tests(&["--test", PATIENT_SUITE], "2")));
    }
    let mut faults = Ok(());
    let skips = |is_newest: bool| {
        let skipped = SLOWEST_TESTS.into_iter().filter(move |_| !is_newest && only.or(filter).is_none());
        skipped.flat_map(|name| ["--skip", name])
    };
    let rabbitmq = || tests(&["--test", "rabbitmq"], RABBITMQ_THREADS);
    let console = || tests(&["--test", "console"], "3");
    if std::env::var_os(BROKER_VARIABLE).is_some() {
        run(&mut rabbitmq());
    } else {
        for series in wanted {
            let node = Node::start(series, "")?;
            println!("\nAgainst RabbitMQ {}", series.name());
            let on_node =
                [(BROKER_VARIABLE, node.url()), (MANAGEMENT_VARIABLE, node.broker.management.clone())];
            run(rabbitmq()
                .args(skips(series == Series::V4_3))
                .envs(on_node.clone())
                .envs(on_postgres(series == Series::V4_2)));
            // The console adds nothing that depends on the version, and its loop needs 4.3.
            if series == Series::V4_3 {
                run(console().envs(on_node));
                if filter.is_none_or(|filter| filter == "faults") {
                    faults = faults::run_briefly(node, &std::env::current_exe()?.with_file_name("lazaret"));
                }
            }
        }
    }
    let mut on_activemq = |release: &str, vault: Option<(&str, String)>| {
        if only.is_none_or(|only| release.starts_with(only)) {
            println!("\nAgainst ActiveMQ {release}");
            let mut suite = tests(&["--test", "activemq"], ACTIVEMQ_THREADS);
            run(suite.args(skips(release == RELEASES[0])).env(RELEASE_VARIABLE, release).envs(vault));
        }
    };
    let [newest, older] = RELEASES;
    on_activemq(older, on_postgres(true));
    std::thread::scope(|scope| {
        // Deleting its hundreds of databases takes a while.
        scope.spawn(move || drop(postgres));
        on_activemq(newest, None);
    });
    let others = [faults].into_iter().chain(patient.map(|suite| suite.join().unwrap()));
    failures.extend(others.filter_map(Result::err).map(|failure| failure.to_string()));
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test { broker, filter } => test(broker.as_deref(), filter.as_deref()),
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
