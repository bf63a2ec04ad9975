"""`broker agent`."""

from typing import TYPE_CHECKING

from broker_daemon.cli.common import chosen_config
from broker_daemon.model.errors import BrokerError

if TYPE_CHECKING:
    from broker_daemon.config.agent import AgentSettings
    from broker_daemon.config.login import Login


def agent() -> None:
    """Run jobs on this host. Stopping the agent leaves them running.

    --config names its settings, by default /etc/broker/agent.toml.
    """
    import asyncio

    from broker_daemon.bus.service import set_up_logging
    from broker_daemon.config.agent import DEFAULT_AGENT_CONFIG, load_agent_settings
    from broker_daemon.config.login import load_login

    path = chosen_config() or DEFAULT_AGENT_CONFIG
    settings = load_agent_settings(path)
    if settings.login is None:
        raise BrokerError(f"{path} lacks the key 'login'. Set it to the file that `broker host add` made.")
    login = load_login(settings.login)
    set_up_logging()
    asyncio.run(_serve(settings, login))


async def _serve(settings: "AgentSettings", login: "Login") -> None:
    import asyncio
    from contextlib import suppress

    from broker_daemon.agent.service import run_agent
    from broker_daemon.bus.mqtt import MqttBus
    from broker_daemon.bus.service import feed_watchdog, notify, stop_requested
    from broker_daemon.model.principals import Kind, Principal

    principal = Principal.parse(login.principal)
    if principal.kind is not Kind.HOST:
        raise BrokerError(f"{login.file} is the login of {principal}. Make a host's with `broker host add`.")
    serving = asyncio.create_task(run_agent(settings, MqttBus(login), login.site, principal.name))
    stopping = asyncio.create_task(stop_requested().wait())
    feeding = asyncio.create_task(feed_watchdog())
    await asyncio.sleep(0)  # bad settings show themselves before systemd is told that all is well
    if not serving.done():
        notify("READY=1")
    await asyncio.wait([serving, stopping], return_when=asyncio.FIRST_COMPLETED)
    notify("STOPPING=1")
    for task in (serving, stopping, feeding):
        task.cancel()
    with suppress(asyncio.CancelledError):
        await serving
