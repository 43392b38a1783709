//! What every operation works with.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lazaret_core::{Error, Result};
use lazaret_vault::Vault;
use tokio::sync::watch;

use crate::config::Config;

#[derive(Clone)]
pub struct Context {
    pub config: Arc<Config>,
    /// Who the history names.
    pub actor: Arc<str>,
    vault: Arc<Mutex<Vault>>,
}

impl Context {
    pub fn new(config: Arc<Config>, actor: Arc<str>, vault: Vault) -> Self {
        Self { config, actor, vault: Arc::new(Mutex::new(vault)) }
    }

    pub fn vault(&self) -> MutexGuard<'_, Vault> {
        self.vault.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts `work` at once on a thread that may block, so that connections are served meanwhile.
    pub fn with_vault<T: Send + 'static, W: FnOnce(&Vault) -> lazaret_vault::Result<T> + Send + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = Result<T>> + use<T, W> {
        let context = self.clone();
        let task = tokio::task::spawn_blocking(move || work(&context.vault()));
        async { Ok(task.await.map_err(|cause| Error::unavailable(format!("the vault failed: {cause}")))??) }
    }

    /// Enters a change in the history before it is made, and its outcome afterwards.
    pub async fn recorded<T>(
        &self,
        action: &str,
        detail: &str,
        change: impl Future<Output = Result<T>>,
        outcome: impl FnOnce(&T) -> String,
    ) -> Result<T> {
        let entry = self.vault().begin_entry(&self.actor, action, detail, None)?;
        let result = change.await;
        let ended = self
            .vault()
            .end_entry(entry, &result.as_ref().map_or_else(|error| format!("failed: {error}"), outcome));
        result.and_then(|value| Ok(ended.map(|()| value)?))
    }
}

/// Asks a running operation to end in good order.
#[derive(Clone, Default)]
pub struct Stop(watch::Sender<bool>);

impl Stop {
    pub fn request(&self) {
        self.0.send_replace(true);
    }

    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn requested(&self) {
        let _ = self.0.subscribe().wait_for(|stop| *stop).await;
    }

    /// Waits, but no longer than until a stop is requested.
    pub async fn pause(&self, duration: std::time::Duration) {
        let _ = tokio::time::timeout(duration, self.requested()).await;
    }
}

/// Where a running operation says how it is going.
pub trait Observer: Send + Sync {
    /// The operation is now a job, which others can follow.
    fn began(&self, _job: lazaret_vault::JobId) {}

    fn progress(&self, _done: u64, _total: u64) {}

    fn note(&self, _text: &str) {}

    /// It has lost its broker and is trying to get it back, or has got it back.
    fn reconnecting(&self, _is_cut_off: bool) {}
}

pub struct Unobserved;

impl Observer for Unobserved {}
