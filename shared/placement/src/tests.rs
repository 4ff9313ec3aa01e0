//! What the comparison with the real scheduler can't show: the wording, and the cases where the
//! scheduler would bind a pod that then never runs.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::NodeChange::{Cordoned, Deleted};
use crate::{Builder, EBS_DRIVERS, NodeChange, Placement, Snapshot};

const ZONE: &str = "topology.kubernetes.io/zone";
const HOSTNAME: &str = "kubernetes.io/hostname";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn merged<T: DeserializeOwned>(mut base: Value, more: Value) -> T {
    fn merge(base: &mut Value, more: Value) {
        match more {
            Value::Object(fields) => fields.into_iter().for_each(|(k, v)| merge(&mut base[k], v)),
            other => *base = other,
        }
    }
    merge(&mut base, more);
    serde_json::from_value(base).unwrap()
}

struct TestCluster(Builder);

impl TestCluster {
    /// A Node's name starts with its zone. Each has so many CPUs.
    fn new(nodes: &[(&str, u32)]) -> Self {
        let add = |cluster: Self, &(name, cpus): &(&str, u32)| cluster.node(name, cpus, json!({}));
        nodes.iter().fold(Self(Builder::default()), add)
    }

    fn node(mut self, name: &str, cpus: u32, more: Value) -> Self {
        let node = json!({
            "metadata": {"name": name, "labels": {HOSTNAME: name, ZONE: name[..1]}},
            "status": {
                "allocatable": {"cpu": cpus.to_string(), "pods": "110"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        self.0.add_node(merged(node, more));
        self
    }

    /// A volume and a claim, both named `data`, for the Nodes with this label.
    fn volume(mut self, driver: &str, key: &str, value: &str) -> Self {
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
        let named = json!({"metadata": {"name": "data", "namespace": "n"}});
        let volume = json!({"spec": {
            "csi": {"driver": driver, "volumeHandle": "h"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }});
        self.0.add_volume(merged(named.clone(), volume));
        let claim = json!({"spec": {"volumeName": "data", "accessModes": ["ReadWriteOnce"]}});
        self.0.add_claim(merged(named, claim));
        self
    }

    /// A ReplicaSet's pod, labelled `app: web`, whose UID is its name.
    fn pod(mut self, name: &str, node: &str, cpus: u32, more: Value) -> Self {
        let pod = json!({
            "metadata": {"name": name, "namespace": "n", "uid": name, "labels": {"app": "web"}},
            "spec": {
                "nodeName": node,
                "containers": [{"resources": {"requests": {"cpu": cpus.to_string()}}}],
            },
        });
        let pod = merged(pod, owned_by("apps/v1", "ReplicaSet"));
        self.0.add_pod(merged(pod, more));
        self
    }

    fn finish(self) -> Snapshot {
        self.0.finish()
    }

    fn lose_a1(self, change: NodeChange, pods: &[&str]) -> Vec<String> {
        answers_of(&self.finish(), "a1", change, pods)
    }
}

fn answers_of(snapshot: &Snapshot, node: &str, change: NodeChange, pods: &[&str]) -> Vec<String> {
    let words = |placement| match placement {
        Placement::Fits { .. } => "yes".into(),
        Placement::Nowhere(why) => format!("no: {why}"),
        Placement::Undecided(why) => format!("undecided: {why}"),
    };
    let answers = snapshot.place(node, change, pods);
    answers.into_iter().map(words).collect()
}

fn owned_by(api_version: &str, kind: &str) -> Value {
    let owner = json!({"apiVersion": api_version, "kind": kind, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

fn with_claim() -> Value {
    json!({"spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}})
}

fn term(key: &str) -> Value {
    json!({"topologyKey": key, "labelSelector": {"matchLabels": {"app": "web"}}})
}

fn spread(key: &str) -> Value {
    let hard = json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
    json!({"spec": {"topologySpreadConstraints": [merged::<Value>(term(key), hard)]}})
}

const CONTESTED: &str =
    "undecided: other pods that need a Node could take all of the room that it has";

#[test]
fn a_no_says_what_rules_each_node_out_and_where_a_new_one_is_needed() {
    let answer = TestCluster::new(&[("a1", 4), ("a2", 1), ("b1", 4), ("c1", 4)])
        .node("a3", 4, json!({"spec": {"unschedulable": true}}))
        .volume(EBS_DRIVERS[0], ZONE, "a")
        .pod("db", "a1", 2, with_claim())
        .lose_a1(Deleted, &["db"]);
    let expected = "no: no other Node can take it (2 unable to mount volume data, 1 cordoned, \
                    1 short of cpu); it needs a Node in a";
    assert_eq!(answer, [expected]);
}

#[test]
fn anti_affinity_narrows_the_zones_only_if_a_new_node_would_share_its_domain() {
    for (key, zones) in [(ZONE, "a"), (HOSTNAME, "a or b")] {
        let apart = json!({"spec": {"affinity": {"podAntiAffinity": {REQUIRED: [term(key)]}}}});
        let answer = TestCluster::new(&[("a1", 4), ("b1", 4)])
            .pod("one", "a1", 1, apart.clone())
            .pod("two", "b1", 1, apart)
            .lose_a1(Deleted, &["one"]);
        let ending = format!("(1 excluded by pod anti-affinity); it needs a Node in {zones}");
        assert!(answer[0].ends_with(&ending), "{answer:?}");
    }
}

#[test]
fn a_packing_that_fits_is_no_yes_if_the_scheduler_could_choose_another() {
    let cluster = |cpus| {
        TestCluster::new(&[("a1", 4), ("a2", cpus), ("a3", 2)])
            .pod("big", "a1", 2, json!({}))
            .pod("small", "a1", 1, json!({}))
            .pod("tiny", "a1", 1, json!({}))
            .lose_a1(Deleted, &["big", "small", "tiny"])
    };
    assert_eq!(cluster(2), [CONTESTED, "yes", "yes"]);
    assert_eq!(cluster(3), ["yes", "yes", "yes"]);
}

/// Tries every way to place the other pods, in clusters too small for chance to miss one.
#[test]
fn a_yes_survives_every_choice_of_the_scheduler() {
    fn can_block(free: [u32; 3], competitors: &[u32], own: u32) -> bool {
        let Some((&next, rest)) = competitors.split_first() else {
            return free.iter().all(|&room| room < own);
        };
        let after_placing_on = |node: usize| {
            let mut free = free;
            free[node] -= next;
            can_block(free, rest, own)
        };
        can_block(free, rest, own) || (0..3).filter(|&it| free[it] >= next).any(after_placing_on)
    }
    let (names, mut safe, mut proved) = (["p", "q", "r", "s"], 0, 0);
    for free in (0..216)
        .map(|it| [it % 6, it / 6 % 6, it / 36])
        .filter(|it| it.is_sorted())
    {
        for sizes in (0..81).map(|it| [1, 3, 9, 27].map(|place| it / place % 3 + 1)) {
            if !sizes[1..].is_sorted() {
                continue;
            }
            let mut cluster = TestCluster::new(&[
                ("a1", 12),
                ("a2", free[0]),
                ("a3", free[1]),
                ("a4", free[2]),
            ]);
            for (name, cpus) in names.iter().zip(sizes) {
                cluster = cluster.pod(name, "a1", cpus, json!({}));
            }
            let is_yes = cluster.lose_a1(Deleted, &names)[0] == "yes";
            let is_safe = !can_block(free, &sizes[1..], sizes[0]);
            assert!(is_safe || !is_yes, "{sizes:?} on {free:?}");
            safe += u32::from(is_safe);
            proved += u32::from(is_yes);
        }
    }
    assert!(proved * 10 >= safe * 9, "{proved} of {safe}");
}

#[test]
fn replicas_that_spread_fit_if_every_zone_has_room() {
    let cluster = |cpus| {
        TestCluster::new(&[("a1", 4), ("a2", 4), ("b1", cpus)])
            .pod("one", "a1", 1, spread(ZONE))
            .pod("two", "a1", 1, spread(ZONE))
            .lose_a1(Deleted, &["one", "two"])
    };
    assert_eq!(cluster(4), ["yes", "yes"]);
    assert_eq!(cluster(0), [CONTESTED, CONTESTED]);
}

#[test]
fn a_cordoned_node_is_still_a_domain_of_a_spread() {
    let cluster = |change| {
        TestCluster::new(&[("a1", 4), ("b1", 4)])
            .pod("one", "a1", 1, spread(ZONE))
            .pod("two", "b1", 1, spread(ZONE))
            .lose_a1(change, &["one"])
    };
    assert_eq!(cluster(Deleted), ["yes"]);
    assert!(cluster(Cordoned)[0].contains("1 excluded by its topology spread"));
}

#[test]
fn pods_that_wait_for_a_node_compete_unless_they_cannot_use_it() {
    let terminating = |kind| {
        let deleted = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
        merged(deleted, owned_by("apps/v1", kind))
    };
    for (node, cpus, more, expected) in [
        ("", 2, json!({}), CONTESTED),
        ("", 3, json!({}), "yes"),
        ("", 2, json!({"spec": {"nodeSelector": {ZONE: "z"}}}), "yes"),
        ("gone", 2, json!({}), CONTESTED),
        ("b1", 2, terminating("StatefulSet"), CONTESTED),
        ("b1", 2, terminating("ReplicaSet"), "yes"),
    ] {
        let answer = TestCluster::new(&[("a1", 2), ("a2", 2), ("b1", 0)])
            .pod("own", "a1", 1, json!({}))
            .pod("other", node, cpus, more.clone())
            .lose_a1(Deleted, &["own"]);
        assert_eq!(answer, [expected], "{node} {cpus} {more}");
    }
}

#[test]
fn later_scenarios_account_for_a_cordon_and_an_eviction() {
    let cluster = || {
        TestCluster::new(&[("a1", 1), ("a2", 1), ("a3", 1)])
            .pod("one", "a1", 1, json!({}))
            .pod("two", "a2", 1, json!({}))
            .finish()
    };
    let ask = |snapshot: &Snapshot| answers_of(snapshot, "a1", Cordoned, &["one"]).remove(0);
    let (mut cordoned, mut evicted) = (cluster(), cluster());
    assert_eq!([ask(&cordoned), ask(&evicted)], ["yes", "yes"]);
    cordoned.cordon("a3");
    evicted.evict("two");
    assert!(ask(&cordoned).contains("1 cordoned"));
    assert_eq!(ask(&evicted), CONTESTED);
}

#[test]
fn a_pod_whose_replacement_is_not_scheduled_like_it_never_gets_a_yes() {
    let managed = |entry| json!({"metadata": {"managedFields": [entry]}});
    let names_node =
        |manager| managed(json!({"manager": manager, "fieldsV1": {"f:spec": {"f:nodeName": {}}}}));
    let by_operator = merged(names_node("operator"), owned_by("example.com/v1", "Db"));
    let queued = json!({"metadata": {"labels": {"kueue.x-k8s.io/managed": "true"}}});
    let disk = json!({"spec": {"volumes": [{"awsElasticBlockStore": {}}]}});
    for (more, expected) in [
        (owned_by("apps/v1", "DaemonSet"), "no: it is a DaemonSet's"),
        (names_node("kube-controller-manager"), "no: its controller"),
        (by_operator, "no: its controller"),
        (names_node("kubectl"), "yes"),
        (
            managed(json!({"subresource": "resize"})),
            "undecided: it was",
        ),
        (queued, "undecided: Kueue"),
        (disk, "undecided: it names a disk"),
        (with_claim(), "undecided: one of its claims"),
    ] {
        let cluster = TestCluster::new(&[("a1", 4), ("a2", 4)]).pod("own", "a1", 1, more);
        let answer = cluster.lose_a1(Deleted, &["own"]);
        assert!(answer[0].starts_with(expected), "{answer:?}");
    }
}

#[test]
fn a_pod_that_is_being_resized_holds_the_larger_request() {
    let shrinking =
        json!({"status": {"containerStatuses": [{"allocatedResources": {"cpu": "4"}}]}});
    let answer = TestCluster::new(&[("a1", 4), ("a2", 4)])
        .pod("own", "a1", 1, json!({}))
        .pod("other", "a2", 1, shrinking)
        .lose_a1(Deleted, &["own"]);
    assert!(answer[0].contains("1 short of cpu"), "{answer:?}");
}

#[test]
fn a_node_where_the_pod_would_be_bound_but_never_start_does_not_count() {
    let unknown = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    let mut cluster = TestCluster::new(&[("a1", 4), ("a2", 4)]).node("a3", 4, unknown);
    let drivers = json!({"spec": {"drivers": [{"name": EBS_DRIVERS[0], "nodeID": "i"}]}});
    let csi_node = merged(json!({"metadata": {"name": "a1"}}), drivers);
    cluster.0.add_csi_node(csi_node);
    let cluster = cluster.volume(EBS_DRIVERS[0], ZONE, "a");
    let answer = cluster
        .pod("db", "a1", 1, with_claim())
        .lose_a1(Deleted, &["db"]);
    let expected = "(1 not Ready, 1 without the CSI driver ebs.csi.aws.com)";
    assert!(answer[0].contains(expected), "{answer:?}");
}

#[test]
fn a_claim_for_one_node_moves_only_if_no_other_pod_will_use_it() {
    let cluster = |change, pods| {
        TestCluster::new(&[("a1", 4), ("a2", 4)])
            .volume(EBS_DRIVERS[0], ZONE, "a")
            .pod("db", "a1", 1, with_claim())
            .pod("backup", "a1", 1, with_claim())
            .lose_a1(change, pods)
            .remove(0)
    };
    assert_eq!(cluster(Deleted, &["db"]), "yes");
    assert!(cluster(Cordoned, &["db"]).starts_with("undecided: another pod uses"));
    assert!(cluster(Deleted, &["db", "backup"]).starts_with("undecided: another pod uses"));
}

#[test]
fn only_a_volume_that_singles_its_node_out_is_pinned() {
    for (key, value, expected) in [(HOSTNAME, "a1", Some("data")), (ZONE, "a", None)] {
        let cluster = TestCluster::new(&[("a1", 4), ("b1", 4)]).volume("lvm", key, value);
        let snapshot = cluster.pod("db", "a1", 1, with_claim()).finish();
        assert_eq!(snapshot.local_volume("db"), expected);
        assert!(answers_of(&snapshot, "a1", Deleted, &["db"])[0].starts_with("no: "));
    }
}

#[test]
fn preemption_is_undecided_for_the_pod_that_needs_it_and_for_those_below_it() {
    let answer = TestCluster::new(&[("a1", 4), ("a2", 3), ("a3", 1)])
        .pod("high", "a1", 3, json!({"spec": {"priority": 9}}))
        .pod("low", "a1", 1, json!({}))
        .pod("victim", "a2", 1, json!({}))
        .lose_a1(Deleted, &["high", "low"]);
    assert!(answer[0].starts_with("undecided: no other Node can take it unless it preempts"));
    assert!(answer[1].starts_with("undecided: another pod that needs a Node may preempt"));
}

#[test]
fn a_critical_pod_that_is_stuck_for_other_reasons_is_not_expected_to_preempt() {
    let apart = json!({"podAntiAffinity": {REQUIRED: [term(HOSTNAME)]}});
    let critical = json!({"spec": {"priority": 9, "affinity": apart}});
    let refused = json!({"status": {"conditions": [{"reason": "Unschedulable"}]}});
    let cluster = |pending: Value, app| {
        TestCluster::new(&[("a1", 4), ("a2", 4), ("a3", 4), ("a4", 4)])
            .pod(
                "own",
                "a1",
                1,
                json!({"metadata": {"labels": {"app": app}}}),
            )
            .pod("low", "a2", 1, json!({}))
            .pod("pending", "", 1, pending)
            .lose_a1(Deleted, &["own"])
            .remove(0)
    };
    let stuck: Value = merged(critical.clone(), refused);
    assert_eq!(cluster(stuck.clone(), "other"), "yes");
    assert!(cluster(stuck, "web").contains("may preempt"));
    assert!(cluster(critical, "other").contains("may preempt"));
}

#[test]
fn a_pod_or_node_that_the_snapshot_lacks_is_undecided() {
    let cluster = TestCluster::new(&[("a1", 4), ("a2", 4)]).pod("own", "a1", 1, json!({}));
    let snapshot = cluster.pod("elsewhere", "a2", 1, json!({})).finish();
    let absent = "undecided: it was not found on its Node";
    let answers = answers_of(&snapshot, "a1", Deleted, &["new", "own", "elsewhere"]);
    assert_eq!(answers, [absent, "yes", absent]);
    let answers = answers_of(&snapshot, "new", Deleted, &["own"]);
    assert_eq!(answers, ["undecided: its Node was not found"]);
}

#[test]
fn a_pod_that_needs_no_answer_still_competes() {
    let cluster = TestCluster::new(&[("a1", 8), ("b1", 3)]);
    let cluster = cluster.pod("db", "a1", 2, json!({}));
    let snapshot = cluster.pod("web", "a1", 2, json!({})).finish();
    let alone = snapshot.place_among("a1", Deleted, &["db"], &[]);
    assert!(matches!(alone[..], [Placement::Fits { .. }]));
    let among = snapshot.place_among("a1", Deleted, &["db"], &["web"]);
    assert_eq!(
        among[..],
        snapshot.place("a1", Deleted, &["db", "web"])[..1]
    );
    assert!(matches!(among[..], [Placement::Undecided(_)]));
}

#[test]
fn a_new_node_has_the_labels_of_an_old_one_but_not_its_name() {
    let by_name = json!({"key": "metadata.name", "operator": "In", "values": ["a1"]});
    let required = json!({REQUIRED: {"nodeSelectorTerms": [{"matchFields": [by_name]}]}});
    for (spec, zone, expected) in [
        (json!({"nodeSelector": {"role": "db"}}), ZONE, (true, 1)),
        (json!({"nodeSelector": {"role": "db"}}), "other", (true, 0)),
        (json!({"nodeSelector": {HOSTNAME: "a1"}}), ZONE, (false, 0)),
        (
            json!({"affinity": {"nodeAffinity": required}}),
            ZONE,
            (false, 0),
        ),
    ] {
        let mut cluster = TestCluster::new(&[("b1", 8)]);
        let labels = json!({HOSTNAME: "a1", "role": "db", zone: "a"});
        let node = json!({"metadata": {"name": "a1", "labels": labels}});
        cluster.0.add_node(merged(node, json!({})));
        let snapshot = cluster.pod("db", "a1", 1, json!({"spec": spec})).finish();
        let [Placement::Nowhere(why)] = &snapshot.place("a1", Deleted, &["db"])[..] else {
            panic!("it fits with {spec}")
        };
        assert_eq!((why.new_node_helps, why.zones.len()), expected, "{spec}");
    }
}
