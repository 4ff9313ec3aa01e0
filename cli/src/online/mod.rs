//! The commands that query a deployed stack.
//!
//! Each takes the caller's [`login`] and finds the [`stack`]. `check` and `plan` then [`invoke`]
//! its functions and merge their reports into a [`stack_report`]. `explain` reads its [`logs`]
//! and makes an [`explanation`], with a timeline for each Node. [`layout`] turns either into text.

mod aws_error;
mod cluster;
mod explanation;
mod invoke;
mod layout;
mod login;
mod logs;
mod stack;
mod stack_report;

use std::io::Write;

use aws_config::SdkConfig;
use clap::{Args, Subcommand};
use indicatif::ProgressBar;

use self::cluster::ClusterSelector;
use self::explanation::Explanation;
use self::logs::{Name, Since};
use self::stack::Stack;
use self::stack_report::{Operation, StackReport};
use crate::exit::{Error, Result, Verdict};
use crate::terminal;

#[derive(Subcommand)]
pub enum OnlineCommand {
    /// Test every deployed function's config, rights and logins. Changes nothing
    Check(StackArgs),
    /// Show what the deployed functions would change now. Changes nothing
    Plan(StackArgs),
    /// Show what was done to a Node, from the stack's logs
    Explain {
        /// A Node's name, or an EC2 instance's ID
        #[arg(value_name = "NODE-OR-INSTANCE")]
        name: Name,
        /// How far back to look, like 90m or 7d
        #[arg(long, default_value = "24h", value_name = "DURATION")]
        since: Since,
        #[command(flatten)]
        args: StackArgs,
    },
}

#[derive(Args)]
pub struct StackArgs {
    /// The stack's name
    #[arg(long, default_value = "eks-steward", value_name = "NAME")]
    stack: String,
    /// The AWS profile to log in with
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Show only this cluster: NAME, REGION/NAME, ACCOUNT/REGION/NAME or an ARN. Can be repeated
    #[arg(long = "cluster", value_name = "CLUSTER")]
    clusters: Vec<ClusterSelector>,
}

impl OnlineCommand {
    pub async fn run(self, region: Option<&str>, json: bool) -> Result<Verdict> {
        let passed = match self {
            Self::Check(args) => check_or_plan(Operation::Check, &args, region, json).await,
            Self::Plan(args) => check_or_plan(Operation::Plan, &args, region, json).await,
            Self::Explain { name, since, args } => explain(name, since, &args, region, json).await,
        };
        match passed {
            Ok(true) => Ok(Verdict::Passed),
            Ok(false) => Ok(Verdict::Failed),
            Err(Error::Usage(text)) => Err(Error::Usage(layout::message(&text))),
            Err(Error::NoAnswer(text)) => Err(Error::NoAnswer(layout::message(&text))),
            Err(other) => Err(other),
        }
    }
}

impl StackArgs {
    async fn open(&self, region: Option<&str>) -> Result<(SdkConfig, Stack, ProgressBar)> {
        // Before the spinner starts, since a credential process may ask for a code.
        let aws = login::log_in(self.profile.as_deref(), region).await?;
        let spinner = terminal::spinner();
        spinner.set_message("Looking for the stack");
        let stack = stack::find(&aws, &self.stack).await?;
        Ok((aws, stack, spinner))
    }
}

async fn check_or_plan(
    operation: Operation,
    args: &StackArgs,
    region: Option<&str>,
    json: bool,
) -> Result<bool> {
    let (aws, stack, spinner) = args.open(region).await?;
    let replies = invoke::all(&aws, &stack, operation, &spinner).await?;
    drop(spinner);
    let report = StackReport::new(stack.id, replies, &args.clusters)?;
    if json {
        terminal::print_json(&report)?;
    } else {
        let is_brief = args.clusters.is_empty();
        let text = layout::overview(&report, operation, is_brief);
        anstream::stdout().write_all(text.as_bytes())?;
    }
    Ok(report.ok)
}

async fn explain(
    name: Name,
    since: Since,
    args: &StackArgs,
    region: Option<&str>,
    json: bool,
) -> Result<bool> {
    let (aws, stack, spinner) = args.open(region).await?;
    let found = logs::search(&aws, &stack, &name, since.0, &spinner).await?;
    drop(spinner);
    let explanation = Explanation::new(stack.id, name, since.0, found, &args.clusters)?;
    if json {
        terminal::print_json(&explanation)?;
    } else {
        anstream::stdout().write_all(layout::timeline(&explanation).as_bytes())?;
    }
    Ok(!explanation.nodes.is_empty())
}
