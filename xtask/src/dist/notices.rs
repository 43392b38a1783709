//! The licences of the libraries in the binary, which ask to be passed on with it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::output;
use crate::cargo;

fn is_notice(path: &Path) -> bool {
    let name = path.file_name().unwrap().to_string_lossy().to_uppercase();
    path.is_file() && ["LICEN", "COPYING", "NOTICE"].iter().any(|start| name.starts_with(start))
}

pub(super) fn collect(metadata: &Value) -> Result<String> {
    let tree = output(&mut cargo(&["tree", "--edges=normal,no-proc-macro", "--prefix=none"]))?;
    let linked: BTreeSet<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    let (mut page, mut texts) = (String::from("Lazaret contains these libraries.\n\n"), BTreeMap::new());
    for package in metadata["packages"].as_array().unwrap() {
        let [name, version, licence, manifest] = ["name", "version", "license", "manifest_path"]
            .map(|field| package[field].as_str().unwrap_or("?"));
        // Our own are listed with their paths, and so do not match.
        if !linked.contains(format!("{name} v{version}").as_str()) {
            continue;
        }
        writeln!(page, "{name} {version}: {licence}")?;
        let files = Path::new(manifest).parent().unwrap().read_dir()?.flatten().map(|entry| entry.path());
        for file in files.filter(|file| is_notice(file)) {
            let text = String::from_utf8_lossy(&fs::read(file)?).trim().to_owned();
            texts.entry(text).or_insert_with(Vec::new).push(name);
        }
    }
    for (text, names) in texts {
        write!(page, "\n\nFor {}:\n\n{text}\n", names.join(", "))?;
    }
    Ok(page)
}
