//! How the `dryRun`, `nodes`, `drain` and `heal` of `clusters` entries combine for one cluster.

use super::faults::{after, assert_stops};
use super::*;
use crate::function::Function::{NodeDrainer, NodeHealer, NodeRemover};

/// The settings of a cluster in the stack's region, listed or not, with each tag as `TAG=y`.
fn settings(config: &Config, name: &str, tags: &[&str]) -> Settings {
    let mut listed = config.clusters.iter().cloned();
    let cluster = listed.find(|cluster| cluster.name == name);
    let cluster = cluster.unwrap_or_else(|| config.discoveries[0].candidate(name.into()));
    let tags = tags.iter().map(|tag| (tag.to_string(), "y".into()));
    config.settings(&cluster, &tags.collect())
}

/// The settings that these sections give at the top level.
fn as_top_level(sections: &str) -> Settings {
    parse(&format!("{{clusters: [{{name: a}}], {sections}}}")).top_level()
}

const CAUTIOUS: &str = "
    nodes: {stopped: ignore, volumeWait: 5m, maxUnknownDeletions: 1, releaseLocalVolumes: [b]},
    drain: {hooks: [b], deadline: 1h, karpenter: leave, maintenanceLead: off, rebalance: ignore,
        loadBalancerWait: 5m},
    heal: {when: never, silentFor: 9m, silentAloneFor: off,
        maxAtOnce: 2, maxPerHour: 2, maxSilent: 5%}";
const BOLD: &str = "
    nodes: {stopped: delete, volumeWait: 1m, maxUnknownDeletions: 50, releaseLocalVolumes: [a, b]},
    drain: {hooks: [b, c], deadline: 1m, karpenter: drain, maintenanceLead: 5h, rebalance: drain,
        loadBalancerWait: 0s},
    heal: {when: silent, silentFor: 1m, silentAloneFor: 5m,
        maxAtOnce: 9, maxPerHour: 9, maxSilent: 50%}";

#[test]
fn an_entry_overrides_only_its_own_keys_for_only_its_own_clusters() {
    let top = "nodes: {stopped: delete, volumeWait: 1m}, drain: {maintenanceLead: off}";
    let entry = "{name: b, dryRun: True, nodes: {stopped: fence}, drain: {maintenanceLead: 1h}}";
    let config = parse(&format!("{{clusters: [{{name: a}}, {entry}], {top}}}"));
    assert_eq!(settings(&config, "a", &[]), as_top_level(top));
    let expected = Settings {
        dry_run: true,
        ..as_top_level("nodes: {stopped: fence, volumeWait: 1m}, drain: {maintenanceLead: 1h}")
    };
    assert_eq!(settings(&config, "b", &[]), expected);
}

#[test]
fn among_tags_the_most_cautious_value_of_every_key_wins_in_either_order() {
    let cautious = format!("{{tags: {{p: y}}, dryRun: true, {CAUTIOUS}}}");
    let bold = format!("{{tags: {{q: y}}, dryRun: false, {BOLD}}}");
    for entries in [format!("{cautious}, {bold}"), format!("{bold}, {cautious}")] {
        let config = parse(&format!("{{clusters: [{entries}]}}"));
        let expected = Settings {
            dry_run: true,
            ..as_top_level(CAUTIOUS)
        };
        assert_eq!(settings(&config, "x", &["p", "q"]), expected);
        assert_eq!(settings(&config, "x", &["q"]), as_top_level(BOLD));
    }
}

#[test]
fn a_middle_choice_is_more_cautious_than_the_boldest() {
    let middle = "nodes: {stopped: fence}, drain: {maintenanceLead: 1h},
        heal: {when: impaired, silentAloneFor: 1h}";
    let bold = "nodes: {stopped: delete}, drain: {maintenanceLead: 3h},
        heal: {when: silent, silentAloneFor: 5m}";
    let entries = format!("{{tags: {{p: y}}, {bold}}}, {{tags: {{q: y}}, {middle}}}");
    let config = parse(&format!("{{clusters: [{entries}]}}"));
    assert_eq!(settings(&config, "x", &["p", "q"]), as_top_level(middle));
}

#[test]
fn a_name_beats_tags_for_the_keys_that_it_sets() {
    let tagged = format!("{{tags: {{p: y}}, dryRun: true, {CAUTIOUS}}}");
    let named = format!("{{name: a, dryRun: false, {BOLD}}}, {{name: b}}");
    let config = parse(&format!("{{clusters: [{named}, {tagged}]}}"));
    assert_eq!(settings(&config, "a", &["p"]), as_top_level(BOLD));
    assert_eq!(
        settings(&config, "b", &["p"]),
        settings(&config, "x", &["p"])
    );
    assert!(settings(&config, "b", &["p"]).dry_run);
}

#[test]
fn an_entry_does_not_apply_in_another_region_or_account() {
    let config = parse(
        "clusters:
          - {tags: {p: y}}
          - {tags: {p: y}, region: eu-west-1, dryRun: true}
          - {tags: {p: y}, role: 'arn:aws:iam::111122223333:role/r', dryRun: true}",
    );
    let is_dry = |it: &Discovery| config.possible_settings(&it.anywhere())[0].dry_run;
    let are_dry: Vec<_> = config.discoveries.iter().map(is_dry).collect();
    assert_eq!(are_dry, [false, true, true]);
}

#[test]
fn a_cluster_that_is_named_twice_has_the_keys_of_both_unless_they_disagree() {
    let arn = "arn:aws:eks:us-east-1:123456789012:cluster/a";
    let entries = format!("{{name: a, dryRun: true}}, {{name: '{arn}', dryRun: true, {BOLD}}}");
    let config = load("a", Some(&format!("{{clusters: [{entries}]}}"))).unwrap();
    let expected = Settings {
        dry_run: true,
        ..as_top_level(BOLD)
    };
    assert_eq!(settings(&config, "a", &[]), expected);

    assert_refused(
        "clusters: [{name: a, dryRun: true}, {name: a, dryRun: false}]",
        "clusters[1].dryRun: an earlier entry for us-east-1/a gives it another value",
    );
    let heal = "clusters: [{name: a, heal: {when: never}}, {name: a, heal: {when: silent}}]";
    assert_refused(heal, "clusters[1].heal.when: an earlier entry");
    assert_stops(&[NodeHealer], &[heal]);
}

#[test]
fn a_bad_value_is_reported_at_its_path_and_stops_only_its_function() {
    let document = "clusters: [{name: a}, {tags: {p: y}, drain: {deadline: 9h}}]";
    assert_refused(document, "clusters[1].drain.deadline: it must be from");
    assert_stops(&[NodeDrainer], &[document]);
}

#[test]
fn an_unknown_top_level_key_restrains_the_overrides_too() {
    let good = format!("{{clusters: [{{name: a, {BOLD}}}]}}");
    let typo = format!("{{x: 1, clusters: [{{name: a, {BOLD}}}]}}");
    for edits in [&[&*typo][..], &[&good, "x: 1"]] {
        let Settings {
            nodes, drain, heal, ..
        } = settings(&after(NodeRemover, edits).unwrap().config, "a", &[]);
        assert_eq!(nodes.stopped, WhenStopped::Ignore);
        assert!(nodes.max_unknown_deletions == 0 && nodes.release_local_volumes.is_empty());
        assert_eq!(drain.karpenter, WhenKarpenter::Leave);
        assert_eq!(
            (drain.maintenance_lead, heal.when),
            (None, WhenToHeal::Never)
        );
    }
}

/// Whether `a` and `b` are dry runs, once a process has read the documents in order.
fn are_dry(edits: &[&str]) -> [bool; 2] {
    let config = after(NodeRemover, edits).unwrap().config;
    ["a", "b"].map(|name| settings(&config, name, &[]).dry_run)
}

#[test]
fn a_dry_run_that_is_asked_for_with_a_fault_begins_and_none_ends() {
    let (live, dry) = (
        "clusters: [{name: b}]",
        "clusters: [{name: b, dryRun: true}]",
    );
    for keys in [
        "dryRun: ture",
        "dryRun: yes",
        "dryRun: ''",
        "dryRun: ",
        "dryRun: [true]",
        "dryrun: true",
        "dry_run: true",
        "Dry-Run: true",
        "dryRun: false, dryRun: true",
        "dryRun: true, nodes: {stopped: no}",
    ] {
        let typo = &format!("clusters: [{{name: b, {keys}}}]");
        assert!(after(NodeRemover, &[typo]).is_err(), "{keys}");
        assert_eq!(are_dry(&[live, typo]), [false, true], "{keys}");
        assert_eq!(are_dry(&[live, typo, "["]), [false, true], "{keys}");
        assert_eq!(are_dry(&[live, typo, live]), [false, false], "{keys}");
    }
    for keys in ["dryRun: flase", "dryrun: false", "dryRun: false, x: 1"] {
        let typo = &format!("clusters: [{{name: b, {keys}}}]");
        assert_eq!(are_dry(&[dry, typo]), [false, true], "{keys}");
    }
}

#[test]
fn a_top_level_dry_run_is_a_fault_and_is_obeyed_everywhere() {
    let live = "clusters: [{name: b, dryRun: false}]";
    let misplaced = &format!("dryRun: true\n{live}");
    assert_refused(misplaced, "dryRun: unknown key; use the stack's DryRun");
    assert_eq!(are_dry(&[misplaced]), [true, true]);
    assert_eq!(are_dry(&[live, misplaced]), [true, true]);
    assert_eq!(
        are_dry(&[&format!("dryRun: false\n{live}")]),
        [false, false]
    );
}

#[test]
fn a_dry_run_whose_cluster_is_unclear_applies_to_every_cluster() {
    for keys in [
        "region: eu-west1x",
        "regoin: eu-west-1",
        "role: x",
        "tags: {a: b}",
    ] {
        let typo = &format!("clusters: [{{name: b, dryRun: true, {keys}}}]");
        assert_eq!(
            are_dry(&["clusters: [{name: b}]", typo]),
            [true, true],
            "{keys}"
        );
    }
}

#[test]
fn a_role_in_the_stacks_own_account_leads_to_the_same_cluster() {
    let environment = Environment {
        token_role: None,
        stack: "123456789012/us-east-1/eks-steward".into(),
        ..environment("")
    };
    for (account, is_same) in [("123456789012", true), ("111122223333", false)] {
        let by_tags = format!("tags: {{p: y}}, role: 'arn:aws:iam::{account}:role/steward'");
        for (tagged, named) in [(", dryRun: true", ""), ("", ", dryRun: true")] {
            let text = format!("clusters: [{{{by_tags}{tagged}}}, {{name: db{named}}}]");
            let (config, _) = resolve(&environment, Some(&text), &"us-east-1".parse().unwrap());
            let tags = [("p".into(), "y".into())].into();
            let ways = [
                config.discoveries[0].candidate("db".into()),
                config.clusters[0].clone(),
            ];
            let are_dry = ways.map(|it| config.settings(&it, &tags).dry_run);
            assert_eq!(are_dry == [true, true], is_same, "{text}");
        }
    }
}
