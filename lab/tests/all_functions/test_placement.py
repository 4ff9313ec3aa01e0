"""Placement beside the real scheduler and controllers. `cargo lab bench scheduler` compares many more clusters."""

from steward_lab.cluster import objects
from steward_lab.placement.comparison import compare, wrong_yeses
from steward_lab.placement.driver import ask
from steward_lab.processes import wait_for


def test_the_scheduler_places_every_pod_that_placement_says_it_will():
    # The last four depend on a sidecar, a spread, another pod's anti-affinity and a Pending pod.
    cases = compare([*range(30), 52, 69, 118, 151])

    assert wrong_yeses(cases) == []
    # Never saying yes would pass that too.
    placed = [case.answer.verdict for case in cases if case.is_placed]
    assert placed.count("yes") > 0.6 * len(placed) and len(placed) < len(cases)


def test_a_pod_shows_whether_its_template_names_the_node_and_whether_it_was_resized(live_plane, world):
    kube = live_plane.kube
    objects.node(kube, "a", world.launch())
    containers = [objects.CONTAINERS[0] | {"resources": {"requests": {"cpu": "1"}}}]
    objects.deployment(kube, "named", nodeName="a")
    objects.deployment(kube, "ordinary")
    objects.deployment(kube, "resized", containers=containers)
    wait_for("the pods", lambda: [pod["spec"].get("nodeName") for pod in kube.all("pods")] == ["a"] * 3)
    objects.node(kube, "b", world.launch())
    wait_for("the second Node to take pods", lambda: not kube.get("nodes", "b")["spec"].get("taints"))
    pods = [pod["metadata"] for pod in kube.all("pods")]
    smaller = '{"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "10m"}}}]}}'
    live_plane.kubectl("patch", "pod", pods[2]["name"], "--subresource=resize", "--patch", smaller)

    named, ordinary, resized = ask(kube, "a", False, [pod["uid"] for pod in pods])

    assert (ordinary.verdict, ordinary.node) == ("yes", "b")
    assert named.verdict == "no" and "nodeName" in named.why
    assert resized.verdict == "undecided" and "resized" in resized.why
