"""Setting up the head node, and renewing its certificate."""

import ipaddress
import os
import socket
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509

from broker_daemon.cluster import accounts, certificates, credentials, mosquitto, systemd
from broker_daemon.cluster.accounts import Account
from broker_daemon.cluster.folder import SYSTEM_STATE, ClusterFolder, rewrite
from broker_daemon.config.files import toml_lines, write_private
from broker_daemon.config.login import Login, load_login
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.principals import Kind, Principal, checked_name
from broker_daemon.model.spelling import quoted

_PUBLIC = 0o644


@dataclass(frozen=True, kw_only=True)
class Plan:
    site: str
    addresses: Sequence[str]  # clients use the first; the certificate is good for all
    port: int
    admins: Sequence[str]
    listen: str = ""
    own_server: bool = False  # the site runs its MQTT server itself
    own_certificate: tuple[Path, Path] | None = None  # chain and key
    own_authority: Path | None = None
    install: bool = False


@dataclass(frozen=True)
class _Trust:
    ca: str | None  # what clients trust; None for the system's authorities
    server: str | None
    authority: str | None = None


def own_address() -> str:
    name = socket.getfqdn()
    return socket.gethostname() if name.startswith(("localhost", "ip6-")) else name


def set_up(folder: ClusterFolder, plan: Plan) -> None:
    """All that can be refused is checked before the first file is written."""
    _refuse_to_overwrite(folder)
    admins = [Principal(Kind.USER, checked_name(name, "user")) for name in plan.admins]
    _check_listen(plan.listen)
    trust = _make_trust(plan)
    daemon = Login(
        address=plan.addresses[0],
        port=plan.port,
        site=plan.site,
        principal=mosquitto.daemon_principal(plan.site),
        password=credentials.new_password(),
        ca=trust.ca,
    )
    probe = credentials.login_like(daemon, mosquitto.probe_principal(plan.site))
    units = systemd.head_units(folder, with_mqtt=not plan.own_server) if plan.install else {}
    if plan.install:
        if not _is_open_to_all(folder.path):
            raise BrokerError(f"The services' accounts cannot enter {folder.path}. Choose another --dir.")
        systemd.prepare(units)

    _make_folders(folder)
    _write_authority(folder, trust)
    _write_mqtt_files(folder, plan, trust, [daemon, probe])
    _write_daemon_files(folder, plan, daemon, probe)
    credentials.add(folder, admins)
    if plan.install:
        systemd.install(units)


def _refuse_to_overwrite(folder: ClusterFolder) -> None:
    own = (folder.daemon_settings, folder.daemon_login, folder.probe_login, folder.credentials, folder.mqtt)
    for path in (*own, folder.authority, folder.authority_certificate):
        if os.path.lexists(path):
            raise BrokerError(
                f"{path} already exists, and nothing was changed. A new set-up voids every credential: "
                f"if you want that, move {folder.path} away first.",
                Code.CONFLICT,
            )
    if not str(folder.path).isprintable():
        raise BrokerError("Mosquitto cannot name a folder with such characters. Choose another --dir.")


def _check_listen(address: str) -> None:
    try:
        ipaddress.ip_address(address or "::")
    except ValueError:
        raise BrokerError(f"--listen takes an IP address of this machine, not {quoted(address)}.") from None


def _make_trust(plan: Plan) -> _Trust:
    given = plan.own_authority
    ca = certificates.public_pem(certificates.read_certificates(given)) if given else None
    if plan.own_server:
        return _Trust(ca, server=None)
    if plan.own_certificate:
        return _Trust(ca, _own_certificate(plan.own_certificate, ca, plan.addresses[0]))
    authority = certificates.make_authority(plan.site)
    server = certificates.make_server_certificate(authority, [*plan.addresses, "localhost", "127.0.0.1"])
    return _Trust(certificates.public_pem(certificates.certificates_in(authority)), server, authority)


def _own_certificate(files: tuple[Path, Path], ca: str | None, address: str) -> str:
    server = certificates.read_own_certificate(*files)
    if reason := certificates.why_untrusted(server, ca, address):
        raise BrokerError(
            f"At {address}, clients would not trust {files[0]}: {reason}. It must be current, hold that "
            "name, and lead to the authority that `broker init --ca` names."
        )
    return server


def _make_folders(folder: ClusterFolder) -> None:
    try:
        for path, mode in ((folder.path, 0o755), (folder.mqtt, 0o755), (folder.credentials, 0o700)):
            if not path.is_dir():
                path.mkdir(mode, parents=True)
                path.chmod(mode)  # whatever the umask, the services must get in
    except PermissionError:
        raise BrokerError(
            f"You may not write to {folder.path}. Run this with sudo, or choose another --dir.",
            Code.FORBIDDEN,
        ) from None


def _write_authority(folder: ClusterFolder, trust: _Trust) -> None:
    if trust.authority:
        write_private(folder.authority, trust.authority)
    if trust.ca:
        write_private(folder.authority_certificate, trust.ca, mode=_PUBLIC)


def _write_mqtt_files(folder: ClusterFolder, plan: Plan, trust: _Trust, logins: Sequence[Login]) -> None:
    account = _service_account(systemd.MQTT_ACCOUNT, folder)
    owner = _owner(account)
    hashes = {login.principal: mosquitto.password_hash(login.password) for login in logins}
    write_private(folder.passwords, mosquitto.passwords_text(hashes), owner=owner)
    write_private(folder.acl, mosquitto.acl_text(plan.site), owner=owner)
    if trust.server:
        write_private(folder.server_certificate, trust.server, owner=owner)
        settings = mosquitto.settings_text(folder.mqtt, plan.port, account.pw_name, interface=plan.listen)
        write_private(folder.mqtt_settings, settings, mode=_PUBLIC)


def _write_daemon_files(folder: ClusterFolder, plan: Plan, daemon: Login, probe: Login) -> None:
    owner = _owner(_service_account(systemd.DAEMON_ACCOUNT, folder))
    daemon.save(folder.daemon_login, owner)
    probe.save(folder.probe_login, owner)
    if folder.state != SYSTEM_STATE and not folder.state.exists():  # systemd makes the usual one
        folder.state.mkdir(0o700)
        if owner:
            os.chown(folder.state, *owner)
    settings = toml_lines(
        {
            "login": str(folder.daemon_login),
            "probe_login": str(folder.probe_login),
            "state_dir": str(folder.state),
            "admins": list(plan.admins),
        }
    )
    heading = "# The daemon's settings. Check them with `broker doctor`.\n"
    write_private(folder.daemon_settings, heading + settings, mode=_PUBLIC)


def _service_account(name: str, folder: ClusterFolder) -> Account:
    """The service's own account, if it exists and can reach the folder; otherwise the caller's."""
    account = accounts.find_account(name) if accounts.is_root() else None
    return account if account and _is_open_to_all(folder.path) else accounts.own_account()


def _is_open_to_all(path: Path) -> bool:
    return all(each.stat().st_mode & stat.S_IXOTH for each in (path, *path.parents) if each.exists())


def _owner(account: Account) -> tuple[int, int] | None:
    return accounts.ids_of(account) if accounts.is_root() else None


def renew_certificate(
    folder: ClusterFolder, more_names: Sequence[str] = (), own: tuple[Path, Path] | None = None
) -> x509.Certificate:
    """Replace the server's certificate and key. Credential files stay good: they trust the authority."""
    with folder.changing():
        if not folder.server_certificate.exists():
            raise BrokerError("This site runs its MQTT server itself. Renew the certificate there.")
        if own:
            login = load_login(folder.daemon_login)
            server = _own_certificate(own, login.ca, login.address)
        elif folder.authority.exists():
            names = certificates.names_in(certificates.read_certificates(folder.server_certificate)[0])
            server = certificates.make_server_certificate(folder.authority.read_text(), [*names, *more_names])
        else:
            raise BrokerError("This site brings its own certificates. Give the new ones: --cert and --key.")
        rewrite(folder.server_certificate, server)
    return certificates.certificates_in(server)[0]
