"""The docs' ServiceAccount and binding, with the commands of the CI recipes."""

import re
import shlex
import subprocess
from contextlib import chdir

import pytest
import yaml
from manual import code_blocks

from steward_lab import command, tools
from steward_lab.processes import SEALED, wait_for


def test_kubectl_and_helm_deploy_to_one_namespace_with_the_published_token(world, live_plane):
    def write(name, text):
        path = world.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def arguments(heading, program):
        return shlex.split(re.search(rf"{program} (.*)", code_blocks("docs/tokens.md", heading)[0])[1])

    config, manifests = code_blocks("docs/tokens.md", "A ServiceAccount for CI")
    config = yaml.safe_load(config)
    live_plane.kubectl("apply", "-f", write("ci.yaml", manifests))
    ours = command.run(world, "manifests", write("config.yaml", yaml.dump(config)), "--cluster=prod").stdout
    live_plane.kubectl("apply", "-f", write("ours.yaml", ours))
    # Helm sends protobuf, which the recording proxy can't read.
    cluster, stack = world.cluster("prod", live_plane, endpoint=live_plane.url), world.deploy(config=config)
    world.admit(cluster, stack.role_parameters())
    wait_for("the new rights to apply", lambda: stack.refresher.invoke({}).error is None)
    kubeconfig = write("kubeconfig", world.aws_secret("eks-steward/prod/ci")["kubeconfig"])
    wait_for("the role edit to be aggregated", lambda: "secrets" in live_plane.kubectl("describe", "clusterrole/edit"))

    service = "{apiVersion: v1, kind: Service, metadata: {name: NAME}, spec: {ports: [{port: 80}]}}"
    write("deploy/kustomization.yaml", "resources: [service.yaml]")
    write("deploy/service.yaml", service.replace("NAME", "plain"))
    write("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")
    write("chart/templates/service.yaml", yaml.dump(yaml.safe_load(service.replace("NAME", "charted"))))
    with chdir(world.folder):
        live_plane.kubectl(*arguments("GitHub Actions", "kubectl"), kubeconfig=kubeconfig)
        env = SEALED | {"KUBECONFIG": str(kubeconfig), "HOME": str(world.folder)}
        for _ in ("install", "upgrade"):
            subprocess.run(
                [tools.conda("helm") / "helm", *arguments("Helm, Jenkins or any script", "helm")], env=env, check=True
            )
        with pytest.raises(RuntimeError, match="forbidden"):
            live_plane.kubectl("apply", "-k", "deploy", "--namespace=default", kubeconfig=kubeconfig)

    assert live_plane.kube.names("services", "shop") == ["charted", "plain"]
