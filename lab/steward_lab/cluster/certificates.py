"""A throw-away certificate authority."""

import ssl
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

SEQUENCE, BIT_STRING = 0x30, 0x03
# In DER, a length's first byte has this bit if it only counts the bytes of the length.
LONG_FORM = 0x80


@dataclass
class Pair:
    certificate: Path
    key: Path


class Authority:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN=lab-{uuid.uuid4()}")
        self.own = self._sign(self._name, self._key, x509.BasicConstraints(ca=True, path_length=None))
        self.pem = self.own.certificate.read_text()
        self.loopback = self.issue("CN=loopback")

    def issue(self, subject: str, *hosts: str) -> Pair:
        names = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1")), *map(x509.DNSName, hosts)])
        return self._sign(x509.Name.from_rfc4514_string(subject), ec.generate_private_key(ec.SECP256R1()), names)

    def issue_version_1(self, subject: str) -> Pair:
        """What plain `openssl x509 -req` made before OpenSSL 3.2. No library here still signs one."""
        pair = self.issue(subject)
        issued = x509.load_pem_x509_certificate(pair.certificate.read_bytes())
        _version, serial, algorithm, issuer, validity, name, key, _extensions = _items(issued.tbs_certificate_bytes)
        body = _der(SEQUENCE, serial + algorithm + issuer + validity + name + key)
        signature = _der(BIT_STRING, b"\0" + self._key.sign(body, ec.ECDSA(hashes.SHA256())))
        pair.certificate.write_text(ssl.DER_cert_to_PEM_cert(_der(SEQUENCE, body + algorithm + signature)))
        return pair

    def server_context(self, *hosts: str) -> ssl.SSLContext:
        """For 127.0.0.1, and for these DNS names."""
        pair = self.issue("CN=loopback", *hosts) if hosts else self.loopback
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pair.certificate, pair.key)
        return context

    def client_context(self, pair: Pair | None = None) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=self.pem)
        if pair:
            context.load_cert_chain(pair.certificate, pair.key)
        return context

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> Pair:
        now, month = datetime.now(UTC), timedelta(days=30)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - month, now + month
        )
        certificate = builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256())
        stem, pem = self._folder / str(uuid.uuid4()), serialization.Encoding.PEM
        pair = Pair(stem.with_suffix(".crt"), stem.with_suffix(".key"))
        pair.certificate.write_bytes(certificate.public_bytes(pem))
        pair.key.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
        )
        return pair


def _der(tag: int, content: bytes) -> bytes:
    length = len(content).to_bytes((len(content).bit_length() + 7) // 8)
    return bytes([tag, *([LONG_FORM | len(length)] if len(content) >= LONG_FORM else [])]) + length + content


def _bounds(der: bytes) -> tuple[int, int]:
    """Where the content of the first value starts and ends."""
    if der[1] < LONG_FORM:
        return 2, 2 + der[1]
    start = 2 + der[1] - LONG_FORM
    return start, start + int.from_bytes(der[2:start])


def _items(sequence: bytes) -> list[bytes]:
    rest, items = sequence[_bounds(sequence)[0] :], []
    while rest:
        end = _bounds(rest)[1]
        items.append(rest[:end])
        rest = rest[end:]
    return items
