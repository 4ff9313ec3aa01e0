//! The `eks-steward` command.
//!
//! The [`offline`] commands derive what a config file needs, with the functions' own parser. The
//! [`online`] commands query a deployed stack. Neither kind changes anything.

mod exit;
mod offline;
mod online;
mod terminal;

use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::exit::Verdict;

/// Sets up eks-steward, tests the set-up, and shows what it did.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Offline(offline::Command),
    #[command(flatten)]
    Online(online::OnlineCommand),
}

#[derive(Args)]
struct Common {
    /// Print JSON, for a program to read
    #[arg(long, global = true)]
    json: bool,
    /// The stack's region
    #[arg(long, global = true)]
    region: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Cli { command, common } = Cli::parse();
    let result: exit::Result<Verdict> = match command {
        Command::Offline(command) => command.run(common.region.as_deref(), common.json),
        Command::Online(command) => command.run(common.region.as_deref(), common.json).await,
    };
    exit::code(result)
}
