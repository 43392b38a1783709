//! From the global options to a config, a vault and a broker.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use etcetera::BaseStrategy;
use lazaret_brokers::Broker;
use lazaret_core::{Error, Masker, Result};
use lazaret_vault::Vault;
use tokio::signal::unix::{SignalKind, signal};

use super::args::Global;
use super::remote;
use super::terminal::{Terminal, tell, warn};
use crate::config::{BrokerEntry, Config};
use crate::context::{Context, Stop};
use crate::files::Output;

pub(super) struct Session {
    pub(super) global: Global,
    pub(super) terminal: Terminal,
    pub(super) config: Arc<Config>,
    pub(super) masker: Masker,
    brokers: RefCell<Vec<Arc<dyn Broker>>>,
}

fn given(value: &&str) -> bool {
    !value.trim().is_empty()
}

impl Session {
    pub(super) fn new(global: Global, terminal: Terminal) -> Result<Self> {
        let config = Config::load(global.config.as_deref())?;
        Ok(Self::with_config(global, terminal, config.into()))
    }

    /// With the config file as it is now.
    pub(super) fn reloaded(&self) -> Result<Self> {
        Self::new(self.global.clone(), self.terminal)
    }

    pub(super) fn with_config(global: Global, terminal: Terminal, config: Arc<Config>) -> Self {
        let masker = if global.unmask { Masker::off() } else { config.masker.clone() };
        Self { global, terminal, config, masker, brokers: RefCell::default() }
    }

    pub(super) fn vault_path(&self) -> Result<PathBuf> {
        match &self.global.vault {
            Some(path) => Ok(path.clone()),
            None => {
                let folders = etcetera::choose_base_strategy()
                    .map_err(|_| Error::input("there is no home folder for the vault; pass --vault FILE"))?;
                Ok(folders.data_dir().join("lazaret").join("vault.db"))
            }
        }
    }

    /// For commands that read letters. A path that leads nowhere is more likely a slip than an empty vault.
    pub(super) fn context(&self) -> Result<Context> {
        match &self.global.vault {
            Some(path) => Ok(self.context_on(Vault::open(path)?)),
            None => self.new_or_old_context(),
        }
    }

    pub(super) fn new_or_old_context(&self) -> Result<Context> {
        Ok(self.context_on(Vault::open_or_create(&self.vault_path()?)?))
    }

    /// For commands that can do without a vault.
    pub(super) fn existing_context(&self) -> Result<Option<Context>> {
        match self.vault_path().map(|path| Vault::open(&path)) {
            Err(_) | Ok(Err(lazaret_vault::Error::Missing(_))) => Ok(None),
            Ok(vault) => Ok(Some(self.context_on(vault?))),
        }
    }

    /// Only a vault that the user has named.
    pub(super) fn named_context(&self) -> Result<Option<Context>> {
        if self.global.vault.is_some() { self.existing_context() } else { Ok(None) }
    }

    fn context_on(&self, vault: Vault) -> Context {
        if let Some(caller) = remote::caller() {
            let vault = if caller.only_reads { vault.patient() } else { vault };
            return Context::new(self.config.clone(), caller.actor.clone(), vault);
        }
        let [user, host] =
            [whoami::username(), whoami::hostname()].map(|name| name.unwrap_or_else(|_| "unknown".into()));
        vault.caveat().inspect(|caveat| warn(caveat));
        let behind_sudo = std::env::var("SUDO_USER").map(|real| format!("{real} as ")).unwrap_or_default();
        Context::new(self.config.clone(), format!("{behind_sudo}{user}@{host}").into(), vault)
    }

    pub(super) fn names_broker(&self) -> bool {
        self.global.broker.as_deref().is_some_and(|broker| given(&broker))
    }

    pub(super) fn names_management(&self) -> bool {
        self.global.management.as_deref().is_some_and(|management| given(&management))
    }

    /// For commands that connect by themselves, again and again.
    pub(super) fn broker_entry(&self) -> Result<BrokerEntry> {
        let own = || self.entry(self.global.broker.as_deref(), self.global.management.as_deref());
        remote::caller().map_or_else(own, |caller| caller.broker.clone())
    }

    /// A server also knows a broker that it was given as a URL, by its address.
    pub(super) fn served_entry(&self, name: &str) -> Result<BrokerEntry> {
        let is_it = |entry: &BrokerEntry| {
            lazaret_brokers::locate(&entry.url).is_ok_and(|place| place.address == name)
        };
        self.broker_entry().ok().filter(is_it).map_or_else(|| self.config.broker(Some(name)), Ok)
    }

    fn entry(&self, broker: Option<&str>, management: Option<&str>) -> Result<BrokerEntry> {
        let entry = self.config.broker(broker.filter(given))?;
        Ok(BrokerEntry {
            management: management.filter(given).map(Into::into).or(entry.management.clone()),
            ..entry
        })
    }

    pub(super) async fn broker(&self) -> Result<Arc<dyn Broker>> {
        let entry = self.broker_entry()?;
        self.connect(Some(&entry.url), entry.management.as_deref()).await
    }

    pub(super) async fn connect(
        &self,
        broker: Option<&str>,
        management: Option<&str>,
    ) -> Result<Arc<dyn Broker>> {
        let entry = self.entry(broker, management)?;
        let broker = lazaret_brokers::connect(&entry.url, entry.management.as_deref()).await?;
        broker.caveats().iter().for_each(warn);
        self.brokers.borrow_mut().push(broker.clone());
        Ok(broker)
    }

    /// Asks before it replaces a file, and never replaces the vault. `None` after a dry run.
    pub(super) fn output(&self, path: &Path) -> Result<Option<Output>> {
        if let Ok(real) = path.canonicalize()
            && let Ok(vault) = self.vault_path()?.canonicalize()
            && ["", "-wal", "-shm"]
                .iter()
                .any(|ending| real.as_os_str() == &*format!("{}{ending}", vault.display()))
        {
            return Err(Error::refused(format!("{} is the vault; write to another file", path.display())));
        }
        let is_taken = path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
        let plan =
            format!("{} {}.", if is_taken { "Replace the existing file" } else { "Write" }, path.display());
        if (is_taken || self.terminal.dry_run) && !self.terminal.approve(&[plan], serde_json::json!({}))? {
            return Ok(None);
        }
        Output::create(path).map(Some)
    }

    pub(super) async fn close(self) {
        for broker in self.brokers.take() {
            broker.close().await;
        }
    }
}

/// From now on Ctrl-C, a hang-up or SIGTERM ends the operation in good order, and a second one at once.
pub(super) fn stop_on_signal() -> Stop {
    let own = || stop_on(&[SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()]);
    remote::caller().map_or_else(own, |caller| caller.stop.clone())
}

pub(super) fn stop_on(kinds: &[SignalKind]) -> Stop {
    let stop = Stop::default();
    for &kind in kinds {
        let (Ok(mut signals), stop) = (signal(kind), stop.clone()) else { continue };
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                if stop.is_requested() && kind == SignalKind::interrupt() {
                    std::process::exit(130);
                }
                tell("Stopping in good order.");
                stop.request();
            }
        });
    }
    stop
}
