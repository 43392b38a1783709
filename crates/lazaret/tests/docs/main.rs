//! The manual agrees with the code: its references are current, its examples parse, and its links resolve.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod api;
mod commands;
mod config;
mod metrics;
mod prose;
mod versions;

use std::fs;
use std::path::{Path, PathBuf};

const BEGIN: &str = "<!-- Written by `cargo xtask docs`, down to the next comment. -->\n";
const END: &str = "\n<!-- End of what `cargo xtask docs` writes. -->\n";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// The path and the text of each file with this ending, in `folder` or below.
fn read_all(folder: &Path, ending: &str) -> Vec<(PathBuf, String)> {
    let read = |path: PathBuf| match path.extension() {
        _ if path.is_dir() => read_all(&path, ending),
        Some(own) if own == ending => vec![(path.clone(), fs::read_to_string(path).unwrap())],
        _ => Vec::new(),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

fn table(heads: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| {
        format!("| {} |\n", cells.iter().map(|cell| cell.replace('|', "\\|")).collect::<Vec<_>>().join(" | "))
    };
    let rows: String = rows.into_iter().map(line).collect();
    assert!(!rows.is_empty(), "the table of {heads:?} has no rows");
    format!("\n| {} |\n{}|\n{rows}", heads.join(" | "), "|---".repeat(heads.len()))
}

fn is_writing() -> bool {
    std::env::var_os("LAZARET_WRITE_DOCS").is_some()
}

/// What lies outside the page's two comments is written by hand.
fn hold_to(name: &str, generated: &str) {
    let path = root().join("docs").join(name);
    let page = fs::read_to_string(&path).unwrap();
    let (before, rest) = page.split_once(BEGIN).unwrap();
    let (found, after) = rest.split_once(END).unwrap();
    if found != generated {
        assert!(is_writing(), "docs/{name} is out of date; run `cargo xtask docs`");
        fs::write(path, [before, BEGIN, generated, END, after].concat()).unwrap();
    }
}

#[test]
fn every_rule_has_a_current_page_with_a_fix() {
    let mut page = String::new();
    for rule in lazaret_core::check::RULES {
        assert!(rule.explanation.contains("**Fix"), "{}", rule.name);
        page += &format!("\n{}", rule.page());
    }
    hold_to("rules.md", &page);
}
