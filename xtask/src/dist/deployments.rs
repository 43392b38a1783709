//! Checks what is under `deploy/` as far as that goes with no container engine, cluster or running systemd.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use lazaret_lab::{Node, Process, block_on, free_port, http, install, wait_until};
use serde_json::Value;

use super::{output, shell};
use crate::root;

const UNIT: &str = "deploy/systemd/lazaret.service";
const MANIFESTS: [&str; 2] = ["deploy/kubernetes/serve.yaml", "deploy/kubernetes/guard-sidecar.yaml"];
/// The oldest in which sidecars are stable.
const KUBERNETES: &str = "1.33";

fn read(file: &str) -> Result<String> {
    Ok(fs::read_to_string(root().join(file))?)
}

/// The rest of each line that starts with `key`.
fn values<'a>(text: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines().filter_map(move |line| line.trim().strip_prefix(key))
}

fn check_unit(prefix: &Path) -> Result<()> {
    let moved = read(UNIT)?.replace("/usr/bin/lazaret", &prefix.join("bin/lazaret").to_string_lossy());
    fs::write(prefix.join("lazaret.service"), moved)?;
    // It only warns of a key that it does not know.
    let said = output(&mut shell(prefix, "systemd-analyze verify --man=no ./lazaret.service 2>&1"))?;
    ensure!(!said.contains("lazaret.service"), "{said}");
    Ok(())
}

fn check_dockerfile() -> Result<()> {
    let parse = "import dockerfile, json; \
        print(json.dumps([step._asdict() for step in dockerfile.parse_file('Dockerfile')]))";
    let parser = install::pip("dockerfile", &["dockerfile>=3.4,<4"])?;
    let parsed =
        output(Command::new("python3").args(["-c", parse]).env("PYTHONPATH", parser).current_dir(root()))?;
    let steps: Vec<Value> = serde_json::from_str(&parsed)?;
    for copy in steps.iter().filter(|step| step["cmd"] == "COPY" && step["flags"][0].is_null()) {
        let (_, sources) = copy["value"].as_array().unwrap().split_last().unwrap();
        ensure!(
            sources.iter().all(|file| root().join(file.as_str().unwrap()).exists()),
            "no file for {copy}"
        );
    }
    let builder = format!("rust:{}-", env!("CARGO_PKG_RUST_VERSION"));
    ensure!(steps[0]["original"].as_str().unwrap().contains(&builder), "the image is not built by {builder}");
    Ok(())
}

/// Runs the Dockerfile's command on the compose file's settings and incident, with only the addresses changed.
fn check_compose(prefix: &Path, compose: &Value, node: &Node) -> Result<()> {
    let (port, text) = (free_port(), |value: &Value| value.as_str().unwrap().to_owned());
    let local = |text: &str| {
        text.replace("amqp://demo:demo@rabbitmq", &node.url())
            .replace("0.0.0.0:9672", &format!("127.0.0.1:{port}"))
    };
    let in_container = |words: Vec<String>| {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(prefix).env("LAZARET_VAULT", "vault.db");
        command.env("PATH", format!("{}/bin:/usr/bin:/bin", prefix.display())).env("LAZARET_BROKER", "");
        command.env("LAZARET_CONFIG", "lazaret.toml").env("LAZARET_MANAGEMENT", &node.broker.management);
        command
    };
    fs::write(prefix.join("lazaret.toml"), local(&text(&compose["configs"]["lazaret"]["content"])))?;
    let incident = &compose["services"]["incident"];
    let words = incident["entrypoint"].as_array().unwrap().iter().map(|word| text(word).replace("$$", "$"));
    let mut stage = in_container(words.collect());
    stage.env("LAZARET_BROKER", local(&text(&incident["environment"]["LAZARET_BROKER"])));
    output(&mut stage)?;
    output(&mut stage).context("a second `docker compose up` would fail")?;

    let image = local(&read("Dockerfile")?);
    let words = values(&image, "ENTRYPOINT ").chain(values(&image, "CMD ")).map(serde_json::from_str);
    let serve = in_container(words.collect::<Result<Vec<Vec<String>>, _>>()?.concat());
    let mut server = Process::spawn(&serve, &prefix.join("log"))?;
    let is_healthy = || {
        let answer = block_on(async { http().get(format!("http://127.0.0.1:{port}/healthz")).send().await });
        answer.is_ok_and(|answer| answer.status().is_success())
    };
    wait_until("the server is up", || server.has_ended() || is_healthy());
    let log = fs::read_to_string(prefix.join("log"))?;
    ensure!(
        !server.has_ended() && log.contains("hour: http://localhost:9672/"),
        "no link signs one in:\n{log}"
    );
    Ok(())
}

/// The binary must know each command line that the unit and the manifests give it.
fn check_command_lines(prefix: &Path) -> Result<()> {
    let (unit, manifests) = (read(UNIT)?, MANIFESTS.map(read).into_iter().collect::<Result<String>>()?);
    let started = values(&unit, "ExecStart=/usr/bin/lazaret ").map(|line| Ok(line.split(' ').collect()));
    for words in started.chain(values(&manifests, "args: ").map(serde_json::from_str::<Vec<&str>>)) {
        output(Command::new(prefix.join("bin/lazaret")).args(words?).arg("--help"))?;
    }
    Ok(())
}

/// `prefix` is the `usr` of the unpacked Debian package.
pub(super) fn check(prefix: &Path, node: &Node) -> Result<()> {
    check_unit(prefix)?;
    let tools = install::conda("deployment-tools", &["docker-compose", "shellcheck"])?.join("bin");
    output(shell(root(), r#""$tools/shellcheck" deploy/debian/p*"#).env("tools", &tools))?;
    println!("The unit passes systemd-analyze, and the package's scripts ShellCheck.");

    check_dockerfile()?;
    let resolve = ["--file", "deploy/compose.yaml", "config", "--format", "json"];
    let compose = output(Command::new(tools.join("docker-compose")).args(resolve).current_dir(root()))?;
    check_compose(prefix, &serde_json::from_str(&compose)?, node)?;
    println!("The Dockerfile and the compose file parse, and their commands bring up the console.");

    let validator = install::pip("kubernetes-validate", &["kubernetes-validate>=1.33"])?;
    let mut validate = Command::new(validator.join("bin/kubernetes-validate"));
    validate.args(["--strict", "--kubernetes-version", KUBERNETES]).args(MANIFESTS);
    println!("{}", output(validate.env("PYTHONPATH", validator).current_dir(root()))?);
    check_command_lines(prefix)?;
    println!("The binary knows every command line of the unit and the manifests.");
    Ok(())
}
