import asyncio
import os
import socket
import subprocess
import sys

import pytest

from broker_daemon.bus.service import feed_watchdog, notify

LOGGING = """
import logging
from broker_daemon.bus.service import set_up_logging
set_up_logging()
logging.getLogger("library").info("chatter")
logging.getLogger("broker_daemon.x").warning("job %s", "a\\n<2>forged\\x1b[0m")
"""


@pytest.fixture
def systemd(monkeypatch):
    name = f"broker-test-{os.urandom(8).hex()}"
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{name}")
        listener.setblocking(False)
        yield listener


def test_systemd_is_told(systemd):
    notify("READY=1", "STATUS=one\nMAINPID=1")
    assert systemd.recv(100) == b"READY=1\nSTATUS=one\\x0aMAINPID=1"


async def test_the_watchdog_is_fed_again_and_again(systemd, monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "3000")
    feeding = asyncio.create_task(feed_watchdog())
    for _ in range(3):
        assert await asyncio.get_running_loop().sock_recv(systemd, 100) == b"WATCHDOG=1"
    feeding.cancel()


def test_the_journal_gets_levels_and_inert_text(tmp_path):
    with (tmp_path / "journal").open("w+") as journal:
        status = os.fstat(journal.fileno())
        environment = os.environ | {"JOURNAL_STREAM": f"{status.st_dev}:{status.st_ino}"}
        subprocess.run([sys.executable, "-c", LOGGING], stderr=journal, env=environment, check=True)
    assert (tmp_path / "journal").read_text() == "<4>job a\\x0a<2>forged\\x1b[0m\n"
