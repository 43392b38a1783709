//! Opening, creating and migrating a vault.

use std::cell::RefCell;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use lazaret_core::LetterId;
use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior};

use crate::{Error, Kind, Result};

/// `LZRT`
const APPLICATION_ID: i32 = 0x4c5a_5254;
/// Entry n takes a vault from format n to n + 1. A released entry never changes.
const MIGRATIONS: &[&str] = &[include_str!("migrations/1.sql")];
const BUSY_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Vault {
    pub(crate) db: Connection,
    pub(crate) path: PathBuf,
    /// Whether classes may lag a little behind a running job.
    pub(crate) is_patient: bool,
    /// By fingerprint.
    pub(crate) kinds: RefCell<HashMap<i64, Arc<Kind>>>,
}

pub(crate) fn file_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::File { path: path.into(), cause }
}

pub(crate) fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
}

/// Makes a new file's name durable.
pub(crate) fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(std::path::absolute(path)?.parent().unwrap_or(Path::new("/")))?.sync_all()
}

/// For `json_each(?)`.
pub(crate) fn array(numbers: impl IntoIterator<Item = i64>) -> String {
    serde_json::to_string(&Vec::from_iter(numbers)).unwrap_or_default()
}

pub(crate) fn id_array(ids: &[LetterId]) -> String {
    array(ids.iter().map(|id| id.0))
}

impl Vault {
    pub fn open_or_create(path: &Path) -> Result<Self> {
        if let Some(folder) = path.parent() {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(file_error(folder))?;
        }
        match create_private(path).and_then(|_| sync_folder_of(path)) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(file_error(path)(cause)),
            _ => Self::open(path),
        }
    }

    pub fn open(path: &Path) -> Result<Self> {
        Self::open_with(path, MIGRATIONS)
    }

    fn open_with(given: &Path, migrations: &[&str]) -> Result<Self> {
        // Two names for one file must lead to the same job locks.
        let path = match fs::canonicalize(given) {
            Ok(path) if path.is_file() => path,
            Ok(_) => return Err(Error::NotAVault(given.into())),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                return Err(Error::Missing(given.into()));
            }
            Err(cause) => return Err(file_error(given)(cause)),
        };
        let db = Connection::open_with_flags(
            &path,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )
        .map_err(|cause| file_error(&path)(io::Error::other(cause)))?;
        db.busy_timeout(BUSY_TIMEOUT)?;
        db.set_prepared_statement_cache_capacity(64);
        let vault = Self { db, path, is_patient: false, kinds: RefCell::default() };
        let is_current = vault.format(migrations)? == migrations.len();
        vault.db.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -10000;
             PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 134217728;",
        )?;
        // A backup is not in WAL mode until it is first opened.
        if !is_current
            || vault.db.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0))? != "wal"
        {
            vault.migrate(migrations)?;
        }
        Ok(vault)
    }

    /// 0 for an empty file. Only reads, so that somebody else's database stays as it is.
    fn format(&self, migrations: &[&str]) -> Result<usize> {
        let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                     FROM pragma_application_id, pragma_user_version";
        let found = self.db.query_row(query, [], |row| <(i32, u32, u32)>::try_from(row));
        match found {
            Ok((APPLICATION_ID, format, _)) if format as usize <= migrations.len() => Ok(format as usize),
            Ok((APPLICATION_ID, format, _)) => Err(Error::TooNew {
                path: self.path.clone(),
                found: format as usize,
                known: migrations.len(),
            }),
            // SQLite takes a file of one byte for an empty database.
            Ok((0, 0, 0)) if fs::metadata(&self.path).is_ok_and(|file| file.len() != 1) => Ok(0),
            Err(cause) if cause.sqlite_error_code() != Some(ErrorCode::NotADatabase) => Err(cause.into()),
            _ => Err(Error::NotAVault(self.path.clone())),
        }
    }

    fn migrate(&self, migrations: &[&str]) -> Result<()> {
        // Changing the journal mode does not wait for other connections, so take turns.
        let (turn, path) = self.lock_file("migrate")?;
        turn.lock().map_err(file_error(&path))?;
        if self.format(migrations)? == 0 {
            fs::set_permissions(&self.path, Permissions::from_mode(0o600)).map_err(file_error(&self.path))?;
            self.db.execute_batch("PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL;")?;
        }
        self.db.pragma_update(None, "journal_mode", "wal")?;
        self.write(|tx| {
            migrations
                .iter()
                .skip(self.format(migrations)?)
                .try_for_each(|migration| tx.execute_batch(migration))?;
            tx.pragma_update(None, "application_id", APPLICATION_ID)?;
            Ok(tx.pragma_update(None, "user_version", migrations.len() as u32)?)
        })
    }

    /// A file beside the vault, to be locked. The system frees such a lock when its holder dies.
    pub(crate) fn lock_file(&self, name: &str) -> Result<(File, PathBuf)> {
        let folder = self.sibling("-locks");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(file_error(&folder))?;
        let path = folder.join(name);
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&path)
            .map_err(file_error(&path))?;
        Ok((file, path))
    }

    pub(crate) fn sibling(&self, suffix: &str) -> PathBuf {
        let mut name = self.path.clone().into_os_string();
        name.push(suffix);
        name.into()
    }

    /// For one of many readers. Forming classes takes the write lock, which a running capture needs.
    #[must_use]
    pub fn patient(self) -> Self {
        Self { is_patient: true, ..self }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn format_version() -> usize {
        MIGRATIONS.len()
    }

    pub(crate) fn write<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.transaction(TransactionBehavior::Immediate, work)
    }

    /// `work` sees the vault as it was at one instant.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.transaction(TransactionBehavior::Deferred, work)
    }

    fn transaction<T>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        if !self.db.is_autocommit() {
            return work(&self.db);
        }
        let tx = Transaction::new_unchecked(&self.db, behavior)?;
        let value = work(&tx)?;
        tx.commit()?;
        Ok(value)
    }

    pub(crate) fn counter(&self, name: &str) -> Result<i64> {
        Ok(self
            .db
            .prepare_cached("SELECT value FROM counters WHERE name = ?")?
            .query_row([name], |row| row.get(0))?)
    }

    pub(crate) fn set_counter(&self, name: &str, value: i64) -> Result<()> {
        self.db.prepare_cached("UPDATE counters SET value = ?2 WHERE name = ?1")?.execute((name, value))?;
        Ok(())
    }

    pub(crate) fn raise_counter(&self, name: &str, by: usize) -> Result<()> {
        self.set_counter(name, self.counter(name)? + by as i64)
    }

    /// Every row of a query.
    pub(crate) fn rows<T>(
        &self,
        query: &str,
        parameters: impl rusqlite::Params,
        read: impl FnMut(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.db.prepare_cached(query)?.query_map(parameters, read)?.collect::<rusqlite::Result<_>>()?)
    }

    pub(crate) fn letter_ids(&self, query: &str, parameters: impl rusqlite::Params) -> Result<Vec<LetterId>> {
        self.rows(query, parameters, |row| row.get(0).map(LetterId))
    }

    pub(crate) fn execute(&self, statement: &str, parameters: impl rusqlite::Params) -> Result<usize> {
        Ok(self.db.prepare_cached(statement)?.execute(parameters)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrates_all_or_nothing_and_refuses_a_newer_format() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("vault");
        Vault::open_or_create(&path).unwrap().set_counter("pruned", 7).unwrap();
        let double = "UPDATE counters SET value = value * 2";

        assert!(Vault::open_with(&path, &[MIGRATIONS, &[double, "no SQL"]].concat()).is_err());
        assert_eq!(Vault::open(&path).unwrap().counter("pruned").unwrap(), 7);

        for _ in 0..2 {
            assert_eq!(
                Vault::open_with(&path, &[MIGRATIONS, &[double]].concat())
                    .unwrap()
                    .counter("pruned")
                    .unwrap(),
                14
            );
        }
        assert!(matches!(Vault::open(&path), Err(Error::TooNew { .. })));
    }
}
