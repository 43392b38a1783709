//! The references are generated from the code, and must be current.

use std::fmt::Write;

fn section(command: &mut clap::Command, page: &mut String) -> std::fmt::Result {
    let name = command.get_bin_name().unwrap_or("lazaret").to_owned();
    let is_root = name == "lazaret";
    let shared = |heading: Option<&str>| {
        heading == Some("Global options") || (heading == Some("Selection") && name != "lazaret list")
    };
    let mut own = command.clone().mut_args(|argument| {
        let is_hidden = !is_root && shared(argument.get_help_heading());
        argument.hide(is_hidden)
    });
    let takes_selection = command
        .get_arguments()
        .any(|argument| argument.get_help_heading() == Some("Selection") && shared(Some("Selection")));
    let help = own
        .render_help()
        .to_string()
        .lines()
        .map(|line| format!("{}\n", line.trim_end()))
        .collect::<String>();
    write!(
        page,
        "\n## {name}\n\n```text\n{help}```\n{}",
        if takes_selection { "\nIt takes the selection options of [`list`](#lazaret-list).\n" } else { "" }
    )?;
    command
        .get_subcommands_mut()
        .filter(|command| command.get_name() != "help")
        .try_for_each(|command| section(command, page))
}

#[test]
fn the_command_reference_is_current() {
    let mut page = String::from(
        "# Commands\n\nWritten by `cargo xtask docs`. The global options go with every command.\n",
    );
    let mut command = lazaret::cli::definition().term_width(110);
    command.build();
    section(&mut command, &mut page).unwrap();
    hold_to("commands.md", &page).unwrap();
}

#[test]
fn every_rule_has_a_current_page_with_a_fix() {
    let mut page = String::from(
        "# Rules\n\nWritten by `cargo xtask docs`. `lazaret explain RULE` prints the same. [How to run a check](check.md).\n",
    );
    for rule in lazaret_core::check::RULES {
        assert!(rule.explanation.contains("**Fix"), "{}", rule.name);
        page += &format!("\n{}", rule.page());
    }
    hold_to("rules.md", &page).unwrap();
}

fn hold_to(name: &str, page: &str) -> std::io::Result<()> {
    let path = format!("{}/../../docs/{name}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("LAZARET_WRITE_DOCS").is_some() {
        std::fs::write(&path, page)?;
    }
    assert!(std::fs::read_to_string(path)? == page, "run `cargo xtask docs`");
    Ok(())
}
