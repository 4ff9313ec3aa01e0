"""What the default reader's published token may do: after an install, after the docs' grants, and after an upgrade."""

import re
import shlex
from contextlib import chdir

import pytest
from helpers import AWS_SECRET

from steward_lab import command, tools
from steward_lab.processes import wait_for

EARLIER_RELEASE = tools.ROOT / "lab/tests/deploy/released/0.1.0/infra/rbac/readers.yaml"
QUESTIONS = {
    "logs in shop": "get pods --subresource=log --namespace=shop",
    "logs elsewhere": "get pods --subresource=log --namespace=kube-system",
    "secrets": "get secrets --namespace=eks-steward",
    "writes": "create configmaps --namespace=shop",
}


@pytest.fixture
def rights(world, plane, refresher):
    """Asks with the published kubeconfig."""
    refresher.invoke({})
    kubeconfig = world.folder / "kubeconfig"
    kubeconfig.write_text(world.aws_secret(AWS_SECRET)["kubeconfig"])
    if not plane.kube.get("namespaces", "shop"):
        plane.kube.create("namespaces", "shop")

    def is_allowed(question):
        try:
            return plane.kubectl("auth", "can-i", *question.split(), kubeconfig=kubeconfig).strip() == "yes"
        except RuntimeError:
            return False

    def rights():
        plane.kubectl("auth", "whoami", kubeconfig=kubeconfig)
        return {name for name, question in QUESTIONS.items() if is_allowed(question)}

    yield rights
    # The API server is shared with other tests.
    plane.kubectl("delete", "clusterrolebinding,rolebinding", "eks-steward-readers", "-n=shop", "--ignore-not-found")
    wait_for("the rights to end", lambda: not rights())


@pytest.fixture
def apply_ours(world, plane):
    """Both ways to install or upgrade."""

    def apply_ours():
        plane.kubectl("apply", "-k", tools.ROOT / "infra")
        printed = command.run(world, "manifests", tools.ROOT / "examples/minimal.yaml", "--cluster=prod").stdout
        assert "infra/rbac/readers.yaml" in printed.partition("---")[0]
        (world.folder / "manifests.yaml").write_text(printed)
        plane.kubectl("apply", "-f", world.folder / "manifests.yaml")

    return apply_ours


def until(rights, expected):
    wait_for(f"the rights {expected}", lambda: rights() == expected, seconds=20)


def test_a_new_reader_has_no_rights_until_it_is_given_those_of_the_docs(world, plane, rights, apply_ours):
    apply_ours()
    assert rights() == set()
    done = command.run(world, "check")
    assert done.returncode == 0 and "infra/rbac/readers.yaml" in done.stdout

    grants = re.findall(r"^kubectl (.*readers.*)$", (tools.ROOT / "docs/security.md").read_text(), re.MULTILINE)
    for grant, expected in zip(grants, [{"logs in shop"}, {"logs in shop", "logs elsewhere"}], strict=True):
        with chdir(tools.ROOT):
            plane.kubectl(*shlex.split(grant, comments=True))
        until(rights, expected)


def test_an_upgrade_keeps_an_earlier_binding_and_never_widens_a_narrowed_one(plane, rights, apply_ours):
    plane.kubectl("apply", "-f", EARLIER_RELEASE)
    apply_ours()
    until(rights, {"logs in shop", "logs elsewhere"})

    plane.kubectl("delete", "-f", EARLIER_RELEASE)
    narrow = "create rolebinding eks-steward-readers -n=shop --clusterrole=view --group=eks-steward:readers"
    plane.kubectl(*narrow.split())
    apply_ours()
    until(rights, {"logs in shop"})
    assert "eks-steward:readers" not in plane.kubectl("get", "clusterrolebindings", "-o=wide")
