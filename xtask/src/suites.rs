//! `cargo xtask test`: which suite runs against which broker and vault.

use std::collections::BTreeSet;
use std::process::{Command, Output};
use std::thread::JoinHandle;

use anyhow::{Result, ensure};
use lazaret_lab::{
    BROKER_VARIABLE, DATA_VARIABLE, InMemory, MANAGEMENT_VARIABLE, Node, POSTGRES_VARIABLE, Postgres,
    RELEASE_VARIABLE, RELEASES, Series,
};
use serde_json::Value;

use crate::{cargo, faults, succeed};

/// Most tests wait for a broker's statistics, so more of them run at once than there are cores.
const RABBITMQ_THREADS: &str = "11";
const ACTIVEMQ_THREADS: &str = "5";
/// A long simulation without deadlines, which can do with the time in which other tests wait.
const PATIENT_SUITE: &str = "watching";
/// What the older brokers run, unless one is asked for by name: the tests of what differs between versions, and
/// one way through each command. That keeps a whole run under half an hour.
const ON_OLDER_RABBITMQ: &[&str] = &[
    "probe::",
    "peek::the_budget",
    "peek::a_plain_look",
    "peek::a_work_queue",
    "protect::a_limit_pinned",
    "protect::protection_is",
    "check::harms::",
    "check::a_nack_loop",
    "check::settings_without_effect",
    "capture::one_message",
    "capture::capture_restore",
    "crashes::letters_whose_acks",
    "bytes::an_x_death",
    "replay::only_the_origin",
    "replay::an_edit",
    "replay::the_fourth",
    "canary::ordered",
    "jobs::",
    "guard::both::proxy::",
    "guard::both::library::poison",
    "guard::both::library::a_message_over",
    "guard::both::a_handler_that_outlasts",
    "guard::library::a_shutdown_does_not",
    "guard::settling::it_sets",
    "alerts::a_nack_loop",
    "diagnose::loops",
    "queues::the_limit",
];
const ON_OLDER_ACTIVEMQ: &[&str] = &[
    "capture::five_causes",
    "capture::a_peek",
    "capture::the_odd_corners",
    "check::a_live_broker",
    "replay::java_reads_back",
    "replay::the_canary_stops",
];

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

pub(crate) fn run(only: Option<&str>, filter: Option<&str>) -> Result<()> {
    // No test cuts the power, and a disk whose syncs are slow would double the time.
    if std::env::var_os(DATA_VARIABLE).is_none()
        && let Some(memory) = InMemory::new()
    {
        let mut again = Command::new(std::env::current_exe()?);
        return succeed(again.args(std::env::args_os().skip(1)).env(DATA_VARIABLE, memory.folder.path()));
    }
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
    // The vault is on PostgreSQL beside one broker of each kind.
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
    let chosen = |is_newest: bool, names: &'static [&'static str]| {
        if is_newest || only.or(filter).is_some() { &[] } else { names }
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
                .args(chosen(series == Series::V4_3, ON_OLDER_RABBITMQ))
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
            run(suite
                .args(chosen(release == RELEASES[0], ON_OLDER_ACTIVEMQ))
                .env(RELEASE_VARIABLE, release)
                .envs(vault));
        }
    };
    let [newest, older] = RELEASES;
    on_activemq(older, on_postgres(true));
    on_activemq(newest, None);
    let others = [faults].into_iter().chain(patient.map(|suite| suite.join().unwrap()));
    failures.extend(others.filter_map(Result::err).map(|failure| failure.to_string()));
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
