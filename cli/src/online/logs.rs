//! Reads the log lines that concern a Node or an instance.

use std::collections::BTreeSet;
use std::str::FromStr;

use aws_config::SdkConfig;
use aws_sdk_cloudwatchlogs::types::FilteredLogEvent;
use indicatif::ProgressBar;
use jiff::{Span, SpanRelativeTo, Timestamp};
use serde::{Deserialize, Serialize};
use steward_core::instance::InstanceId;
use steward_core::report::Subject;

use super::aws_error::CallError;
use super::stack::{DeployedFunction, Stack};
use crate::exit;

/// A week of a line a minute, from each of two functions.
const MAX_LINES: usize = 20_000;
/// A search of a large log gives many pages, and most are empty.
const MAX_PAGES: usize = 500;
/// Kubernetes' limit on a Node's name.
const MAX_NAME: usize = 253;
/// This many of the longest names fit the 1,024 characters of a filter pattern.
const NAMES_IN_A_PATTERN: usize = 3;

/// A Node's name or an instance's ID. It has no character that means anything in a filter pattern.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Name(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_instance(&self) -> bool {
        InstanceId::parse(&self.0).is_some()
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // As `kubectl get nodes -o name` prints it.
        let name = text.strip_prefix("node/").unwrap_or(text);
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
        if (1..=MAX_NAME).contains(&name.len()) && name.chars().all(is_allowed) {
            return Ok(Self(name.to_owned()));
        }
        Err(
            "write a Node's whole name or an instance's ID, in small letters, digits, - and ."
                .into(),
        )
    }
}

/// The time at which `--since` starts.
#[derive(Clone, Copy, Debug)]
pub struct Since(pub Timestamp);

impl FromStr for Since {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let start = || {
            let span = text.parse::<Span>().ok().filter(|it| it.is_positive())?;
            let back = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
            let start = Timestamp::now().checked_sub(back).ok()?;
            Some(Self(start.max(Timestamp::UNIX_EPOCH)))
        };
        start().ok_or_else(|| "write a duration like 90m, 24h or 7d".into())
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogLine {
    pub timestamp: Timestamp,
    /// Known from the line's log stream.
    #[serde(skip)]
    pub function: Option<String>,
    #[serde(flatten)]
    pub subject: Subject,
    #[serde(rename = "message")]
    pub outcome: String,
    #[serde(default)]
    pub reason: String,
    pub cause: Option<String>,
    #[serde(default)]
    pub attention: bool,
    #[serde(default)]
    pub dry_run: bool,
    #[serde(default, rename = "span")]
    pub invocation: Invocation,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Invocation {
    request_id: Option<String>,
}

#[derive(Default)]
pub struct SearchResult {
    pub lines: Vec<LogLine>,
    /// A limit ended the search before the log did.
    pub truncated: bool,
}

/// Finds the lines that have the name, and the lines that have only the other name of the same
/// machine.
pub async fn search(
    aws: &SdkConfig,
    stack: &Stack,
    name: &Name,
    since: Timestamp,
    spinner: &ProgressBar,
) -> exit::Result<SearchResult> {
    let mut search = LogSearch {
        client: aws_sdk_cloudwatchlogs::Client::new(aws),
        stack,
        since,
        spinner,
        pages: 0,
        found: SearchResult::default(),
    };
    // A Node can be named after its instance, so the name is searched for in both fields.
    let direct = pattern([("node", name), ("instance", name)]);
    search.run(&direct, |_| true).await?;

    let other_field = if name.is_instance() {
        "node"
    } else {
        "instance"
    };
    let other_name = |line: &LogLine| {
        let Subject { node, instance, .. } = &line.subject;
        if name.is_instance() { node } else { instance }
            .as_ref()?
            .parse::<Name>()
            .ok()
    };
    let others: BTreeSet<_> = search.found.lines.iter().filter_map(other_name).collect();
    let others: Vec<_> = others.iter().filter(|other| *other != name).collect();
    for names in others.chunks(NAMES_IN_A_PATTERN) {
        let pattern = pattern(names.iter().map(|&name| (other_field, name)));
        let has_one_name = |it: &Subject| it.node.is_none() || it.instance.is_none();
        search.run(&pattern, has_one_name).await?;
    }
    Ok(search.found)
}

fn pattern<'a>(any_of: impl IntoIterator<Item = (&'a str, &'a Name)>) -> String {
    let term = |(field, name): (&str, &Name)| format!(r#"($.{field} = "{}")"#, name.0);
    format!(
        "{{ {} }}",
        Vec::from_iter(any_of.into_iter().map(term)).join(" || ")
    )
}

struct LogSearch<'a> {
    client: aws_sdk_cloudwatchlogs::Client,
    stack: &'a Stack,
    since: Timestamp,
    spinner: &'a ProgressBar,
    pages: usize,
    found: SearchResult,
}

impl LogSearch<'_> {
    async fn run(&mut self, pattern: &str, keep: impl Fn(&Subject) -> bool) -> exit::Result<()> {
        let functions = &self.stack.functions;
        for group in BTreeSet::from_iter(functions.iter().map(|it| &it.log_group)) {
            let writers: Vec<_> = functions
                .iter()
                .filter(|it| it.log_group == *group)
                .collect();
            let mut token = None;
            loop {
                let count = self.found.lines.len();
                if count >= MAX_LINES || self.pages >= MAX_PAGES {
                    self.found.truncated = true;
                    return Ok(());
                }
                self.spinner
                    .set_message(format!("Reading the log: {count} lines so far"));
                self.pages += 1;
                let call = self
                    .client
                    .filter_log_events()
                    .log_group_name(group)
                    .start_time(self.since.as_millisecond())
                    .filter_pattern(pattern)
                    .set_next_token(token);
                let page = match call.send().await {
                    Ok(page) => page,
                    // Lambda creates a function's default group only when it first runs.
                    Err(error)
                        if error
                            .as_service_error()
                            .is_some_and(|it| it.is_resource_not_found_exception()) =>
                    {
                        break;
                    }
                    Err(error) => return Err(CallError::new("logs:FilterLogEvents", &error).into()),
                };
                let lines = page
                    .events()
                    .iter()
                    .filter_map(|it| parse_line(it, &writers));
                self.found
                    .lines
                    .extend(lines.filter(|it| keep(&it.subject)));
                token = page.next_token;
                if token.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }
}

/// In a group that functions share, Lambda names a stream `DATE/FUNCTION[VERSION]ID`.
fn parse_line(event: &FilteredLogEvent, writers: &[&DeployedFunction]) -> Option<LogLine> {
    let stream = event.log_stream_name().unwrap_or_default();
    let wrote_it = |it: &&&DeployedFunction| {
        writers.len() == 1 || stream.contains(&format!("/{}[", it.lambda))
    };
    Some(LogLine {
        function: writers
            .iter()
            .find(wrote_it)
            .map(|it| it.function.to_string()),
        ..serde_json::from_str(event.message()?).ok()?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_change_the_pattern() {
        for text in [
            "",
            "*",
            "worker-*",
            r#"a" || $.node = "b"#,
            "%a%",
            "a\\",
            "a b",
            "a\n",
        ] {
            assert!(text.parse::<Name>().is_err(), "{text}");
        }
        let name = "node/ip-10-0-0-1.ec2.internal".parse().unwrap();
        assert_eq!(
            pattern([("node", &name)]),
            r#"{ ($.node = "ip-10-0-0-1.ec2.internal") }"#
        );
    }

    #[test]
    fn the_longest_pattern_is_within_the_limit() {
        let name = "a".repeat(MAX_NAME).parse().unwrap();
        assert!(pattern([("instance", &name); NAMES_IN_A_PATTERN]).len() <= 1024);
    }

    #[test]
    fn since_takes_a_duration_as_people_type_it() {
        for text in ["90m", "7d", "1h30m", "2 weeks"] {
            assert!(
                text.parse::<Since>().unwrap().0 < Timestamp::now(),
                "{text}"
            );
        }
        for text in ["", "5", "0s", "-1h", "yesterday"] {
            assert!(text.parse::<Since>().is_err(), "{text}");
        }
    }
}
