"""Kubeconfigs of self-managed clusters, as people make them."""

import base64
import json

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from helpers import SWEEP, causes, store_kubeconfigs

SUBJECT = "CN=node-remover,O=eks-steward:node-remover"
# What `openssl ecparam -genkey` writes before a P-256 key.
CURVE = b"-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n"


@pytest.fixture
def remover(world, plane):
    entry, secrets = store_kubeconfigs(world, plane)
    return world.deploy(config={"clusters": [entry]}, KubeconfigSecretArns=secrets).remover


@pytest.fixture
def sweep_with(world, remover):
    def sweep_with(text):
        world.client("secretsmanager").put_secret_value(SecretId="kubeconfigs/node-remover", SecretString=text)
        remover.stop()
        return remover.invoke(SWEEP)

    return sweep_with


def changed(plane, cluster=None, user=None):
    """A good kubeconfig as YAML, with these keys set."""
    file = json.loads(plane.kubeconfig(plane.authority.issue(SUBJECT)))
    file["clusters"][0]["cluster"] |= cluster or {}
    file["users"][0]["user"] |= user or {}
    return yaml.safe_dump(file)


def inline(pair, before_key=b"", encode=base64.b64encode):
    parts = {
        "client-certificate-data": pair.certificate.read_bytes(),
        "client-key-data": before_key + pair.key.read_bytes(),
    }
    return {name: encode(pem).decode() for name, pem in parts.items()}


def test_what_kubectl_logs_in_with_works(world, plane, sweep_with):
    pair, old = plane.authority.issue(SUBJECT), plane.authority.issue_version_1(SUBJECT)
    assert x509.load_pem_x509_certificate(old.certificate.read_bytes()).version == x509.Version.v1
    wrapped_ca = {"certificate-authority-data": base64.encodebytes(plane.authority.pem.encode()).decode()}
    blanks = {"certificate-authority": "", "proxy-url": "", "tls-server-name": ""}
    kubeconfigs = {
        "version 1": changed(plane, user=inline(old)),
        "curve before the key": changed(plane, user=inline(pair, before_key=CURVE)),
        "wrapped base64": changed(plane, wrapped_ca, inline(pair, encode=base64.encodebytes)),
        "blank values": changed(plane, blanks, {"token": "", "as": "", "client-key": ""}),
        "server name": changed(plane, {"tls-server-name": "127.0.0.1"}),
        "from Windows, with markers": f"\ufeff---\n{changed(plane)}---\n".replace("\n", "\r\n"),
    }
    for name, text in kubeconfigs.items():
        path = world.folder / "kubeconfig"
        path.write_text(text)
        assert "node-remover" in plane.kubectl("auth", "whoami", kubeconfig=path), name
        assert sweep_with(text).outcomes() == ["swept"], name


def test_a_server_must_prove_itself_to_the_systems_cas_if_none_is_given(plane, remover, sweep_with):
    without_ca = changed(plane, {"certificate-authority-data": ""})
    assert "UnknownIssuer" in sweep_with(without_ca).reason("failed")
    assert "not valid for name" in sweep_with(changed(plane, {"tls-server-name": "other"})).reason("failed")

    remover.env["SSL_CERT_FILE"] = str(plane.authority.own.certificate)
    assert sweep_with(without_ca).outcomes() == ["swept"]


def test_a_key_that_cannot_be_used_is_named(plane, sweep_with):
    plain, locked = serialization.NoEncryption(), serialization.BestAvailableEncryption(b"passphrase")
    for curve, encryption, reason in [
        (ec.SECP256R1(), plain, "not its certificate's"),
        (ec.SECP256R1(), locked, "no passphrase"),
        (ec.SECP521R1(), plain, "openssl genrsa 2048"),
    ]:
        key = ec.generate_private_key(curve)
        pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)
        run = sweep_with(changed(plane, user={"client-key-data": base64.b64encode(pem).decode()}))
        assert reason in run.reason("failed") and causes(run) == {"BadConfig"}
