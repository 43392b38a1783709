//! Advisory locks. A process holds all of its own in one session, which it keeps busy. The server ends a
//! session that falls silent, so the locks of a process that is frozen or cut off pass on as do a dead one's.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use foldhash::HashSet;
use tokio_postgres::Client;
use tokio_postgres::types::Type;
use xxhash_rust::xxh3::xxh3_64;

use super::server::{SILENCE, Server, runtime, unpoisoned, wait};
use crate::Result;
use crate::sql::Lock;

pub(super) struct Keeper {
    client: Client,
    /// When the last question that got an answer was asked.
    heard_at: Mutex<Instant>,
    /// The server would grant this session the same lock twice.
    held: Mutex<HashSet<i64>>,
}

struct Held(Arc<Keeper>, i64);

/// Not negative, so that `pg_locks` shows it as it is.
pub(super) fn key(name: &str) -> i64 {
    (xxh3_64(format!("lazaret {name}").as_bytes()) >> 1) as i64
}

impl Keeper {
    fn start(server: &Server) -> Result<Arc<Self>> {
        let (heard_at, client) = (Instant::now().into(), server.connect()?.client);
        wait(client.batch_execute(&format!("SET idle_session_timeout = {}", SILENCE.as_millis())))?;
        let keeper = Arc::new(Self { client, heard_at, held: Mutex::default() });
        let own = keeper.clone();
        runtime()?.spawn(async move {
            while own.ping().await {
                tokio::time::sleep(SILENCE / 7).await;
            }
        });
        Ok(keeper)
    }

    async fn ping(&self) -> bool {
        let asked_at = Instant::now();
        self.client.batch_execute("SELECT").await.map(|()| *unpoisoned(&self.heard_at) = asked_at).is_ok()
    }

    fn call(&self, function: &str, key: i64) -> Result<bool> {
        Ok(wait(self.client.query_typed_one(&format!("SELECT {function}($1)"), &[(&key, Type::INT8)]))?
            .try_get(0)?)
    }
}

impl Server {
    pub(super) fn try_lock(&self, name: &str) -> Result<Option<Box<dyn Lock>>> {
        let keeper = match &mut *unpoisoned(&self.keeper) {
            Some(keeper) if !keeper.client.is_closed() => keeper.clone(),
            gone => gone.insert(Keeper::start(self)?).clone(),
        };
        let (mut held, key) = (unpoisoned(&keeper.held), key(name));
        let is_granted =
            !held.contains(&key) && keeper.call("pg_try_advisory_lock", key)? && held.insert(key);
        Ok(is_granted.then(|| Box::new(Held(keeper.clone(), key)) as _))
    }
}

impl Lock for Held {
    /// The session cannot have timed out so soon after an answer. Later, only a new answer tells.
    fn is_held(&self) -> bool {
        let is_recent = unpoisoned(&self.0.heard_at).elapsed() < SILENCE / 2;
        !self.0.client.is_closed() && (is_recent || wait(self.0.ping()))
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut held = unpoisoned(&self.0.held);
        let _ = self.0.call("pg_advisory_unlock", self.1);
        held.remove(&self.1);
    }
}
