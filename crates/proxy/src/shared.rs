//! What all connections have in common.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lazaret_amqp::Endpoint;
use lazaret_guard::policy::Ledger;
use lazaret_net::{Acceptor, Dialer};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::Settings;
use crate::metrics::Metrics;
use crate::vhost::Vhost;

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Shared {
    /// Its login reads topologies and publishes copies. Clients log in for themselves.
    pub(crate) endpoint: Endpoint,
    pub(crate) management: Option<String>,
    pub(crate) dialer: Dialer,
    pub(crate) acceptor: Acceptor,
    /// From the command line, which comes before the config file's defaults.
    pub(crate) limit: Option<u64>,
    pub(crate) backoff: Option<Duration>,
    pub(crate) settings: Mutex<Arc<Settings>>,
    /// Rises whenever the settings or a topology have changed.
    pub(crate) epoch: AtomicU64,
    pub(crate) ledger: Ledger,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) vhosts: Mutex<BTreeMap<String, Arc<Vhost>>>,
    /// Runs all that is not forwarding, so that no connection waits for it.
    pub(crate) control: Handle,
    pub(crate) notices: mpsc::Sender<String>,
}

impl Shared {
    /// A line for the operator. It is dropped if they are not being read.
    pub(crate) fn tell(&self, notice: String) {
        let _ = self.notices.try_send(notice);
    }

    pub(crate) fn note_change(&self) {
        self.epoch.fetch_add(1, Ordering::Release);
    }

    pub(crate) fn vhost(self: &Arc<Self>, name: &str) -> Arc<Vhost> {
        lock(&self.vhosts).entry(name.into()).or_insert_with(|| Vhost::start(self, name)).clone()
    }
}
