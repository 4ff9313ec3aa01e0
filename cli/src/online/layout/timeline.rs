//! The page of `explain`.

use jiff::Timestamp;

use super::page::{NORMAL, Page, listed};
use crate::online::explanation::{Explanation, MachineNames, Timeline, TimelineEvent};
use crate::terminal::{BAD, CHANGE, FAINT, STRONG, WARNING};

pub fn timeline(explanation: &Explanation) -> String {
    let mut page = Page::default();
    for each in &explanation.nodes {
        show_node(&mut page, each);
    }
    if explanation.nodes.is_empty() {
        show_not_found(&mut page, explanation);
    }
    if explanation.truncated {
        let text = "The log was too long to read to its end, so the latest lines may be missing. \
                    Give a shorter --since.";
        page.gap();
        page.line(&[(WARNING, "! ")], NORMAL, text);
    }
    page.finish()
}

fn show_node(page: &mut Page, Timeline { machine, events }: &Timeline) {
    let MachineNames {
        cluster,
        node,
        instance,
    } = machine;
    let title = match (node, instance) {
        (Some(node), Some(instance)) => format!("Node {node} ({instance})"),
        (Some(node), None) => format!("Node {node}"),
        (None, instance) => format!("Instance {}", instance.as_deref().unwrap_or_default()),
    };
    let location = cluster
        .as_ref()
        .map(|it| format!("in {}, {}, {}", it.name, it.region, it.account));
    page.gap();
    page.line(
        &[(STRONG, &title), (NORMAL, " ")],
        NORMAL,
        &location.unwrap_or_default(),
    );

    let function = |event: &TimelineEvent| event.function.clone().unwrap_or_default();
    let function_width = events
        .iter()
        .map(|it| function(it).len())
        .max()
        .unwrap_or(0);
    let outcome_width = events.iter().map(|it| it.outcome.len()).max().unwrap_or(0);
    let mut last_day = String::new();
    for event in events {
        if last_day != day(event.time) {
            last_day = day(event.time);
            page.gap();
            page.line(&[(NORMAL, "  ")], FAINT, &format!("{last_day}, UTC"));
        }
        let style = match event {
            TimelineEvent { cause: Some(_), .. } => BAD,
            TimelineEvent {
                attention: true, ..
            } => WARNING,
            TimelineEvent { dry_run: true, .. } => FAINT,
            _ => CHANGE,
        };
        let sign = match event {
            TimelineEvent { cause: Some(_), .. } => '✗',
            TimelineEvent {
                attention: true, ..
            } => '!',
            _ => ' ',
        };
        let when = format!(
            " {}  {:function_width$}  ",
            clock(event.time),
            function(event)
        );
        let outcome = format!("{:outcome_width$}  ", event.outcome);
        let lead = [
            (style, &*sign.to_string()),
            (NORMAL, &when),
            (style, &outcome),
        ];
        page.line(&lead, NORMAL, &sentence(event));
        if event.count > 1 {
            let indent = " ".repeat(1 + when.len() + outcome.len());
            page.line(&[(NORMAL, &indent)], FAINT, &repeats(event));
        }
    }
}

fn sentence(event: &TimelineEvent) -> String {
    let mark = if event.dry_run { "[dry run] " } else { "" };
    if event.pods.is_empty() {
        format!("{mark}{}", event.reason)
    } else {
        format!(
            "{mark}{}: {}",
            listed(&event.pods, usize::MAX),
            event.reason
        )
    }
}

fn repeats(event: &TimelineEvent) -> String {
    let mut text = format!(
        "{} times, the last at {}",
        event.count,
        clock(event.last_time)
    );
    if day(event.last_time) != day(event.time) {
        text += &format!(" on {}", day(event.last_time));
    }
    if event.last_reason != event.reason {
        text += &format!(": {}", event.last_reason);
    }
    text
}

fn show_not_found(
    page: &mut Page,
    Explanation {
        stack, name, since, ..
    }: &Explanation,
) {
    let (name, since) = (
        name.as_str(),
        format!("{} {} UTC", day(*since), clock(*since)),
    );
    let text = format!(
        "The log of {} has nothing about {name} since {since}.",
        stack.name
    );
    page.line(&[], STRONG, &text);
    for advice in [
        "Look further back, as with --since 7d.",
        "Give the Node's whole name, as `kubectl get nodes` prints it, or its instance's ID.",
        "A healthy Node leaves no lines, and a LogLevel above info hides most.",
        "If it has only just happened, try again in a few seconds.",
        "Run `eks-steward check`, to see that this stack looks after the Node's cluster.",
    ] {
        page.line(&[(NORMAL, "  - ")], NORMAL, advice);
    }
}

fn day(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d").to_string()
}

fn clock(time: Timestamp) -> String {
    time.strftime("%H:%M:%S").to_string()
}

#[cfg(test)]
mod tests {
    use anstream::adapter::strip_str;
    use serde_json::json;

    use super::*;
    use crate::online::explanation::tests::explain;

    #[test]
    fn a_timeline_has_pods_by_name_and_marks_dry_runs_and_repeats() {
        let lines = [
            ("1", json!({"message": "would-fence", "dryRun": true})),
            ("2", json!({"message": "pod-deleted", "pod": "shop/db-1"})),
            ("2", json!({"message": "pod-deleted", "pod": "shop/db-0"})),
            ("3", json!({"attention": true})),
            ("4", json!({"attention": true})),
        ];
        let expected = "\
Node worker (i-0123456789abcdef0) in prod, us-east-1, 123456789012

  2026-03-01, UTC
  10:00:00  node-remover  would-fence  [dry run] why
  10:01:00  node-remover  pod-deleted  shop/db-0, shop/db-1: why
! 10:03:00  node-remover  waiting      why
                                       2 times, the last at 10:04:00
";
        assert_eq!(
            strip_str(&timeline(&explain("worker", &lines))).to_string(),
            expected
        );
    }

    #[test]
    fn a_search_that_was_cut_short_says_so() {
        let explanation = Explanation {
            truncated: true,
            ..explain("worker", &[])
        };
        assert!(timeline(&explanation).contains("shorter --since"));
    }
}
