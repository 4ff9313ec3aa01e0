"""Lays out a release from the checkout and some binaries."""

import os
import re
import shutil
import subprocess
import tempfile
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .. import tools
from . import archives, prebuilt_template

COPIED = ["CHANGELOG.md", "CONTRIBUTING.md", "LICENSE", "README.md", "samconfig.toml"]
COPIED += ["docs", "events", "examples", "infra"]


@dataclass(frozen=True)
class Release:
    destination: Path
    checkout: Path = tools.ROOT

    @property
    def version(self) -> str:
        manifest = tomllib.loads((self.checkout / "Cargo.toml").read_text(encoding="utf-8"))
        return str(manifest["workspace"]["package"]["version"])

    @property
    def folder(self) -> Path:
        return self.destination / f"eks-steward-{self.version}"

    @property
    def tarball(self) -> Path:
        return self.destination / f"{self.folder.name}.tar.gz"

    @property
    def checksum(self) -> Path:
        return self.destination / f"{self.tarball.name}.sha256"

    @property
    def outputs(self) -> list[Path]:
        return [self.folder, self.tarball, self.checksum]

    def require_ready(self) -> None:
        """Finds what can be known before a long build."""
        changelog = (self.checkout / "CHANGELOG.md").read_text(encoding="utf-8")
        if not re.search(rf"^## {re.escape(self.version)}$", changelog, re.MULTILINE):
            raise SystemExit(f"lab: CHANGELOG.md has no section `## {self.version}`; write it, or fix the version")
        if taken := [path for path in self.outputs if os.path.lexists(path)]:
            raise SystemExit(f"lab: {taken[0]} exists already; move it away, or name another folder")
        if missing := [name for name in self._tracked() if not (self.checkout / name).exists()]:
            raise SystemExit(f"lab: git tracks {missing[0]}, which is gone; restore it, or run git rm")
        self._template()
        try:
            self.destination.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SystemExit(f"lab: can't make the folder {self.destination}: {error.strerror}; name another") from None

    def assemble(self, binaries: Mapping[str, Path], notices: str, compression: int = 9) -> None:
        self.require_ready()
        # Made aside and then moved, so that a failure leaves nothing that looks like a release.
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=self.destination) as aside:
            draft = Release(Path(aside), self.checkout)
            draft._fill(binaries, notices, compression)
            archives.tar_folder(draft.folder, draft.tarball, compression)
            archives.write_checksums([draft.tarball], draft.checksum)
            for made, final in zip(draft.outputs, self.outputs, strict=True):
                made.rename(final)

    def _fill(self, binaries: Mapping[str, Path], notices: str, compression: int) -> None:
        folder = self.folder
        sources = {name: self.checkout / name for name in self._tracked()}
        for name, source in (sources | {"bin/eks-steward": binaries["eks-steward"]}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, folder / name)
        (folder / "functions").mkdir()
        for name in tools.FUNCTIONS:
            archives.zip_function(binaries[name], folder / f"functions/{name}.zip", compression)
        (folder / "template.yaml").write_text(self._template(), encoding="utf-8")
        (folder / "THIRD-PARTY-NOTICES.txt").write_text(notices, encoding="utf-8")
        archives.write_checksums([path for path in folder.rglob("*") if path.is_file()], folder / "SHA256SUMS")

    def _template(self) -> str:
        return prebuilt_template.derive((self.checkout / "template.yaml").read_text(encoding="utf-8"))

    def _tracked(self) -> list[str]:
        """Only what git tracks, since Terraform leaves providers and state, with secrets in it, among the files."""
        command = ["git", "ls-files", "-z", "--error-unmatch", "--", *COPIED]
        names = subprocess.run(command, cwd=self.checkout, stdout=subprocess.PIPE, check=True).stdout
        return os.fsdecode(names).split("\0")[:-1]
