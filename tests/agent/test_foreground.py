"""`broker logs`, `run` and `exec`, on a real `broker up`."""

import hashlib
import os
import select
import signal
import subprocess
import termios
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from broker_daemon.cli.logs import _terminal_guard
from broker_daemon.client.host_calls import JobHost, through_daemon
from broker_daemon.model.errors import BrokerError
from broker_daemon.protocol import calls
from broker_daemon.protocol.agents import CALL, JobCall
from broker_daemon.protocol.envelope import Empty
from tests.support.hosts import is_alive
from tests.support.mosquitto import wait_until
from tests.support.sites import BROKER, PersonalSite, keepers_of

pytestmark = pytest.mark.xdist_group("foreground")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with PersonalSite(tmp_path_factory.mktemp("site"), agent_toml="client_patience = 3") as site:
        yield site


@pytest.fixture
def client(site):
    with site.client() as client:
        yield client


@contextmanager
def started(site, *arguments, prefix=(), **streams):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    command = [*prefix, *BROKER, *arguments]
    with subprocess.Popen(command, cwd=site.work, env=site.environment(), **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def test_logs_prints_a_large_output_whole_and_stderr_apart(site, client):
    script = "head -c 1500000 /dev/urandom; echo oops >&2"
    job = client.wait(client.submit(["sh", "-c", script], directory=site.work, stdout="big", stderr="err"))
    assert site.broker("logs", job.id, text=False).stdout == (site.work / "big").read_bytes()
    assert site.broker("logs", "--stderr", job.id).stdout == "oops\n"
    (site.work / "big").unlink()
    assert "No such file" in site.broker("logs", job.id, check=False).stderr


def test_logs_follows_a_job_from_before_its_start_to_its_end(site, client):
    script = "echo one; until [ -e follow ]; do sleep 0.01; done; echo two"
    job = client.submit(["sh", "-c", script], directory=site.work, hold=True)
    assert "has not started" in site.broker("logs", job, check=False).stderr
    with started(site, "logs", "-f", job) as process:
        client.release(job)
        assert process.stdout.readline() == b"one\n"
        (site.work / "follow").touch()
        assert process.stdout.read() == b"two\n" and process.wait() == 0


def test_on_a_terminal_logs_lets_through_only_colours():
    guard = _terminal_guard()
    shown = guard(b"\x1b[31mred\x1b[0m\r\x1b]0;title\x07caf\xc3") + guard(b"\xa9\xff\n")
    assert shown == "\x1b[31mred\x1b[0m\r\\x1b]0;title\\x07caf\u00e9\\xff\n".encode()


def test_run_carries_input_output_and_the_exit_code(site):
    data = os.urandom(2_000_000)
    done = site.broker("run", "sh", "-c", "cat; pwd >&2; exit 3", input=data, text=False, check=False)
    assert (done.stdout == data, done.stderr, done.returncode) == (True, f"{site.work}\n".encode(), 3)


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["no-such-command"], 127, "no such command"),
        (["--chdir", "/no/such", "true"], 1, "cannot enter the directory"),
        (["--time", "1s", "sleep", "600"], 143, "time limit of 1s"),
        ([], 2, "Give a command"),
    ],
)
def test_run_says_why_it_failed(site, arguments, code, cause):
    done = site.broker("run", "--no-input", *arguments, check=False)
    assert done.returncode == code and cause in done.stderr


def test_run_passes_signals_on(site):
    with started(
        site, "run", "sh", "-c", "trap 'exit 12' INT; echo up; while :; do sleep 0.02; done"
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait() == 12


def test_interrupting_a_run_that_still_waits_cancels_its_job(site, client):
    blocker = client.submit(["sleep", "600"], cpus=4, directory=site.work)
    with started(site, "run", "--name", "waits", "true") as process:
        assert b"is waiting" in process.stderr.readline()
        process.terminate()
        assert process.wait() == 130
    assert [job.state for job in client.jobs(name="waits")] == ["cancelled"]
    client.cancel(blocker)


def test_a_client_that_vanishes_ends_its_job_and_a_slow_one_does_not(site, client):
    size = 100_000_000
    with (
        started(site, "run", "sh", "-c", "echo $BROKER_JOB_ID $$; exec sleep 600") as vanishing,
        started(site, "run", "sh", "-c", f"yes 0123456789abcde | head -c {size}") as slow,
    ):
        digest = hashlib.md5(slow.stdout.read(16))
        job, pid = vanishing.stdout.readline().decode().split()
        vanishing.kill()
        assert "client vanished" in client.wait(job).message and not is_alive(int(pid))
        largest = 0
        on_the_way = [psutil.Process(slow.pid), psutil.Process(site.up.process.pid), *keepers_of(site.folder)]
        before = {process: process.memory_info().rss for process in on_the_way}
        while piece := slow.stdout.read(10_000_000):
            digest.update(piece)
            for process in on_the_way:
                with suppress(psutil.NoSuchProcess):
                    largest = max(largest, process.memory_info().rss - before[process])
        assert slow.wait() == 0
    assert digest.digest() == hashlib.md5(b"0123456789abcde\n" * (size // 16)).digest()
    assert largest < 30_000_000 and max(before.values()) < size


class Terminal:
    def __init__(self):
        self.ours, self.theirs = os.openpty()
        self._seen = b""

    def type(self, text):
        os.write(self.ours, text.encode())

    def expect(self, text):
        deadline = time.monotonic() + 20
        while text.encode() not in self._seen:
            assert select.select([self.ours], [], [], max(deadline - time.monotonic(), 0))[0], self._seen
            self._seen += os.read(self.ours, 4096)
        self._seen = self._seen.partition(text.encode())[2]


def test_pty_gives_a_real_terminal_that_resizes_and_is_restored(site):
    terminal = Terminal()
    termios.tcsetwinsize(terminal.ours, (30, 100))
    before = termios.tcgetattr(terminal.theirs)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.theirs)
    arguments = ["run", "--pty", "--env", "PS1=job> ", "sh"]
    with started(site, *arguments, prefix=["setsid", "--ctty"], **streams) as process:
        terminal.expect("job> ")
        terminal.type("stty size\r")
        terminal.expect("30 100")
        terminal.type("until [ \"$(stty size)\" = '40 120' ]; do sleep 0.01; done; echo re$?sized\r")
        termios.tcsetwinsize(terminal.ours, (40, 120))
        terminal.expect("re0sized")
        terminal.type("sh -c 'echo a$?sleep; exec sleep 600'\r")
        terminal.expect("a0sleep")
        terminal.type("\x03")
        terminal.expect("job> ")
        terminal.type("exit 5\r")
        assert process.wait() == 5
    assert termios.tcgetattr(terminal.theirs) == before
    os.close(terminal.ours)
    os.close(terminal.theirs)


def test_exec_enters_a_running_job_and_ends_with_it(site, client):
    job = client.submit(["sh", "-c", "echo marked > $TMPDIR/mark; echo up; sleep 600"], directory=site.work)
    wait_until(lambda: (path := site.work / f"broker-{job}.out").exists() and path.read_text(), "it runs")
    inside = site.broker(
        "exec", "-n", "--job", job, "--", "sh", "-c", "cat $TMPDIR/mark; exit 4", check=False
    )
    assert (inside.stdout, inside.returncode) == ("marked\n", 4)
    assert site.broker("exec", "-n", "--job", job, "absent", check=False).returncode == 127
    with started(site, "exec", "--job", job, "sh", "-c", "echo in; sleep 600") as process:
        process.stdout.readline()
        assert client.show(job).state == "running"
        client.cancel(job)
        assert process.wait() == 128 + signal.SIGTERM
    client.wait(job)
    assert "has ended" in site.broker("exec", "-n", "--job", job, "true", check=False).stderr
    assert site.broker("exec", "localhost", "--", "true", check=False).returncode == 2


async def test_a_repeated_call_has_no_second_effect_and_a_bad_one_is_refused(site):
    async with site.async_client() as client:
        job = await client.submit(["sleep", "600"], directory=site.work)
        host = JobHost(through_daemon(client.connection), job)
        start = calls.StartStep("s", ("sh", "-c", "echo ran >> once; cat"))
        for call in (start, start):
            await host.ask(call, Empty, start_s=20)
        for call in (
            calls.WriteStep("s", 0, b"ab"),
            calls.WriteStep("s", 0, b"ab"),
            calls.WriteStep("s", 2, last=True),
        ):
            await host.ask(call, calls.InputTaken)
        while not (output := await host.ask(calls.ReadStep("s"), calls.StepOutput)).end:
            pass
        assert output.stdout == b"ab"
        await host.ask(calls.CloseStep("s"), Empty)
        with pytest.raises(BrokerError, match="already run"):
            await host.ask(start, Empty)
        for bad in ({}, {"type": "nonsense"}, {"type": "read_output", "offset": -1}, {"type": ["x"]}):
            with pytest.raises(BrokerError, match="Bad call"):
                await client.connection.call(CALL, JobCall(job, bad))
        assert (site.work / "once").read_text() == "ran\n" and (await client.show(job)).state == "running"
        await client.cancel(job)


async def test_a_large_host_can_have_a_step_on_every_core_each_with_the_usual_file_limit(site):
    async with site.async_client() as client:
        job = await client.submit(["sleep", "600"], directory=site.work)
        host = JobHost(through_daemon(client.connection), job)
        for number in range(384):
            start = calls.StartStep(f"s{number}", ("sh", "-c", "ulimit -Sn; cat"), ends_with_client=False)
            await host.ask(start, Empty, start_s=20)
        while not (output := await host.ask(calls.ReadStep("s383"), calls.StepOutput)).stdout:
            pass
        assert output.stdout == b"1024\n"
        await client.cancel(job)
        await client.wait(job)
