//! One PostgreSQL server on loopback, with TLS and a password.

use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail};
use tempfile::TempDir;

use crate::process::run;
use crate::{Process, certificates, data_folder, free_port, install, wait_until};

pub const POSTGRES_VARIABLE: &str = "LAZARET_TEST_POSTGRES";
const PASSWORD: &str = "s3cret-pw";
/// It refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    server: Option<Process>,
    folder: TempDir,
    programs: PathBuf,
    pub port: u16,
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

impl Postgres {
    /// `settings` are added to its `postgresql.conf`.
    pub fn start(settings: &str) -> Result<Self> {
        let programs = programs()?;
        let folder = data_folder()?;
        let (root, port) = (folder.path().to_owned(), free_port());
        certificates::write(&root)?;
        std::fs::write(root.join("password"), PASSWORD)?;
        std::fs::set_permissions(root.join("server.key"), PermissionsExt::from_mode(0o600))?;
        for path in [root.clone(), root.join("server.key")].iter().filter(|_| is_root()) {
            chown(path, Some(NOBODY), Some(NOBODY))?;
        }
        let mut own = Self { server: None, folder, programs, port };
        run(own.command("initdb").args([
            "-D",
            "data",
            "-U",
            "lab",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
        ]))?;
        let config = format!(
            "listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = ''\ndynamic_shared_memory_type = mmap\n\
             ssl = on\nssl_cert_file = '../server.pem'\nssl_key_file = '../server.key'\n{settings}\n"
        );
        std::fs::write(root.join("data/postgresql.conf"), config)?;
        own.boot().map(|()| own)
    }

    /// Holds `ca.pem`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn command(&self, program: &str) -> Command {
        self.as_owner(self.programs.join(program))
    }

    /// For root it runs as nobody, who is let through root's home to the cache.
    fn as_owner(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(if is_root() { "setpriv" } else { "env" });
        if is_root() {
            command.args([format!("--reuid={NOBODY}"), format!("--regid={NOBODY}")]);
            command.args([
                "--clear-groups",
                "--inh-caps=+dac_read_search",
                "--ambient-caps=+dac_read_search",
                "--securebits=+no_setuid_fixup",
            ]);
        }
        command.arg(program).current_dir(self.folder());
        command
    }

    pub fn boot(&mut self) -> Result<()> {
        let output = self.folder().join("output");
        let mut server = Process::spawn(self.command("postgres").args(["-D", "data"]), &output)?;
        wait_until("PostgreSQL is up", || {
            server.has_ended() || psql(&self.url("postgres"), "SELECT").is_ok()
        });
        if server.has_ended() {
            bail!("PostgreSQL did not start:\n{}", std::fs::read_to_string(output)?);
        }
        self.server = Some(server);
        Ok(())
    }

    /// Every process ends at once, and the next start recovers from the log.
    pub fn crash(&mut self) {
        if self.server.is_some() {
            let _ = run(self.command("pg_ctl").args(["stop", "-D", "data", "-m", "immediate"]));
        }
        self.server = None;
    }

    /// Connections that are made from now on cannot write a file past so many bytes.
    pub fn limit_files(&self, bytes: Option<u64>) {
        let state = std::fs::read_to_string(self.folder().join("data/postmaster.pid")).unwrap();
        self.limit_process(state.lines().next().unwrap(), bytes).unwrap();
    }

    /// The sessions that are open on the database at `url` can write no more. If one fails on the log, the
    /// server restarts, as it does on a full disk.
    pub fn refuse_writes(&self, url: &str) {
        let others =
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
        psql(url, others).unwrap_or_default().lines().for_each(|pid| _ = self.limit_process(pid, Some(0)));
    }

    fn limit_process(&self, pid: &str, bytes: Option<u64>) -> Result<String> {
        let limit = format!("--fsize={}:", bytes.map_or("unlimited".into(), |bytes| bytes.to_string()));
        run(self.as_owner("prlimit").args(["--pid", pid, &limit]))
    }

    fn url(&self, database: &str) -> String {
        format!("postgres://lab:{PASSWORD}@localhost:{}/{database}", self.port)
    }

    /// `url` is one that [`Postgres::database`] gave.
    pub fn sql(&self, url: &str, sql: &str) -> String {
        psql(url, sql).unwrap().trim().into()
    }

    /// Gives the URL of a new, empty one.
    pub fn database(&self) -> String {
        database_beside(&self.url("postgres"))
    }

    /// `url` is one that [`Postgres::database`] gave.
    pub fn drop_database(&self, url: &str) {
        self.sql(
            &self.url("postgres"),
            &format!("DROP DATABASE {} (FORCE)", url.rsplit_once('/').unwrap().1),
        );
    }
}

fn programs() -> Result<PathBuf> {
    Ok(install::conda("postgresql-17", &["postgresql 17.*"])?.join("bin"))
}

fn psql(url: &str, sql: &str) -> Result<String> {
    run(Command::new(programs()?.join("psql")).args(["-XAtq", "-c", sql, url]))
}

fn database_beside(url: &str) -> String {
    let name = format!("lab_{:08x}", fastrand::u32(..));
    psql(url, &format!("CREATE DATABASE {name}")).unwrap();
    format!("{}/{name}", url.rsplit_once('/').unwrap().0)
}

/// A new, empty database on the server that [`POSTGRES_VARIABLE`] names.
pub fn shared_database() -> Option<String> {
    std::env::var(POSTGRES_VARIABLE).ok().map(|url| database_beside(&url))
}
