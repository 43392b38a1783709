//! Writes the man pages and the shell completions under the given `share` folder.
//! It is apart from xtask itself, which would otherwise have to build all of Lazaret before any task.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "lazaret"),
    (Shell::Zsh, "zsh/vendor-completions", "_lazaret"),
    (Shell::Fish, "fish/vendor_completions.d", "lazaret.fish"),
];

fn main() -> Result<()> {
    let share = PathBuf::from(std::env::args_os().nth(1).context("name the folder to write into")?);
    let folder = |path: &str| fs::create_dir_all(share.join(path)).map(|()| share.join(path));
    let definition = lazaret::cli::definition();
    clap_mangen::generate_to(definition.clone(), folder("man/man1")?)?;
    for (shell, path, name) in COMPLETIONS {
        let mut file = fs::File::create(folder(path)?.join(name))?;
        clap_complete::generate(shell, &mut definition.clone(), "lazaret", &mut file);
    }
    Ok(())
}
