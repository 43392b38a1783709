//! Letters in files: the export format, CSV, and what the management API's `get` gives.

mod csv;
mod format;
mod import;

use std::io::{self, Write};

pub use format::Record;
pub(crate) use import::message_in;
pub use import::{ImportReport, import};
use lazaret_core::{Error, Masker, Result};

use crate::context::Context;
use crate::selection::{Cursor, ids};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Lossless JSON Lines, which `import` reads. Never masked.
    Jsonl,
    /// For spreadsheets.
    Csv,
}

/// Gives the number of letters written. A reader that has gone away, such as `head`, is no failure.
pub fn export(
    context: &Context,
    cursor: &mut Cursor,
    format: Format,
    masker: &Masker,
    output: &mut dyn Write,
) -> Result<u64> {
    let vault = context.vault();
    let mut exported = 0;
    let mut written = if format == Format::Csv { csv::write_heading(output) } else { Ok(()) };
    while written.is_ok()
        && let rows @ [_, ..] = &cursor.next_rows(&vault)?[..]
    {
        written = match format {
            Format::Csv => csv::write_rows(&vault.load(&ids(rows))?, &context.config.decoder, masker, output),
            Format::Jsonl => {
                let letters = vault.load_as_delivered(&ids(rows))?;
                let records = letters
                    .iter()
                    .map(|letter| Record::with_history(letter, &vault))
                    .collect::<Result<Vec<_>>>()?;
                records.iter().try_for_each(|record| record.write(&mut *output))
            }
        };
        exported += rows.len() as u64;
    }
    match written.and_then(|()| output.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::unavailable(format!("cannot write the export: {cause}")))
        }
        _ => Ok(exported),
    }
}
