"""The audit, on an API server without controllers. Each rule's many cases are Rust unit tests."""

import json
import time

import pytest
from helpers import forbid

from steward_lab.cluster import objects
from steward_lab.cluster.objects import HOSTNAME, ZONE
from steward_lab.traffic import before, refuse
from steward_lab.web import Response

AUDIT = {"action": "audit"}
PROD, DEV = "us-east-1/prod", "us-east-1/dev"
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
LAMBDAS_LIMIT = 6 * 2**20


def owned_by(kind, name, **metadata):
    [reference] = objects.owner(kind)["ownerReferences"]
    return {"ownerReferences": [reference | {"name": name}], **metadata}


def add_node(world, kube, name, **labels):
    """Its name starts with its zone's letter."""
    instance = world.launch(zone_letter=name[0])
    objects.node(kube, name, instance, metadata={"labels": {HOSTNAME: name, ZONE: instance.zone, **labels}})
    return instance


def add_pod(kube, name, node, metadata=None, **spec):
    """Ready, with an EBS volume in its Node's zone unless it is given `volumes`."""
    if "volumes" not in spec:
        spec["volumes"] = objects.claim(kube, name, **objects.pinned(ZONE, f"us-east-1{node[0]}"))
    objects.pod(kube, name, node, metadata, **spec)
    kube.patch("pods", name, status=READY)


def add_database(kube, name, node, **spec):
    add_pod(kube, f"{name}-0", node, owned_by("StatefulSet", name), **spec)


def by_pod(run):
    return {item["pod"].removeprefix("default/"): item for item in run.items if "pod" in item}


def verdicts(run):
    return {pod: item["outcome"] for pod, item in by_pod(run).items()}


def parts(remover, payload=AUDIT):
    runs = [remover.invoke(payload)]
    while "next" in runs[-1].reply:
        assert len(runs) < 10
        runs.append(remover.invoke(runs[-1].reply["next"]))
    return runs


@pytest.fixture
def nodes(world, kube):
    """Two Nodes in zone a and one in b, with a database in each zone."""
    instances = {name: add_node(world, kube, name) for name in ("a1", "a2", "b1")}
    add_database(kube, "safe", "a1")
    add_database(kube, "alone", "b1")
    return instances


@pytest.fixture
def fleet(world, deploy, other_plane, nodes):
    """Deploys a remover for prod and dev, which has one bare pod."""
    dev = world.cluster("dev", other_plane)
    add_node(world, other_plane.kube, "c1")
    objects.pod(other_plane.kube, "bare", "c1")

    def fleet(**in_dev):
        stack = deploy({"clusters": [{"name": "prod"}, {"name": "dev", **in_dev}]})
        world.admit(dev, stack.role_parameters())
        return stack.remover

    return fleet


def test_each_pod_with_a_claim_or_no_controller_has_a_verdict_a_reason_and_a_fix(world, remover, kube, nodes):
    add_node(world, kube, "a-ignored", **{"eks-steward/ignore": "true"})
    objects.node(kube, "a-hybrid", "eks-hybrid:///us-east-1/prod/one")
    add_database(kube, "ignored", "a-ignored")
    add_database(kube, "hybrid", "a-hybrid")
    add_database(kube, "selects", "a1", nodeSelector={HOSTNAME: "a1"})
    add_database(kube, "other", "a1", schedulerName="other")
    for name, key, value in [("local", HOSTNAME, "a1"), ("path", ZONE, "us-east-1a")]:
        volumes = objects.claim(kube, name, local={"path": "/mnt"}, **objects.pinned(key, value))
        add_database(kube, name, "a1", volumes=volumes)
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": objects.CLAIM_SPEC}}}
    add_database(kube, "scratch", "a1", volumes=[scratch])
    add_pod(kube, "web", "a1", owned_by("ReplicaSet", "web-5d4", labels={"pod-template-hash": "5d4"}))
    operator = {"apiVersion": "example.com/v1", "kind": "Cluster", "name": "pg", "uid": "pg", "controller": True}
    add_pod(kube, "named", "a1", {"ownerReferences": [operator]})
    objects.pod(kube, "bare", "a1")
    # None of these gets a verdict.
    objects.pod(kube, "stateless", "a1", objects.owner("ReplicaSet"))
    add_pod(kube, "agent", "a1", objects.owner("DaemonSet"))
    objects.pod(kube, "mirror", "a1", {"annotations": {"kubernetes.io/config.mirror": "hash"}})
    objects.pod(kube, "pending", "")
    for name in ("done", "leaving"):
        objects.pod(kube, name, "a1", restartPolicy="Never")
    kube.patch("pods", "done", status={"phase": "Succeeded"})
    kube.delete("pods", "leaving", gracePeriodSeconds=30)
    run = remover.invoke(AUDIT)

    expected = {
        "safe-0": ("recovers", "has room"),
        "web": ("recovers", "has room"),
        "alone-0": ("needs-a-node", "(4 unable to mount volume alone-0); it needs a Node in us-east-1b"),
        "bare": ("needs-a-person", "no controller"),
        "ignored-0": ("needs-a-person", "eks-steward/ignore"),
        "hybrid-0": ("needs-a-person", "names no EC2 instance"),
        "selects-0": ("needs-a-person", "nor could a new Node"),
        "named": ("needs-a-person", "sets nodeName"),
        "local-0": ("loses-data", "releaseLocalVolumes"),
        "path-0": ("loses-data", "empty folder"),
        "other-0": ("undecided", "another scheduler"),
        "scratch-0": ("undecided", "ephemeral volume"),
        "pending": ("undecided", "has no Node"),
    }
    items = by_pod(run)
    assert verdicts(run) == {pod: outcome for pod, (outcome, _) in expected.items()}
    for pod, (outcome, words) in expected.items():
        assert words in items[pod]["reason"]
        assert outcome == "recovers" or items[pod]["reason"].endswith(". " + items[pod]["fix"])
    workloads = [items[pod]["workload"] for pod in ("safe-0", "web", "named", "bare")]
    assert workloads == ["StatefulSet default/safe", "Deployment default/web", "Cluster default/pg", "Pod default/bare"]
    assert [items["safe-0"][key] for key in ("cluster", "node", "instance")] == [PROD, "a1", nodes["a1"].id]
    assert run.items[0]["live"] and run.reason("audited").endswith(f"no controller: {len(expected)}")
    assert run.reply["ok"] and "next" not in run.reply
    assert remover.invoke(AUDIT | {"node": "a1", "zone": "us-east-1b"}).outcomes() == ["nothing-found"]


def test_a_nodes_stateless_pods_compete_for_the_room_but_its_bare_pods_do_not(world, remover, kube):
    large = [objects.CONTAINERS[0] | {"resources": {"requests": {"cpu": "40"}}}]
    for name in ("a1", "a2"):
        add_node(world, kube, name)
    add_database(kube, "db", "a1", containers=large)
    objects.pod(kube, "bare", "a1", containers=large)
    assert verdicts(remover.invoke(AUDIT))["db-0"] == "recovers"

    objects.pod(kube, "web", "a1", objects.owner("ReplicaSet"), containers=large)
    item = by_pod(remover.invoke(AUDIT))["db-0"]
    assert item["outcome"] == "undecided" and "spare room" in item["fix"]


def test_a_jobs_pod_comes_back_only_if_its_job_survives_the_failure(remover, kube, nodes, traffic):
    objects.job(kube, "ignores")
    for name, limit in [("retries", 6), ("fails", 0)]:
        objects.controller(kube, "jobs", name, {"restartPolicy": "Never"}, backoffLimit=limit)
    for name in ("ignores", "retries", "fails"):
        add_pod(kube, name, "a2", owned_by("Job", name), restartPolicy="Never")
    of_a2 = AUDIT | {"node": "a2"}

    assert verdicts(remover.invoke(of_a2)) == {"ignores": "recovers", "retries": "recovers", "fails": "needs-a-person"}
    traffic.on("get jobs", forbid)
    item = by_pod(remover.invoke(of_a2))["retries"]
    assert item["outcome"] == "undecided" and "may not get jobs" in item["reason"] and "rbac" in item["fix"]


def test_it_says_whether_a_local_volumes_claim_would_be_released(world, deploy, kube, traffic):
    objects.local_stateful_set(kube, "db", {name: world.launch() for name in ("a1", "a2")})
    remover = deploy({"nodes": {"releaseLocalVolumes": ["local-nvme"]}}).remover
    run = remover.invoke(AUDIT)
    assert verdicts(run) == {"db-0": "loses-data", "db-1": "loses-data"}
    assert run.reason("loses-data").count("would delete the claim") == 2 and len(traffic.named("get statefulsets")) == 1

    kube.patch("pods", "db-1", status={"conditions": [{"type": "Ready", "status": "False"}]})
    assert "other replicas are not Ready: db-1" in by_pod(remover.invoke(AUDIT))["db-0"]["reason"]


def test_it_names_what_would_slow_a_recovery(remover, kube, nodes):
    for ordinal, node in enumerate(["a1", "a2", "a1"]):
        objects.pod(kube, f"etcd-{ordinal}", node, owned_by("StatefulSet", "etcd"))
    for name in ("one", "two"):
        objects.pod(kube, name, "b1", owned_by("ReplicaSet", "ebs", labels={"app": "ebs-csi-controller"}))

    def slow(**options):
        items = remover.invoke(AUDIT | options).items
        return [(it["workload"], it.get("node")) for it in items if it["outcome"] == "slows-recovery" and it["fix"]]

    ebs, etcd = ("ReplicaSet default/ebs", "b1"), "StatefulSet default/etcd"
    assert slow() == [ebs, (etcd, "a1"), (etcd, None)]
    assert slow(node="a1") == [(etcd, "a1")]
    assert slow(zone="us-east-1b") == slow(namespace="kube-system") == [ebs]


def test_a_node_zone_namespace_or_cluster_narrows_it(fleet, nodes, traffic):
    remover = fleet()
    run = remover.invoke(AUDIT | {"node": "a1"})
    audited = {it["cluster"]: (it.get("node"), it.get("instance")) for it in run.items if it["outcome"] == "audited"}
    assert audited == {DEV: (None, None), PROD: ("a1", nodes["a1"].id)} and list(verdicts(run)) == ["safe-0"]
    assert [call.party for call in traffic.named("list pods")] == ["prod"]

    for options, outcomes in [
        ({"zone": "us-east-1b"}, ["nothing-found", "audited", "needs-a-node"]),
        ({"namespace": "kube-system"}, ["audited", "audited"]),
        ({"namespace": "absent"}, ["nothing-found", "nothing-found"]),
        ({"clusters": [DEV]}, ["audited", "needs-a-person"]),
        ({"clusters": ["absent"]}, ["nothing-found"]),
    ]:
        assert remover.invoke(AUDIT | options).outcomes() == outcomes


@pytest.mark.parametrize("dry_run", ["false", "true"])
def test_it_only_reads_and_lists_each_kind_once(world, deploy, nodes, traffic, dry_run):
    remover = deploy(DryRun=dry_run, EnableNotifications="true").remover
    nodes["a1"].state = "terminated"
    run = remover.invoke(AUDIT)
    lists = [call.name for call in traffic.calls if call.party == "prod"]
    traffic.on("list pods", refuse(500))
    failed = remover.invoke(AUDIT)

    assert run.reply["ok"] and not failed.reply["ok"]
    assert len(lists) == len(set(lists)) == 7
    assert traffic.writes() == [] and world.events.published == []
    assert not [call for call in traffic.calls if call.name.startswith("ssm:")]
    assert not [line for line in run.logs + failed.logs if "_aws" in line]


def test_in_a_dry_run_stack_each_pod_needs_a_person_and_has_its_verdict_for_later(deploy, nodes):
    run = deploy(DryRun="true").remover.invoke(AUDIT)

    found = {pod: (it["outcome"], it["whenLive"], "DryRun=false" in it["fix"]) for pod, it in by_pod(run).items()}
    assert found == {
        "safe-0": ("needs-a-person", "recovers", True),
        "alone-0": ("needs-a-person", "needs-a-node", True),
    }
    assert run.items[0]["live"] is False and run.reply["dryRun"]


def test_a_clusters_own_dry_run_counts_and_the_payloads_does_not(fleet):
    run = fleet(dryRun=True).invoke(AUDIT | {"dryRun": True})

    assert {it["cluster"]: it["live"] for it in run.items if "live" in it} == {DEV: False, PROD: True}
    assert {pod: it.get("whenLive") for pod, it in by_pod(run).items()} == {
        "bare": "needs-a-person",
        "safe-0": None,
        "alone-0": None,
    }


def test_a_cluster_that_lacks_a_right_fails_alone_with_the_fix(fleet, traffic):
    traffic.on(lambda call: (call.party, call.name) == ("dev", "list csinodes"), forbid)
    run = fleet().invoke(AUDIT)

    [failed] = (item for item in run.items if item["cluster"] == DEV)
    assert (failed["outcome"], failed["cause"]) == ("failed", "MissingRbac") and "node-remover.yaml" in failed["fix"]
    assert (run.error, run.reply["ok"]) == (None, False) and set(verdicts(run)) == {"safe-0", "alone-0"}


def serve_pods(traffic, cluster, pods):
    """More pods than the API server could be given in a test's time, in pages."""

    def page(call, _):
        at = int(call.arguments.get("continue", 0))
        return Response.json(
            {"metadata": {"continue": str(at + 500) if pods[at + 500 :] else ""}, "items": pods[at : at + 500]}
        )

    traffic.on(lambda call: (call.party, call.name) == (cluster, "list pods"), page)


def many_pods(count, node, name_length=10, metadata=None, **spec):
    names = (f"{number:0{name_length}}" for number in range(count))
    return [
        {
            "metadata": {"name": name, "uid": name, "namespace": "default", **(metadata or {})},
            "spec": {"nodeName": node, **spec},
        }
        for name in names
    ]


def test_what_one_reply_cannot_hold_comes_in_parts_with_each_pod_once(fleet, traffic):
    for cluster, node in [("dev", "c1"), ("prod", "a1")]:
        serve_pods(traffic, cluster, many_pods(5500, node, name_length=250))
    runs = parts(fleet(), AUDIT | {"namespace": "default"})

    pods = [(item["cluster"], item["pod"]) for run in runs for item in run.items if "pod" in item]
    assert len(runs) == 2 and len(pods) == len(set(pods)) == 11_000
    assert runs[0].reply["next"]["namespace"] == "default"
    assert all(run.reply["ok"] and len(json.dumps(run.reply)) < LAMBDAS_LIMIT for run in runs)
    # A large cluster waits for the one before it, so that only one is in memory.
    pages = [call.party for call in traffic.named("list pods")]
    assert pages[20:22] == ["prod", "prod"]


def test_in_a_large_reply_an_item_stands_for_a_workloads_pods_with_one_verdict(remover, nodes, traffic):
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "absent"}}]
    pods = many_pods(2100, "a1", metadata=owned_by("ReplicaSet", "web"), volumes=volumes)
    serve_pods(traffic, "prod", pods)

    [item] = by_pod(remover.invoke(AUDIT)).values()
    assert (item["workload"], item["outcome"], item["count"]) == ("ReplicaSet default/web", "undecided", 2100)


@pytest.mark.parametrize("slow", ["dev", "prod"])
def test_a_cluster_that_runs_out_of_time_gets_an_invocation_of_its_own_and_then_fails(fleet, traffic, slow):
    remover = fleet()
    remover.invoke(AUDIT)
    # That leaves six seconds to work, and the seven lists take longer.
    remover.timeout = 9
    traffic.on(lambda call: call.party == slow and call.name.startswith("list"), before(lambda: time.sleep(1)))
    runs = parts(remover)

    summaries = [[(it["cluster"], it["outcome"]) for it in run.items if "pod" not in it] for run in runs]
    expected = {
        "dev": [[(DEV, "failed"), (PROD, "audited")]],
        "prod": [[(DEV, "audited")], [(PROD, "failed")]],
    }
    assert summaries == expected[slow] and "time of one invocation" in runs[-1].reason("failed")
