//! Cuts a file into its JSON objects, which stand one after another or in arrays. Only one is in memory at a time,
//! and it is measured before it is parsed.

use std::io::{self, BufRead};

use lazaret_core::json::{self, NotJson};
use lazaret_core::text::{byte_size, thousands};
use memchr::memchr3;
use serde_json::Value;

/// Holds the base64 of the largest message.
const LONGEST_VALUE: usize = 720 << 20;
const MOST_VALUES: usize = 1_000_000;
const WHAT_IT_TAKES: &str =
    "import takes what `lazaret export` writes, or what the management API's get returns";

pub(super) struct Objects<R> {
    input: R,
    open_arrays: u64,
    line: usize,
    /// Those of the last object, which `line` does not count yet.
    line_ends: usize,
}

/// How far an object has been read.
#[derive(Default)]
struct Scan {
    open_objects: usize,
    values: usize,
    /// Of the current value. An escape counts as one byte.
    length: usize,
    line_ends: usize,
    in_string: bool,
    in_escape: bool,
    /// Outside strings, and not white space.
    last_mark: Option<u8>,
}

impl Scan {
    /// Where in `bytes` the object ends, if it does.
    fn end_in(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            if self.in_string && !self.in_escape {
                let plain = memchr3(b'"', b'\\', b'\n', &bytes[at..]).unwrap_or(bytes.len() - at);
                (at, self.length) = (at + plain, self.length + plain);
            }
            if self.ends_with(*bytes.get(at)?) {
                return Some(at);
            }
            at += 1;
        }
    }

    /// Whether the object ends with `byte`. So does one that has been cut short, when the next begins.
    fn ends_with(&mut self, byte: u8) -> bool {
        self.length += 1;
        if self.in_string {
            match byte {
                b'\n' => return true,
                _ if self.in_escape => {
                    self.in_escape = false;
                    self.length = self.length.saturating_sub(if byte == b'u' { 5 } else { 1 });
                }
                b'\\' => self.in_escape = true,
                b'"' => self.in_string = false,
                _ => {}
            }
            return false;
        }
        match byte {
            b'\n' => self.line_ends += 1,
            b'"' => self.in_string = true,
            b'{' if !matches!(self.last_mark, None | Some(b':' | b',' | b'[')) => return true,
            b'{' => (self.open_objects, self.values) = (self.open_objects + 1, self.values + 1),
            b'}' => self.open_objects -= 1,
            b',' | b'[' => (self.values, self.length) = (self.values + 1, 0),
            _ => {}
        }
        if !byte.is_ascii_whitespace() {
            self.last_mark = Some(byte);
        }
        self.open_objects == 0
    }

    fn excess(&self) -> Option<String> {
        match self {
            Self { length, .. } if *length > LONGEST_VALUE => {
                Some(format!("a value in it is over the limit of {}", byte_size(LONGEST_VALUE as u64)))
            }
            Self { values, .. } if *values > MOST_VALUES => {
                Some(format!("this one object has more than {} values", thousands(MOST_VALUES as u64)))
            }
            _ => None,
        }
    }
}

fn unreadable(cause: io::Error) -> String {
    format!("it cannot be read ({cause})")
}

impl<R: BufRead> Objects<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, open_arrays: 0, line: 1, line_ends: 0 }
    }

    /// Where the last object or fault began.
    pub(super) fn line(&self) -> usize {
        self.line
    }

    /// False at the end of the file.
    fn find_object(&mut self) -> Result<bool, String> {
        self.line += std::mem::take(&mut self.line_ends);
        loop {
            match self.input.fill_buf().map_err(unreadable)?.first() {
                None if self.open_arrays == 0 => return Ok(false),
                None => return Err("the file ends before its list does, so it has been cut short".into()),
                Some(b'{') => return Ok(true),
                Some(b'[') => self.open_arrays += 1,
                Some(b']') if self.open_arrays > 0 => self.open_arrays -= 1,
                Some(b'\n') => self.line += 1,
                Some(b' ' | b'\t' | b'\r' | b',') => {}
                Some(_) => return Err(format!("it is not a JSON object; {WHAT_IT_TAKES}")),
            }
            self.input.consume(1);
        }
    }

    fn read_object(&mut self) -> Result<Value, String> {
        let (mut scan, mut text, mut is_over) = (Scan::default(), Vec::new(), false);
        while !is_over {
            let buffer = self.input.fill_buf().map_err(unreadable)?;
            let last = scan.end_in(buffer);
            if let Some(excess) = scan.excess() {
                return Err(format!("{excess}; {WHAT_IT_TAKES}"));
            }
            let taken = last.map_or(buffer.len(), |last| last + 1);
            text.extend_from_slice(&buffer[..taken]);
            is_over = last.is_some() || taken == 0;
            self.input.consume(taken);
        }
        self.line_ends = scan.line_ends;
        json::parse(&text).map_err(|NotJson { cause, line, .. }| match line {
            ..=1 => format!("it is not JSON ({cause})"),
            _ => format!("it is not JSON ({cause} on line {})", self.line + line - 1),
        })
    }
}

impl<R: BufRead> Iterator for Objects<R> {
    type Item = Result<Value, String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.find_object().and_then(|is_found| is_found.then(|| self.read_object()).transpose()).transpose()
    }
}
