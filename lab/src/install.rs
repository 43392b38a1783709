//! Installs what the lab needs into a cache, from conda-forge, PyPI and the distribution's own mirror.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use etcetera::BaseStrategy;

use crate::process::run;

/// It ends without Python's own shutdown, in which rattler's threads can crash the process.
const CONDA_INSTALL: &str = "import asyncio, os, rattler, sys; \
    found = asyncio.run(rattler.solve(['conda-forge'], sys.argv[2:], virtual_packages=rattler.VirtualPackage.detect())); \
    asyncio.run(rattler.install(found, sys.argv[1], show_progress=False)); os._exit(0)";

pub fn cache() -> PathBuf {
    let usual = || etcetera::choose_base_strategy().expect("a home folder").cache_dir().join("lazaret-lab");
    std::env::var_os("LAZARET_LAB_CACHE").map_or_else(usual, PathBuf::from)
}

/// The folder `name` in the cache, which `fill` fills unless an earlier run has finished doing so.
pub(crate) fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    fs::create_dir_all(cache())?;
    let lock = File::create(cache().join(format!("{name}.lock")))?;
    lock.lock()?;
    let (folder, done) = (cache().join(name), cache().join(name).join(".installed"));
    if !done.exists() {
        eprintln!("Installing {name} into {}", cache().display());
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder)?;
        fill(&folder).with_context(|| format!("cannot install {name}"))?;
        File::create(done)?;
    }
    Ok(folder)
}

/// pip, Chromium and strace are installed outside the cache, and only where `probe` shows them to be missing.
pub(crate) fn ensure_system(probe: &mut Command, packages: &str) -> Result<()> {
    if run(probe).is_ok() {
        return Ok(());
    }
    eprintln!("Installing {packages} with apt");
    let script = format!(
        "apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends {packages} >/dev/null"
    );
    let words = ["sudo", "sh", "-c", &script];
    let words = &words[usize::from(rustix::process::geteuid().is_root())..];
    let installed = Command::new(words[0]).args(&words[1..]).status().is_ok_and(|status| status.success());
    ensure!(installed, "the lab needs {packages}; install that and run this again");
    Ok(())
}

pub fn strace() -> Result<Command> {
    ensure_system(Command::new("strace").arg("-V"), "strace").map(|()| Command::new("strace"))
}

/// Node.js and its tools: the machine's own, or else conda-forge's.
pub(crate) fn node_tool(program: impl AsRef<OsStr>) -> Result<Command> {
    static HAS_NODE: LazyLock<bool> = LazyLock::new(|| {
        run(Command::new("sh")
            .args(["-c", "npm -v && node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)'"]))
        .is_ok()
    });
    let mut tool = Command::new(program);
    if !*HAS_NODE {
        let own = conda("node", &["nodejs 22.*"])?.join("bin");
        tool.env("PATH", format!("{}:{}", own.display(), std::env::var("PATH").unwrap_or_default()));
    }
    Ok(tool)
}

/// Gives a folder for `NODE_PATH`.
pub(crate) fn npm(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let install = |folder: &Path| {
        run(node_tool("npm")?
            .args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"])
            .arg(folder)
            .args(packages))
        .map(drop)
    };
    Ok(cached(name, install)?.join("node_modules"))
}

/// Gives a folder for `PYTHONPATH`.
pub fn pip(name: &str, packages: &[&str]) -> Result<PathBuf> {
    cached(name, |folder| {
        ensure_system(
            Command::new("python3").args(["-m", "pip", "--version"]),
            "python3-pip ca-certificates",
        )?;
        run(Command::new("python3")
            .args(["-m", "pip", "install", "--quiet", "--target"])
            .arg(folder)
            .args(packages))
        .map(drop)
    })
}

/// Gives the prefix.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    cached(name, |folder| {
        let rattler = pip("rattler", &["py-rattler>=0.30,<0.31"])?;
        let mut python = Command::new("python3");
        python.args(["-c", CONDA_INSTALL]).arg(folder).args(packages).env("PYTHONPATH", rattler);
        run(python.env("RATTLER_CACHE_DIR", cache().join("conda-packages"))).map(drop)
    })
}

/// The development suite of this machine's distribution, on the mirror that it already uses.
fn development_source() -> Result<String> {
    if let Ok(source) = std::env::var("LAZARET_LAB_APT_SOURCE") {
        return Ok(source);
    }
    let targets = run(Command::new("apt-get").args([
        "indextargets",
        "--no-release-info",
        "--format",
        "$(REPO_URI) $(RELEASE)",
    ]))?;
    let system = fs::read_to_string("/etc/os-release")?;
    let field = |name: &str| {
        system.lines().find_map(|line| line.strip_prefix(name)).map(|value| value.trim_matches('"'))
    };
    let (codename, distribution, suite) = match field("UBUNTU_CODENAME=") {
        Some(codename) => (codename, "ubuntu", "devel"),
        None => (field("VERSION_CODENAME=").unwrap_or("sid"), "debian", "unstable"),
    };
    let mirrors = targets
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter(|(_, release)| [codename, "stable", "testing", "unstable"].contains(release));
    let (mirror, _) = mirrors
        .min_by_key(|(mirror, _)| !mirror.contains(distribution))
        .context("apt has no mirror of this distribution; set LAZARET_LAB_APT_SOURCE")?;
    Ok(format!(
        "deb [signed-by=/usr/share/keyrings/{distribution}-archive-keyring.gpg] {mirror} {suite} main"
    ))
}

/// Unpacks one package of the development suite. The machine's own apt state is neither read nor changed.
pub(crate) fn development_package(name: &str, package: &str) -> Result<PathBuf> {
    cached(name, |folder| {
        let apt = tempfile::tempdir_in(cache())?;
        fs::write(apt.path().join("sources.list"), development_source()?)?;
        for part in ["lists/partial", "archives/partial", "none"] {
            fs::create_dir_all(apt.path().join(part))?;
        }
        let root = apt.path().display();
        let options = [
            format!("Dir::Etc::SourceList={root}/sources.list"),
            format!("Dir::Etc::SourceParts={root}/none"),
            format!("Dir::State::Lists={root}/lists"),
            format!("Dir::Cache={root}"),
            "Dir::State::Status=/dev/null".into(),
            "Acquire::Languages=none".into(),
            "APT::Update::Error-Mode=any".into(),
        ];
        for action in [&["update"][..], &["download", package]] {
            run(Command::new("apt-get")
                .current_dir(apt.path())
                .args(options.iter().flat_map(|option| ["-o", option]))
                .args(action))?;
        }
        let is_package = |path: &PathBuf| path.extension().is_some_and(|ending| ending == "deb");
        let file = fs::read_dir(apt.path())?
            .flatten()
            .map(|entry| entry.path())
            .find(is_package)
            .context("apt downloaded nothing")?;
        run(Command::new("dpkg-deb").arg("-x").arg(file).arg(folder)).map(drop)
    })
}
