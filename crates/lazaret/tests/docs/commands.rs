//! The command reference, from the commands' own help.

use std::fmt::Write;

use crate::hold_to;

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
    let (mut command, mut page) = (lazaret::cli::definition().term_width(110), String::new());
    command.build();
    section(&mut command, &mut page).unwrap();
    hold_to("commands.md", &page);
}
