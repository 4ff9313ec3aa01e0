"""What test_argocd.py runs. One API server is both Argo CD's hub and the cluster that it deploys to."""

import json
from contextlib import closing

import pytest
import yaml
from helpers import HOUR, MANAGER, MINUTE
from manual import code_blocks

from steward_lab.cluster.argocd import ArgoCd
from steward_lab.cluster.control_plane import ControlPlane
from steward_lab.cluster.rights import OPTIONAL
from steward_lab.processes import wait_for
from steward_lab.world import kubernetes_secret

TO_ARGO_CD = {"namespace": "argocd", "name": "cluster-prod", "format": "argocd", "clusterName": "{cluster}-{region}"}


@pytest.fixture
def plane():
    """A new one for each test, since Argo CD is installed in it."""
    with closing(ControlPlane(login_cache="0s")) as plane:
        for line in code_blocks("docs/tokens.md", "Argo CD")[1].splitlines():
            plane.kubectl(*line.split()[1:])
        plane.kubectl("apply", "-f", OPTIONAL)
        yield plane


def test_it_syncs_keeps_its_cache_while_we_are_idle_and_goes_on_after_a_rotation(world, clock, plane, kube):
    def publish():
        [outcome] = refresher.invoke({}).outcomes()
        return outcome, json.loads(kubernetes_secret(kube, "cluster-prod", "argocd")["config"])["bearerToken"]

    def commit(version):
        argo.commit({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "app"}, "data": {"v": version}})

    def await_deployed(version):
        argo.refresh("app")
        read = ["get", "configmap", "app", "--ignore-not-found", "-o=jsonpath={.data.v}"]
        wait_for(f"version {version}", lambda: plane.kubectl(*read) == version, every=0.3)

    world.cluster("prod", plane, endpoint=plane.url)
    tokens = [{"serviceAccount": MANAGER, "to": [{"kubernetes": TO_ARGO_CD}]}]
    refresher = world.deploy(config={"tokens": tokens}, ClusterName="prod").refresher
    _, first = publish()

    with closing(ArgoCd(plane, world.folder)) as argo:
        commit("1")
        argo.add_application("app", "prod-us-east-1")
        await_deployed("1")
        loads = argo.cache_loads()

        clock.advance(5 * MINUTE)
        assert publish() == ("fresh", first)
        commit("2")
        await_deployed("2")
        assert argo.cache_loads() == loads > 0

        clock.advance(12 * HOUR)
        outcome, second = publish()
        assert outcome == "written" and second != first
        wait_for("Argo CD to take the new token", lambda: argo.cache_loads() > loads)
        commit("3")
        await_deployed("3")


def test_an_application_set_selects_clusters_by_their_tags(world, clock, plane, kube):
    def await_applications(*names):
        wait_for(f"the Applications {names}", lambda: argo.applications() == set(names), every=0.3)

    config, application_set = map(
        yaml.safe_load, code_blocks("docs/tokens.md", "An ApplicationSet that selects clusters by tag")
    )
    # As infra/rbac/optional/secrets.yaml advises for discovered clusters.
    remove = json.dumps([{"op": "remove", "path": "/rules/0/resourceNames"}])
    plane.kubectl("patch", "-n=argocd", "role", "eks-steward-secrets", "--type=json", "-p", remove)
    # The default Secrets of clusters that share an API server would collide.
    config["tokens"].remove({})
    stack = world.deploy(config=config)
    one = world.cluster("one", plane, endpoint=plane.url, tags={"argocd": "true", "Environment": "production"})
    two = world.cluster("two", plane, tags={"argocd": "true", "Environment": "staging"})
    for cluster in (one, two, world.cluster("untagged", plane, tags={"argocd": "true"}), world.cluster("hub", plane)):
        world.admit(cluster, stack.role_parameters())
    assert sorted(stack.refresher.invoke({}).outcomes()) == ["label-skipped"] + ["written"] * 3

    with closing(ArgoCd(plane, world.folder)) as argo:
        argo.commit({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}})
        argo.add_application_set(application_set)
        await_applications("web-one")
        wait_for("the deployment", lambda: kube.get("configmaps", "web", "default"), every=0.3)

        one.tags["Environment"], two.tags["Environment"] = "staging", "production"
        clock.advance(3 * MINUTE)
        stack.refresher.invoke({})
        await_applications("web-two")
