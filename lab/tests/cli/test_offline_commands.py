"""`eks-steward validate`, `manifests` and `parameters`, with no AWS and no cluster to ask."""

import json
import subprocess

import pytest
import yaml

from steward_lab import tools
from steward_lab.processes import SEALED

FLEET = tools.ROOT / "examples/three-accounts.yaml"
EVERY_FUNCTION = "--with=node-drainer,node-healer"


@pytest.fixture
def run(tmp_path):
    def run(command, config, *options):
        (tmp_path / "config.yaml").write_bytes(config if isinstance(config, bytes) else config.encode())
        arguments = [tools.binaries()["eks-steward"], command, "config.yaml", *options]
        return subprocess.run(arguments, cwd=tmp_path, env=SEALED, capture_output=True, text=True, check=False)

    return run


def by_name(text):
    return {
        (it["kind"], it["metadata"]["name"], it["metadata"].get("namespace")): it for it in yaml.safe_load_all(text)
    }


@pytest.mark.parametrize("example", sorted((tools.ROOT / "examples").glob("*.yaml")), ids=lambda path: path.name)
def test_each_example_is_valid(run, example):
    done = run("validate", example.read_text())

    assert done.returncode == 0 and done.stdout.startswith("config.yaml is valid")


def test_each_fault_has_its_line_and_stays_text(run):
    config = 'clusters:\n  - name: prod\n    "re\\e[2Jgion": x\nnodes:\n  stopped: fense\n'
    done = run("validate", config)

    first, second = done.stdout.splitlines()
    assert done.returncode == 1 and "\x1b" not in done.stdout
    assert first.startswith(r"config.yaml:3: error: clusters[0].re\u{1b}[2Jgion: unknown key")
    assert second.startswith("config.yaml:5: error: nodes.stopped:") and "fence" in second
    faults = json.loads(run("validate", config, "--json").stdout)["faults"]
    assert [(fault["line"], fault["place"][:5]) for fault in faults] == [(3, "clust"), (5, "nodes")]


@pytest.mark.parametrize("command", [["manifests", "--cluster=prod"], ["parameters"]])
def test_a_faulty_config_gives_a_pipe_nothing(run, command):
    done = run(command[0], "clusters: [{name: prod}]\nnode: {}", *command[1:])

    assert (done.returncode, done.stdout) == (1, "") and "config.yaml:2: error" in done.stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_means_the_same(run, encoding):
    saved = FLEET.read_text().replace("\n", "\r\n").encode(encoding)

    assert run("parameters", saved).stdout == run("parameters", FLEET.read_text()).stdout != ""


@pytest.mark.parametrize(
    ("content", "why"), [(b"# caf\xe9\n", "save it as UTF-8"), (b"#" * 10**6, "limit")], ids=range(2)
)
def test_a_file_that_cannot_be_a_config_is_refused(run, content, why):
    done = run("validate", content)

    assert done.returncode == 3 and why in done.stderr


def test_the_default_config_needs_exactly_what_infra_has(run, plane):
    printed = run("manifests", "clusters: [{name: prod}]", "--cluster=prod", EVERY_FUNCTION).stdout

    assert list(by_name(printed).items()) == list(by_name(plane.kubectl("kustomize", tools.ROOT / "infra")).items())


def test_names_that_yaml_would_misread_stay_text(run, plane, tmp_path):
    config = {
        "clusters": [{"name": "prod", "nodes": {"releaseLocalVolumes": ["1.10", "nvme"]}}],
        "tokens": [{"to": [{"kubernetes": {"namespace": name, "name": name}} for name in ("no", "on", "007", "1e3")]}],
    }
    (tmp_path / "all.yaml").write_text(run("manifests", json.dumps(config), "--cluster=prod").stdout)

    kubectl = ["label", "--local", "-f", tmp_path / "all.yaml", "read=yes"]
    roles = plane.kubectl(*kubectl, "-o=jsonpath={.metadata.namespace} {.rules[0].resourceNames} {.spec.variables}\n")
    assert all(f'{name} ["{name}"]' in roles for name in ("no", "on", "007", "1e3"))
    assert r"[\"1.10\",\"nvme\"]" in roles


def test_the_parameters_are_one_shell_word_each(run):
    words = run("parameters", FLEET.read_text()).stdout.split()

    assert "MemberAccounts=111122223333,444455556666" in words and 'TokenRoleArns=""' in words


def test_a_group_whose_clusters_differ_is_not_given_the_sum_of_their_rights(run):
    done = run("manifests", FLEET.read_text(), "--cluster=tools")

    assert (done.returncode, done.stdout) == (2, "") and "--cluster hub\n  --cluster ci" in done.stderr


def test_a_group_does_not_lend_its_rights_to_a_cluster_of_its_name(run):
    config = "clusters: [{name: prod}, {name: db, group: prod, nodes: {releaseLocalVolumes: [nvme]}}]"

    assert run("manifests", config, "--cluster=prod").returncode == 2


@pytest.mark.parametrize("cluster", ["us-east-1/found", "listed"])
def test_tags_decide_among_entries(run, cluster):
    config = "clusters: [{name: listed}, {tags: {env: a}}, {tags: {team: db}, nodes: {releaseLocalVolumes: [nvme]}}]"

    def manifests(*tags):
        return run("manifests", config, "--region=us-east-1", "--cluster", cluster, *(f"--tag={it}" for it in tags))

    assert "--tag" in manifests().stderr
    assert "node-remover" in manifests("env=a").stdout and "nvme" not in manifests("env=a").stdout
    assert "nvme" in manifests("env=a", "team=db").stdout


def test_an_answer_that_depends_on_the_stacks_region_asks_for_it(run):
    config = "clusters: [{name: a}]\ntokens: [{to: [{kubernetes: {name: 'auth-{region}'}}]}]"

    assert "give it as --region" in run("manifests", config, "--cluster=a").stderr
    assert "auth-eu-west-1" in run("manifests", config, "--cluster=a", "--region=eu-west-1").stdout
