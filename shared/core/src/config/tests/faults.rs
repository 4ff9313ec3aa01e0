//! Which faults stop which function, in a new process and in a warm one.

use super::*;
use crate::function::Function::{self, NodeDrainer, NodeHealer, NodeRemover, TokenRefresher};

const FUNCTIONS: [Function; 4] = [NodeRemover, NodeDrainer, NodeHealer, TokenRefresher];

/// One process reads the documents in order.
pub(super) fn after(function: Function, documents: &[&str]) -> Result<InUse> {
    let (environment, home) = (
        Environment {
            function,
            ..environment("a")
        },
        "us-east-1".parse().unwrap(),
    );
    let mut in_use = None;
    for document in documents {
        in_use = Some(InUse::next(
            in_use,
            resolve(&environment, Some(document), &home),
            function,
        )?);
    }
    Ok(in_use.unwrap())
}

#[track_caller]
pub(super) fn assert_stops(stopped: &[Function], documents: &[&str]) {
    for (document, function) in documents
        .iter()
        .flat_map(|document| FUNCTIONS.map(|it| (document, it)))
    {
        match after(function, &[document]) {
            Err(failure) => assert!(
                stopped.contains(&function),
                "{document} stopped {function}: {failure}"
            ),
            Ok(InUse {
                config, problem, ..
            }) => {
                assert!(
                    !stopped.contains(&function),
                    "{document} did not stop {function}"
                );
                assert!(
                    matches!(problem, Some(ConfigProblem::Tolerated(_))),
                    "{document}: {problem:?}"
                );
                assert_eq!(config.nodes.restrained, None, "{document}");
            }
        }
    }
}

#[test]
fn a_fault_of_any_kind_in_a_section_stops_only_its_function() {
    let tokens = [
        "tokens: [{to: [{kubernetes: {refreshEvery: 20m}}]}]",
        "tokens: [{too: []}]",
        "tokens: {role: x}",
        "tokens: [{to: [{secretsManager: {name: {cluster}}}]}]",
        "tokens: [null]",
        "tokens:",
        "tokens: []\ntokens: {}",
        "tokens: [{to: [{kubernetes: {labels: {a: b, a: [c]}}}]}]",
        "clusters: [{name: a, region: eu-west-1}]",
    ];
    assert_stops(&[TokenRefresher], &tokens);
    let nodes = [
        "nodes: [a]",
        "nodes: {stopped: no}",
        "nodes: {stopped: fence, stopped: ignore}",
        "nodes:",
    ];
    assert_stops(&[NodeRemover], &nodes);
    let heal = [
        "heal: {when: always}",
        "heal: {silentFor: 59s}",
        "heal: {silentAloneFor: 299s}",
        "heal: {maxAtOnce: 0}",
        "heal: {maxPerHour: -1}",
        "heal: {maxSilent: 20}",
        "heal: {maxSilent: 101%}",
    ];
    assert_stops(&[NodeHealer], &heal);
    assert_stops(
        &[NodeDrainer],
        &[
            "drain: 1",
            "drain: {hooks: a}",
            "drain: {hooks: [[a]]}",
            "drain: {deadline: 9h}",
            "drain: {loadBalancerWait: 61m}",
            "drain: {loadBalancerWait: -1s}",
        ],
    );
}

#[test]
fn a_sections_name_in_a_cluster_entry_is_that_sections_fault() {
    assert_stops(
        &[NodeRemover],
        &["clusters: [{name: b, nodes: {stopped: no}}]"],
    );
    assert_stops(&[NodeDrainer], &["clusters: [{drain: [], name: b}]"]);
    assert_stops(&[NodeHealer], &["clusters: [{name: b, heal: {wen: 1}}]"]);
}

#[test]
fn a_fault_in_clusters_or_in_the_yaml_stops_every_function() {
    let documents = [
        "clusters: [{name: b, dryRun: yes}]",
        "clusters: [{name: b, heal: {}}, 1]",
        "clusters: [{name: b, heal: {}, region: x}]",
        "clusters: [{tags: {nodes: [a]}}]",
        "clusters: []\nclusters: []",
        "tokens: 1\nclusters: 1",
        "tokens: [",
    ];
    assert_stops(&FUNCTIONS, &documents);
}

#[test]
fn a_mistyped_clusters_that_leaves_none_stops_the_function() {
    let (_, faults) = resolve(
        &environment(""),
        Some("clustres: [{name: a}]"),
        &"us-east-1".parse().unwrap(),
    );
    assert!(faults.stop(NodeRemover));
}

#[test]
fn a_warm_process_applies_an_edit_whose_faults_are_anothers() {
    let edits = ["{}", "tokens: {a: b}\nnodes: {stopped: delete}"];
    assert_eq!(
        after(NodeRemover, &edits).unwrap().config.nodes.stopped,
        WhenStopped::Delete
    );
    let refresher = after(TokenRefresher, &edits).unwrap();
    assert!(
        matches!(refresher.problem, Some(ConfigProblem::Kept(_)))
            && refresher.config.tokens.len() == 1
    );
}

#[test]
fn an_unknown_key_restrains_the_remover_until_it_is_fixed() {
    let (good, typo) = ("nodes: {stopped: delete}", "node: {stopped: ignore}");
    for edits in [
        &[typo][..],
        &["nodes.stopped: ignore"],
        &[good, typo],
        &[good, typo, "["],
        &[good, "{a: 1, nodes: 1}"],
    ] {
        let nodes = after(NodeRemover, edits).unwrap().config.nodes.clone();
        assert_eq!(
            (nodes.stopped, nodes.max_unknown_deletions),
            (WhenStopped::Ignore, 0),
            "{edits:?}"
        );
        assert!(nodes.restrained.unwrap().contains("unknown top-level key"));
    }
    let fixed = after(NodeRemover, &[good, typo, good]).unwrap();
    assert_eq!(
        (fixed.config, fixed.problem),
        (after(NodeRemover, &[good]).unwrap().config, None)
    );
}

#[test]
fn a_warm_process_keeps_the_clusters_that_a_mistyped_key_would_lose() {
    let clusters = |edits| after(NodeRemover, edits).unwrap().config.clusters.len();
    assert_eq!(
        clusters(&[
            "clusters: [{name: b}]",
            "clustres: [{name: b}]",
            "clustrs: []"
        ]),
        2
    );
    assert_eq!(clusters(&["x: 1", "x: 1\nclusters: [{name: b}]"]), 2);
}

#[test]
fn with_an_unknown_key_the_drainer_takes_only_hooks_known_to_be_ours() {
    let drain = |edits| after(NodeDrainer, edits).unwrap().config.drain.clone();
    assert!(drain(&["drian: {hooks: [mine]}"]).hooks.is_empty());
    let named = drain(&["x: 1\ndrain: {hooks: [mine], karpenter: drain}"]);
    assert_eq!(
        (named.hooks, named.karpenter),
        (vec!["mine".to_owned()], WhenKarpenter::Leave)
    );
    let warm = drain(&["drain: {karpenter: drain}", "drian: {}"]);
    assert_eq!(
        (warm.hooks, warm.karpenter),
        (DrainSettings::default().hooks, WhenKarpenter::Leave)
    );
}

#[test]
fn with_an_unknown_key_a_new_refresher_publishes_only_to_named_destinations() {
    let destinations = |edits| {
        let config = after(TokenRefresher, edits).unwrap().config;
        config
            .tokens
            .iter()
            .map(|rule| rule.destinations.len())
            .collect::<Vec<_>>()
    };
    assert!(
        after(TokenRefresher, &["token: []"])
            .unwrap_err()
            .message
            .contains("no token is published")
    );
    assert_eq!(
        destinations(&["x: 1\ntokens: [{}, {to: [{kubernetes: {name: b}}]}]"]),
        [0, 1]
    );
    assert_eq!(destinations(&["{}", "token: []"]), [2]);
}
