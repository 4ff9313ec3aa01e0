"""The docs' own deploy commands, run by a shell and the real SAM CLI in a release folder."""

import re
import shutil
import subprocess
from contextlib import closing

import pytest
from manual import section

from steward_lab import tools
from steward_lab.cloudformation import CloudFormation
from steward_lab.sam import make_release_folder, sam_environment
from steward_lab.web import Server
from steward_lab.world import ACCOUNT, REGION

TOPIC = "arn:aws:sns:us-east-1:123456789012:alarms"
# What SAM's guided mode saves: every parameter, the empty ones too.
SAVED = 'ClusterName="prod" DryRun="false" AlarmTopicArn="" ConfigParameter="" AccessRoleArns=""'


def commands_in(text):
    """Those in code blocks and those in code spans."""
    in_blocks = re.findall(r"^ *(sam deploy.*?)(?: +#.*)?$", text, re.MULTILINE)
    return in_blocks + re.findall(r"`(sam deploy[^`]*)`", text)


def documented(page, heading):
    text = section(page, heading).replace("name STACK --region REGION", f"name eks-steward --region {REGION}")
    return commands_in(text)


class Folder:
    def __init__(self, path, url, cloudformation):
        self.path, self.cloudformation = path, cloudformation
        make_release_folder(path)
        shutil.copy(tools.ROOT / "examples/three-accounts.yaml", path / "fleet.yaml")
        programs = f"{tools.venv('packaging')}:{tools.binaries()['eks-steward'].parent}"
        self.env = sam_environment(path) | {"PATH": programs, "AWS_ENDPOINT_URL": url, "SAM_CLI_POLL_DELAY": "0.01"}

    def parameters(self):
        stack = self.cloudformation.stacks.get((ACCOUNT, REGION, "eks-steward"))
        return stack.parameters if stack else {}

    def changes(self, command):
        """The parameters that the command changes, once its change set is confirmed."""
        before, updates = self.parameters(), self.cloudformation.updates
        run = subprocess.run(
            command, shell=True, cwd=self.path, env=self.env, input="y\n", capture_output=True, text=True, check=False
        )
        assert (run.returncode, self.cloudformation.updates) == (0, updates + 1), run.stdout + run.stderr
        return dict(self.parameters().items() - before.items())


@pytest.fixture
def folder(tmp_path):
    cloudformation = CloudFormation()
    with closing(Server(cloudformation.handle)) as server:
        yield Folder(tmp_path, server.url, cloudformation)


def test_every_documented_or_advised_deploy_gives_its_parameters_on_the_command_line():
    files = subprocess.check_output(
        ["git", "ls-files", "README.md", "docs", "infra", "*.rs"], cwd=tools.ROOT, text=True
    )
    found = [(name, it) for name in files.split() for it in commands_in((tools.ROOT / name).read_text())]

    assert len(found) > 10
    assert [(name, it) for name, it in found if "--parameter-overrides" not in it or "--guided" in it] == []


@pytest.mark.slow
def test_each_step_from_one_cluster_to_a_paused_fleet_changes_only_what_it_names(folder):
    first, go_live = documented("README.md", "Deploy")
    [fleet], [pause] = documented("docs/command.md", "Before you deploy"), documented("docs/runbook.md", "Stop it now")
    same_go_live, clear_topic, update_lists, short_config = documented("docs/deploy.md", "Change a parameter")
    assert same_go_live == go_live

    created = folder.changes(f"{first} AlarmTopicArn={TOPIC}")
    assert created.items() > {"ClusterName": "staging", "DryRun": "true"}.items()
    assert folder.changes(short_config) == {"Config": "{nodes: {stopped: ignore}}"}
    assert folder.changes(f"{fleet} 'Config=\"\"'").keys() == {
        "Config",
        "ConfigParameter",
        "AccessRoleArns",
        "MemberAccounts",
    }
    with_both = update_lists.replace("fleet.yaml", "fleet.yaml --with node-drainer,node-healer")
    assert folder.changes(with_both) == {"EnableNodeDrainer": "true", "EnableNodeHealer": "true"}
    assert folder.changes(go_live) == {"DryRun": "false"}
    (folder.path / "fleet.yaml").write_text("clusters: [{name: prod}]")
    assert folder.changes(update_lists) == {"AccessRoleArns": "", "MemberAccounts": ""}
    assert folder.changes(pause) == {"DryRun": "true"}
    assert folder.changes(clear_topic) == {"AlarmTopicArn": ""}


@pytest.mark.slow
def test_the_documented_commands_ignore_saved_parameters_and_a_bare_deploy_sends_them(folder):
    [fleet], [pause] = documented("docs/command.md", "Before you deploy"), documented("docs/runbook.md", "Stop it now")
    [upgrade] = documented("docs/deploy.md", "Upgrade")
    folder.changes(f"{fleet} ClusterName=prod AlarmTopicArn={TOPIC} DryRun=false")
    with (folder.path / "samconfig.toml").open("a") as config:
        config.write(f"parameter_overrides = '{SAVED}'\n")

    assert folder.changes(pause) == {"DryRun": "true"}
    assert folder.changes(upgrade) == {}
    lost = dict.fromkeys(["AlarmTopicArn", "ConfigParameter", "AccessRoleArns"], "")
    assert folder.changes("sam deploy") == {"DryRun": "false", **lost}
