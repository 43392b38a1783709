//! A file of settings: positions in it, its placeholders, and changes to its text.

use std::collections::BTreeMap;
use std::ops::Range;

use super::Place;
use crate::Error;

pub struct SourceFile {
    pub name: String,
    pub text: String,
    line_starts: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edit {
    pub file: String,
    pub range: Range<usize>,
    pub text: String,
}

impl SourceFile {
    pub fn new(name: String, text: String) -> Self {
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { name, text, line_starts }
    }

    pub(super) fn place(&self, offset: usize) -> Place {
        Place { file: self.name.clone(), line: self.line_starts.partition_point(|start| *start <= offset) }
    }

    pub(super) fn broken(&self, line: usize, cause: impl std::fmt::Display) -> Error {
        Error::input(format!("{}, line {line}: {cause}", self.name))
    }

    /// The line break and indent that lead to `offset`, or nothing if its line has more before it.
    pub(super) fn lead(&self, offset: usize) -> &str {
        let before = self.text[..offset].trim_end_matches([' ', '\t']);
        let start = before.strip_suffix('\n').map(|before| before.trim_end_matches('\r').len());
        start.map_or("", |start| &self.text[start..offset])
    }

    pub(super) fn edit(&self, range: Range<usize>, text: impl Into<String>) -> Edit {
        Edit { file: self.name.clone(), range, text: text.into() }
    }

    /// Of two edits that overlap, the first in the text is made.
    pub fn edited(&self, edits: &[Edit]) -> String {
        let mut own: Vec<_> = edits.iter().filter(|edit| edit.file == self.name).collect();
        own.sort_by_key(|edit| edit.range.start);
        own.dedup();
        let (mut text, mut done) = (String::with_capacity(self.text.len()), 0);
        for edit in own {
            if edit.range.start >= done {
                text.extend([&self.text[done..edit.range.start], &edit.text]);
                done = edit.range.end;
            }
        }
        text + &self.text[done..]
    }
}

/// Values for `${name}`, given by the user.
#[derive(Debug, Clone, Default)]
pub struct Placeholders(pub BTreeMap<String, String>);

impl Placeholders {
    /// Those without a value stay, even with a default as in `${name:default}`, which the environment may override.
    pub fn fill(&self, mut text: &str) -> String {
        let mut filled = String::new();
        while let Some((before, (inner, after))) =
            text.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
        {
            match self.0.get(inner.split(':').next().unwrap_or(inner).trim()) {
                Some(value) => filled.extend([before, value]),
                None => filled.extend([before, "${", inner, "}"]),
            }
            text = after;
        }
        filled + text
    }

    /// Also for Spring's `#{expression}`.
    pub fn is_open(text: &str) -> bool {
        text.contains("${") || text.contains("#{")
    }
}
