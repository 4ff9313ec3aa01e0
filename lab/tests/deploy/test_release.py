"""The assembly of a release. `cargo lab ecosystem release` tries the real one, with release builds and SAM."""

import os
import shutil
import subprocess
import tarfile
from contextlib import closing

import pytest

from steward_lab import tools
from steward_lab.processes import SEALED
from steward_lab.release import portability
from steward_lab.release.archives import unzip_function
from steward_lab.release.folder import COPIED, Release
from steward_lab.release.notices import third_party_notices
from steward_lab.runtime import Process
from steward_lab.template import Template
from steward_lab.world import ACCOUNT, REGION


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def summed(path):
    output = subprocess.check_output(["sha256sum", "--strict", "-c", path.name], cwd=path.parent, text=True)
    return {line.removesuffix(": OK") for line in output.splitlines()}


def read_template(folder):
    parameters = {"ClusterName": "prod", "DryRun": "true"}
    return Template(folder / "template.yaml", "stack", ACCOUNT, REGION, parameters).source


@pytest.fixture
def checkout(tmp_path):
    """A copy of what a release takes, so that a test may spoil it."""
    checkout = tmp_path / "checkout"
    checkout.mkdir()
    for name in [*COPIED, "template.yaml"]:
        if (tools.ROOT / name).is_dir():
            shutil.copytree(tools.ROOT / name, checkout / name, ignore=shutil.ignore_patterns(".terraform"))
        else:
            shutil.copy(tools.ROOT / name, checkout)
    (checkout / "CHANGELOG.md").write_text("## 1.2.3\n")
    (checkout / "Cargo.toml").write_text('[workspace.package]\nversion = "1.2.3"\n')
    for command in (["init", "--quiet"], ["add", "."]):
        subprocess.run(["git", *command], cwd=checkout, check=True)
    return checkout


@pytest.fixture
def assemble(checkout, tmp_path):
    def assemble(destination="out", binary=checkout / "LICENSE"):
        release = Release(tmp_path / destination, checkout)
        release.assemble(dict.fromkeys(tools.BINARIES, binary), "notices")
        return release

    return assemble


def test_the_tarball_is_whole_and_its_binaries_run(world, checkout):
    release = Release(world.folder / "out", checkout)
    # Debug binaries are large, so they are only stored.
    release.assemble(tools.binaries(), third_party_notices(), compression=0)
    assert set(release.destination.iterdir()) == set(release.outputs)
    assert summed(release.checksum) == {"eks-steward-1.2.3.tar.gz"}
    shutil.rmtree(release.folder)
    subprocess.run(["tar", "-xzf", release.tarball], cwd=release.destination, check=True)
    folder = release.folder

    assert summed(folder / "SHA256SUMS") == files_in(folder) - {"SHA256SUMS"}
    assert files_in(folder / "functions") == {f"{name}.zip" for name in tools.FUNCTIONS}
    assert {"LICENSE", "samconfig.toml", "infra/kustomization.yaml", "docs/deploy.md"} <= files_in(folder)
    notices = (folder / "THIRD-PARTY-NOTICES.txt").read_text()
    assert "\nrustls 0." in notices and "Permission is hereby granted" in notices and "\nproptest " not in notices
    validate = [folder / "bin/eks-steward", "validate", folder / "examples/fleet.yaml"]
    assert "is valid" in subprocess.check_output(validate, env=SEALED, text=True)

    bootstrap = unzip_function(folder / "functions/token-refresher.zip", world.folder)
    with closing(Process([bootstrap], {}, world.folder, world.clock)) as process:
        assert "CLUSTERS" in process.invoke({}, timeout=60).reply["errorMessage"]


def test_the_template_differs_only_in_its_code(assemble):
    folder = assemble().folder
    source, derived = read_template(tools.ROOT), read_template(folder)

    resources = dict(source["Resources"])
    for key, resource in source["Resources"].items():
        if resource["Type"] == "AWS::Serverless::Function":
            code = f"functions/{resource['Metadata']['BuildProperties']['Binary']}.zip"
            assert (folder / code).is_file()
            resources[key] = resource | {"Properties": resource["Properties"] | {"CodeUri": code}}
            del resources[key]["Metadata"]
    common = {key: value for key, value in source["Globals"]["Function"].items() if key != "CodeUri"}
    description = derived["Parameters"]["Architecture"]["Description"]
    architecture = source["Parameters"]["Architecture"] | {"AllowedValues": ["x86_64"], "Description": description}
    parameters = source["Parameters"] | {"Architecture": architecture}
    assert derived == source | {"Resources": resources, "Globals": {"Function": common}, "Parameters": parameters}

    def comments(where):
        return [line for line in (where / "template.yaml").read_text().splitlines() if "# " in line]

    assert comments(folder) == comments(tools.ROOT) != []


def test_the_same_files_give_the_same_bytes(assemble, checkout):
    first = assemble("first")
    for path in checkout.rglob("*"):
        os.utime(path, (10**9, 10**9))
    (checkout / "LICENSE").chmod(0o600)

    assert assemble("second").tarball.read_bytes() == first.tarball.read_bytes()
    with tarfile.open(first.tarball) as archive:
        assert len({(entry.mtime, entry.uid, entry.uname) for entry in archive}) == 1


def test_what_git_does_not_track_stays_out(assemble, checkout):
    tracked = files_in(checkout / "infra")
    (checkout / "infra/terraform.tfstate").write_text("a secret")

    assert files_in(assemble().folder / "infra") == tracked


@pytest.mark.parametrize("name", ["eks-steward-1.2.3/mine", "eks-steward-1.2.3.tar.gz"])
def test_nothing_is_overwritten(assemble, tmp_path, name):
    mine = tmp_path / "out" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")

    with pytest.raises(SystemExit, match="exists already"):
        assemble()
    assert files_in(tmp_path / "out") == {name} and mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "old", "new", "why"),
    [
        ("CHANGELOG.md", "1.2.3", "1.2.30", "no section `## 1.2.3`"),
        ("CHANGELOG.md", "## ", "### ", "no section `## 1.2.3`"),
        ("template.yaml", "{ Binary: node-healer }", "{Binary: node-healer}", "Metadata in the known form 3 times"),
    ],
)
def test_a_checkout_that_is_not_ready_is_refused(assemble, checkout, tmp_path, name, old, new, why):
    (checkout / name).write_text((checkout / name).read_text().replace(old, new))

    with pytest.raises(SystemExit, match=why):
        assemble()
    assert not (tmp_path / "out").exists()


def test_a_failure_leaves_no_half_release(assemble, tmp_path):
    with pytest.raises(FileNotFoundError):
        assemble(binary=tmp_path / "missing")

    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize(
    ("machine", "symbols", "why"),
    [(b"\xb7\x00", b"GLIBC_2.17", "not for x86_64"), (b"\x3e\x00", b"GLIBC_2.9 GLIBC_2.38", r"needs glibc 2\.38")],
)
def test_a_binary_that_lambda_could_not_start_is_refused(tmp_path, machine, symbols, why):
    (tmp_path / "binary").write_bytes(b"\x7fELF".ljust(18, b"\0") + machine + symbols)

    with pytest.raises(SystemExit, match=why):
        portability.require_portable(tmp_path / "binary", portability.LAMBDA_GLIBC)
