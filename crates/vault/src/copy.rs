//! Copying a vault as it is at one instant, while it is in use.

use std::fs;
use std::path::Path;

use crate::open::MIGRATIONS;
use crate::sql::{Value, create_private, file_error, sync_folder_of};
use crate::{Error, Reconciliation, Result, Vault};

/// What somebody would miss, besides letters.
const RECORDS: [&str; 5] = ["jobs", "history", "credentials", "alerts", "silences"];
const BATCH_VALUES: usize = 50_000;
const BATCH_BYTES: usize = 4 << 20;

/// A copy must not take over the jobs of a server that goes on with the original.
fn tables() -> impl Iterator<Item = &'static str> {
    let created = MIGRATIONS.iter().flat_map(|migration| migration.sql.split("CREATE TABLE ").skip(1));
    created.filter_map(|rest| rest.split(' ').next()).filter(|table| *table != "served_jobs")
}

fn size(value: &Value) -> usize {
    match value {
        Value::Text(text) => text.len(),
        Value::Blob(bytes) => bytes.len(),
        _ => 0,
    }
}

impl Vault {
    fn check_unused(&self) -> Result<()> {
        let counts = RECORDS.map(|table| format!("(SELECT count(*) FROM {table})")).join(" + ");
        match self.counter("letters")? + self.value(&format!("SELECT {counts}"), ())? {
            0 => Ok(()),
            _ => Err(Error::NotEmpty(self.place())),
        }
    }

    /// All or nothing, into an unused vault of either kind. Gives the counts that the copy must have.
    pub fn copy_into(&self, target: &Self) -> Result<Reconciliation> {
        self.read(|| {
            let counts = self.reconcile()?;
            target.write(|| {
                target.check_unused()?;
                tables().try_for_each(|table| self.copy_table(table, target)).map(|()| counts)
            })
        })
    }

    fn copy_table(&self, table: &str, target: &Self) -> Result<()> {
        target.execute(&format!("DELETE FROM {table}"), ())?;
        let insert = |width, values: &[Value]| {
            let statement = format!("INSERT INTO {table} VALUES ({})", vec!["?"; width].join(", "));
            target.db.each_set(&statement, values, &mut |_| Ok(()))
        };
        let (mut batch, mut bytes, mut width) = (Vec::new(), 0, 0);
        self.rows(&format!("SELECT * FROM {table}"), (), |row| {
            let values = row.values()?;
            (width, bytes) = (values.len(), bytes + values.iter().map(size).sum::<usize>());
            batch.extend(values);
            if batch.len() >= BATCH_VALUES || bytes >= BATCH_BYTES {
                bytes = 0;
                insert(width, &std::mem::take(&mut batch))?;
            }
            Ok(())
        })?;
        if !batch.is_empty() {
            insert(width, &batch)?;
        }
        target.db.renumber(table)
    }

    /// Into a file, which must not exist, and which appears only once it is whole.
    pub fn backup(&self, to: &Path) -> Result<()> {
        let draft = std::path::absolute(to)
            .map_err(file_error(to))?
            .with_added_extension(format!("partial-{:08x}", fastrand::u32(..)));
        // A folder, for the files that SQLite keeps beside its own.
        fs::create_dir(&draft).map_err(file_error(to))?;
        let file = draft.join("vault");
        let copied = Self::open_or_create(&file)
            .and_then(|copy| self.copy_into(&copy).and_then(|_| copy.checkpoint()));
        let publish =
            || create_private(to).and_then(|_| fs::rename(&file, to)).and_then(|()| sync_folder_of(to));
        let published = copied.and_then(|()| publish().map_err(file_error(to)));
        let _ = fs::remove_dir_all(&draft);
        published
    }

    /// Closing would do the same, but keep quiet about a full disk.
    fn checkpoint(&self) -> Result<()> {
        self.rows("PRAGMA wal_checkpoint(TRUNCATE)", (), |_| Ok(())).map(drop)
    }
}
