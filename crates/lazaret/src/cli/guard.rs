//! `guard`.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use lazaret_core::{Error, Result};
use lazaret_proxy::{Options, Proxy};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::Status;
use super::session::Session;
use super::terminal::{say, tell, warn};
use crate::config::Config;
use crate::time::parse_duration;

const LOOK_AT_CONFIG_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub(super) struct GuardArgs {
    /// Where applications connect: HOST:PORT, or a port on 127.0.0.1
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// The limit of a queue that has none of its own or from the config file [default: 20]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// The pause after a first failure; it doubles five times [default: 500ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_backoff)]
    backoff: Option<Duration>,
    /// Serve /metrics and /healthz here
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// How long SIGTERM waits for consumers to finish what they hold
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "25s")]
    drain: Duration,
    /// Take TLS connections, with this PEM certificate
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key [default: in its file]
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Take only clients with a certificate from these authorities
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
}

fn parse_backoff(text: &str) -> Result<Duration> {
    if text.trim() == "0" { Ok(Duration::ZERO) } else { parse_duration(text) }
}

fn given(value: Option<&str>) -> Option<&str> {
    value.filter(|value| !value.trim().is_empty())
}

/// Tells when a file has changed and then stayed the same, so that a half-written one is not read.
struct Watched<'a> {
    path: &'a Path,
    seen: Option<(SystemTime, u64)>,
    is_unread: bool,
}

impl Watched<'_> {
    fn is_due(&mut self) -> bool {
        let now = self.path.metadata().ok().and_then(|file| Some((file.modified().ok()?, file.len())));
        let has_changed = std::mem::replace(&mut self.seen, now) != now;
        std::mem::replace(&mut self.is_unread, has_changed) && !has_changed
    }
}

fn reload(proxy: &Proxy, path: &Path) {
    match Config::load(Some(path)) {
        Ok(config) => proxy.configure(config.guard),
        Err(error) => warn(format!("{error}; the settings from before stay in force")),
    }
}

pub(super) async fn guard(session: &Session, args: GuardArgs) -> Result<Status> {
    let broker = session.config.broker(given(session.global.broker.as_deref()))?;
    let options = Options {
        broker: broker.url,
        management: given(session.global.management.as_deref()).map(Into::into).or(broker.management),
        listen: args.listen,
        metrics: args.metrics,
        tls: lazaret_proxy::TlsFiles {
            ca: args.tls_client_ca,
            certificate: args.tls_cert,
            key: args.tls_key,
        },
        limit: args.limit,
        backoff: args.backoff,
    };
    let plan = format!(
        "Take connections on {}, and dead-letter or park messages that keep failing.",
        options.listen
    );
    if !session.terminal.approve_harmless(plan)? {
        return Ok(Status::Done);
    }
    let listen =
        |kind| signal(kind).map_err(|cause| Error::unavailable(format!("cannot take signals: {cause}")));
    let (proxy, mut notices) = Proxy::start(options, session.config.guard.clone()).await?;
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let mut hangup = listen(SignalKind::hangup())?;
    let started =
        json!({ "listening": proxy.address, "metrics": proxy.metrics_address, "broker": proxy.broker });
    session.terminal.answer(&started, || say(format!("Guarding {} on {}.", proxy.broker, proxy.address)));

    // A pipe can be read only once.
    let path = session.global.config.as_deref().filter(|path| path.is_file());
    let mut config = path.map(|path| Watched { path, seen: None, is_unread: false });
    let mut looks = tokio::time::interval(LOOK_AT_CONFIG_EVERY);
    loop {
        tokio::select! {
            Some(notice) = notices.recv() => tell(&notice),
            _ = looks.tick() => {
                if let Some(config) = &mut config && config.is_due() {
                    reload(&proxy, config.path);
                }
            }
            _ = hangup.recv() => path.into_iter().for_each(|path| reload(&proxy, path)),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    tell(
        "Draining: consumers finish what they hold. Ctrl-C ends it at once, and the broker counts that as a crash.",
    );
    let mut drained = std::pin::pin!(proxy.drain(args.drain));
    loop {
        tokio::select! {
            biased;
            Some(notice) = notices.recv() => tell(&notice),
            () = &mut drained => return Ok(Status::Done),
            _ = interrupt.recv() => return Ok(Status::Partial),
        }
    }
}
