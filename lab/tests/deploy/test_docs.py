"""The manual's links, and the commands of the README and of Get started, run as they are written."""

import re
import shlex
import shutil
import subprocess
from contextlib import closing

import pytest
from cli.drills import started_drill
from manual import code_blocks

from steward_lab import tools
from steward_lab.cluster.control_plane import ControlPlane
from steward_lab.cluster.machines import Machines
from steward_lab.world import ACCOUNT, REGION

from .workstation import Workstation


def tracked(*patterns):
    names = subprocess.check_output(["git", "ls-files", *patterns], cwd=tools.ROOT, text=True).split()
    return [tools.ROOT / name for name in names if "/released/" not in name]


def exists(folder, link, page):
    name, _, anchor = link.partition("#")
    target = folder / name if name else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.+)$", target.read_text(), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]


def test_every_link_to_the_manual_leads_to_a_page_and_a_heading():
    links = [
        (page.parent, link, page)
        for page in tracked("*.md")
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())
    ]
    links += [
        (tools.ROOT, link, file)
        for file in tracked("*.rs", "*.py", "*.sh", "*.tf", "*.toml", "*.yaml")
        for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text())
    ]

    assert len(links) > 100 and [it[1:] for it in links if not exists(*it)] == []


def drill(world, station, line, instance):
    """The lab's EC2 stands in for the second terminal."""
    with (
        world.stacks[-1].remover.polling(),
        started_drill(shlex.split(line), cwd=station.folder, env=station.env) as running,
    ):
        assert running.command.endswith(f"--instance-ids {instance.id}")
        world.ec2.enter(instance, "shutting-down", "terminated")
        return running.finish()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "headings", "last_line"),
    [
        ("README.md", ["Deploy"], "Successfully"),
        ("docs/get-started.md", ["1. Deploy as a dry run", "2. Audit", "3. Drill"], "Median"),
    ],
)
def test_the_first_steps_work_as_written(world, page, headings, last_line):
    plane = world.enter_context(closing(ControlPlane(controllers=True, login_cache="0s", infra=None)))
    machines, station = world.enter_context(closing(Machines(plane.kube))), Workstation(world)
    station.add_cluster("staging", plane)
    node = machines.start_stateful_set("db", world.workers(2))
    shutil.copytree(tools.ROOT / "infra", station.folder / "infra", dirs_exist_ok=True)
    (station.folder / "bin").symlink_to(tools.binaries()["eks-steward"].parent)
    station.env["KUBECONFIG"] = str(plane.admin_kubeconfig)
    world.cloud.logs.page_size = 1000

    script = "".join(block for heading in headings for block in code_blocks(page, heading))
    for line in script.replace("NODE", node).splitlines():
        if " drill " in line:
            output = drill(world, station, line, machines.instances[node])
            assert "pod-recovered" in output
        else:
            output = station.shell("bash", "-c", line, answer="y\n")
        print(f"$ {line}\n{output}")

    assert last_line in output and world.stacks[-1].remover.env["DRY_RUN"] == "false"


def test_the_runbook_lists_each_function_beside_its_stack(world, cluster):
    for name in ("eks-steward", "production"):
        world.deploy(name, ClusterName=cluster.name)
    [script] = code_blocks("docs/runbook.md", "Stop it now")
    listing = script.split("aws lambda put-")[0].replace("=REGION", f"={REGION}")

    rows = [it.split() for it in Workstation(world).shell("bash", "-c", listing).splitlines()]

    assert rows == [
        [f"{ACCOUNT}/{REGION}/{stack}", f"{stack}-{function}"]
        for stack in ("eks-steward", "production")
        for function in ("node-remover", "token-refresher")
    ]
