//! Finds a stack's functions by their variables, which SAM and Terraform set alike.

use std::collections::BTreeSet;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_lambda::types::FunctionConfiguration;
use jiff::Timestamp;
use steward_core::function::Function;

use super::aws_error::CallError;
use super::cluster::Id;
use crate::exit::{self, Error};

/// Lambda's own limit.
const LONGEST_TIMEOUT_SECONDS: i32 = 900;
/// The functions take any other word as `info` or lower.
const LEVELS_ABOVE_INFO: [&str; 3] = ["warn", "error", "off"];

#[derive(Debug)]
pub struct Stack {
    pub id: Id,
    /// In the order of [`Function::ALL`].
    pub functions: Vec<DeployedFunction>,
    /// `None` if the stack was deployed without the variable that says so.
    pub has_alarm_topic: Option<bool>,
    /// Also false without that variable.
    pub has_notification_topic: bool,
}

#[derive(Clone, Debug)]
pub struct DeployedFunction {
    pub function: Function,
    /// The function's name in Lambda.
    pub lambda: String,
    pub arn: String,
    /// When its code or configuration last changed.
    pub modified: Option<Timestamp>,
    pub timeout: Duration,
    pub log_group: String,
    /// Whether its `LogLevel` lets through the lines that record what it did.
    pub logs_info: bool,
}

impl Stack {
    pub fn function(&self, function: Function) -> Option<&DeployedFunction> {
        self.functions.iter().find(|it| it.function == function)
    }

    pub fn remover(&self) -> exit::Result<&DeployedFunction> {
        self.function(Function::NodeRemover).ok_or_else(|| {
            Error::NoAnswer(format!(
                "the stack {:?} has no node-remover, which audits clusters and follows their pods\n\
                 Add it with `sam deploy --parameter-overrides EnableNodeRemover=true`, or give \
                 another --stack.",
                self.id.name
            ))
        })
    }
}

pub async fn find(aws: &SdkConfig, name: &str) -> exit::Result<Stack> {
    let pages = aws_sdk_lambda::Client::new(aws)
        .list_functions()
        .into_paginator();
    let all = pages.items().send().try_collect().await;
    let all = all.map_err(|error| CallError::new("lambda:ListFunctions", &error))?;
    let region = aws.region().map_or("", AsRef::as_ref);
    choose(&all, name, region).map_err(Error::NoAnswer)
}

fn variable<'a>(lambda: &'a FunctionConfiguration, name: &str) -> Option<&'a str> {
    Some(lambda.environment()?.variables()?.get(name)?)
}

/// Other people's functions have a `STACK` too, but not in this form.
fn stack_of(lambda: &FunctionConfiguration) -> Option<Id> {
    Id::parse(variable(lambda, "STACK")?)
}

fn choose(all: &[FunctionConfiguration], name: &str, region: &str) -> Result<Stack, String> {
    let is_wanted = |id: &Id| id.name == name;
    let Some(id) = all.iter().filter_map(stack_of).find(is_wanted) else {
        return Err(missing(all, name, region));
    };
    let ours = all.iter().filter(|it| stack_of(it).as_ref() == Some(&id));
    let is_true = |name| Some(ours.clone().find_map(|it| variable(it, name))? == "true");
    let has_alarm_topic = is_true("ALARM_TOPIC");
    let has_notification_topic = is_true("NOTIFICATION_TOPIC") == Some(true);
    let mut functions = ours
        .map(|it| deployed(it, name))
        .collect::<Result<Vec<_>, _>>()?;
    functions.sort_by_key(|it| Function::ALL.iter().position(|known| *known == it.function));
    Ok(Stack {
        id,
        functions,
        has_alarm_topic,
        has_notification_topic,
    })
}

fn deployed(lambda: &FunctionConfiguration, stack: &str) -> Result<DeployedFunction, String> {
    let name = lambda.function_name().unwrap_or_default();
    let Some(kind) = variable(lambda, "FUNCTION") else {
        return Err(format!(
            "the stack {stack:?} is from eks-steward 0.1.0: {name} has no variable FUNCTION\n\
             Upgrade it to this release with `sam deploy --parameter-overrides \"\"`, which keeps \
             its parameters. See docs/deploy.md."
        ));
    };
    let Some(function) = Function::named(kind) else {
        return Err(format!(
            "{name} has FUNCTION={kind:?}, which this command doesn't know\n\
             Install the command from the release that is deployed."
        ));
    };
    let seconds = lambda.timeout().unwrap_or(LONGEST_TIMEOUT_SECONDS);
    let log_group = lambda.logging_config().and_then(|it| it.log_group());
    let level = variable(lambda, "RUST_LOG").unwrap_or("info");
    Ok(DeployedFunction {
        logs_info: !LEVELS_ABOVE_INFO
            .iter()
            .any(|it| level.eq_ignore_ascii_case(it)),
        function,
        lambda: name.to_owned(),
        arn: lambda.function_arn().unwrap_or_default().to_owned(),
        modified: lambda.last_modified().and_then(|it| it.parse().ok()),
        timeout: Duration::from_secs(seconds.unsigned_abs().into()),
        log_group: log_group.map_or_else(|| format!("/aws/lambda/{name}"), str::to_owned),
    })
}

fn missing(all: &[FunctionConfiguration], name: &str, region: &str) -> String {
    let others: BTreeSet<_> = all.iter().filter_map(stack_of).map(|id| id.name).collect();
    let mut fix = if others.is_empty() {
        "This account has none there. Check --region and --profile, or deploy it with \
         `sam deploy --parameter-overrides ClusterName=NAME DryRun=true`."
            .into()
    } else {
        format!(
            "Give --stack one of those there: {}.",
            Vec::from_iter(others).join(", ")
        )
    };
    let is_encrypted =
        |it: &FunctionConfiguration| it.environment().is_some_and(|it| it.error().is_some());
    if all.iter().any(is_encrypted) {
        fix += "\nSome functions' variables could not be read. If it is one of them, you need \
                kms:Decrypt on their key.";
    }
    format!("there is no stack {name:?} in {region}\n{fix}")
}

#[cfg(test)]
mod tests {
    use aws_sdk_lambda::types::EnvironmentResponse;

    use super::*;

    fn lambda(stack: &str, function: Option<&str>) -> FunctionConfiguration {
        let mut variables = EnvironmentResponse::builder().variables("STACK", stack);
        if let Some(function) = function {
            variables = variables.variables("FUNCTION", function);
        }
        let lambda = FunctionConfiguration::builder().function_name("fn");
        lambda.environment(variables.build()).build()
    }

    #[test]
    fn a_stack_has_only_its_own_functions_in_the_usual_order() {
        let all = [
            lambda("123456789012/us-east-1/a", Some("node-healer")),
            lambda("123456789012/us-east-1/b", Some("node-drainer")),
            lambda("a", None),
            lambda("123456789012/us-east-1/a", Some("node-remover")),
        ];
        let stack = choose(&all, "a", "us-east-1").unwrap();
        let found: Vec<_> = stack.functions.iter().map(|it| it.function).collect();
        assert_eq!(found, [Function::NodeRemover, Function::NodeHealer]);
        assert_eq!(stack.functions[0].log_group, "/aws/lambda/fn");
        assert!(
            choose(&all, "c", "us-east-1")
                .unwrap_err()
                .ends_with("there: a, b.")
        );
    }

    #[test]
    fn a_function_of_another_release_is_not_ignored() {
        let error = |kind| {
            let all = [lambda("123456789012/us-east-1/a", kind)];
            choose(&all, "a", "us-east-1").unwrap_err()
        };
        assert!(error(None).contains("from eks-steward 0.1.0"));
        assert!(error(Some("node-painter")).contains("Install the command"));
    }
}
