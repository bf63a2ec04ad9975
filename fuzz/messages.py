"""Messages to the whole daemon and its store: topics, batches, request ids, listings, waits and calls."""

import asyncio
import gc
import json
import logging
import tempfile
from pathlib import Path

from broker_daemon.core.delegation.accepting import history_of
from broker_daemon.protocol.topics import from_topic
from fuzz.wire import lines_of
from tests.support.daemons import SITE, wired_daemon

SETTINGS = '[peers.lyon]\nusers = {ann = "nobody"}\n'  # with no login there, so nothing connects anywhere


class _Faults(logging.Handler):
    """The daemon logs a fault of its own, and goes on."""

    def __init__(self):
        super().__init__()
        self.errors = []

    def emit(self, record):
        if record.exc_info:
            self.errors.append(record.exc_info[1])
        elif "Traceback (most recent call last):\n" in record.getMessage():
            self.errors.append(AssertionError(record.getMessage()))


def messages(data):
    faults, thresholds = _Faults(), gc.get_threshold()
    logging.root.addHandler(faults)
    try:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(_deliver(data, Path(folder)))
    finally:
        logging.root.removeHandler(faults)
        gc.set_threshold(*thresholds)  # with the daemon's, dead daemons would pile up for hours
    if faults.errors:
        raise faults.errors[0]


async def _deliver(data, folder):
    async with wired_daemon(folder, SETTINGS) as wire:
        await wire.join("n1")
        await wire.result("user.ann", "jobs/offer", command=["work"], time="1h")
        await wire.result("user.ann", "jobs/offer", command=["work"], array="1-4")
        lasting = asyncio.all_tasks()
        for login, levels, payload in lines_of(data):
            wire._deliver(from_topic(SITE, login, levels), _filled_in(payload, wire))
            await wire.result("user.witness", "site/status")
            await asyncio.gather(*(asyncio.all_tasks() - lasting))  # listings are answered beside the turns


def _filled_in(payload, wire):
    """The seeds have stand-ins for what no fuzzer could guess: the site's history, and a call's token."""
    payload = payload.replace(b"1800000000000000", b"%d" % history_of(wire.daemon.site.state))
    calls = [json.loads(text) for channel, text in wire.heard["host.n1"] if channel == "calls"]
    return payload.replace(b"TOKEN", calls[-1]["token"].encode()) if calls else payload
