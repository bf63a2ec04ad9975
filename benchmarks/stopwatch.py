"""Runs one row of benchmarks/interfaces.py, and says how long it took and what it cost others."""

import asyncio
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.dashboard import SECONDS_UNTIL_DRAWN
from broker_daemon.bus.mqtt import MqttBus
from broker_daemon.cli.main import run_command_line
from broker_daemon.cli.slurm.__main__ import run_command as run_slurm_command
from broker_daemon.protocol.topics import from_topic, reply_channel, to_topic
from tests.support.browser import chromium, dashboard

_PAUSE_S = 0.015
_MOST_PAUSES = 100


class Timing(NamedTuple):
    seconds: float
    answer_bytes: int
    others_waited_s: float  # the longest that a small request of another process took meanwhile


class Stopwatch:
    def __init__(self, site, client, by_cpu):
        self._site, self._client, self._by_cpu = site, client, by_cpu
        self._longest_wait_s = multiprocessing.Value("d", lock=False)
        self._bystander = multiprocessing.get_context("fork").Process(target=self._keep_asking, daemon=True)

    def __enter__(self):
        self._bystander.start()
        return self

    def __exit__(self, *_):
        self._bystander.kill()

    def time(self, row):
        words = [row] if row.startswith("client.") else shlex.split(row)
        if words[0] == "page":
            self._page.goto("about:blank")
        self._let_the_daemon_rest()
        self._longest_wait_s.value, began = 0, self._clock()
        answer_bytes = self._run(*words)
        return Timing(self._clock() - began, answer_bytes, self._longest_wait_s.value)

    @contextmanager
    def browsing(self):
        """Only `page` rows can run inside this block, since the browser holds the event loop."""
        with dashboard(self._site) as served, chromium() as browser:
            self._url, self._page = served.url, browser.new_page(viewport={"width": 1440, "height": 900})
            self._run("page", "nowhere")  # fills the browser's cache
            yield

    def _run(self, kind, *words):
        if kind.startswith("client."):
            return len(str(eval(kind, {"client": self._client})))
        if kind == "process":
            return len(subprocess.check_output([Path(sys.executable).with_name(words[0]), *words[1:]]))
        if kind == "mqtt":
            return len(asyncio.run(_ask(self._site.login(), *words)))
        if kind == "page":
            self._page.goto(f"{self._url}#/{words[0]}")
            self._page.evaluate(SECONDS_UNTIL_DRAWN, "#view:not([aria-busy]) > *")
            return 0
        with tempfile.TemporaryFile() as printed:
            with _output_to(printed):
                code = run_command_line([*words]) if kind == "broker" else run_slurm_command(kind, [*words])
            assert code == 0, os.pread(printed.fileno(), 1000, 0)
            return printed.tell()

    def _let_the_daemon_rest(self):
        """Making a row's input may have set off planning, which is not the row's own work."""
        for _ in range(_MOST_PAUSES):
            before_s = sum(self._daemon_times_s())
            time.sleep(_PAUSE_S)
            if sum(self._daemon_times_s()) - before_s < _PAUSE_S / 2:
                return

    def _clock(self):
        if not self._by_cpu:
            return time.perf_counter()
        children_s = os.times().children_user + os.times().children_system
        return self._daemon_times_s()[0] + time.process_time() + children_s

    def _daemon_times_s(self):
        """How long its threads have run, and how long they have waited for a core."""
        files = Path(f"/proc/{self._site.up.process.pid}/task").glob("*/schedstat")
        threads = [file.read_text().split() for file in files]
        return [sum(int(thread[column]) for thread in threads) / 1e9 for column in (0, 1)]

    def _keep_asking(self):
        while True:
            began = time.perf_counter()
            self._client.show(1)
            self._longest_wait_s.value = max(self._longest_wait_s.value, time.perf_counter() - began)
            time.sleep(0.01)


@contextmanager
def _output_to(file):
    kept = {fd: os.dup(fd) for fd in (1, 2)}
    for fd in kept:
        os.dup2(file.fileno(), fd)
    try:
        yield
    finally:
        for fd, original in kept.items():
            os.dup2(original, fd)
            os.close(original)


async def _ask(login, operation, payload):
    """Connect, publish and wait for the reply, as a plain MQTT client would."""
    bus, replies = MqttBus(login), asyncio.Queue()
    topic = from_topic(login.site, login.principal, operation, "stopwatch")
    listening = asyncio.create_task(
        bus.run(
            [to_topic(login.site, login.principal, reply_channel("stopwatch"))],
            lambda _, reply: replies.put_nowait(reply),
            lambda _: bus.publish(topic, payload.encode()),
        )
    )
    reply = await replies.get()
    listening.cancel()
    assert b'"result"' in reply, reply
    return reply
