//! Sorts log lines into one timeline for each Node. This is also the JSON of `explain`.

use jiff::Timestamp;
use serde::Serialize;

use super::cluster::{ClusterSelector, Id, is_selected};
use super::logs::{Invocation, LogLine, Name, SearchResult};
use crate::exit::{Error, Result};

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub stack: Id,
    pub name: Name,
    pub since: Timestamp,
    pub truncated: bool,
    /// In the order of their first lines.
    pub nodes: Vec<Timeline>,
}

#[derive(Debug, Serialize)]
pub struct Timeline {
    #[serde(flatten)]
    pub machine: MachineNames,
    pub events: Vec<TimelineEvent>,
}

/// The names that a log line gives its machine. A Node's name alone is not enough: other clusters
/// may have it too, and a later instance may take it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MachineNames {
    pub cluster: Option<Id>,
    pub node: Option<String>,
    pub instance: Option<String>,
}

/// One thing that happened, to any number of pods, any number of times in a row.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TimelineEvent {
    pub time: Timestamp,
    pub function: Option<String>,
    pub outcome: String,
    pub reason: String,
    pub pods: Vec<String>,
    pub dry_run: bool,
    pub attention: bool,
    pub cause: Option<String>,
    pub count: usize,
    pub last_time: Timestamp,
    pub last_reason: String,
    #[serde(skip)]
    first_invocation: Invocation,
    #[serde(skip)]
    last_invocation: Invocation,
}

impl Explanation {
    pub fn new(
        stack: Id,
        name: Name,
        since: Timestamp,
        found: SearchResult,
        selectors: &[ClusterSelector],
    ) -> Result<Self> {
        let mut nodes = timelines(&stack, found.lines);
        // The search for an instance's Node also finds other Nodes of the same name.
        nodes.retain(|it| it.machine.has_name(name.as_str()) || it.machine.node.is_none());
        let mut clusters: Vec<_> = nodes
            .iter()
            .filter_map(|it| it.machine.cluster.clone())
            .collect();
        clusters.sort();
        clusters.dedup();
        let is_unmatched =
            |it: &&ClusterSelector| !clusters.iter().any(|cluster| it.matches(cluster));
        if let Some(selector) = selectors.iter().find(is_unmatched)
            && !clusters.is_empty()
        {
            let known = Vec::from_iter(clusters.iter().map(|it| it.short(&clusters))).join(", ");
            return Err(Error::Usage(format!(
                "the log has no {} in {selector}\nGive --cluster one of these: {known}.",
                name.as_str()
            )));
        }
        nodes.retain(|it| {
            it.machine
                .cluster
                .as_ref()
                .is_none_or(|it| is_selected(it, selectors))
        });
        Ok(Self {
            stack,
            name,
            since,
            truncated: found.truncated,
            nodes,
        })
    }
}

impl MachineNames {
    fn of(line: &LogLine, stack: &Id) -> Self {
        Self {
            cluster: line.subject.cluster.as_ref().map(|it| stack.cluster(it)),
            node: line.subject.node.clone(),
            instance: line.subject.instance.clone(),
        }
    }

    fn has_name(&self, name: &str) -> bool {
        [&self.node, &self.instance]
            .iter()
            .any(|it| it.as_deref() == Some(name))
    }

    fn is_complete(&self) -> bool {
        self.cluster.is_some() && self.node.is_some() && self.instance.is_some()
    }

    fn could_be(&self, complete: &Self) -> bool {
        (self.cluster.is_none() || self.cluster == complete.cluster)
            && (self.node.is_none() || self.node == complete.node)
            && (self.instance.is_none() || self.instance == complete.instance)
    }
}

fn timelines(stack: &Id, mut lines: Vec<LogLine>) -> Vec<Timeline> {
    lines.sort_by_key(|line| line.timestamp);
    let named: Vec<_> = lines
        .iter()
        .map(|line| (MachineNames::of(line, stack), line))
        .collect();
    let mut sorted = Vec::<(&MachineNames, Vec<&LogLine>)>::new();
    for (machine, line) in &named {
        let machine = completed(machine, line, &named).unwrap_or(machine);
        match sorted.iter_mut().find(|(known, _)| *known == machine) {
            Some((_, lines)) => lines.push(line),
            None => sorted.push((machine, vec![line])),
        }
    }
    let timeline = |(machine, lines): (&MachineNames, Vec<&LogLine>)| Timeline {
        machine: machine.clone(),
        events: fold_repeats(merge_pods(&lines)),
    };
    sorted.into_iter().map(timeline).collect()
}

/// The only machine that a line with incomplete names can be about. An instance's ID is unique, but
/// a Node's name identifies a machine only within one invocation.
fn completed<'a>(
    partial: &MachineNames,
    line: &LogLine,
    named: &'a [(MachineNames, &LogLine)],
) -> Option<&'a MachineNames> {
    if partial.is_complete() {
        return None;
    }
    let is_unique = partial.instance.is_some() || partial.cluster.is_some();
    let mut candidates = named.iter().filter(|(complete, other)| {
        complete.is_complete()
            && partial.could_be(complete)
            && (is_unique || other.invocation == line.invocation)
    });
    let (first, _) = candidates.next()?;
    candidates.all(|(other, _)| other == first).then_some(first)
}

/// Each pod has a line of its own. An invocation's lines with the same outcome and reason
/// become one event.
fn merge_pods(lines: &[&LogLine]) -> Vec<TimelineEvent> {
    let mut events = Vec::<TimelineEvent>::new();
    for line in lines {
        let is_alike = |it: &&mut TimelineEvent| {
            !it.pods.is_empty()
                && it.first_invocation == line.invocation
                && (&it.outcome, &it.reason) == (&line.outcome, &line.reason)
        };
        if let Some(pod) = &line.subject.pod
            && let Some(event) = events.iter_mut().rev().find(is_alike)
        {
            event.pods.push(pod.clone());
            event.pods.sort();
            continue;
        }
        events.push(TimelineEvent {
            time: line.timestamp,
            function: line.function.clone(),
            outcome: line.outcome.clone(),
            reason: line.reason.clone(),
            pods: Vec::from_iter(line.subject.pod.clone()),
            dry_run: line.dry_run,
            attention: line.attention,
            cause: line.cause.clone(),
            count: 1,
            last_time: line.timestamp,
            last_reason: line.reason.clone(),
            first_invocation: line.invocation.clone(),
            last_invocation: line.invocation.clone(),
        });
    }
    events
}

/// Folds the events that a function repeats on every invocation. Any other event ends the series,
/// so a Node that is fenced, restored and fenced again shows all three.
fn fold_repeats(events: Vec<TimelineEvent>) -> Vec<TimelineEvent> {
    let mut folded = Vec::<TimelineEvent>::new();
    for event in events {
        let is_same_source =
            |it: &TimelineEvent| (&it.function, it.dry_run) == (&event.function, event.dry_run);
        let newest = folded.iter().rfind(|it| is_same_source(it));
        let repeated = folded.iter().rposition(|it| {
            let ends_series = |other: &TimelineEvent| {
                other.time > it.last_time && other.first_invocation != it.last_invocation
            };
            is_same_source(it) && event.repeats(it) && !newest.is_some_and(ends_series)
        });
        match repeated {
            Some(position) => {
                let earlier = &mut folded[position];
                earlier.count += 1;
                earlier.last_time = event.time;
                earlier.last_reason = event.reason;
                earlier.last_invocation = event.first_invocation;
            }
            None => folded.push(event),
        }
    }
    folded
}

impl TimelineEvent {
    /// A reason may count pods or minutes, and is still the same reason.
    fn repeats(&self, earlier: &Self) -> bool {
        fn words(reason: &str) -> impl Iterator<Item = &str> {
            reason
                .split(' ')
                .filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()))
        }
        (&self.outcome, &self.pods, self.attention)
            == (&earlier.outcome, &earlier.pods, earlier.attention)
            && words(&self.reason).eq(words(&earlier.reason))
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;

    const INSTANCE: &str = "i-0123456789abcdef0";

    /// Each line is a minute after the last, and by default about `worker` in `prod`.
    pub fn explain(name: &str, lines: &[(&str, Value)]) -> Explanation {
        let line = |(minute, (run, fields)): (usize, &(&str, Value))| {
            let mut line = json!({
                "timestamp": format!("2026-03-01T10:{minute:02}:00Z"), "span": {"requestId": run},
                "cluster": "us-east-1/prod", "node": "worker", "instance": INSTANCE,
                "message": "waiting", "reason": "why",
            });
            line.as_object_mut()
                .unwrap()
                .extend(fields.as_object().unwrap().clone());
            LogLine {
                function: Some("node-remover".into()),
                ..serde_json::from_value(line).unwrap()
            }
        };
        let found = SearchResult {
            lines: lines.iter().enumerate().map(line).collect(),
            truncated: false,
        };
        let stack = Id::parse("123456789012/us-east-1/steward").unwrap();
        Explanation::new(
            stack,
            name.parse().unwrap(),
            Timestamp::UNIX_EPOCH,
            found,
            &[],
        )
        .unwrap()
    }

    fn outline(explanation: &Explanation) -> Vec<String> {
        let event = |it: &TimelineEvent| format!("{}*{}", it.outcome, it.count);
        let timeline = |it: &Timeline| Vec::from_iter(it.events.iter().map(event)).join(" ");
        explanation.nodes.iter().map(timeline).collect()
    }

    #[test]
    fn repeated_events_are_folded_until_another_comes() {
        let line = |run, outcome| (run, json!({ "message": outcome }));
        let lines = [
            line("1", "fenced"),
            line("1", "waiting"),
            line("2", "fenced"),
            line("2", "waiting"),
            line("3", "restored"),
            line("4", "fenced"),
        ];
        assert_eq!(
            outline(&explain("worker", &lines)),
            ["fenced*2 waiting*2 restored*1 fenced*1"]
        );
    }

    #[test]
    fn a_growing_number_is_a_repeat_but_another_volume_or_a_dry_run_is_not() {
        let lines = [
            ("1", json!({"reason": "silent for 5m"})),
            ("2", json!({"reason": "silent for 6m"})),
            ("3", json!({"reason": "silent for 7m", "dryRun": true})),
            ("4", json!({"reason": "pv-1"})),
            ("5", json!({"reason": "pv-2"})),
        ];
        let explanation = explain("worker", &lines);
        assert_eq!(
            outline(&explanation),
            ["waiting*2 waiting*1 waiting*1 waiting*1"]
        );
        assert_eq!(explanation.nodes[0].events[0].last_reason, "silent for 6m");
    }

    #[test]
    fn nodes_of_one_name_are_kept_apart_and_partial_lines_join_their_own() {
        let lines = [
            ("1", json!({"message": "fenced"})),
            (
                "1",
                json!({"message": "no-event", "cluster": null, "instance": null}),
            ),
            (
                "2",
                json!({"message": "drained", "cluster": "us-east-1/dev", "instance": "i-00000000"}),
            ),
            (
                "2",
                json!({"message": "no-event", "cluster": null, "instance": null}),
            ),
            (
                "3",
                json!({"message": "no-node", "cluster": null, "node": null}),
            ),
        ];
        let (prod, dev) = ("fenced*1 no-event*1 no-node*1", "drained*1 no-event*1");
        assert_eq!(outline(&explain("worker", &lines)), [prod, dev]);
        assert_eq!(outline(&explain(INSTANCE, &lines)), [prod]);
    }
}
