//! The vault as one file, with lock files beside it.

use std::borrow::Cow;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::blob::ZeroBlob;
use rusqlite::config::DbConfig;
use rusqlite::{CachedStatement, Connection, ErrorCode, MAIN_DB, OpenFlags, params_from_iter};

use super::{Access, Database, Lock, Migration, Row, ToSql, Value};
use crate::{Error, Result};

/// `LZRT`
const APPLICATION_ID: i32 = 0x4c5a_5254;
const BUSY_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Sqlite {
    db: Connection,
    path: PathBuf,
}

/// The system frees a file's lock when its holder dies.
struct FileLock {
    _file: File,
    to_remove: Option<PathBuf>,
}

impl Lock for FileLock {
    fn is_held(&self) -> bool {
        true
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        self.to_remove.as_ref().map(fs::remove_file);
    }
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

fn create_folder(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(file_error(folder))
}

impl Sqlite {
    pub(crate) fn open(given: &Path, may_create: bool, migrations: &[Migration]) -> Result<Self> {
        if may_create {
            given.parent().map(create_folder).transpose()?;
            match create_private(given).and_then(|_| sync_folder_of(given)) {
                Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(file_error(given)(cause));
                }
                _ => {}
            }
        }
        // Two names for one file must lead to the same locks.
        let path = match fs::canonicalize(given) {
            Ok(path) if path.is_file() => path,
            Ok(_) => return Err(Error::NotAVault(given.display().to_string())),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                return Err(Error::Missing(given.display().to_string()));
            }
            Err(cause) => return Err(file_error(given)(cause)),
        };
        let db = Connection::open_with_flags(
            &path,
            OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
        )
        .map_err(|cause| file_error(&path)(io::Error::other(cause)))?;
        db.busy_timeout(BUSY_TIMEOUT)?;
        db.set_prepared_statement_cache_capacity(96);
        // Otherwise some statements are compiled again whenever a parameter changes.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        let own = Self { db, path };
        let is_current = own.format(migrations)? == migrations.len();
        // The log starts over after 16 MB, since overwriting a file costs less than growing it.
        own.db.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA wal_autocheckpoint = 1000; PRAGMA journal_size_limit = 134217728;",
        )?;
        // A backup is not in WAL mode until it is first opened.
        if !is_current
            || own.db.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0))? != "wal"
        {
            own.migrate(migrations)?;
        }
        // SQLite turns this into a number of pages, so a new vault must have its page size by now.
        own.db.execute_batch("PRAGMA cache_size = -10000")?;
        Ok(own)
    }

    /// 0 for an empty file. Only reads, so that somebody else's database stays as it is.
    fn format(&self, migrations: &[Migration]) -> Result<usize> {
        let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                     FROM pragma_application_id, pragma_user_version";
        match self.db.query_row(query, [], |row| <(i32, u32, u32)>::try_from(row)) {
            Ok((APPLICATION_ID, format, _)) if format as usize <= migrations.len() => Ok(format as usize),
            Ok((APPLICATION_ID, format, _)) => {
                Err(Error::TooNew { place: self.describe(), found: format as usize, known: migrations.len() })
            }
            // SQLite takes a file of one byte for an empty database.
            Ok((0, 0, 0)) if fs::metadata(&self.path).is_ok_and(|file| file.len() != 1) => Ok(0),
            Err(cause) if cause.sqlite_error_code() != Some(ErrorCode::NotADatabase) => Err(cause.into()),
            _ => Err(Error::NotAVault(self.describe())),
        }
    }

    fn migrate(&self, migrations: &[Migration]) -> Result<()> {
        // Changing the journal mode does not wait for other connections, so take turns.
        let (turn, path) = self.lock_file("migrate")?;
        turn.lock().map_err(file_error(&path))?;
        if self.format(migrations)? == 0 {
            fs::set_permissions(&self.path, Permissions::from_mode(0o600)).map_err(file_error(&self.path))?;
            self.db.execute_batch("PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL;")?;
        }
        self.db.pragma_update(None, "journal_mode", "wal")?;
        let tx = rusqlite::Transaction::new_unchecked(&self.db, rusqlite::TransactionBehavior::Immediate)?;
        migrations
            .iter()
            .skip(self.format(migrations)?)
            .try_for_each(|migration| tx.execute_batch(migration.sql))?;
        tx.pragma_update(None, "application_id", APPLICATION_ID)?;
        tx.pragma_update(None, "user_version", migrations.len() as u32)?;
        Ok(tx.commit()?)
    }

    fn lock_path(&self, name: &str) -> PathBuf {
        let mut folder = self.path.clone().into_os_string();
        folder.push("-locks");
        Path::new(&folder).join(name)
    }

    fn lock_file(&self, name: &str) -> Result<(File, PathBuf)> {
        let path = self.lock_path(name);
        path.parent().map(create_folder).transpose()?;
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(&path)
            .map_err(file_error(&path))?;
        Ok((file, path))
    }

    fn prepare(&self, sql: &str) -> Result<CachedStatement<'_>> {
        let has_bounds = sql.contains("least(") || sql.contains("greatest(");
        let sql = if has_bounds {
            sql.replace("least(", "min(").replace("greatest(", "max(").into()
        } else {
            Cow::from(sql)
        };
        Ok(self.db.prepare_cached(&sql)?)
    }
}

impl Database for Sqlite {
    fn each_row(
        &self,
        query: &str,
        parameters: &[&dyn ToSql],
        visit: &mut dyn FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.prepare(query)?;
        let needed = statement.parameter_count();
        let mut rows = statement
            .query(params_from_iter(parameters.iter().take(needed).map(|value| value.to_value())))?;
        while let Some(row) = rows.next()? {
            visit(&Row::Borrowed(row))?;
        }
        Ok(())
    }

    fn execute(&self, statement: &str, parameters: &[&dyn ToSql]) -> Result<usize> {
        Ok(self
            .prepare(statement)?
            .execute(params_from_iter(parameters.iter().map(|value| value.to_value())))?)
    }

    fn each_set(
        &self,
        statement: &str,
        values: &[Value],
        visit: &mut dyn FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.prepare(statement)?;
        for set in values.chunks(statement.parameter_count()) {
            let mut rows = statement.query(params_from_iter(set))?;
            while let Some(row) = rows.next()? {
                visit(&Row::Borrowed(row))?;
            }
        }
        Ok(())
    }

    fn is_in_transaction(&self) -> bool {
        !self.db.is_autocommit()
    }

    fn begin(&self, access: Access) -> Result<()> {
        self.execute(if access == Access::Write { "BEGIN IMMEDIATE" } else { "BEGIN" }, &[]).map(drop)
    }

    fn end(&self, commit: bool) -> Result<()> {
        let committed = commit.then(|| self.execute("COMMIT", &[])).transpose();
        // Some failures roll back by themselves, and some leave the transaction open.
        self.is_in_transaction().then(|| self.execute("ROLLBACK", &[]));
        committed.map(drop)
    }

    /// Writes into the row's pages directly, so that a large body is never copied whole.
    fn write_chunks(&self, chunks: &[(i64, Vec<&[u8]>)]) -> Result<()> {
        for (chunk, parts) in chunks {
            let size: usize = parts.iter().map(|part| part.len()).sum();
            let too_large = |_| rusqlite::Error::IntegralValueOutOfRange(1, size as i64);
            let blank = ZeroBlob(size.try_into().map_err(too_large)?);
            self.prepare("INSERT INTO chunks VALUES (?, ?)")?.execute((chunk, blank))?;
            let mut blob = self.db.blob_open(MAIN_DB, c"chunks", c"records", *chunk, false)?;
            parts.iter().try_fold(0, |at, part| blob.write_at(part, at).map(|()| at + part.len()))?;
            blob.close()?;
        }
        Ok(())
    }

    fn read_chunks(
        &self,
        parts: &[(i64, Range<usize>)],
        visit: &mut dyn FnMut(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let mut bytes = Vec::new();
        for of_one in parts.chunk_by(|one, next| one.0 == next.0) {
            let blob = self.db.blob_open(MAIN_DB, c"chunks", c"records", of_one[0].0, true)?;
            for (_, range) in of_one {
                bytes.resize(range.end.min(blob.len()).saturating_sub(range.start), 0);
                blob.read_at_exact(&mut bytes, range.start)?;
                visit(&mut bytes)?;
            }
        }
        Ok(())
    }

    fn try_lock(&self, name: &str, single_use: bool) -> Result<Option<Box<dyn Lock>>> {
        let (file, path) = self.lock_file(name)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(FileLock { _file: file, to_remove: single_use.then_some(path) }))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(file_error(&path)(cause)),
        }
    }

    fn is_locked(&self, name: &str) -> Result<bool> {
        Ok(File::open(self.lock_path(name))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock))))
    }

    fn renumber(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn faults(&self) -> Result<Vec<String>> {
        let mut check = self.prepare("SELECT * FROM pragma_integrity_check WHERE integrity_check <> 'ok'")?;
        Ok(check.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
    }

    /// A piece at a time, so that a capture can go on.
    fn shrink(&self) -> Result<()> {
        let mut has_freed = true;
        while has_freed && self.db.pragma_query_value(None, "freelist_count", |row| row.get::<_, i64>(0))? > 0
        {
            has_freed = false;
            self.begin(Access::Write)?;
            let freed = self.each_row("PRAGMA incremental_vacuum(4000)", &[], &mut |_| {
                has_freed = true;
                Ok(())
            });
            self.end(freed.is_ok()).and(freed)?;
        }
        self.each_row("PRAGMA wal_checkpoint(TRUNCATE)", &[], &mut |_| Ok(()))
    }

    fn size(&self) -> Result<u64> {
        let query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        Ok(self.db.query_row(query, [], |row| row.get::<_, i64>(0))? as u64)
    }

    fn bytes_beside_message(&self) -> u64 {
        85
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.path)
    }

    fn describe(&self) -> String {
        self.path.display().to_string()
    }

    fn caveat(&self) -> Option<&'static str> {
        None
    }
}
