//! Connections to one PostgreSQL database, which all of a process's vaults share.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use futures_lite::future::block_on;
use lazaret_net::{TlsFiles, percent_decode, split_login};
use tokio::runtime::Runtime;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::locks::Keeper;
use crate::{Error, Result};

/// After this long in silence, a process loses its locks and its open transaction.
pub(super) const SILENCE: Duration = Duration::from_secs(15);
const OLDEST_VERSION: i32 = 140_000;
const MOST_IDLE: usize = 4;

pub(super) struct Link {
    pub(super) client: Client,
    pub(super) statements: HashMap<String, Statement>,
    pub(super) syncs: bool,
}

pub(super) struct Server {
    config: Config,
    tls: MakeRustlsConnect,
    /// Without the password.
    pub(super) name: String,
    idle: Mutex<Vec<Link>>,
    pub(super) keeper: Mutex<Option<Arc<Keeper>>>,
}

pub(super) fn unpoisoned<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The vault's callers block, some within a runtime and some outside any. So the sockets have one of their own.
pub(super) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build());
    RUNTIME.as_ref().map_err(|cause| Error::Database(cause.to_string()))
}

/// Waits for an answer, whatever runtime the caller is in.
pub(super) fn wait<F: Future>(answer: F) -> F::Output {
    block_on(tokio::task::unconstrained(answer))
}

/// The driver ends the login at the first @, and would show the rest of such a password as the host.
fn escape_login(url: &str) -> Result<String> {
    let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
    let (login, rest) = split_login(
        rest,
        &["ssl", "user=", "password=", "host=", "dbname=", "application_name=", "options="],
    );
    if login.and_then(|login| login.split_once('@')).is_some_and(|(_, rest)| rest.contains('/')) {
        return Err(Error::BadUrl("it is unclear which @ ends the login, so write the others as %40".into()));
    }
    let login = login.map(|login| login.replace('@', "%40").replace('?', "%3F") + "@");
    Ok(format!("{scheme}://{}{}", login.unwrap_or_default(), rest.replace('@', "%40")))
}

/// Takes out libpq's TLS options, of which the driver knows only some.
fn split_tls(url: &str) -> Result<(String, TlsFiles, Option<SslMode>)> {
    let (base, options) = url.split_once('?').unwrap_or((url, ""));
    let (mut files, mut mode, mut others) = (TlsFiles::default(), None, Vec::new());
    for option in options.split('&').filter(|option| !option.is_empty()) {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let file = || {
            percent_decode(value)
                .map(|path| Some(path.into()))
                .map_err(|cause| Error::BadUrl(cause.to_string()))
        };
        match (name, value) {
            ("sslmode", "disable") => mode = Some(SslMode::Disable),
            ("sslmode", "allow" | "prefer") => mode = Some(SslMode::Prefer),
            ("sslmode", "require" | "verify-ca" | "verify-full") => mode = Some(SslMode::Require),
            ("sslrootcert", "system") => {}
            ("sslrootcert", _) => files.ca = file()?,
            ("sslcert", _) => files.certificate = file()?,
            ("sslkey", _) => files.key = file()?,
            _ => others.push(option),
        }
    }
    let mode = mode.or((files.ca.is_some() || files.certificate.is_some()).then_some(SslMode::Require));
    Ok((format!("{base}?{}", others.join("&")), files, mode))
}

impl Server {
    pub(super) fn at(url: &str) -> Result<Arc<Self>> {
        static KNOWN: LazyLock<Mutex<HashMap<String, Arc<Server>>>> = LazyLock::new(Mutex::default);
        let mut known = unpoisoned(&KNOWN);
        if let Some(server) = known.get(url) {
            return Ok(server.clone());
        }
        let server = Arc::new(Self::new(url)?);
        known.insert(url.into(), server.clone());
        Ok(server)
    }

    fn new(url: &str) -> Result<Self> {
        let (url, files, mode) = split_tls(&escape_login(url)?)?;
        let mut config: Config =
            url.parse().map_err(|cause| Error::BadUrl(crate::error::cause_of(&cause)))?;
        let hosts = config
            .get_hosts()
            .iter()
            .filter_map(|host| if let Host::Tcp(name) = host { Some(name.clone()) } else { None });
        let hosts: Vec<_> = hosts.collect();
        let is_local = hosts.iter().all(|host| {
            host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        });
        let mode = mode.unwrap_or(if is_local { SslMode::Disable } else { SslMode::Require });
        if config.get_password().is_none()
            && let Ok(password) = std::env::var("PGPASSWORD")
        {
            config.password(password);
        }
        if hosts.len() > 1 {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        config.ssl_mode(mode).application_name("lazaret").connect_timeout(SILENCE / 3);
        config.tcp_user_timeout(SILENCE).keepalives_idle(SILENCE / 3).keepalives_interval(SILENCE / 3);
        let tls = files
            .client_config(mode != SslMode::Disable)
            .map_err(|cause| Error::BadUrl(cause.to_string()))?;
        let port = config.get_ports().first().unwrap_or(&5432);
        let name = format!(
            "postgres://{}:{port}/{}",
            hosts.join(","),
            config.get_dbname().or(config.get_user()).unwrap_or_default()
        );
        Ok(Self {
            config,
            tls: MakeRustlsConnect::new(tls),
            name,
            idle: Mutex::default(),
            keeper: Mutex::default(),
        })
    }

    pub(super) fn connect(&self) -> Result<Link> {
        let (config, tls) = (self.config.clone(), self.tls.clone());
        let connected =
            runtime()?.spawn(async move { tokio::time::timeout(SILENCE, config.connect(tls)).await });
        let unreachable = |cause| Error::Unreachable { place: self.name.clone(), cause };
        let connected = wait(connected)
            .ok()
            .and_then(|timely| timely.ok())
            .ok_or_else(|| unreachable("it gave no answer".into()))?;
        let (client, connection) = connected.map_err(|cause| unreachable(crate::error::cause_of(&cause)))?;
        runtime()?.spawn(connection);
        // Every query is meant for an index, and statistics lag behind a table that a capture is filling.
        let settings = format!(
            "SET search_path = lazaret; SET jit = off; SET enable_seqscan = off; SET enable_bitmapscan = off; \
             SET client_min_messages = error; SET tcp_user_timeout = {}",
            SILENCE.as_millis()
        );
        let facts = "SELECT current_setting('server_version_num')::int, current_setting('fsync')::bool,
                     CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', false) END";
        let (set, facts) = wait(futures_lite::future::zip(
            client.batch_execute(&settings),
            client.query_typed_one(facts, &[]),
        ));
        let facts = facts?;
        if facts.try_get::<_, i32>(0)? < OLDEST_VERSION {
            return Err(unreachable("Lazaret needs PostgreSQL 14 or later".into()));
        }
        set?;
        Ok(Link { client, statements: HashMap::default(), syncs: facts.try_get(1)? })
    }

    pub(super) fn borrow(&self) -> Result<Link> {
        let idle = std::iter::from_fn(|| unpoisoned(&self.idle).pop()).find(|link| !link.client.is_closed());
        idle.map_or_else(|| self.connect(), Ok)
    }

    pub(super) fn take_back(&self, link: Link) {
        let mut idle = unpoisoned(&self.idle);
        if idle.len() < MOST_IDLE {
            idle.push(link);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_may_hold_the_signs_that_divide_a_url() {
        for url in
            ["postgres://al:P/s@s?0@localhost/shop", "postgres://localhost/shop?user=al&password=P/s@s?0"]
        {
            let server = Server::new(url).unwrap();
            assert_eq!(server.name, "postgres://localhost:5432/shop");
            assert_eq!(server.config.get_password(), Some(&b"P/s@s?0"[..]));
        }
        assert!(matches!(Server::new("postgres://al:pw@localhost/shop@eu"), Err(Error::BadUrl(_))));
    }
}
