//! The AMQP proxy that bounds retries.
//!
//! `workers` run a `pump` for each connection, which feeds its `session`. That passes frames on, and lets
//! each `channel` apply `lazaret_guard`'s policy. Topologies and removals run apart, on the caller's runtime.

mod channel;
mod link;
mod metrics;
mod pump;
mod removal;
mod session;
mod settings;
mod shared;
mod source;
mod vhost;
mod workers;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lazaret_amqp::Endpoint;
use lazaret_core::text::counted;
use lazaret_core::{Error, ErrorKind, Result};
pub use lazaret_net::TlsFiles;
use lazaret_net::{Acceptor, Dialer, Node};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use settings::Settings;
use shared::{Shared, lock};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use workers::Workers;

const MOST_UNREAD_NOTICES: usize = 1000;
/// All clients come back at once after a restart.
const BACKLOG: u32 = 4096;
const FIRST_SURVEY_PATIENCE: Duration = Duration::from_secs(10);
/// After a drain's deadline, for messages that are being parked. A connection that has none ends sooner.
const LAST_REMOVALS: Duration = Duration::from_secs(20);

pub struct Options {
    /// A URL, whose login is the guard's own.
    pub broker: String,
    pub management: Option<String>,
    pub listen: String,
    pub metrics: Option<String>,
    /// For the clients' side.
    pub tls: TlsFiles,
    pub limit: Option<u64>,
    pub backoff: Option<Duration>,
}

pub struct Proxy {
    pub address: SocketAddr,
    pub metrics_address: Option<SocketAddr>,
    /// Version and address, without the login.
    pub broker: String,
    shared: Arc<Shared>,
    workers: Workers,
    accepting: JoinHandle<()>,
}

async fn listen(option: &str, text: &str) -> Result<(TcpListener, SocketAddr)> {
    let text = text.trim();
    let port_alone =
        text.trim_start_matches(':').parse().ok().map(|port| Node { host: "127.0.0.1".into(), port });
    let node = port_alone
        .or_else(|| Node::parse(text, 0).ok().filter(|node| text.ends_with(&format!(":{}", node.port))));
    let node = node.ok_or_else(|| {
        Error::input(format!("write {option} as HOST:PORT, such as 0.0.0.0:5673, or as a port on 127.0.0.1"))
    })?;
    let bind = async {
        let found =
            tokio::net::lookup_host((node.host.as_str(), node.port)).await?.min_by_key(SocketAddr::is_ipv6);
        let address = found.ok_or(std::io::ErrorKind::NotFound)?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(BACKLOG)?;
        listener.local_addr().map(|address| (listener, address))
    };
    bind.await.map_err(|cause| {
        Error::input(format!("cannot listen on {node}: {cause}; give {option} another address"))
    })
}

impl Proxy {
    /// Also gives the lines that the operator should see.
    pub async fn start(options: Options, settings: Settings) -> Result<(Self, mpsc::Receiver<String>)> {
        let endpoint: Endpoint = options.broker.parse().map_err(|cause| {
            Error::input(format!(
                "the guard is for RabbitMQ, and the broker URL cannot be used: {cause}; write it as amqp://user:password@host:5672/vhost"
            ))
        })?;
        let unusable = |cause: lazaret_net::Error| Error::input(cause.to_string());
        let acceptor = Acceptor::new(&options.tls).map_err(unusable)?;
        let dialer = Dialer::new(endpoint.secure.then_some(&endpoint.tls)).map_err(unusable)?;
        let version = lazaret_brokers::guarding::greet(&endpoint).await?;
        let (listener, address) = listen("--listen", &options.listen).await?;
        // Each connection takes two, and the usual soft limit is 1,024.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

        let (notices, unread) = mpsc::channel(MOST_UNREAD_NOTICES);
        let broker = format!("RabbitMQ {version} at {}", endpoint.address());
        let shared = Arc::new(Shared {
            endpoint,
            management: options.management,
            dialer,
            acceptor,
            limit: options.limit,
            backoff: options.backoff,
            settings: Arc::new(settings).into(),
            epoch: 0.into(),
            ledger: Default::default(),
            metrics: Default::default(),
            vhosts: Default::default(),
            control: tokio::runtime::Handle::current(),
            notices,
        });
        let mut metrics_address = None;
        if let Some(text) = &options.metrics {
            let (listener, address) = listen("--metrics", text).await?;
            metrics_address = Some(address);
            tokio::spawn(axum::serve(listener, shared.metrics.router()).into_future());
            let metrics = shared.metrics.clone();
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(metrics::WINDOW).await;
                    metrics.begin_window();
                }
            });
        }
        // An API that is away may come back, but a slip in its URL should show at once.
        let first =
            timeout(FIRST_SURVEY_PATIENCE, shared.vhost(&shared.endpoint.vhost).survey_since(Instant::now()))
                .await;
        if let Some(error) =
            first.ok().and_then(|survey| survey.failure).filter(|error| error.kind == ErrorKind::Input)
        {
            return Err(error);
        }
        let workers =
            Workers::start(&shared).map_err(|cause| Error::unavailable(format!("cannot start: {cause}")))?;
        let accepting = tokio::spawn(workers.clone().accept(listener, shared.clone()));
        Ok((Self { address, metrics_address, broker, shared, workers, accepting }, unread))
    }

    /// They hold from the next delivery on; a consumer timeout from the next consumer on.
    pub fn configure(&self, settings: Settings) {
        let mut current = lock(&self.shared.settings);
        if **current != settings {
            let rules = |count: usize, kind| counted(count as u64, kind);
            let (queues, quarantine) = (
                rules(settings.queues.len(), "queue rule"),
                rules(settings.quarantine.len(), "quarantine rule"),
            );
            *current = settings.into();
            self.shared.note_change();
            self.shared.tell(format!("New settings are in force: {queues} and {quarantine}."));
        }
    }

    /// Takes no more connections, and gives consumers up to `grace` to finish what they hold.
    pub async fn drain(self, grace: Duration) {
        self.accepting.abort();
        let grace = grace.min(Duration::from_secs(u32::MAX.into()));
        let _ = timeout(grace + LAST_REMOVALS, async {
            self.workers.drain(Instant::now() + grace).await;
            let vhosts: Vec<_> = lock(&self.shared.vhosts).values().cloned().collect();
            for vhost in vhosts {
                vhost.porter.lock().await.close().await;
            }
        })
        .await;
    }
}
