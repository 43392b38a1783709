//! Who changed what, when, and how it ended.

use lazaret_core::{Millis, now};

use crate::{JobId, Result, Vault};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub id: i64,
    pub at: Millis,
    pub actor: String,
    pub action: String,
    pub detail: String,
    pub outcome: String,
    pub job: Option<JobId>,
}

/// Stands until the change has ended, and for good if its process dies.
const UNFINISHED: &str = "started, no end recorded";

impl Vault {
    /// Call it before the change, so that a crash leaves a trace. Gives the entry's id.
    pub fn begin_entry(&self, actor: &str, action: &str, detail: &str, job: Option<JobId>) -> Result<i64> {
        let statement = "INSERT INTO history (at, actor, action, detail, outcome, job) VALUES (?, ?, ?, ?, ?, ?) RETURNING id";
        self.value(statement, (now(), actor, action, detail, UNFINISHED, job))
    }

    pub fn end_entry(&self, entry: i64, outcome: &str) -> Result<()> {
        self.execute("UPDATE history SET outcome = ? WHERE id = ?", (outcome, entry)).map(drop)
    }

    /// The latest first, from the one before entry `before`.
    pub fn history(&self, before: Option<i64>, most: u32) -> Result<Vec<Entry>> {
        self.rows(
            "SELECT id, at, actor, action, detail, outcome, job FROM history WHERE id < ? ORDER BY id DESC LIMIT ?",
            (before.unwrap_or(i64::MAX), most),
            |row| {
                let (id, at, actor, action, detail, outcome, job) = row.try_into()?;
                Ok(Entry { id, at, actor, action, detail, outcome, job })
            },
        )
    }
}
