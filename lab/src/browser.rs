//! What the console is tested with: Chromium, an OpenID provider and schemathesis.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::clients::sources;
use crate::install::{ensure_system, node_tool, npm, pip};
use crate::process::run;

fn modules() -> Result<PathBuf> {
    npm(
        "console-tools",
        &["playwright-core@1.66.1", "oidc-provider@8.8.1", "@biomejs/biome@2.2.4", "typescript@5.9.3"],
    )
}

/// Node.js, set to run one of the scripts in `lab/clients/console`.
pub fn script(name: &str) -> Result<Command> {
    let chromium = std::env::var("LAZARET_LAB_CHROMIUM").unwrap_or("/usr/bin/chromium".into());
    ensure_system(Command::new(&chromium).arg("--version"), "chromium fonts-inter")?;
    let mut node = node_tool("node")?;
    node.arg(sources().join("console").join(name)).env("NODE_PATH", modules()?).env("CHROMIUM", chromium);
    Ok(node)
}

pub fn schemathesis() -> Result<Command> {
    let (packages, mut python) = (pip("schemathesis", &["schemathesis==4.32.5"])?, Command::new("python3"));
    python.arg(packages.join("bin/schemathesis")).env("PYTHONPATH", packages);
    Ok(python)
}

/// Installs them, lints all JavaScript and CSS, and checks the types of the console's own script.
pub(crate) fn prepare() -> Result<()> {
    script("").and(schemathesis())?;
    let (tools, root) = (modules()?.join(".bin"), sources().join("../.."));
    run(node_tool(tools.join("biome"))?
        .args(["ci", "--error-on-warnings", "--colors=off"])
        .current_dir(&root))?;
    let script = "crates/lazaret/src/console/pages/assets/console.js";
    let options = ["--allowJs", "--checkJs", "--noEmit", "--strict", "--target", "es2022", script];
    run(node_tool(tools.join("tsc"))?.args(options).current_dir(&root)).map(drop)
}
