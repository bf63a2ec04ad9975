"""`/metrics` and `/healthz` over HTTP. Trouble here is logged, and never stops the daemon."""

import asyncio
import logging
import time

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from broker_daemon.config.daemon import MetricsSettings
from broker_daemon.daemon.metrics import Metrics
from broker_daemon.daemon.service import Daemon

LAG_PERIOD_S = 0.25
RETRY_S = 2
STUCK_AFTER_S = 30  # an idle daemon still takes a turn every second

log = logging.getLogger(__name__)


async def serve_metrics(daemon: Daemon, settings: MetricsSettings) -> None:
    """Until cancelled. A port that is taken is tried again and again."""
    metrics = daemon.metrics = daemon.metrics or Metrics(daemon)
    runner = web.AppRunner(_application(daemon, metrics), access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await _listen(runner, settings)
        while True:
            due = time.monotonic() + LAG_PERIOD_S
            await asyncio.sleep(LAG_PERIOD_S)
            metrics.loop_lag.observe(max(time.monotonic() - due, 0))
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, settings: MetricsSettings) -> None:
    has_complained = False
    while not runner.addresses:
        site = web.TCPSite(runner, settings.address, settings.port)
        try:
            await site.start()
        except (OSError, ValueError) as error:
            if not has_complained:
                log.error(
                    "No metrics until %s port %d can be used: %s. Free it, or set another in [metrics].",
                    *(settings.address, settings.port, getattr(error, "strerror", error)),
                )
            has_complained = True
            await site.stop()
            await asyncio.sleep(RETRY_S)
    log.info("Metrics are at %s/metrics", site.name)


def _application(daemon: Daemon, metrics: Metrics) -> web.Application:
    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=await metrics.text(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def health(_: web.Request) -> web.Response:
        if not daemon.connected.is_set():
            return web.Response(status=503, text="The daemon is not on its MQTT server.\n")
        if time.monotonic() - daemon.turned_at > STUCK_AFTER_S:
            return web.Response(status=503, text="The daemon's last turn is overdue. Check its disk.\n")
        return web.Response(text="ok\n")

    application = web.Application()
    application.add_routes([web.get("/metrics", scrape), web.get("/healthz", health)])
    return application
