//! The console and the API: two more faces on the commands.

mod api;
mod gate;
mod incoming;
mod jobs;
mod oidc;
mod pages;
mod problem;
mod settings;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::extract::Request;
use axum::http::{HeaderName, HeaderValue, Method};
use axum::response::{IntoResponse, Response};
use gate::{Guesses, Identity};
use incoming::{Fields, Incoming};
pub use jobs::Jobs;
use lazaret_core::{Error, Result};
use lazaret_vault::Vault;
use problem::Problem;
pub use settings::Settings;
use tokio::sync::Semaphore;

use crate::config::{BrokerEntry, Config};
use crate::ops::access::{self, Role};
use crate::ops::serve::Service;

pub const USUAL_ADDRESS: &str = "127.0.0.1:9672";
const READY_WITHIN: Duration = Duration::from_secs(3);
const MOST_SEARCHES: usize = 2;
const MOST_OTHERS: usize = 32;
const SAFETY_HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub struct Console {
    pub service: Service,
    config: Arc<Config>,
    /// Its search sees masked values only.
    viewers_config: Arc<Config>,
    vault_path: PathBuf,
    /// For credentials and idempotency keys. Each command opens its own.
    vault: Mutex<Vault>,
    brokers: BTreeMap<String, BrokerEntry>,
    url: String,
    /// The hash of `LAZARET_TOKEN`.
    admin_token: Option<String>,
    guesses: Guesses,
    lanes: [Arc<Semaphore>; 3],
    jobs: Jobs,
}

/// Requests wait their turn by what they cost, so that readers leave cores to a capture, and a slow broker blocks no page.
#[derive(Clone, Copy)]
enum Lane {
    Reading,
    Searching,
    Other,
}

impl Lane {
    fn of(reads_vault_only: bool, fields: &Fields) -> Self {
        match ["search", "where", "since", "until"].iter().any(|name| fields.contains_key(*name)) {
            _ if !reads_vault_only => Self::Other,
            true => Self::Searching,
            false => Self::Reading,
        }
    }
}

impl Console {
    /// `address` is where it listens.
    pub fn new(
        service: Service,
        brokers: BTreeMap<String, BrokerEntry>,
        address: &str,
        jobs: Jobs,
    ) -> Result<Arc<Self>> {
        let (config, vault) =
            (service.context.config.clone(), Vault::open(service.context.vault().locator())?);
        let readers = std::thread::available_parallelism().map_or(1, |cores| cores.get() / 2).max(1);
        let token = std::env::var("LAZARET_TOKEN").ok().filter(|token| !token.trim().is_empty());
        Ok(Arc::new(Self {
            service,
            viewers_config: config.for_viewers().into(),
            url: config.console.url(address),
            config,
            vault_path: vault.locator().into(),
            vault: vault.into(),
            brokers,
            admin_token: token.map(|token| access::digest(token.trim())),
            guesses: Guesses::default(),
            lanes: [readers, MOST_SEARCHES, MOST_OTHERS].map(|turns| Semaphore::new(turns).into()),
            jobs,
        }))
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// A sign-in link, unless an admin has another way in.
    pub fn first_link(&self) -> Result<Option<String>> {
        let vault = self.vault();
        let has_token =
            vault.credentials(access::TOKEN)?.iter().any(|token| Role::of(token) == Some(Role::Admin));
        let has_way_in = has_token || self.admin_token.is_some() || self.settings().oidc.is_some();
        (!has_way_in)
            .then(|| {
                access::sign_in_link(&vault, &self.service.context.actor)
                    .map(|path| format!("{}{path}", self.url))
            })
            .transpose()
    }

    /// Whether it should be sent requests. The cause is told to anybody, so it names no address.
    pub async fn readiness(self: &Arc<Self>) -> Result<(), &'static str> {
        let asked = tokio::time::timeout(
            READY_WITHIN,
            self.blocking(Lane::Other, |console| console.vault().jobs(None, 1)),
        );
        let is_written = self.service.views().iter().all(|view| view.vault_failure.is_none());
        match asked.await {
            _ if self.jobs.stop.is_requested() => Err("it is stopping\n"),
            Ok(Ok(Ok(_))) if is_written => Ok(()),
            _ => Err("its vault fails; see the log\n"),
        }
    }

    fn settings(&self) -> &Settings {
        &self.config.console
    }

    fn vault(&self) -> MutexGuard<'_, Vault> {
        self.vault.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Without a name, the only one is meant.
    fn broker_name(&self, name: Option<&str>) -> Option<String> {
        name.map(Into::into)
            .or_else(|| self.brokers.keys().next().filter(|_| self.brokers.len() == 1).cloned())
    }

    /// Never by a URL, which would let a caller aim the server anywhere.
    fn broker(&self, name: Option<&str>) -> Result<BrokerEntry> {
        let found = self.broker_name(name).and_then(|name| self.brokers.get(&name));
        let names = || self.brokers.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        found.cloned().ok_or_else(|| Error::input(format!("say which broker: {}", names())))
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        lane: Lane,
        work: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> Result<T, Problem> {
        let (turn, console) = (self.lanes[lane as usize].clone().acquire_owned().await, self.clone());
        tokio::task::spawn_blocking(move || (work(&console), turn).0).await.map_err(Problem::unavailable)
    }

    async fn identified(self: &Arc<Self>, incoming: Incoming) -> (Result<Identity, Problem>, Arc<Incoming>) {
        let (incoming, console) = (Arc::new(incoming), self.clone());
        let asking = incoming.clone();
        let identity = tokio::task::spawn_blocking(move || console.identify(&asking)).await;
        (identity.map_err(Problem::unavailable).flatten(), incoming)
    }

    /// A proxy in front may or may not have taken the prefix off.
    pub fn inner_path<'p>(&self, path: &'p str) -> &'p str {
        match path.strip_prefix(&self.settings().prefix) {
            Some("") => "/",
            Some(rest) if rest.starts_with('/') => rest,
            _ => path,
        }
    }

    /// `metrics` gives the page for Prometheus.
    pub async fn answer(
        self: Arc<Self>,
        request: Request,
        peer: IpAddr,
        metrics: impl FnOnce() -> Response,
    ) -> Response {
        let path = self.inner_path(request.uri().path()).to_owned();
        let (incoming, body) = Incoming::split(request, peer);
        let changes = ![Method::GET, Method::HEAD].contains(&incoming.head.method);
        let answer = async {
            if !(path == "/metrics" && self.settings().open_metrics) {
                self.check_host(&incoming)?;
                changes.then(|| self.check_site(&incoming)).transpose()?;
            }
            match path.strip_prefix(api::ROOT) {
                Some(rest) => api::answer(self.clone(), rest, incoming, body).await,
                None if path != "/metrics" => Ok(pages::answer(self.clone(), &path, incoming, body).await),
                None if self.settings().open_metrics => Ok(metrics()),
                None => self.identified(incoming).await.0.map(|_| metrics()),
            }
        };
        let mut response = answer.await.into_response();
        for (name, value) in SAFETY_HEADERS {
            response
                .headers_mut()
                .entry(HeaderName::from_static(name))
                .or_insert(HeaderValue::from_static(value));
        }
        response
    }
}
