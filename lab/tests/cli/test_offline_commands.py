"""`eks-steward validate`, `manifests`, `parameters` and `steps`, with no AWS and no cluster to ask."""

import json
import shlex
import subprocess
from bisect import bisect

import pytest
import yaml

from steward_lab import tools
from steward_lab.processes import SEALED
from steward_lab.template import Template
from steward_lab.world import ACCOUNT, REGION

FLEET = tools.ROOT / "examples/three-accounts.yaml"
EVERY_FUNCTION = "--with=node-drainer,node-healer"
HOME = [f"--account={ACCOUNT}", f"--region={REGION}"]
# Every option that adds to the variables or to the managed policy.
LARGEST = {
    "DryRun": "false",
    "LogLevel": "debug",
    "EnableNotifications": "true",
    "SubnetIds": "subnet-1",
    "SecurityGroupIds": "sg-1",
}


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


@pytest.mark.parametrize("command", [["manifests", "--cluster=prod"], ["parameters"], ["steps", *HOME]])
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


def test_only_an_option_switches_a_function_or_names_the_stacks_cluster(run):
    config = "clusters: [{name: a}]\nheal: {}"
    options = ["--with=node-drainer", "--without=token-refresher", "--cluster-name=prod"]
    done = run("parameters", config, *options)

    switches = [word for word in done.stdout.split() if word.startswith(("Enable", "ClusterName"))]
    assert switches == ["ClusterName=prod", "EnableNodeDrainer=true", "EnableTokenRefresher=false"]
    assert "--with node-healer switches it on" in done.stderr


def main_template(**parameters):
    return Template(tools.ROOT / "template.yaml", "eks-steward", ACCOUNT, REGION, LARGEST | parameters)


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def test_a_config_fits_lambdas_variables_unless_validate_says_otherwise(run):
    def config(quotes):
        return "clusters: [{name: a}]\n#" + '"' * quotes

    def advice(quotes):
        return run("validate", config(quotes), *HOME).stdout.splitlines()[1:]

    most = bisect(range(2900), False, key=lambda quotes: bool(advice(quotes))) - 1
    main_template(Config=config(most))
    assert "Lambda allows 4096" in advice(most + 1)[0]
    # The margin is for the names that CloudFormation gives the role and the queue.
    with pytest.raises(ValueError, match="bytes of variables"):
        main_template(Config=config(most + 60))
    assert run("validate", "clusters: [{name: a}]\n" + "#\n" * 100 + "#" * 2778).stdout.count("\n") == 1


def self_managed(count, roles=0):
    clusters = [
        {"name": f"edge-{it}", "kubeconfigSecret": f"kubeconfigs/edge-{it}/{{function}}"} for it in range(count)
    ]
    clusters += [{"name": "a", "role": f"arn:aws:iam::{10**11 + it}:role/steward-{{function}}"} for it in range(roles)]
    return compact({"clusters": clusters, "tokens": []})


def test_a_config_fits_the_managed_policy_unless_validate_refuses_it(run):
    def validate(roles):
        return run("validate", self_managed(6, roles), EVERY_FUNCTION, *HOME)

    most = bisect(range(60), 0, key=lambda roles: validate(roles).returncode) - 1
    lists = json.loads(run("parameters", self_managed(6, most), EVERY_FUNCTION, *HOME, "--json").stdout)
    key = f"arn:aws:kms:{REGION}:{ACCOUNT}:key/{'0' * 36}"
    template = main_template(ConfigParameter="/eks-steward/eks-steward/config", KmsKeyArns=key, **lists)

    policy = template.resources("AWS::IAM::ManagedPolicy")["CommonPolicy"]["PolicyDocument"]
    assert 6144 - 300 < len(compact(policy)) <= 6144
    assert "IAM allows 6144" in validate(most + 1).stdout


@pytest.mark.parametrize("command", ["validate", "parameters", "steps"])
def test_sixteen_self_managed_clusters_are_refused_before_the_deploy(run, command):
    done = run(command, self_managed(16), EVERY_FUNCTION, *HOME)

    assert done.returncode == 1 and "IAM allows 6144" in done.stdout + done.stderr


def test_a_list_that_no_parameter_can_hold_is_refused(run):
    tokens = [
        {"role": f"arn:aws:iam::{ACCOUNT}:role/{it}{'x' * 60}", "to": [{"kubernetes": {"name": f"a{it}"}}]}
        for it in range(50)
    ]
    done = run("validate", compact({"clusters": [{"name": "a"}], "tokens": tokens}))

    assert done.returncode == 1 and "TokenRoleArns would have" in done.stdout


@pytest.mark.parametrize(
    ("config", "options", "why"),
    [
        ("clusters: [{name: a}]", [], "--account and --region"),
        (FLEET.read_text(), [*HOME, "--profile=111122223333=prod"], "123456789012, 444455556666"),
        ("clusters: [{name: a}]", [*HOME, "--profile=111122223333=prod"], "no cluster or secret in the account"),
        ("clusters: [{name: a}]", [*HOME, "--parameter=AlarmTopic=x"], "no such parameter"),
        ("clusters: [{name: a}]", [*HOME, "--parameter=DryRun=false"], "neither pause"),
        ("clusters: [{name: a}]", [*HOME, "--stack=a;b"], "letters, digits and hyphens"),
        ("clusters: [{name: a}] # {{name}}", HOME, "Parameter Store refuses"),
        ("clusters: [{name: a}] # \u202e", HOME, "control character"),
        ("clusters: [{name: a}]\nheal: {silentFor: 5m}", HOME, "--with node-healer or --without node-healer"),
        ("clusters: [{name: a}]\ndrain: {deadline: 5m}", HOME, "--with node-drainer or --without node-drainer"),
        ("clusters: [{name: a}] #" + "x" * 8192, HOME, "8 KB"),
        (self_managed(1), HOME, "--context us-east-1/edge-0=CONTEXT"),
        (
            "clusters:\n"
            + "".join(f"- {{name: {it}, role: 'arn:aws:iam::111122223333:role/{it}/x-{{function}}'}}\n" for it in "ab"),
            [*HOME, "--profile=111122223333=prod"],
            "several paths",
        ),
    ],
    ids=range(13),
)
def test_steps_prints_no_script_that_would_fail_halfway(run, config, options, why):
    done = run("steps", config, *options)

    assert done.returncode in (2, 3) and done.stdout == "" and why in done.stderr


def test_steps_deploys_only_the_stacks_that_are_its_own(run):
    config = """
clusters:
  - {name: own}
  - {name: custom, role: 'arn:aws:iam::111122223333:role/shared'}
  - {name: edge, role: 'arn:aws:iam::111122223333:role/team/ops-{function}', kubeconfigSecret: edge}
tokens: []"""

    def steps(*options):
        logins = ["--profile=111122223333=prod", "--context=edge=kops", "--cluster-name=own"]
        script = run("steps", config, EVERY_FUNCTION, *HOME, *logins, *options).stdout
        return " ".join(shlex.split(script.split("\nmain_stack \\")[1].replace("\\\n", ""), comments=True))

    assert "role/shared is not called PREFIX-{function}" in steps()
    assert "own no-stack" in steps() and "custom no-stack" in steps()
    assert "edge heal HealerRoleArn=arn:aws:iam::111122223333:role/team/ops-node-healer" in steps()
    assert (
        "account_stack 111122223333 account-ops RoleNamePrefix=ops RolePath=/team/ ExternalId= "
        "KubeconfigSecretArns=arn:aws:secretsmanager:us-east-1:111122223333:secret:edge-?????? region_stack"
    ) in steps()
    assert "_stack 111122223333" not in steps("--stack-sets")


@pytest.mark.parametrize("options", [[], ["--uninstall"]], ids=["deploy", "uninstall"])
def test_the_script_passes_shellcheck(run, options):
    script = run("steps", FLEET.read_text(), *HOME, "--profile=111122223333=a", "--profile=444455556666=b", *options)

    subprocess.run([tools.conda("shell") / "shellcheck", "-"], input=script.stdout, text=True, check=True)
    assert script.returncode == 0


def test_the_scripts_know_each_template_by_its_description():
    script = (tools.ROOT / "cli/src/offline/steps/common.sh").read_text()
    known = json.loads(script.split("descriptions='")[1].split("'")[0])
    templates = (tools.ROOT / "infra/cloudformation").glob("*.yaml")
    described = {it.stem: yaml.load(it.read_text(), yaml.BaseLoader)["Description"] for it in templates}

    assert {name: text[: len(known[name])] for name, text in described.items()} == known
