//! The commands. Host trouble is a verdict; only what stops a command from starting is an error.

mod args;
mod check;
mod clients;
mod manual;
mod process;
mod serve;
mod setup;

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::FromArgMatches;

use crate::host::nvml::child;
use crate::text::Printable;
#[cfg(test)]
pub use args::definition;
use args::{Cli, Command};

const NOT_READY: u8 = 1;
const UNKNOWN_OR_MISUSED: u8 = 2;

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    if arguments.get(1).is_some_and(|first| first == child::COMMAND) {
        return child::main(&arguments[2..]);
    }
    let result =
        match args::definition().try_get_matches_from(arguments).and_then(|matches| Cli::from_arg_matches(&matches)) {
            Ok(cli) => run(cli),
            Err(error) if error.use_stderr() => Err(anyhow::anyhow!(one_line(&error))),
            Err(help) => help.exit(),
        };
    result.unwrap_or_else(|error| {
        let _ = writeln!(std::io::stderr(), "error: {}", Printable(format!("{error:#}")));
        UNKNOWN_OR_MISUSED.into()
    })
}

fn run(Cli { command, flags }: Cli) -> anyhow::Result<ExitCode> {
    let command = command.unwrap_or(Command::Serve);
    let _log = process::start_log(&flags.running, &command);
    match command {
        Command::Serve => serve::serve(&flags),
        Command::Demo(args) => serve::demo(&flags, &args),
        Command::Check(args) => check::check(&flags, &args),
        Command::Snapshot => check::snapshot(&flags),
        Command::Wait(args) => clients::wait(&flags, args),
        Command::Markers(args) => clients::markers(&flags, args),
        Command::Completions { shell } => process::print(manual::completions(shell)),
        Command::Man => process::print(manual::man_page()?),
    }
}

/// The cause and clap's suggestion, without the usage that follows them.
fn one_line(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let paragraphs = text.split("\n\n").take_while(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
    let parts: Vec<String> = paragraphs.map(|part| Vec::from_iter(part.split_whitespace()).join(" ")).collect();
    format!("{}; see --help", parts.join("; ").trim_start_matches("error: "))
}
