//! Where brokers and vaults keep their data.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::install::cache;

pub const DATA_VARIABLE: &str = "LAZARET_LAB_DATA";
const MEMORY: &str = "/dev/shm";
const ROOM_FOR_TESTS: u64 = 8 << 30;

/// A new one. By default it is beside the cache, since the temporary folder may be in memory, where a sync costs nothing.
pub fn data_folder() -> Result<TempDir> {
    let parent = std::env::var_os(DATA_VARIABLE).map_or_else(cache, PathBuf::from);
    let made = std::fs::create_dir_all(&parent).and_then(|()| TempDir::with_prefix_in("data-", &parent));
    made.with_context(|| format!("cannot make a folder in {}", parent.display()))
}

/// A folder that is deleted when this is dropped or its owner dies, even by Ctrl-C.
pub struct InMemory {
    pub folder: TempDir,
    _sweeper: Child,
}

impl InMemory {
    /// `None` if the machine has no room for one.
    pub fn new() -> Option<Self> {
        rustix::fs::statvfs(MEMORY)
            .ok()
            .filter(|memory| memory.f_bavail * memory.f_frsize >= ROOM_FOR_TESTS)?;
        let folder = TempDir::with_prefix_in("lazaret-lab-", MEMORY).ok()?;
        let mut sweeper = Command::new("sh");
        sweeper.args(["-c", r#"read -r _; rm -rf "$0""#]).arg(folder.path());
        Some(Self { _sweeper: sweeper.process_group(0).stdin(Stdio::piped()).spawn().ok()?, folder })
    }
}
