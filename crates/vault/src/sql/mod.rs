//! What the vault needs of a database. Its logic is written once above this, in SQL that both back ends run:
//! SQLite's, with `least` and `greatest`, and with a list passed as JSON in `IN (SELECT value FROM json_each(?))`.

mod postgres;
mod sqlite;
mod values;

use std::ops::Range;
use std::path::Path;

pub(crate) use postgres::Postgres;
pub(crate) use rusqlite::types::Value;
pub(crate) use sqlite::{Sqlite, create_private, file_error, sync_folder_of};
pub(crate) use values::{Parameters, Row, ToSql};

use crate::Result;

pub(crate) struct Migration {
    pub(crate) sql: &'static str,
    /// It only adds tables, indexes or columns with a default, so replicas of the release before can go on beside it.
    pub(crate) is_additive: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Sees the vault as it was at one instant.
    Read,
    /// Waits until there is no other writer.
    Write,
}

/// Held until it is dropped or its process dies. On PostgreSQL it also ends when that falls silent.
pub(crate) trait Lock: Send + Sync {
    fn is_held(&self) -> bool;
}

pub(crate) trait Database: Send {
    /// `visit` must not use the database.
    fn each_row(
        &self,
        query: &str,
        parameters: &[&dyn ToSql],
        visit: &mut dyn FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()>;

    fn execute(&self, statement: &str, parameters: &[&dyn ToSql]) -> Result<usize>;

    /// Runs a `SELECT`, an `INSERT` with `VALUES`, or an `UPDATE` or `DELETE` with `WHERE`, for each of the sets of
    /// parameters that lie one after another in `values`. A server is asked only once. No two sets may change one row.
    fn each_set(
        &self,
        statement: &str,
        values: &[Value],
        visit: &mut dyn FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()>;

    fn is_in_transaction(&self) -> bool;

    fn begin(&self, access: Access) -> Result<()>;

    /// After a commit, all is on disk.
    fn end(&self, commit: bool) -> Result<()>;

    /// Each is its id, and its bytes in pieces.
    fn write_chunks(&self, chunks: &[(i64, Vec<&[u8]>)]) -> Result<()>;

    /// Visits the bytes of each part in turn. A range ends with its chunk, and `visit` must not use the database.
    fn read_chunks(
        &self,
        parts: &[(i64, Range<usize>)],
        visit: &mut dyn FnMut(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()>;

    /// `None` while another has it. A lock that is `single_use` is never asked for again.
    fn try_lock(&self, name: &str, single_use: bool) -> Result<Option<Box<dyn Lock>>>;

    fn is_locked(&self, name: &str) -> Result<bool>;

    /// Has `table` number new rows on from those that were inserted with their ids.
    fn renumber(&self, table: &str) -> Result<()>;

    /// What the database itself finds wrong.
    fn faults(&self) -> Result<Vec<String>>;

    fn shrink(&self) -> Result<()>;

    /// The bytes that the content takes.
    fn size(&self) -> Result<u64>;

    /// About what a letter's row and its index entries add to that.
    fn bytes_beside_message(&self) -> u64;

    /// `None` for a server.
    fn file(&self) -> Option<&Path>;

    /// Without a password.
    fn describe(&self) -> String;

    /// Why a commit may not be on disk after all.
    fn caveat(&self) -> Option<&'static str>;
}
