//! Opening a vault, and what its operations are written with.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use lazaret_core::LetterId;

use crate::fingerprints::Kinds;
use crate::sql::{Access, Database, Migration, Parameters, Postgres, Row, Sqlite, Value};
use crate::{Error, Result};

/// Entry n takes a vault from format n to n + 1. A released entry never changes.
pub(crate) const MIGRATIONS: &[Migration] = &[
    Migration { sql: include_str!("migrations/1.sql"), is_additive: false },
    Migration { sql: include_str!("migrations/2.sql"), is_additive: true },
];

/// A server's driver holds several copies of all that it sends in one statement.
const SETS_AT_ONCE: usize = 4096;

pub struct Vault {
    pub(crate) db: Box<dyn Database>,
    locator: PathBuf,
    /// Whether classes may lag a little behind a running job.
    pub(crate) is_patient: bool,
    pub(crate) kinds: RefCell<Kinds>,
}

/// For `json_each(?)`.
pub(crate) fn array(numbers: impl IntoIterator<Item = i64>) -> String {
    serde_json::to_string(&Vec::from_iter(numbers)).unwrap_or_default()
}

pub(crate) fn id_array(ids: &[LetterId]) -> String {
    array(ids.iter().map(|id| id.0))
}

impl Vault {
    /// `locator` is a file's path, or a `postgres://` URL.
    pub fn open_or_create(locator: &Path) -> Result<Self> {
        Self::open_with(locator, true, MIGRATIONS)
    }

    pub fn open(locator: &Path) -> Result<Self> {
        Self::open_with(locator, false, MIGRATIONS)
    }

    pub fn is_url(locator: &Path) -> bool {
        locator.to_string_lossy().contains("://")
    }

    fn open_with(locator: &Path, may_create: bool, migrations: &[Migration]) -> Result<Self> {
        let db: Box<dyn Database> = match locator.to_string_lossy().trim() {
            url if url.starts_with("postgres://") || url.starts_with("postgresql://") => {
                Box::new(Postgres::open(url, may_create, migrations)?)
            }
            _ if Self::is_url(locator) => {
                return Err(Error::BadUrl("it does not start with postgres://".into()));
            }
            _ => Box::new(Sqlite::open(locator, may_create, migrations)?),
        };
        Ok(Self {
            locator: db.file().unwrap_or(locator).into(),
            db,
            is_patient: false,
            kinds: RefCell::default(),
        })
    }

    /// For one of many readers. Forming classes takes the write lock, which a running capture needs.
    #[must_use]
    pub fn patient(self) -> Self {
        Self { is_patient: true, ..self }
    }

    /// To open it again. It may hold a password.
    pub fn locator(&self) -> &Path {
        &self.locator
    }

    /// Where it is, to be shown.
    pub fn place(&self) -> String {
        self.db.describe()
    }

    /// Whether processes on other machines can use it too.
    pub fn is_shared(&self) -> bool {
        self.db.file().is_none()
    }

    pub fn caveat(&self) -> Option<&'static str> {
        self.db.caveat()
    }

    pub fn format_version() -> usize {
        MIGRATIONS.len()
    }

    pub(crate) fn write<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.transaction(Access::Write, work)
    }

    /// `work` sees the vault as it was at one instant.
    pub(crate) fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.transaction(Access::Read, work)
    }

    fn transaction<T>(&self, access: Access, work: impl FnOnce() -> Result<T>) -> Result<T> {
        /// Rolls back after a panic too, so that no later operation joins a transaction that is never committed.
        struct Open<'a>(&'a dyn Database);

        impl Drop for Open<'_> {
            fn drop(&mut self) {
                self.0.is_in_transaction().then(|| self.0.end(false));
            }
        }

        if self.db.is_in_transaction() {
            return work();
        }
        self.db.begin(access)?;
        let open = Open(&*self.db);
        work().and_then(|value| open.0.end(true).map(|()| value))
    }

    pub(crate) fn counter(&self, name: &str) -> Result<i64> {
        self.value("SELECT value FROM counters WHERE name = ?", [name])
    }

    pub(crate) fn set_counter(&self, name: &str, value: i64) -> Result<()> {
        self.execute("UPDATE counters SET value = ?2 WHERE name = ?1", (name, value)).map(drop)
    }

    pub(crate) fn raise_counter(&self, name: &str, by: usize) -> Result<()> {
        (by > 0)
            .then(|| {
                self.execute("UPDATE counters SET value = value + ?2 WHERE name = ?1", (name, by as i64))
            })
            .transpose()
            .map(drop)
    }

    /// Every row of a query. `read` must not use the vault.
    pub(crate) fn rows<T>(
        &self,
        query: &str,
        parameters: impl Parameters,
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.db.each_row(query, &parameters.listed(), &mut |row| read(row).map(|value| rows.push(value)))?;
        Ok(rows)
    }

    /// The rows of [`Database::each_set`].
    pub(crate) fn rows_for_each<T, const WIDTH: usize>(
        &self,
        statement: &str,
        sets: impl IntoIterator<Item = [Value; WIDTH]>,
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (mut sets, mut rows) = (sets.into_iter().fuse(), Vec::new());
        while let some @ [_, ..] = &Vec::from_iter(sets.by_ref().take(SETS_AT_ONCE))[..] {
            self.db.each_set(statement, some.as_flattened(), &mut |row| {
                read(row).map(|value| rows.push(value))
            })?;
        }
        Ok(rows)
    }

    pub(crate) fn execute_for_each<const WIDTH: usize>(
        &self,
        statement: &str,
        sets: impl IntoIterator<Item = [Value; WIDTH]>,
    ) -> Result<()> {
        self.rows_for_each(statement, sets, |_| Ok(())).map(drop)
    }

    /// The one number that a query gives.
    pub(crate) fn value(&self, query: &str, parameters: impl Parameters) -> Result<i64> {
        self.rows(query, parameters, |row| row.get(0))?
            .pop()
            .ok_or_else(|| Error::Damaged("a row is missing".into()))
    }

    pub(crate) fn letter_ids(&self, query: &str, parameters: impl Parameters) -> Result<Vec<LetterId>> {
        self.rows(query, parameters, |row| row.get(0).map(LetterId))
    }

    pub(crate) fn execute(&self, statement: &str, parameters: impl Parameters) -> Result<usize> {
        self.db.execute(statement, &parameters.listed())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrates_all_or_nothing_and_refuses_a_format_that_it_cannot_use() {
        let (folder, server) = (tempfile::tempdir().unwrap(), lazaret_lab::Postgres::start("").unwrap());
        for place in [folder.path().join("vault"), server.database().into()] {
            Vault::open_with(&place, true, &MIGRATIONS[..1]).unwrap().set_counter("pruned", 7).unwrap();
            assert!(Vault::open_or_create(&place).unwrap().alerts(None).unwrap().is_empty());
            let open = |more: &[(&'static str, bool)]| {
                let known = MIGRATIONS.iter().map(|migration| (migration.sql, migration.is_additive));
                let all = known
                    .chain(more.iter().copied())
                    .map(|(sql, is_additive)| Migration { sql, is_additive });
                Vault::open_with(&place, false, &all.collect::<Vec<_>>())
                    .and_then(|vault| vault.counter("pruned"))
            };
            let (add, double) =
                (("CREATE TABLE later (n INTEGER)", true), ("UPDATE counters SET value = value * 2", false));
            assert!(open(&[double, ("no SQL", false)]).is_err());
            assert_eq!(open(&[add]).unwrap(), 7);
            assert_eq!(
                open(&[]).is_ok(),
                Vault::is_url(&place),
                "replicas of the release before go on beside an addition"
            );
            assert_eq!([open(&[add, double]).unwrap(), open(&[add, double]).unwrap()], [14; 2]);
            assert!(matches!(open(&[add]), Err(Error::TooNew { .. })));
        }
    }
}
