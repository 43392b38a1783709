//! Real consumers from other ecosystems, whose sources are in `lab/clients`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::install::{cached, conda, pip};
use crate::process::run;

pub const SPRING: &str = "3.2.8";

pub(crate) fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("clients")
}

fn python_packages() -> Result<PathBuf> {
    pip("python-clients", &["celery>=5.5,<6", "dramatiq[rabbitmq]>=1.17,<3", "ruff"])
}

/// Python, able to import the clients and their frameworks.
pub fn python() -> Result<Command> {
    let mut python = Command::new("python3");
    python
        .env("PYTHONPATH", std::env::join_paths([python_packages()?, sources()])?)
        .env("PYTHONDONTWRITEBYTECODE", "1");
    Ok(python)
}

/// The machine's own Java and Maven, or else conda-forge's.
fn java_tool(name: &str) -> Result<Command> {
    let is_installed = || {
        run(Command::new("javac").args(["--release", "17", "-version"]))
            .and_then(|_| run(Command::new("mvn").arg("-v")))
            .is_ok()
    };
    static HAS_JAVA: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    if *HAS_JAVA.get_or_init(is_installed) {
        return Ok(Command::new(name));
    }
    let prefix = conda("java", &["openjdk 17.*", "maven"])?;
    let mut tool = Command::new(prefix.join("bin").join(name));
    tool.env("JAVA_HOME", prefix.join("lib/jvm"));
    Ok(tool)
}

/// Fetches a Maven project's libraries at `release` and compiles it, with every lint denied. Gives the folder.
pub(crate) fn build(project: &str, release: &str) -> Result<PathBuf> {
    let folder = sources().join(project);
    let mut files: Vec<_> = folder.read_dir()?.flatten().map(|entry| entry.path()).collect();
    files.sort();
    let mut content = DefaultHasher::new();
    files.iter().try_for_each(|file| std::fs::read(file).map(|bytes| bytes.hash(&mut content)))?;
    cached(&format!("{project}-{release}-{:08x}", content.finish() as u32), |built| {
        std::fs::copy(folder.join("pom.xml"), built.join("pom.xml"))?;
        run(java_tool("mvn")?.current_dir(built).args([
            "-q",
            "-B",
            "dependency:copy-dependencies",
            "-DoutputDirectory=lib",
            &format!("-Drelease={release}"),
        ]))?;
        let code = files.iter().filter(|file| file.extension().is_some_and(|ending| ending == "java"));
        run(java_tool("javac")?
            .current_dir(built)
            .args(["-Xlint:all,-path,-processing,-classfile", "-Werror", "-cp", "lib/*", "-d", "."])
            .args(code))
        .map(drop)
    })
}

/// Java, with a project's classes on its path. Add the class to run.
pub fn java(project: &str, release: &str) -> Result<Command> {
    let built = build(project, release)?;
    let mut java = java_tool("java")?;
    // A short-lived JVM on two cores starts faster without the optimising compiler.
    java.args([
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-cp",
        &format!("{0}:{0}/lib/*", built.display()),
    ]);
    Ok(java)
}

/// Installs, builds and lints all of them.
pub fn prepare() -> Result<()> {
    let ruff = python_packages()?.join("bin/ruff");
    for check in [&["check"][..], &["format", "--check"]] {
        run(Command::new(&ruff).args(check).arg("--no-cache").arg(sources()))?;
    }
    crate::browser::prepare()?;
    crate::RELEASES.iter().try_for_each(|release| build("activemq", release).map(drop))?;
    crate::monitoring::prepare()?;
    crate::guarded::prepare()?;
    build("spring", SPRING).map(drop)
}
