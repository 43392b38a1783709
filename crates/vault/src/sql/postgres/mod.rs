//! The vault as the schema `lazaret` of a PostgreSQL database. As in SQLite, writers take turns.

mod dialect;
mod locks;
mod server;

use std::cell::{Cell, RefCell, RefMut};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use dialect::{Column, Parameter};
use futures_lite::StreamExt;
use server::{Link, SILENCE, Server, wait};
use tokio_postgres::Statement;
use tokio_postgres::types::BorrowToSql;

use super::{Access, Database, Lock, Migration, Row, ToSql, Value};
use crate::{Error, Result};

/// A chunk may travel this slowly, in bytes a millisecond, before its writer is taken for frozen.
const SLOWEST: usize = 1000;

pub(crate) struct Postgres {
    server: Arc<Server>,
    link: RefCell<Option<Link>>,
    is_in_transaction: Cell<bool>,
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.link
            .take()
            .filter(|_| !self.is_in_transaction.get())
            .into_iter()
            .for_each(|link| self.server.take_back(link));
    }
}

fn plain<'a>(parameter: &&'a dyn ToSql) -> Parameter<'a> {
    Parameter((*parameter).to_value())
}

fn visit_rows(
    link: &Link,
    statement: &Statement,
    parameters: impl ExactSizeIterator<Item: BorrowToSql>,
    visit: &mut dyn FnMut(&Row<'_>) -> Result<()>,
) -> Result<()> {
    wait(async {
        let mut rows = std::pin::pin!(link.client.query_raw(statement, parameters).await?);
        while let Some(row) = rows.try_next().await? {
            let values = (0..row.len()).map(|column| row.try_get(column).map(|Column(value)| value));
            visit(&Row::Owned(values.collect::<std::result::Result<_, _>>()?))?;
        }
        Ok(())
    })
}

impl Postgres {
    pub(crate) fn open(url: &str, may_create: bool, migrations: &[Migration]) -> Result<Self> {
        let own =
            Self { server: Server::at(url)?, link: RefCell::default(), is_in_transaction: Cell::default() };
        match own.format(migrations)? {
            0 if !may_create => return Err(Error::Missing(own.describe())),
            format if format >= migrations.len() => return Ok(own),
            _ => own.begin(Access::Write)?,
        }
        let migrated = own.migrate(migrations);
        own.end(migrated.is_ok()).and(migrated).map(|()| own)
    }

    /// 0 where there is no vault yet.
    fn format(&self, migrations: &[Migration]) -> Result<usize> {
        let tables = "SELECT count(*), count(*) FILTER (WHERE relname = 'format') FROM pg_class WHERE relnamespace = to_regnamespace('lazaret')";
        match self.one(tables, &[], |row| <(i64, i64)>::try_from(row))? {
            (0, _) => Ok(0),
            (_, 0) => Err(Error::NotAVault(format!("the schema lazaret of {}", self.describe()))),
            _ => match self
                .one("SELECT version, oldest_reader FROM format", &[], |row| <(u32, u32)>::try_from(row))?
            {
                (found, oldest) if oldest as usize <= migrations.len() => Ok(found as usize),
                (found, _) => Err(Error::TooNew {
                    place: self.describe(),
                    found: found as usize,
                    known: migrations.len(),
                }),
            },
        }
    }

    fn migrate(&self, migrations: &[Migration]) -> Result<()> {
        let format = self.format(migrations)?;
        if format == 0 {
            // An administrator may have made the schema, for a user who may not.
            if self.one("SELECT to_regnamespace('lazaret') IS NULL", &[], |row| row.get(0))? {
                self.batch("CREATE SCHEMA lazaret")?;
            }
            self.batch("CREATE TABLE format (version BIGINT NOT NULL, oldest_reader BIGINT NOT NULL); INSERT INTO format VALUES (0, 0)")?;
        }
        for (version, migration) in (1_i64..).zip(migrations).skip(format) {
            self.batch(&dialect::schema(migration.sql))?;
            let statement =
                "UPDATE format SET version = ?1, oldest_reader = CASE WHEN ?2 THEN oldest_reader ELSE ?1 END";
            self.execute(statement, &[&version, &migration.is_additive])?;
        }
        Ok(())
    }

    /// A connection that has broken is replaced, but never within a transaction.
    fn link(&self) -> Result<RefMut<'_, Link>> {
        let mut link = self
            .link
            .try_borrow_mut()
            .map_err(|_| Error::Database("it was used in the midst of a query".into()))?;
        if link.as_ref().is_none_or(|link| link.client.is_closed() && !self.is_in_transaction.get()) {
            *link = Some(self.server.borrow()?);
        }
        RefMut::filter_map(link, Option::as_mut).map_err(|_| Error::Database("it has no connection".into()))
    }

    fn prepare(&self, sql: &str) -> Result<(RefMut<'_, Link>, Statement)> {
        let mut link = self.link()?;
        if let Some(known) = link.statements.get(sql).cloned() {
            return Ok((link, known));
        }
        let statement = wait(link.client.prepare(&dialect::statement(sql)))?;
        link.statements.insert(sql.into(), statement.clone());
        Ok((link, statement))
    }

    fn batch(&self, statements: &str) -> Result<()> {
        Ok(wait(self.link()?.client.batch_execute(statements))?)
    }

    fn one<T>(
        &self,
        query: &str,
        parameters: &[&dyn ToSql],
        read: impl Fn(&Row<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut found = None;
        self.each_row(query, parameters, &mut |row| read(row).map(|value| found = Some(value)))?;
        found.ok_or_else(|| Error::Damaged("a row is missing".into()))
    }
}

impl Database for Postgres {
    fn each_row(
        &self,
        query: &str,
        parameters: &[&dyn ToSql],
        visit: &mut dyn FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let (link, statement) = self.prepare(query)?;
        visit_rows(&link, &statement, parameters.iter().take(statement.params().len()).map(plain), visit)
    }

    fn execute(&self, statement: &str, parameters: &[&dyn ToSql]) -> Result<usize> {
        let (link, statement) = self.prepare(statement)?;
        Ok(wait(link.client.execute_raw(&statement, parameters.iter().map(plain)))? as usize)
    }

    /// With one array for each parameter. `COPY` would leave the server waiting without limit for a writer that freezes.
    fn each_set(
        &self,
        statement: &str,
        values: &[Value],
        visit: &mut dyn FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let for_one = self.prepare(statement)?.1;
        let (link, for_all) = self.prepare(&dialect::for_arrays(statement, for_one.params()))?;
        let width = for_one.params().len();
        let array = |first| {
            values.iter().skip(first).step_by(width).map(|value| Parameter(value.into())).collect::<Vec<_>>()
        };
        visit_rows(&link, &for_all, (0..width).map(array), visit)
    }

    fn is_in_transaction(&self) -> bool {
        self.is_in_transaction.get()
    }

    fn begin(&self, access: Access) -> Result<()> {
        let begun = match access {
            Access::Read => self.batch("BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL idle_in_transaction_session_timeout = 0"),
            Access::Write => self.batch(&format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = {}; SELECT pg_advisory_xact_lock({})",
                SILENCE.as_millis(),
                locks::key("write")
            )),
        };
        self.is_in_transaction.set(begun.is_ok());
        // It may have been left in a transaction that has failed.
        begun.inspect_err(|_| drop(self.link.take()))
    }

    fn end(&self, commit: bool) -> Result<()> {
        // After a statement that failed, a bare COMMIT would roll back and report success.
        let ended = self.batch(if commit { "SELECT; COMMIT" } else { "ROLLBACK" });
        self.is_in_transaction.set(false);
        ended
            .inspect_err(|_| drop(self.link.take()))
            .or_else(|error| if commit { Err(error) } else { Ok(()) })
    }

    fn write_chunks(&self, chunks: &[(i64, Vec<&[u8]>)]) -> Result<()> {
        let size: usize = chunks.iter().flat_map(|(_, parts)| parts).map(|part| part.len()).sum();
        if size / SLOWEST > 1000 {
            let patience = SILENCE.as_millis() as usize + size / SLOWEST;
            self.batch(&format!("SET LOCAL idle_in_transaction_session_timeout = {patience}"))?;
        }
        let values: Vec<Value> =
            chunks.iter().flat_map(|(chunk, parts)| [(*chunk).into(), parts.concat().into()]).collect();
        self.each_set("INSERT INTO chunks VALUES (?, ?)", &values, &mut |_| Ok(()))
    }

    fn read_chunks(
        &self,
        parts: &[(i64, Range<usize>)],
        visit: &mut dyn FnMut(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let values: Vec<Value> = (parts.iter())
            .flat_map(|(chunk, range)| [*chunk, range.start as i64, range.len() as i64].map(Into::into))
            .collect();
        // A chunk that is missing gives a null, and so an error.
        let query = "SELECT (SELECT substr(records, ?2 + 1, ?3) FROM chunks WHERE id = ?1)";
        self.each_set(query, &values, &mut |row| visit(&mut row.get(0)?))
    }

    fn try_lock(&self, name: &str, _: bool) -> Result<Option<Box<dyn Lock>>> {
        self.server.try_lock(name)
    }

    fn is_locked(&self, name: &str) -> Result<bool> {
        let query = "SELECT EXISTS (SELECT FROM pg_locks JOIN pg_database ON pg_database.oid = database
                     WHERE datname = current_database() AND locktype = 'advisory' AND granted AND (classid::int8 << 32 | objid::int8) = ?)";
        self.one(query, &[&locks::key(name)], |row| row.get(0))
    }

    fn renumber(&self, table: &str) -> Result<()> {
        let is_numbered =
            "SELECT EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass(?) AND attidentity <> '')";
        match self.one(is_numbered, &[&table], |row| row.get(0))? {
            true => self.batch(&format!(
                "SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}"
            )),
            false => Ok(()),
        }
    }

    fn faults(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The room stays in the tables, for later letters.
    fn shrink(&self) -> Result<()> {
        self.batch("VACUUM letters, chunks")
    }

    fn size(&self) -> Result<u64> {
        let query = format!(
            "SELECT coalesce((SELECT sum(octet_length(records)) FROM chunks) + (SELECT sum(letters) FROM tallies) * {}, 0)::int8",
            self.bytes_beside_message()
        );
        self.one(&query, &[], |row| row.get(0).map(i64::unsigned_abs))
    }

    fn bytes_beside_message(&self) -> u64 {
        350
    }

    fn file(&self) -> Option<&Path> {
        None
    }

    fn describe(&self) -> String {
        self.server.name.clone()
    }

    fn caveat(&self) -> Option<&'static str> {
        let syncs = self.link.borrow().as_ref().is_none_or(|link| link.syncs);
        (!syncs).then_some(
            "the vault's PostgreSQL runs with fsync off, so a crash of its machine can lose letters",
        )
    }
}
