//! The manual page and shell completions, made from the same definitions as `--help`.

use anyhow::Result;
use clap::CommandFactory;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use crate::arguments::{Cli, EXAMPLES};
use crate::output;

const EXIT_STATUSES: [(&str, &str); 4] = [
    ("75", "The job stopped at a checkpoint. The same command resumes it."),
    ("1", "Stillpoint refused or failed, and said why on stderr; or the program exited with 1."),
    ("2", "The command line was not understood; or the program exited with 2."),
    ("other", "The program's own."),
];

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "stillpoint", &mut script);
    output::print(&script)
}

/// One page, with a section for each command.
pub fn man_page() -> Result<()> {
    let mut cli = Cli::command().disable_help_subcommand(true);
    cli.build();
    let mut page = Vec::new();
    let head = Man::new(cli.clone());
    head.render_title(&mut page)?;
    head.render_name_section(&mut page)?;

    let mut body = Roff::new();
    body.control("SH", ["SYNOPSIS"]).control("nf", []);
    for command in cli.get_subcommands_mut() {
        body.text([roman(command.render_usage().to_string().trim_start_matches("Usage: "))]);
    }
    body.control("fi", []).control("SH", ["COMMANDS"]);
    cli.get_subcommands().for_each(|command| describe(command, &mut body));
    body.control("SH", ["EXIT STATUS"]);
    for (status, meaning) in EXIT_STATUSES {
        body.control("TP", []).text([bold(status)]).text([roman(meaning)]);
    }
    body.control("SH", ["EXAMPLES"]).control("nf", []).text([roman(EXAMPLES)]).control("fi", []);
    body.to_writer(&mut page)?;
    output::print(&page)
}

fn describe(command: &clap::Command, page: &mut Roff) {
    let about = command.get_long_about().or(command.get_about()).map(ToString::to_string).unwrap_or_default();
    page.control("SS", [command.get_name()]).text([roman(about)]);
    for argument in command.get_arguments().filter(|argument| argument.get_id() != "help") {
        if let Some(help) = argument.get_help() {
            page.control("TP", []).text([bold(argument.to_string())]).text([roman(help.to_string())]);
        }
    }
}
