"""Which checks suit which machine, and in what order."""

import inspect
import os
from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import Any

from msgspec import Struct

from broker_daemon.cluster import checks, mosquitto
from broker_daemon.cluster.folder import ClusterFolder
from broker_daemon.cluster.host import HOST_LOGIN
from broker_daemon.config.agent import DEFAULT_AGENT_CONFIG, load_agent_settings
from broker_daemon.config.callers import Callers
from broker_daemon.config.daemon import DAEMON_FILE, load_daemon_config
from broker_daemon.config.files import load_toml
from broker_daemon.config.login import CONFIG_VARIABLE, SYSTEM_FOLDER, Login, find_login, load_login
from broker_daemon.model.errors import BrokerError


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    PROBLEM = "problem"


class Finding(Struct):
    check: str
    verdict: Verdict
    message: str


class Doctor:
    """Tells each finding as it is made. Checks that could only repeat an earlier problem are left out."""

    def __init__(self, tell: Callable[[Finding], None]) -> None:
        self._tell = tell

    async def examine(self, target: Path | None) -> None:
        """`target` is a settings file, a credential file or their folder; None is all that is here."""
        try:
            for each in [target] if target else _usual_targets():
                await self._examine(each)
        except BrokerError as error:
            self._tell(Finding("settings", Verdict.PROBLEM, str(error)))

    async def _examine(self, target: Path | None) -> None:
        if target and ClusterFolder(target).daemon_login.exists():
            target /= DAEMON_FILE
        keys = load_toml(target, dict[str, Any]) if target and not target.is_dir() else {}
        if target is None or target.is_dir() or "password" in keys:
            await self._client(find_login(target))
        elif "probe_login" in keys or target.name == DAEMON_FILE:
            await self._head_node(target)
        else:
            await self._compute_host(target)

    async def _client(self, login: Login) -> None:
        if login.local and login.file:
            await self._state(ClusterFolder(Path(login.file).parent).state)
        if await self._wire(login):
            await self._daemon(login)

    async def _head_node(self, settings: Path) -> None:
        config = load_daemon_config(settings)
        if config.login is None or config.probe_login is None:
            raise BrokerError(f"{settings} lacks 'login' or 'probe_login'. `broker init` writes both.")
        login, probe = load_login(config.login), load_login(config.probe_login)
        Callers(config.admins).foreign_accounts(config.peers)
        self._tell(Finding("settings", Verdict.OK, f"{settings} is valid."))
        await self._state(config.state_dir)
        folder = ClusterFolder(settings.parent)
        for server in mosquitto.running_on(folder.mqtt_settings):
            await self._check("open files", checks.open_files, server, folder.passwords)
        if await self._wire(login) and await self._check("acl", checks.acl, login, probe):
            await self._daemon(probe)
        for name, peer in config.peers.items():
            if peer.users:
                await self._check("accounts", checks.accounts_of_peer, name, peer.users.values())
            if peer.login:
                await self._check("peer", checks.peer, name, peer.login)

    async def _compute_host(self, settings: Path) -> None:
        config = load_agent_settings(settings)
        self._tell(Finding("settings", Verdict.OK, f"{settings} is valid."))
        await self._check("disk", checks.disk, config.state_dir)
        await self._client(find_login(config.login))

    async def _state(self, folder: Path) -> None:
        await self._check("disk", checks.disk, folder)
        await self._check("database", checks.database, folder)

    async def _wire(self, login: Login) -> bool:
        await self._check("credential", checks.credential, login)
        is_connected = await self._check("connection", checks.connection, login)
        if login.tls:
            await self._check("certificate", checks.server_certificate, login)
        if login.tls and login.ca:
            await self._check("authority", checks.authority, login.ca)
        return is_connected

    async def _daemon(self, login: Login) -> None:
        daemon = checks.DaemonChecks()
        if await self._check("daemon", daemon.answers, login):
            await self._check("clock", daemon.clock)
            await self._check("hosts", daemon.hosts)

    async def _check(self, name: str, check: Callable[..., str | Awaitable[str]], *arguments: object) -> bool:
        try:
            found = check(*arguments)
            verdict, message = Verdict.OK, await found if inspect.isawaitable(found) else found
        except checks.Caution as caution:
            verdict, message = Verdict.WARNING, str(caution)
        except BrokerError as error:
            verdict, message = Verdict.PROBLEM, str(error)
        except OSError as error:
            verdict, message = Verdict.PROBLEM, f"Cannot look at {error.filename}: {error.strerror}."
        self._tell(Finding(name, verdict, message))
        return verdict is not Verdict.PROBLEM


def _usual_targets() -> list[Path | None]:
    """The services whose logins the caller can read, or else the caller's own login."""
    if named := os.environ.get(CONFIG_VARIABLE):
        return [Path(named).expanduser()]
    head = ClusterFolder(SYSTEM_FOLDER)
    services = {head.daemon_settings: head.daemon_login, DEFAULT_AGENT_CONFIG: HOST_LOGIN}
    return [settings for settings, login in services.items() if os.access(login, os.R_OK)] or [None]
