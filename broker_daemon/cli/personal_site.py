"""What `broker up` runs: an MQTT server, a daemon and an agent in one process, for one user."""

import asyncio
import os
import pwd
import re
import shlex
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from broker_daemon.agent.service import run_agent
from broker_daemon.bus.embedded import LOOPBACK, EmbeddedServer
from broker_daemon.bus.service import notify, stop_requested
from broker_daemon.cli.output import line
from broker_daemon.cli.up import STATE_FOLDER
from broker_daemon.config.agent import AgentSettings, load_agent_settings
from broker_daemon.config.daemon import DAEMON_FILE, DaemonConfig, load_daemon_config
from broker_daemon.config.locks import locked_folder
from broker_daemon.config.login import CLIENT_FILE, CONFIG_VARIABLE, default_up_folder, offered_login
from broker_daemon.daemon.lifetime import open_daemon
from broker_daemon.daemon.service import Daemon
from broker_daemon.model.needs import CPUS
from broker_daemon.model.principals import Kind, Principal
from broker_daemon.model.spelling import counted

SITE = "local"
HOST = "localhost"  # not the machine's name, which on a laptop changes under running jobs
AGENT_FILE = "agent.toml"


async def run_personal_site(folder: Path, cpus: int | None, port: int) -> None:
    stopping, user = stop_requested(), _user_name()
    async with AsyncExitStack() as stack:
        stack.enter_context(locked_folder(folder, "`broker up`"))
        settings = _agent_settings(folder, cpus)
        server = await stack.enter_async_context(EmbeddedServer(port))
        daemon = await stack.enter_async_context(
            open_daemon(SITE, partial(_daemon_config, folder, user), server.bus())
        )
        stack.enter_context(offered_login(folder, server.login(SITE, Principal(Kind.USER, user))))
        serving = asyncio.create_task(daemon.run())
        agent = asyncio.create_task(run_agent(settings, server.bus(), SITE, HOST, single_user=True))
        stopped = asyncio.create_task(stopping.wait())
        announcing = asyncio.create_task(_announce(daemon, folder, server.port))
        await asyncio.wait([serving, agent, stopped], return_when=asyncio.FIRST_COMPLETED)
        for task in (stopped, announcing, agent):
            task.cancel()
        try:
            with suppress(asyncio.CancelledError):
                await agent
        finally:
            daemon.stop()
            await serving
        if running := len(daemon.site.roster.known(HOST).tasks):
            line(f"Stopped, leaving {counted(running, 'job')} running. The next `broker up` takes them up.")


async def _announce(daemon: Daemon, folder: Path, port: int) -> None:
    while not ((host := daemon.site.roster.hosts.get(HOST)) and host.is_up):
        await asyncio.sleep(0.005)
    if folder != default_up_folder():
        line(f"For other shells: export {CONFIG_VARIABLE}={shlex.quote(str(folder / CLIENT_FILE))}")
    cpus = counted(host.record.capacity[CPUS], "cpu")
    print(f"broker is ready: {cpus}, MQTT on {LOOPBACK}:{port}. Try `broker submit -- hostname`.", flush=True)
    notify("READY=1")


def _user_name() -> str:
    try:
        name = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # as in many containers
        name = f"uid{os.geteuid()}"
    return re.sub(r"[^A-Za-z0-9_.@$-]|^[.@$-]", "_", name)


def _daemon_config(folder: Path, user: str) -> DaemonConfig:
    path = folder / DAEMON_FILE
    config = load_daemon_config(path) if path.exists() else DaemonConfig()
    jobs = replace(config.jobs, impose_limits=False)
    reservations = replace(config.reservations, sharing="no_overcommit")
    return replace(
        config, state_dir=folder / STATE_FOLDER, admins=(user,), jobs=jobs, reservations=reservations
    )


def _agent_settings(folder: Path, cpus: int | None) -> AgentSettings:
    path = folder / AGENT_FILE
    settings = load_agent_settings(path) if path.exists() else AgentSettings()
    return replace(settings, state_dir=folder / "agent", cpus=cpus or settings.cpus)
