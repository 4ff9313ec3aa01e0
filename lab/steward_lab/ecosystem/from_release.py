"""Installs as a user would who has the tarball and SAM, and neither the checkout nor Rust."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import boto3
import yaml

from .. import tools
from ..cluster.control_plane import ControlPlane
from ..processes import Child, free_port, wait_for
from ..release.archives import unzip_function
from ..release.build import build
from ..release.folder import Release
from ..sam import sam_environment
from ..world import World
from . import confirm, is_listening, jobs, run
from .packaged_template import for_the_lab

BUCKET = "artifacts"


def release(folder: Path) -> None:
    env = _without_rust(folder / "home")
    unpacked = _unpack(build(folder / "downloads"), env)
    with _s3(folder) as s3, closing(ControlPlane(infra=unpacked / "infra")) as plane, World() as world:
        env["AWS_ENDPOINT_URL"] = s3.meta.endpoint_url

        def package(name: str) -> Path:
            run(
                "sam",
                "package",
                f"--s3-bucket={BUCKET}",
                "--output-template-file",
                folder / name,
                cwd=unpacked,
                env=env,
            )
            return folder / name

        packaged = package("packaged.yaml")
        stack = jobs.deploy(world, plane, for_the_lab(packaged))
        confirm(s3.list_objects_v2(Bucket=BUCKET)["KeyCount"] == len(tools.FUNCTIONS), "sam package uploads the code")
        for name, function in stack.functions.items():
            code = folder / f"{name}.zip"
            s3.download_file(BUCKET, function.properties["CodeUri"].removeprefix(f"s3://{BUCKET}/"), str(code))
            is_same = code.read_bytes() == (unpacked / "functions" / code.name).read_bytes()
            confirm(is_same, f"{name}'s code is the release's zip ({code.stat().st_size / 2**20:.1f} MiB)")
            function.command = [unzip_function(code, folder / name)]

        jobs.remove_a_node(world, plane, stack)
        jobs.publish_a_token(world, plane, stack)
        jobs.use_the_command(world, plane, unpacked / "bin/eks-steward", unpacked / "examples")
        jobs.drain_a_node(world, plane, stack)
        jobs.stop_a_hung_machine(world, plane, stack)

        # People type it out of habit, and SAM then deploys what it has put in .aws-sam.
        run("sam", "build", cwd=unpacked, env=env)
        before, after = (yaml.safe_load(path.read_text()) for path in (packaged, package("built.yaml")))
        confirm(before == after, "a needless sam build changes nothing")


def _without_rust(home: Path) -> dict[str, str]:
    """An environment whose PATH has these programs and no other."""
    (home / "bin").mkdir(parents=True)
    for name in ("sam", "sha256sum", "tar", "gzip"):
        program = shutil.which(name, path=tools.packaging_environment()["PATH"])
        if not program:
            raise SystemExit(f"lab: {name} is not on PATH; install it")
        (home / "bin" / name).symlink_to(program)
    return sam_environment(home) | {"PATH": str(home / "bin")}


def _unpack(built: Release, env: dict[str, str]) -> Path:
    shutil.rmtree(built.folder)
    run("sha256sum", "-c", built.checksum.name, cwd=built.destination, env=env)
    run("tar", "-xzf", built.tarball.name, cwd=built.destination, env=env)
    run("sha256sum", "-c", "--quiet", "SHA256SUMS", cwd=built.folder, env=env)
    return built.folder


@contextmanager
def _s3(folder: Path) -> Iterator[Any]:
    port = free_port()
    server = Child([sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"], folder / "s3.log")
    try:
        wait_for("moto's S3", lambda: is_listening(server, port))
        client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}")
        client.create_bucket(Bucket=BUCKET)
        yield client
    finally:
        server.kill()
