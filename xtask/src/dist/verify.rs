//! Installs each package into a scratch folder, and has it capture and replay on a real broker.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use lazaret_lab::{Node, Series, message};
use serde_json::{Value, json};

use super::{Packages, VERSION, deployments, output, shell};
use crate::{cargo, succeed};

const LETTERS: u64 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum Part {
    Archive,
    Deb,
    /// `cargo install --git`
    Git,
    /// `cargo install` of the packaged crates
    Crates,
    /// The systemd unit, the Dockerfile, the compose file and the Kubernetes manifests
    Deployments,
}

/// In the dev profile and the checkout's target folder, so that the libraries are not built again.
fn cargo_install(packages: &Packages, folder: &Path) -> Command {
    let mut install = cargo(&["install", "--locked", "--debug", "--root", "."]);
    install.arg("--config").arg(crate::root().join(".cargo/config.toml"));
    install.current_dir(folder).env("CARGO_TARGET_DIR", &packages.target);
    install
}

/// From a repository of the work tree as it is, which is what the other packages hold too.
fn install_from_git(packages: &Packages, folder: &Path) -> Result<()> {
    let commit = r#"
        git init --quiet --bare lazaret.git
        export GIT_DIR="$PWD/lazaret.git" GIT_WORK_TREE="$source"
        git add --all
        git -c user.name=lab -c user.email=lab@localhost commit --quiet --no-gpg-sign --message 'The work tree'"#;
    output(&mut shell(folder, commit))?;
    // Cargo would take the checkout's own build for that of the clone, and compile nothing.
    for (name, _) in &packages.crates {
        succeed(&mut cargo(&["clean", "--quiet", "--package", name]))?;
    }
    let url = format!("file://{}/lazaret.git", folder.display());
    succeed(cargo_install(packages, folder).args(["--git", &url, "lazaret"]))
}

/// A patch stands in for the registry, in which the crates would find each other.
fn install_from_crates(packages: &Packages, folder: &Path) -> Result<()> {
    let mut patch = String::from("[patch.crates-io]\n");
    for (name, file) in &packages.crates {
        output(Command::new("tar").arg("-xzf").arg(file).current_dir(folder))?;
        if name != "lazaret" {
            patch += &format!("{name}.path = '{}'\n", folder.join(file.file_stem().unwrap()).display());
        }
    }
    let main = folder.join(format!("lazaret-{VERSION}"));
    fs::create_dir(main.join(".cargo"))?;
    fs::write(main.join(".cargo/config.toml"), patch)?;
    succeed(cargo(&["update", "--quiet", "--workspace", "--offline"]).current_dir(&main))?;
    succeed(cargo_install(packages, folder).arg("--path").arg(main))
}

fn check_manuals(prefix: &Path) -> Result<()> {
    let script = r#"
        zcat share/man/man1/lazaret-capture.1.gz | grep -q follow
        test -s share/man/man1/lazaret.1.gz
        grep -q capture share/zsh/vendor-completions/_lazaret
        grep -q capture share/fish/vendor_completions.d/lazaret.fish
        grep -q '^rustls ' share/doc/lazaret/THIRD-PARTY
        bash -c '. share/bash-completion/completions/lazaret
                 COMP_WORDS=(lazaret capt) COMP_CWORD=1; _lazaret lazaret capt lazaret; echo "${COMPREPLY[@]}"'"#;
    let completed = output(&mut shell(prefix, script))?;
    ensure!(completed == "capture", "bash completes `capt` as {completed:?}");
    Ok(())
}

/// Gives the folder that holds `bin/lazaret`.
fn install(part: Part, packages: &Packages, folder: &Path) -> Result<PathBuf> {
    fs::create_dir(folder)?;
    match part {
        Part::Git => install_from_git(packages, folder).map(|()| folder.into()),
        Part::Crates => install_from_crates(packages, folder).map(|()| folder.into()),
        Part::Archive => {
            output(
                Command::new("tar")
                    .args(["--strip-components=1", "-xzf"])
                    .arg(&packages.archive)
                    .current_dir(folder),
            )?;
            check_manuals(folder).map(|()| folder.into())
        }
        Part::Deb | Part::Deployments => {
            let unpack = r#"dpkg-deb --raw-extract "$deb" .; md5sum --check --quiet DEBIAN/md5sums"#;
            output(shell(folder, unpack).env("deb", &packages.deb))?;
            check_manuals(&folder.join("usr")).map(|()| folder.join("usr"))
        }
    }
}

fn capture_and_replay(prefix: &Path, node: &Node) -> Result<()> {
    let vhost = node.broker.vhost();
    vhost.queue("orders.dlq", "classic", json!({}));
    let route = json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders.dlq" });
    vhost.queue("orders", "quorum", route);
    let bodies: Vec<_> = (0..LETTERS).map(|number| json!({ "order_id": number }).to_string()).collect();
    vhost.publish(bodies.iter().map(|body| message("", "orders", body.as_str(), json!({}))));
    vhost.reject("orders", LETTERS);
    vhost.await_depth("orders.dlq", LETTERS);
    for (line, count) in [(["capture", "orders.dlq"], "captured"), (["replay", "--all"], "replayed")] {
        let mut lazaret = Command::new(prefix.join("bin/lazaret"));
        lazaret.args(line).args(["--yes", "--json"]).current_dir(prefix).env_clear().env("HOME", prefix);
        lazaret.env("LAZARET_BROKER", vhost.url()).env("LAZARET_MANAGEMENT", &node.broker.management);
        let report: Value = serde_json::from_str(&output(&mut lazaret)?)?;
        ensure!(report[count] == LETTERS, "{report}");
    }
    let arrived = vhost.drain("orders").into_iter().map(|delivery| delivery.content.body);
    ensure!(arrived.eq(bodies), "the replay did not bring back what had died");
    Ok(())
}

pub(super) fn run(packages: &Packages, parts: &[Part]) -> Result<()> {
    let (parts, scratch) =
        (if parts.is_empty() { Part::value_variants() } else { parts }, tempfile::tempdir()?);
    let installed = |part: &Part| install(*part, packages, &scratch.path().join(format!("{part:?}")));
    let prefixes = parts.iter().map(installed).collect::<Result<Vec<_>>>()?;
    println!("Starting RabbitMQ 4.3 on loopback.");
    let node = Node::start(Series::V4_3, "")?;
    for (part, prefix) in parts.iter().zip(prefixes) {
        if *part == Part::Deployments {
            deployments::check(&prefix, &node)?;
        } else {
            capture_and_replay(&prefix, &node)?;
            println!("{part:?}: captured and replayed {LETTERS} letters.");
        }
    }
    Ok(())
}
