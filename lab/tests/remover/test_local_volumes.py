"""Volumes that only the dead machine could reach."""

import time

import pytest
from helpers import CHECK, SWEEP, as_function, changes, events, forbid, refusal_of

from steward_lab.cluster import objects
from steward_lab.cluster.rights import grant_optional_rights
from steward_lab.traffic import before, refuse

RELEASE = {"nodes": {"releaseLocalVolumes": ["local-nvme"]}}
CLAIMS = ["data-db-0", "data-db-1"]


@pytest.fixture
def homes(world, plane, kube):
    """The machines of the StatefulSet db's two pods."""
    grant_optional_rights(plane)
    return objects.local_stateful_set(kube, "db", {f"worker-{side}": world.launch() for side in "ab"})


def test_by_default_the_pod_is_named_with_the_fix(world, remover, kube, homes):
    world.ec2.enter(homes[0], "terminated")
    run = remover.deliver()

    [item] = (item for item in run.items if item.get("attention"))
    assert (item["outcome"], item["pod"]) == ("volume-lost", "default/db-0") and run.metric("NodesStuck") == 1
    assert "kubectl delete pvc data-db-0 --namespace default" in events(kube, "Warning")["VolumeLost"]
    assert kube.names("persistentvolumeclaims") == CLAIMS and kube.names("pods") == ["db-1"]


def test_no_volume_is_called_lost_if_a_live_machine_turns_out_to_use_the_node(world, remover, kube, traffic, homes):
    traffic.on("list pods", before(lambda: objects.renew_lease(kube, "worker-a", time.time() + 10)), times=1)
    world.ec2.enter(homes[0], "terminated")
    outcomes = remover.deliver().outcomes()

    assert "fenced" in outcomes and "held" in outcomes and "volume-lost" not in outcomes
    assert kube.names("pods") == ["db-0", "db-1"]


def test_a_listed_class_has_its_claim_deleted_on_its_uid_before_the_pod(world, deploy, kube, traffic, homes):
    remover, uid = deploy(RELEASE).remover, kube.get("persistentvolumeclaims", "data-db-0")["metadata"]["uid"]
    world.ec2.enter(homes[0], "terminated")
    planned = remover.invoke(world.ec2.event(homes[0], "terminated") | {"dryRun": True})
    assert "would-release-claim" in planned.outcomes() and traffic.writes() == []
    run = remover.deliver()

    assert changes(traffic)[:3] == ["patch nodes", "delete persistentvolumeclaims", "patch pods/status"]
    assert traffic.named("delete persistentvolumeclaims")[0].arguments["preconditions"] == {"uid": uid}
    assert kube.names("persistentvolumeclaims") == ["data-db-1"] and run.metric("NodesStuck") == 0


@pytest.mark.parametrize("config", [None, RELEASE])
def test_a_pod_that_had_left_before_the_termination_is_found_too(world, deploy, kube, homes, config):
    remover, old = deploy(config).remover, kube.get("pods", "db-0")
    world.ec2.enter(homes[0], "stopped")
    remover.deliver()
    # As Kubernetes does after five minutes.
    kube.delete("pods", "db-0")
    owned = {"ownerReferences": old["metadata"]["ownerReferences"]}
    objects.pod(kube, "db-0", "", owned, volumes=old["spec"]["volumes"])
    world.ec2.enter(homes[0], "terminated")
    run = remover.deliver()

    assert run.outcomes(pod="default/db-0") == ["claim-released" if config else "volume-lost"]
    assert kube.names("persistentvolumeclaims") == (["data-db-1"] if config else CLAIMS)
    assert kube.names("nodes") == ["worker-b"]


@pytest.mark.parametrize("sign", ["a fresh Lease", "a namesake"])
def test_no_claim_goes_while_another_machine_may_use_a_deleted_nodes_name(world, plane, deploy, kube, sign):
    grant_optional_rights(plane)
    name, remover = "ip-10-0-0-1", deploy(RELEASE).remover
    dead, _ = objects.local_stateful_set(kube, "db", {name: world.launch(), "worker-b": world.launch()})
    objects.attachment(kube, "volume", name, dead)
    kube.delete("nodes", name)
    dead.state = "terminated"
    objects.renew_lease(kube, name) if sign == "a fresh Lease" else world.launch(private_ip="10.0.0.1")
    run = remover.invoke(SWEEP)

    assert kube.names("persistentvolumeclaims") == CLAIMS
    if sign == "a fresh Lease":
        assert run.outcomes(node=name) == ["kept"] and kube.names("pods") == ["db-0", "db-1"]
    else:
        assert "another instance may use" in run.reason("volume-lost")


@pytest.mark.parametrize(
    ("doubt", "words"),
    [
        ("the other replica is not Ready", "not Ready: db-1"),
        ("the other replica's machine has died too", "not Ready: db-1"),
        ("the volume names another claim", "bound to another claim"),
        ("there is no other replica", "no other replica"),
        ("the right is missing", "infra/rbac/node-remover.yaml"),
        ("the policy refuses", "We could not"),
    ],
)
def test_any_doubt_keeps_the_claim_and_says_why(world, deploy, kube, traffic, homes, doubt, words):
    remover = deploy(RELEASE).remover
    if doubt == "the other replica is not Ready":
        kube.patch("pods", "db-1", status={"conditions": [{"type": "Ready", "status": "False"}]})
    elif doubt == "the other replica's machine has died too":
        homes[1].state = "shutting-down"
    elif doubt == "the volume names another claim":
        kube.patch("persistentvolumes", "data-db-0", spec={"claimRef": {"uid": "another"}})
    elif doubt == "there is no other replica":
        kube.patch("statefulsets", "db", spec={"replicas": 1})
    elif doubt == "the right is missing":
        traffic.on("get statefulsets", forbid)
    else:
        traffic.on("delete persistentvolumeclaims", refuse(403, "Forbidden"))
    world.ec2.enter(homes[0], "terminated")

    assert words in remover.deliver().reason("volume-lost")
    assert kube.names("persistentvolumeclaims") == CLAIMS and kube.names("nodes") == ["worker-b"]


@pytest.mark.parametrize("case", ["stopped", "a live Node matches", "a webhook protects the pod", "a new claim"])
def test_a_claim_that_may_still_be_wanted_is_never_deleted(world, deploy, kube, traffic, homes, case):
    def make_a_new_claim():
        spec = kube.get("persistentvolumeclaims", "data-db-0")["spec"]
        kube.delete("persistentvolumeclaims", "data-db-0")
        kube.create("persistentvolumeclaims", "data-db-0", spec=spec)

    remover = deploy(RELEASE).remover
    if case == "a live Node matches":
        objects.node(kube, "new", world.launch(), metadata={"labels": {objects.HOSTNAME: "worker-a"}})
    elif case == "a webhook protects the pod":
        traffic.on("delete pods", refuse(403, "Forbidden"))
    elif case == "a new claim":
        traffic.on("delete persistentvolumeclaims", before(make_a_new_claim), times=1)
    world.ec2.enter(homes[0], "stopped" if case == "stopped" else "terminated")

    assert "fenced" in remover.deliver().outcomes() and kube.names("persistentvolumeclaims") == CLAIMS


def pin(kube, name, key, value):
    """Makes the bound volume of this name a CSI driver's, which only Nodes with this label can reach."""
    spec = kube.get("persistentvolumes", name)["spec"]
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    spec |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    kube.delete("persistentvolumes", name)
    kube.create("persistentvolumes", name, spec=spec | {"csi": {"driver": "csi.example.com", "volumeHandle": name}})


@pytest.mark.parametrize("node", ["is there", "has been deleted"])
@pytest.mark.parametrize(
    ("key", "is_lost"), [("openebs.io/custom-node-unique-id", True), ("topology.kubernetes.io/zone", False)]
)
def test_a_volume_is_local_by_any_label_but_a_zones(world, remover, worker, kube, node, key, is_lost):
    instance = worker(metadata={"labels": {key: "only-here"}})
    objects.pod(kube, "db", "worker", objects.owner("StatefulSet"), volumes=objects.claim(kube, "data"))
    pin(kube, "data", key, "only-here")
    remover.invoke(SWEEP)
    if node == "has been deleted":
        kube.delete("nodes", "worker")
    world.ec2.enter(instance, "terminated")
    outcomes = remover.deliver().outcomes(pod="default/db")

    assert "pod-deleted" in outcomes and ("volume-lost" in outcomes) == is_lost


def test_an_ephemeral_volume_is_no_loss(world, remover, worker, kube):
    instance = worker(metadata={"labels": {objects.HOSTNAME: "worker"}})
    objects.claim(kube, "build-scratch")
    pin(kube, "build-scratch", objects.HOSTNAME, "worker")
    template = {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}
    volumes = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}]
    objects.pod(kube, "build", "worker", objects.owner("StatefulSet"), volumes=volumes)
    world.ec2.enter(instance, "terminated")
    run = remover.deliver()

    assert run.outcomes(pod="default/build") == ["pod-deleted"] and run.metric("NodesStuck") == 0


def test_a_failed_look_for_them_delays_no_pod_by_default(world, remover, kube, traffic, homes):
    traffic.on("get persistentvolumes", refuse(500))
    world.ec2.enter(homes[0], "terminated")

    assert "local volumes could not be looked for" in remover.deliver().reason("not-verified")
    assert kube.names("pods") == ["db-1"]


def test_check_asks_for_the_optional_rights_only_when_they_are_needed(deploy, homes):
    def checked(config):
        return deploy(config).remover.invoke(CHECK).outcomes(check="delete persistentvolumeclaims")

    assert (checked(None), checked(RELEASE)) == ([], ["ok"])


def test_the_admission_policy_allows_only_the_listed_classes(plane, kube, homes):
    as_remover = as_function(plane, "node-remover")
    objects.claim(kube, "other")

    def delete(name):
        as_remover.delete("persistentvolumeclaims", name, dryRun=["All"])

    assert "only claims of the StorageClasses" in refusal_of(lambda: delete("other"))
    delete("data-db-0")
