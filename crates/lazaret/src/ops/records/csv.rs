//! CSV for spreadsheets.

use std::io::{self, Write};

use lazaret_core::body::Decoder;
use lazaret_core::text::{shorten, steers_terminal};
use lazaret_core::{Letter, Masker};
use serde_json::Value;

use crate::ops::document::describe_some;

/// Pointers into [`describe_some`]'s object.
const COLUMNS: [&str; 14] = [
    "/id",
    "/class",
    "/state",
    "/origin",
    "/reason",
    "/queue",
    "/died_at",
    "/captured_at",
    "/message_id",
    "/routing_key",
    "/message_type",
    "/exception/type",
    "/exception/message",
    "/body",
];
/// A cell in Excel holds 32,767 UTF-16 units.
const LONGEST_CELL: usize = 16_000;

fn cell(value: Option<&Value>) -> String {
    let text = match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    };
    let is_formula = text.starts_with(['\t', '\r', '\n'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_unprintable = |character: char| steers_terminal(character) && !"\t\r\n".contains(character);
    format!(
        "{}{}",
        if is_formula { "'" } else { "" },
        shorten(&text, LONGEST_CELL).replace(is_unprintable, "\u{fffd}")
    )
}

fn writer(output: &mut dyn Write) -> csv::Writer<&mut dyn Write> {
    // Quoted, a cell stays whole also where the spreadsheet splits at semicolons.
    csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::Always)
        .terminator(csv::Terminator::CRLF)
        .from_writer(output)
}

pub(super) fn write_heading(output: &mut dyn Write) -> io::Result<()> {
    // Without a byte-order mark, Excel reads UTF-8 as its legacy encoding.
    write!(output, "\u{feff}{}\r\n", COLUMNS.map(|pointer| pointer[1..].replace('/', "_")).join(","))
}

pub(super) fn write_rows(
    letters: &[Letter],
    decoder: &Decoder,
    masker: &Masker,
    output: &mut dyn Write,
) -> io::Result<()> {
    let mut writer = writer(output);
    let fields = COLUMNS.map(|pointer| pointer.split('/').nth(1));
    for letter in letters {
        let document = describe_some(letter, decoder, masker, &|field| fields.contains(&Some(field)));
        writer.write_record(COLUMNS.map(|pointer| cell(document.pointer(pointer)))).map_err(|cause| {
            match cause.into_kind() {
                csv::ErrorKind::Io(cause) => cause,
                other => io::Error::other(format!("{other:?}")),
            }
        })?;
    }
    writer.flush()
}
