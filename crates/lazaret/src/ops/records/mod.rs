//! Letters in files: the export format, CSV, and what the management API's `get` gives.

mod csv;
mod format;
mod import;

use std::io::{self, Write};

use foldhash::HashMap;
pub use format::Record;
pub(crate) use import::message_in;
pub use import::{ImportReport, import};
use lazaret_core::{Error, Letter, LetterId, Masker, Result};
use lazaret_vault::{Past, Row, Scan, Vault};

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
    let load = |vault: &Vault, scan: &Scan, rows: &[Row]| match format {
        Format::Csv => Ok((vault.load_rows(scan, rows)?, HashMap::default())),
        Format::Jsonl => Ok((vault.load_as_delivered(&ids(rows))?, vault.pasts(&ids(rows))?)),
    };
    let (mut exported, mut written) =
        (0, if format == Format::Csv { csv::write_heading(output) } else { Ok(()) });
    let mut write = |letters: &[Letter], pasts: HashMap<LetterId, Past>| match format {
        Format::Csv => csv::write_rows(letters, &context.config.decoder, masker, output),
        Format::Jsonl => letters
            .iter()
            .try_for_each(|letter| Record::of(letter).with(pasts.get(&letter.id)).write(&mut *output)),
    };
    if written.is_ok() {
        cursor.for_each_page(context, load, |(letters, pasts)| {
            (exported, written) = (exported + letters.len() as u64, write(&letters, pasts));
            written.is_ok()
        })?;
    }
    match written.and_then(|()| output.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::unavailable(format!("cannot write the export: {cause}")))
        }
        _ => Ok(exported),
    }
}
