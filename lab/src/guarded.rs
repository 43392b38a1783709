//! Clients that run through the guard, and the proxy that it is measured against.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::clients::{self, SPRING, sources};
use crate::install::{cached, node_tool, pip};
use crate::process::run;

/// Add pairs of a broker URL and a queue.
pub fn java() -> Result<Command> {
    let mut java = clients::java("guard-java", SPRING)?;
    java.arg("Consumers");
    Ok(java)
}

/// Add a broker URL and a queue.
pub fn pika() -> Result<Command> {
    let mut python = Command::new("python3");
    python.arg(sources().join("guard_pika.py")).env("PYTHONPATH", pip("pika", &["pika>=1.3,<2"])?);
    Ok(python)
}

/// Installs the Node.js client's packages beside a copy of it, and lints it. Gives the folder.
fn node_project() -> Result<PathBuf> {
    let (folder, names) =
        (sources().join("guard-node"), ["consumer.mjs", "eslint.config.mjs", "package.json"]);
    let mut content = DefaultHasher::new();
    names.iter().try_for_each(|name| fs::read(folder.join(name)).map(|bytes| bytes.hash(&mut content)))?;
    cached(&format!("guard-node-{:08x}", content.finish() as u32), |built| {
        names.iter().try_for_each(|name| fs::copy(folder.join(name), built.join(name)).map(drop))?;
        run(node_tool("npm")?.current_dir(built).args([
            "install",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
        ]))?;
        run(node_tool("node")?
            .current_dir(built)
            .args(["node_modules/eslint/bin/eslint.js", "--max-warnings=0"]))
        .map(drop)
    })
}

/// Add a broker URL and a queue.
pub fn amqplib() -> Result<Command> {
    let mut node = node_tool("node")?;
    node.arg(node_project()?.join("consumer.mjs"));
    Ok(node)
}

/// The distribution's HAProxy, unpacked into the cache with the libraries that the machine lacks.
pub fn haproxy() -> Result<Command> {
    let root = cached("haproxy", |folder| {
        let packages = folder.join("packages");
        fs::create_dir_all(packages.join("partial"))?;
        run(Command::new("apt-get")
            .args(["install", "--download-only", "--reinstall", "--no-install-recommends", "-y", "haproxy"])
            .args([
                "-o",
                "Debug::NoLocking=1",
                "-o",
                &format!("Dir::Cache::Archives={}", packages.display()),
            ]))?;
        let files = fs::read_dir(&packages)?.flatten().map(|entry| entry.path());
        let mut files = files.filter(|path| path.extension().is_some_and(|ending| ending == "deb"));
        files.try_for_each(|file| run(Command::new("dpkg-deb").arg("-x").arg(file).arg(folder)).map(drop))
    })?;
    let mut haproxy = Command::new(root.join("usr/sbin/haproxy"));
    haproxy.env("LD_LIBRARY_PATH", root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH)));
    Ok(haproxy)
}

pub(crate) fn prepare() -> Result<()> {
    [java, pika, amqplib].into_iter().try_for_each(|client| client().map(drop))
}
