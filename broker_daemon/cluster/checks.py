"""The single checks of `broker doctor`. Each says what it found, or raises with the cause and the remedy."""

import os
import shutil
import sqlite3
import ssl
import time
from collections.abc import Iterable
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import psutil
from cryptography import x509

from broker_daemon import __version__
from broker_daemon.bus.link import CONNECT_TIMEOUT_S, try_login
from broker_daemon.bus.proof import prove_acl
from broker_daemon.client.connection import Connection
from broker_daemon.cluster import accounts, certificates, mosquitto
from broker_daemon.config.login import Login
from broker_daemon.config.peers import peer_login
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import listed
from broker_daemon.model.units import format_duration, format_size
from broker_daemon.protocol.envelope import Empty
from broker_daemon.protocol.peers import ASK, FromOrigin
from broker_daemon.protocol.site import STATUS, HostState, SiteStatus
from broker_daemon.store import schema

EXPIRY_WARNING_DAYS = 60
SKEW_WARNING_S = 5
DISK_WARNING_MB = 1024
DISK_PROBLEM_MB = 64
DAEMON_PATIENCE_S = 3.0
SPARE_FILES = 100  # for Mosquitto itself, and for users who run several commands at once
_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_RENEW = "Run `broker cert renew` on the head node."


class Caution(BrokerError):
    """Works today, but should be seen to."""


def credential(login: Login) -> str:
    if login.file and os.stat(login.file).st_mode & 0o077:
        raise BrokerError(
            f"Others can read the password in {login.file}. Run `chmod 600` on it, and have it replaced."
        )
    return f"{login.principal} of site {login.site}, from {login.file}."


async def connection(login: Login) -> str:
    login = login.current()
    await try_login(login)
    if not login.tls and login.address not in _LOOPBACK:
        raise Caution(
            f"Passwords reach {login.address} unencrypted. Give the server TLS, and set tls = true."
        )
    return f"Logged in at {login.address}:{login.port}."


def server_certificate(login: Login) -> str:
    """Read without being trusted, so that an expired one can be described too."""
    try:
        pem = ssl.get_server_certificate((login.address, login.port), timeout=CONNECT_TIMEOUT_S)
    except (OSError, UnicodeError):
        raise Caution("It cannot be checked while the MQTT server cannot be reached.") from None
    return _expiry(certificates.certificates_in(pem)[0], _RENEW)


def authority(pem: str) -> str:
    try:
        newest = max(certificates.certificates_in(pem), key=lambda each: each.not_valid_after_utc)
    except ValueError:
        raise BrokerError("The key 'ca' holds no certificate. Get a new credential file.") from None
    return _expiry(newest, "Put its successor under 'ca' in every credential file.")


def _expiry(certificate: x509.Certificate, remedy: str) -> str:
    now, end = datetime.now(UTC), certificate.not_valid_after_utc
    if now < certificate.not_valid_before_utc:
        raise BrokerError("It is not valid yet, so this machine's clock is probably wrong. Turn on NTP.")
    if end < now:
        raise BrokerError(f"It expired on {end:%Y-%m-%d}. {remedy}")
    if (end - now).days < EXPIRY_WARNING_DAYS:
        raise Caution(f"It expires on {end:%Y-%m-%d}. {remedy}")
    return f"Good until {end:%Y-%m-%d}."


async def acl(login: Login, probe: Login) -> str:
    await prove_acl(login, probe)
    return "Forged writes, foreign reads and logins without a password all fail."


def open_files(server: psutil.Process, passwords: Path) -> str:
    """Past its limit Mosquitto turns new connections away, be they hosts' or the daemon's."""
    try:
        limit, _ = server.rlimit(psutil.RLIMIT_NOFILE)
    except psutil.Error:
        raise Caution("Mosquitto's limit cannot be read. Run this with sudo.") from None
    logins = len(mosquitto.read_passwords(passwords))
    if limit < logins + SPARE_FILES:
        raise Caution(
            f"Mosquitto may open {limit:,} files, too few for a connection from each of {logins:,} logins. "
            "Raise LimitNOFILE in its unit, or `ulimit -n` where it is started, and restart it."
        )
    return f"Mosquitto may open {limit:,} files, and there are {logins:,} logins."


async def peer(name: str, login_file: str) -> str:
    login = peer_login(name, login_file)
    try:
        credential(login)
        await connection(login)
        async with Connection.to_site(login, DAEMON_PATIENCE_S) as site:
            await site.call(ASK, FromOrigin())
    except BrokerError as error:
        raise type(error)(f"Site {name}: {error}") from None
    return f"Site {name} answers {login.principal} at {login.address}:{login.port}."


def accounts_of_peer(name: str, mapped: Iterable[str]) -> str:
    if missing := sorted({account for account in mapped if accounts.find_account(account) is None}):
        raise BrokerError(
            f"[peers.{name}] maps users to {listed(missing)}, which this machine has no account for, so "
            "their jobs are declined. Make the accounts or mend the table, and reload the daemon."
        )
    return f"The accounts for the users of site {name} exist."


class DaemonChecks:
    """Three checks on one answer."""

    status: SiteStatus
    _skew_s: float

    async def answers(self, login: Login) -> str:
        async with Connection.to_site(login, DAEMON_PATIENCE_S) as site:
            asked_s = time.time()
            self.status = await site.call(STATUS, Empty())
            answered_s = time.time()
        there_s = self.status.now_ms / 1000
        self._skew_s = min(max(there_s, asked_s), answered_s) - there_s  # what no delay can explain
        if self.status.version != __version__:
            raise Caution(f"It is version {self.status.version}, and this is {__version__}. Use the same.")
        return f"Version {self.status.version} answers."

    def clock(self) -> str:
        if abs(self._skew_s) > SKEW_WARNING_S:
            way = "ahead of" if self._skew_s > 0 else "behind"
            raise Caution(
                f"This machine is {format_duration(abs(self._skew_s))} {way} the head node. "
                "Run `timedatectl set-ntp true` on both."
            )
        return f"Within {SKEW_WARNING_S} s of the head node."

    def hosts(self) -> str:
        total, down = sum(self.status.hosts.values()), self.status.hosts.get(HostState.DOWN, 0)
        if not total:
            raise Caution("None has joined yet. Add one with `broker host add` and `broker host install`.")
        if down:
            raise Caution(f"{down} of {total} are down. See `broker hosts`, and run `broker doctor` on them.")
        return f"{total} up."


def disk(folder: Path) -> str:
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    free_mb = shutil.disk_usage(existing).free // 2**20
    found = f"{format_size(free_mb)} free for {folder}."
    if free_mb < DISK_WARNING_MB:
        trouble = BrokerError if free_mb < DISK_PROBLEM_MB else Caution
        raise trouble(f"Only {found} Make room: on a full disk no job is accepted or started.")
    return found


def database(folder: Path) -> str:
    path = folder / schema.DATABASE_NAME
    if not path.exists():
        raise Caution(f"There is none in {folder} yet. The daemon makes it when it first starts.")
    if folder.stat().st_mode & 0o077:
        raise BrokerError(
            f"Others can look into {folder}, which holds users' secrets. Run `chmod 700` on it."
        )
    try:
        with closing(schema.open_to_read(path)) as reader:
            schema.checked_version(reader, path)
            (verdict,) = reader.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.OperationalError as error:
        raise BrokerError(f"Cannot read {path}: {error}. Check its owner and its disk.") from None
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise BrokerError(f"{path} is damaged ({verdict}). Stop the daemon, and run `broker restore`.")
    return f"{path} is sound."
