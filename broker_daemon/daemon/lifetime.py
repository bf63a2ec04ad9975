"""A daemon as a process: its store, its signals, and word to systemd."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from broker_daemon.bus import Bus
from broker_daemon.bus.proof import ProvenBus
from broker_daemon.bus.service import feed_watchdog, notify, stop_requested
from broker_daemon.config.daemon import DaemonConfig, MetricsSettings, load_daemon_config
from broker_daemon.config.login import load_login
from broker_daemon.daemon.service import Daemon
from broker_daemon.model.errors import BrokerError
from broker_daemon.store.database import open_store

log = logging.getLogger(__name__)


@asynccontextmanager
async def open_daemon(
    site: str,
    load_config: Callable[[], DaemonConfig],
    bus: Bus,
    default_metrics: MetricsSettings | None = None,
) -> AsyncIterator[Daemon]:
    """A daemon that is ready to `run`, and that reloads its settings on SIGHUP."""
    # SQLite's thread takes the interpreter's lock for every row, and by default waits 5 ms for it.
    sys.setswitchinterval(0.0002)
    async with open_store(load_config().state_dir) as store:
        daemon = Daemon(site, load_config, store, bus)
        gc.freeze()  # what was loaded stays, and need not be walked again
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, daemon.reload)
        metrics = asyncio.create_task(_keep_metrics_served(daemon, default_metrics))
        try:
            yield daemon
        finally:
            metrics.cancel()
            await asyncio.wait([metrics])


async def _keep_metrics_served(daemon: Daemon, default: MetricsSettings | None) -> None:
    """Wherever the settings say, also after a reload."""
    while True:
        settings = daemon.config.metrics or default
        async with asyncio.TaskGroup() as tasks:
            serving = None
            if settings and settings.enabled:
                from broker_daemon.daemon.endpoint import serve_metrics  # slow to import

                serving = tasks.create_task(serve_metrics(daemon, settings))
            while (daemon.config.metrics or default) == settings:
                await asyncio.sleep(0.5)
            if serving:
                serving.cancel()


async def serve(path: Path) -> None:
    stopping, config = stop_requested(), load_daemon_config(path)
    if config.login is None or config.probe_login is None:
        raise BrokerError(
            f"{path} must name the credential files `login` and `probe_login`. See `broker init`."
        )
    login = load_login(config.login)
    bus = ProvenBus(login, load_login(config.probe_login))
    async with open_daemon(login.site, partial(load_daemon_config, path), bus, MetricsSettings()) as daemon:
        log.info("Site %s has its state in %s", login.site, config.state_dir)
        notify("READY=1")  # systemd need not wait for an MQTT server that may come much later
        helpers = [
            asyncio.create_task(each) for each in (feed_watchdog(), _announce(daemon), stopping.wait())
        ]
        helpers[-1].add_done_callback(lambda _: daemon.stop())
        try:
            await daemon.run()
        finally:
            notify("STOPPING=1")
            for helper in helpers:
                helper.cancel()
    log.info("Stopped. Running jobs go on")


async def _announce(daemon: Daemon) -> None:
    await daemon.connected.wait()
    log.info("The daemon is ready")
