"""The site's private authority, and the certificate of its MQTT server.

A key and its certificate share one PEM file, so that a renewal replaces both in one step.
"""

import ipaddress
import ssl
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import NamedTemporaryFile

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from broker_daemon.config.files import open_to_read
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted

AUTHORITY_DAYS = 30 * 365
SERVER_DAYS = 5 * 365
_HANDSHAKE_ROUNDS = 3
_BACKDATING = timedelta(days=1)  # for hosts whose clocks are behind


def make_authority(site: str) -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    name = _common_name(f"broker authority of {site}")
    signing_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    builder = (
        _builder(name, name, key, AUTHORITY_DAYS)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signing_only, critical=True)
    )
    return _bundle(key, [builder.sign(key, hashes.SHA256())])


def make_server_certificate(authority: str, names: Iterable[str], days: int = SERVER_DAYS) -> str:
    signer = serialization.load_pem_private_key(authority.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    builder = (
        _builder(_common_name("broker MQTT server"), certificates_in(authority)[0].subject, key, days)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, dict.fromkeys(names))), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
    )
    return _bundle(key, [builder.sign(signer, hashes.SHA256())])


def read_own_certificate(certificate_file: Path, key_file: Path) -> str:
    """A site's own chain and key as one PEM text, checked to belong together."""
    chain = read_certificates(certificate_file)
    with open_to_read(key_file) as file:
        try:
            key = serialization.load_pem_private_key(file.read(), None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            raise BrokerError(f"{key_file} is not a PEM private key without a passphrase.") from None
    if key.public_key() != chain[0].public_key():
        raise BrokerError(f"{key_file} is not the key of the first certificate in {certificate_file}.")
    return _bundle(key, chain)


def read_certificates(path: Path) -> list[x509.Certificate]:
    with open_to_read(path) as file:
        try:
            return x509.load_pem_x509_certificates(file.read())
        except ValueError:
            raise BrokerError(f"{path} holds no PEM certificate.") from None


def certificates_in(pem: str) -> list[x509.Certificate]:
    return x509.load_pem_x509_certificates(pem.encode())


def public_pem(certificates: Iterable[x509.Certificate]) -> str:
    return "".join(each.public_bytes(serialization.Encoding.PEM).decode() for each in certificates)


def names_in(certificate: x509.Certificate) -> list[str]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    return [str(name.value) for name in names if isinstance(name, x509.DNSName | x509.IPAddress)]


def why_untrusted(server_pem: str, ca: str | None, address: str) -> str | None:
    """Shake hands in memory, so that the verdict is the very one that clients would reach."""
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with NamedTemporaryFile("w") as file:  # ssl reads keys only from files
        print(server_pem, file=file, flush=True)
        server.load_cert_chain(file.name)
    client = ssl.create_default_context(cadata=ca)
    there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
    caller = client.wrap_bio(back, there, server_hostname=address)
    answerer = server.wrap_bio(there, back, server_side=True)
    try:
        for side in (caller, answerer) * _HANDSHAKE_ROUNDS:
            with suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLCertVerificationError as error:
        return error.verify_message.rstrip(".")
    return None


def _general_name(name: str) -> x509.IPAddress | x509.DNSName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        labels = name.split(".")
    if not all(label.isascii() and label.replace("-", "").replace("_", "").isalnum() for label in labels):
        raise BrokerError(f"{quoted(name)} is neither a host name nor an IP address. Give it without a port.")
    return x509.DNSName(name)


def _common_name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text[:64])])


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - _BACKDATING,
        not_valid_after=now + timedelta(days=days),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _bundle(key: PrivateKeyTypes, chain: list[x509.Certificate]) -> str:
    secret = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return public_pem(chain) + secret.decode()
