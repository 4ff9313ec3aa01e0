"""Installs what a machine runs, and makes its one image."""

import hashlib
import io
import json
import subprocess
import tarfile
from pathlib import Path

from .. import tools

IMAGE = "lab.example/busybox:1"
PACKAGES = ["busybox-static", "containerd", "containernetworking-plugins", "libseccomp2", "runc"]


def install() -> None:
    """Call it before the network is cut off."""
    tools.conda("kubernetes")
    debian()
    python()


def debian() -> Path:
    """The folder into which the packages are unpacked. conda-forge has no containerd."""
    return tools.install_once("debian", " ".join([*PACKAGES, IMAGE]), _install).parent


def busybox() -> Path:
    return debian() / "bin/busybox"


def python() -> Path:
    return tools.venv("kubelets") / "python"


def _install(folder: Path) -> None:
    # With lists of its own, apt needs no root and changes nothing on the host.
    apt = folder / "apt"
    (apt / "lists/partial").mkdir(parents=True)
    options = [f"Dir::State::Lists={apt}/lists", f"Dir::Cache={apt}", "APT::Sandbox::User=root"]
    apt_get = ["apt-get", "--quiet=2", *(f"--option={option}" for option in options)]
    # A source that has nothing to do with these packages may fail. If one that has does, so does the download.
    subprocess.run([*apt_get, "update"], check=False)
    subprocess.run([*apt_get, "download", *PACKAGES], cwd=apt, check=True)
    for package in apt.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
    # Its place differs between releases.
    program = next(folder.glob("**/bin/busybox")).read_bytes()
    (folder / "bin").mkdir(exist_ok=True)
    (folder / "bin/busybox").write_bytes(program)
    (folder / "bin/busybox").chmod(0o755)
    (folder / "image.tar").write_bytes(_image(program))


def _image(program: bytes) -> bytes:
    """One layer, in the format of `docker save`. It serves as the sandbox's image too."""
    layer = _archive({"bin/busybox": program})
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Cmd": ["/bin/busybox", "sleep", "1000d"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    return _archive({"layer.tar": layer} | {name: json.dumps(it).encode() for name, it in documents.items()})


def _archive(files: dict[str, bytes]) -> bytes:
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return output.getvalue()
