//! Counts deserialization errors in a consumer's log of any size.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, Read};
use std::path::Path;

use lazaret_core::diagnosis::{LogFacts, deserialization_error};
use lazaret_core::text::shorten;
use lazaret_core::{Error, Result};

use crate::files::{as_text, unreadable};

/// The rest of a longer line is not searched.
const LONGEST_LINE: u64 = 1 << 20;
const MOST_KINDS: usize = 50;
const COMPRESSED: [&[u8]; 4] = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"PK\x03\x04", b"\xfd7zXZ"];

/// Whether it goes on with the stack trace of an earlier line.
fn is_continuation(line: &str) -> bool {
    line.starts_with(char::is_whitespace) || line.starts_with("Caused by") || line.starts_with("--->")
}

pub fn read(path: &Path) -> Result<LogFacts> {
    let mut text = as_text(File::open(path).map_err(unreadable(path))?);
    let start = text.fill_buf().map_err(unreadable(path))?;
    if COMPRESSED.iter().any(|magic| start.starts_with(magic)) {
        return Err(Error::input(format!("{} is compressed; unpack it first", path.display())));
    }
    let (mut facts, mut kinds) = (LogFacts::default(), BTreeMap::<String, u64>::new());
    let (mut bytes, mut is_counted) = (Vec::new(), false);
    while text.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes).map_err(unreadable(path))? > 0 {
        if !bytes.ends_with(b"\n") {
            text.skip_until(b'\n').map_err(unreadable(path))?;
        }
        let line = String::from_utf8_lossy(&bytes);
        facts.lines += 1;
        // One error is one entry with its trace, however many of its causes match.
        is_counted &= is_continuation(&line);
        let is_frame = line.trim_start().starts_with("at ");
        if let Some(kind) = (!is_counted && !is_frame).then(|| deserialization_error(&line)).flatten() {
            (is_counted, facts.errors) = (true, facts.errors + 1);
            let kind = if kinds.len() < MOST_KINDS || kinds.contains_key(kind) {
                shorten(kind, 80)
            } else {
                "others".into()
            };
            *kinds.entry(kind.into()).or_default() += 1;
        }
        bytes.clear();
    }
    facts.kinds = kinds.into_iter().collect();
    facts.kinds.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    Ok(facts)
}
