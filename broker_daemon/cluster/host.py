"""Setting up a compute host from its credential file."""

import asyncio
from pathlib import Path

from broker_daemon.bus.link import try_login
from broker_daemon.cluster import accounts, systemd
from broker_daemon.config.agent import DEFAULT_AGENT_CONFIG
from broker_daemon.config.files import toml_lines, write_private
from broker_daemon.config.login import SYSTEM_FOLDER, Login, load_login
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.principals import Kind, Principal

HOST_LOGIN = SYSTEM_FOLDER / "host.toml"


def set_up(credential: Path) -> Login:
    """Install and start the agent. Run again, it takes a new password and keeps the host's settings."""
    login = load_login(credential)
    if Principal.parse(login.principal).kind is not Kind.HOST:
        raise BrokerError(
            f"{credential} is the login of {login.principal}, not of a host. Make one with `broker host add`."
        )
    units = systemd.host_units()
    systemd.prepare(units)
    accounts.refuse_to_replace_another(HOST_LOGIN, login)
    asyncio.run(try_login(login))

    if not SYSTEM_FOLDER.is_dir():
        SYSTEM_FOLDER.mkdir()
        SYSTEM_FOLDER.chmod(0o755)
    login.save(HOST_LOGIN)
    if not DEFAULT_AGENT_CONFIG.exists():
        settings = toml_lines({"login": str(HOST_LOGIN)})
        write_private(DEFAULT_AGENT_CONFIG, settings, mode=0o644)
    systemd.install(units)
    return login
