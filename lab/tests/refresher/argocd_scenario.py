"""What test_argocd.py runs. One API server is both Argo CD's hub and the cluster that it deploys to."""

import json
from contextlib import closing

from helpers import HOUR, MANAGER, MINUTE

from steward_lab.cluster.argocd import ArgoCd
from steward_lab.cluster.rights import grant_optional_rights
from steward_lab.processes import wait_for
from steward_lab.world import kubernetes_secret

TO_ARGO_CD = {"namespace": "argocd", "name": "cluster-prod", "format": "argocd", "clusterName": "{cluster}-{region}"}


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

    grant_optional_rights(plane)
    binding = ["argo", "--clusterrole=cluster-admin", "--serviceaccount=argocd:manager"]
    plane.kubectl("create", "clusterrolebinding", *binding)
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
