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
    /// It only adds tables or indexes, so replicas of the release before can go on beside it.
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

    /// `values` holds whole rows of `width` columns, one after another.
    fn insert_rows(&self, table: &str, width: usize, values: &[Value]) -> Result<()>;

    fn is_in_transaction(&self) -> bool;

    fn begin(&self, access: Access) -> Result<()>;

    /// After a commit, all is on disk.
    fn end(&self, commit: bool) -> Result<()>;

    fn write_chunk(&self, chunk: i64, parts: &[&[u8]]) -> Result<()>;

    /// All of it, if there is no `part`.
    fn read_chunk(&self, chunk: i64, part: Option<Range<usize>>, into: &mut Vec<u8>) -> Result<()>;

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

    /// `None` for a server.
    fn file(&self) -> Option<&Path>;

    /// Without a password.
    fn describe(&self) -> String;

    /// Why a commit may not be on disk after all.
    fn caveat(&self) -> Option<&'static str>;
}
