"""Calls to AWS over TLS. The other tests use plain HTTP."""

from contextlib import closing

import pytest
from helpers import SWEEP

from steward_lab.web import Server

DAMAGED = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


@pytest.mark.parametrize("store", ["bundle", "bundle with a damaged certificate", "folder", "the system's"])
def test_aws_is_trusted_only_by_a_root_certificate(world, plane, remover, tmp_path, store):
    (tmp_path / "roots.pem").write_text(DAMAGED * ("damaged" in store) + plane.authority.pem)
    if store == "folder":
        remover.env["SSL_CERT_DIR"] = str(tmp_path)
    elif store != "the system's":
        remover.env["SSL_CERT_FILE"] = str(tmp_path / "roots.pem")
    with closing(Server(world.cloud.server.handle, plane.authority.server_context())) as aws:
        world.cloud.server.url = aws.url
        run = remover.invoke(SWEEP)

    if store == "the system's":
        assert "UnknownIssuer" in run.reason("failed")
    else:
        assert run.outcomes() == ["swept"]
