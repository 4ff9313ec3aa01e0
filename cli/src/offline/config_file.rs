//! A config file, read as each function of its stack would read it.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use steward_core::config::{self, Config, Environment, Identity, MAX_BYTES};
use steward_core::function::Function;
use steward_core::names::{Region, is_account};

use super::lines::Lines;
use crate::exit::{Error, Result};

/// For most configs the output doesn't depend on the stack's region and account, so both are
/// optional. These are their placeholders, and output that contains one is not printed.
const UNKNOWN_REGION: &str = "zz-central-0";
const UNKNOWN_ACCOUNT: &str = "000000000000";
pub const DEFAULT_STACK: &str = "eks-steward";
/// A placeholder for the reader role, whose name only the stack knows.
const READER: &str = "the-stacks-reader-role";
/// UTF-16 takes two bytes for each ASCII character.
const MAX_FILE_BYTES: u64 = 4 * MAX_BYTES as u64;

/// The file, and what the stack's parameters add to it.
#[derive(clap::Args)]
pub struct Arguments {
    /// The config document, or - for standard input
    file: PathBuf,
    /// The stack's account
    #[arg(long, value_name = "ID", value_parser = account)]
    account: Option<String>,
    /// The stack's name
    #[arg(long, value_name = "NAME", default_value = DEFAULT_STACK, value_parser = stack)]
    stack: String,
    /// The stack's ClusterName parameter, if you set it
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    /// Optional functions that the stack has. A `drain` or `heal` section implies its own
    #[arg(long, value_name = "FUNCTION", value_delimiter = ',', value_parser = function())]
    with: Vec<Function>,
    /// Functions that the stack doesn't have
    #[arg(long, value_name = "FUNCTION", value_delimiter = ',', value_parser = function())]
    without: Vec<Function>,
}

fn stack(text: &str) -> std::result::Result<String, &'static str> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || it == '-';
    (text.starts_with(char::is_alphabetic) && text.chars().all(is_allowed))
        .then(|| text.to_owned())
        .ok_or("a stack's name starts with a letter, and has only letters, digits and hyphens")
}

pub fn account(text: &str) -> std::result::Result<String, &'static str> {
    // The AWS console shows an ID as 1234-5678-9012.
    let digits = text.trim().replace('-', "");
    is_account(&digits)
        .then_some(digits)
        .ok_or("an account ID has 12 digits")
}

fn function() -> impl TypedValueParser<Value = Function> {
    PossibleValuesParser::new(Function::ALL.map(Function::name))
        .try_map(|name| Function::named(&name).ok_or("no such function"))
}

#[derive(Debug, Serialize)]
pub struct Fault {
    pub line: Option<usize>,
    /// The key at fault, like `tokens[0].to`.
    #[serde(rename = "place")]
    pub path: String,
    pub message: String,
}

pub struct ConfigFile {
    /// As given on the command line.
    pub path: String,
    pub text: String,
    pub region: Region,
    pub account: String,
    /// The functions that the stack has.
    pub functions: Vec<Function>,
    /// Those that `--with` or `--without` names.
    pub named_functions: Vec<Function>,
    pub faults: Vec<Fault>,
    pub stack: String,
    pub cluster_name: Option<String>,
}

impl ConfigFile {
    pub fn open(arguments: &Arguments, region: Option<&str>) -> Result<Self> {
        Self::new(read(arguments)?, arguments, region)
    }

    fn new(text: String, arguments: &Arguments, region: Option<&str>) -> Result<Self> {
        let region = region.unwrap_or(UNKNOWN_REGION).parse();
        let lines = Lines::of(&text);
        let is_on = |function: &Function| {
            let is_implied = match function {
                Function::NodeRemover | Function::TokenRefresher => true,
                Function::NodeDrainer => lines.has_section("drain"),
                Function::NodeHealer => lines.has_section("heal"),
            };
            (is_implied || arguments.with.contains(function))
                && !arguments.without.contains(function)
        };
        let mut file = Self {
            path: arguments.file.display().to_string(),
            region: region.map_err(|why| Error::Usage(format!("--region: {why}")))?,
            account: arguments.account.clone().unwrap_or(UNKNOWN_ACCOUNT.into()),
            functions: Function::ALL.into_iter().filter(is_on).collect(),
            faults: Vec::new(),
            named_functions: [&arguments.with[..], &arguments.without].concat(),
            stack: arguments.stack.clone(),
            cluster_name: arguments.cluster_name.clone(),
            text,
        };
        if file.functions.is_empty() {
            return Err(Error::Usage("--without leaves no function".into()));
        }
        // Each function finds every fault, except one that its own name causes in `{function}`.
        let mut by_function = file.functions.iter().map(|it| file.faults_for(*it, &lines));
        file.faults = by_function.find(|it| !it.is_empty()).unwrap_or_default();
        Ok(file)
    }

    /// The config, with this function's name for `{function}`.
    pub fn config_of(&self, function: Function) -> Config {
        config::resolve(&self.environment(function), Some(&self.text), &self.region).0
    }

    /// The config, for uses to which `{function}` makes no difference.
    pub fn config(&self) -> Config {
        self.config_of(Function::NodeRemover)
    }

    pub fn has(&self, function: Function) -> bool {
        self.functions.contains(&function)
    }

    /// The options with which another command reads the file in the same way.
    pub fn options(&self) -> Vec<String> {
        let mut options = vec![
            format!("--account={}", self.account),
            format!("--region={}", self.region),
            format!("--stack={}", self.stack),
        ];
        options.extend(
            self.cluster_name
                .iter()
                .map(|name| format!("--cluster-name={name}")),
        );
        options.extend(Function::ALL.map(|function| match self.has(function) {
            true => format!("--with={function}"),
            false => format!("--without={function}"),
        }));
        options
    }

    pub fn knows_region(&self) -> bool {
        self.region.as_str() != UNKNOWN_REGION
    }

    pub fn knows_account(&self) -> bool {
        self.account != UNKNOWN_ACCOUNT
    }

    /// Refuses output that depends on a region or an account that was not given.
    pub fn refuse_placeholders(&self, output: &str) -> Result<()> {
        let placeholders = [(UNKNOWN_REGION, "region"), (UNKNOWN_ACCOUNT, "account")];
        match placeholders.iter().find(|(it, _)| output.contains(it)) {
            None => Ok(()),
            Some((_, option)) => Err(Error::Usage(format!(
                "the answer depends on the stack's {option}; give it as --{option}"
            ))),
        }
    }

    /// Text for a person, with the placeholders replaced by words.
    pub fn without_placeholders(&self, text: &str) -> String {
        text.replace(&self.reader_arn(), "the reader role")
            .replace(&format!("{UNKNOWN_REGION}/"), "")
            .replace(UNKNOWN_REGION, "<region>")
            .replace(UNKNOWN_ACCOUNT, "<account>")
    }

    pub fn is_reader(&self, identity: &Identity) -> bool {
        matches!(identity, Identity::Role(role) if role.name() == READER)
    }

    fn reader_arn(&self) -> String {
        let partition = self.region.partition();
        format!("arn:{partition}:iam::{}:role/{READER}", self.account)
    }

    fn environment(&self, function: Function) -> Environment {
        let has_refresher = self.has(Function::TokenRefresher);
        Environment {
            function,
            clusters: self.cluster_name.clone().unwrap_or_default(),
            token_role: has_refresher.then(|| self.reader_arn()),
            dry_run: None,
            config: None,
            stack: format!("{}/{}/{}", self.account, self.region, self.stack),
            log_level: None,
        }
    }

    fn faults_for(&self, function: Function, lines: &Lines) -> Vec<Fault> {
        let environment = self.environment(function);
        let (_, faults) = config::resolve(&environment, Some(&self.text), &self.region);
        let fault = |(path, why): (String, String)| {
            let hint = match &*path {
                "CLUSTERS" if environment.clusters.is_empty() => {
                    ". If the stack's ClusterName names one, give that as --cluster-name"
                }
                _ if !self.knows_region() && why.contains("partition") => {
                    ". If this one is there, give its --region"
                }
                _ => "",
            };
            Fault {
                line: match &*path {
                    "CONFIG" => line_in(&why),
                    _ => lines.line_of(&path),
                },
                message: self.without_placeholders(&why) + hint,
                path,
            }
        };
        let mut faults: Vec<_> = faults.listed().into_iter().map(fault).collect();
        faults.sort_by_key(|fault| fault.line.unwrap_or(usize::MAX));
        faults
    }
}

/// A fault of the YAML itself has no path, but its message gives a line.
fn line_in(message: &str) -> Option<usize> {
    let (_, rest) = message.split_once("line ")?;
    let digits = rest.split(|it: char| !it.is_ascii_digit()).next()?;
    digits.parse().ok()
}

fn read(arguments: &Arguments) -> Result<String> {
    let path = &arguments.file;
    let unusable = |why: String| Error::NoAnswer(format!("{}: {why}", path.display()));
    let unreadable = |why: io::Error| unusable(format!("{why}; give the config file's path"));
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path).map_err(unreadable)?),
    };
    let mut bytes = Vec::new();
    let read = source.take(MAX_FILE_BYTES).read_to_end(&mut bytes);
    if read.map_err(unreadable)? as u64 == MAX_FILE_BYTES {
        let why = format!("it is far over a config's limit of {MAX_BYTES} bytes; select by tags");
        return Err(unusable(why));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(unusable("it is not UTF-8 text; save it as UTF-8".into())),
    }
}

#[cfg(test)]
impl ConfigFile {
    /// From its text, and the options that would follow its path.
    pub fn parse(text: &str, options: &[&str]) -> Self {
        use clap::{Args, FromArgMatches};
        let command = Arguments::augment_args(clap::Command::new("test"));
        let matches = command.get_matches_from(["test", "config.yaml"].iter().chain(options));
        let arguments = Arguments::from_arg_matches(&matches).unwrap();
        Self::new(text.into(), &arguments, Some("us-east-1")).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines_at_fault(text: &str) -> Vec<Option<usize>> {
        let faults = ConfigFile::parse(text, &[]).faults;
        faults.iter().map(|fault| fault.line).collect()
    }

    #[test]
    fn faults_of_every_section_come_in_the_order_of_their_lines() {
        let text = "\
tokens:
  - clusters: [nowhere]
heal: {when: often}
clusters:
  - name: prod
    regoin: eu-west-1
";
        assert_eq!(lines_at_fault(text), [Some(2), Some(3), Some(6)]);
    }

    #[test]
    fn a_fault_of_the_yaml_has_its_line() {
        assert_eq!(lines_at_fault("clusters:\n  - name: !Ref x\n"), [Some(2)]);
        assert_eq!(lines_at_fault("nodes:\n  a: b\n c: d\n"), [Some(3)]);
    }

    #[test]
    fn a_file_without_clusters_needs_the_stacks_own() {
        let [fault] = &ConfigFile::parse("nodes: {}", &[]).faults[..] else {
            panic!("one fault is expected")
        };
        assert!(fault.message.ends_with("--cluster-name"));
        let file = ConfigFile::parse("nodes: {}", &["--cluster-name=prod"]);
        assert!(file.faults.is_empty());
    }

    #[test]
    fn a_section_implies_its_function_unless_that_is_ruled_out() {
        let text = "{clusters: [{name: a}], drain: {}, heal: {}}";
        let file = ConfigFile::parse(text, &["--without=node-healer,token-refresher"]);
        assert_eq!(
            file.functions,
            [Function::NodeRemover, Function::NodeDrainer]
        );
    }
}
