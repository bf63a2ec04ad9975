"""`python -m broker_daemon.agent.keeper FOLDER`, as the agent starts it."""

import logging
import os
import resource
import signal
import socket
import sys
import time
from contextlib import suppress

import msgspec

from broker_daemon.agent import processes
from broker_daemon.agent.cgroups import find_cgroups
from broker_daemon.agent.channel import Channel, Poller
from broker_daemon.agent.keeper import SOCKET_NAME, remains
from broker_daemon.agent.keeper.journal import JournalFile
from broker_daemon.agent.keeper.keeper import Keeper
from broker_daemon.agent.messages import Setup, ToAgent, ToKeeper
from broker_daemon.agent.shepherd.surroundings import Surroundings, attempt_mark, tmpdir_prefix

FIRST_AGENT_PATIENCE_S = 10
MAX_UNSENT_BYTES = 32 * 2**20  # to an agent that does not read; what is dropped is asked for again


class KeeperProcess:
    """Serves one agent at a time, and leaves when there is neither an agent nor a job."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._poller = Poller()
        self._agent: Channel[ToKeeper] | None = None
        self._keeper: Keeper | None = None
        self._journal = JournalFile(f"{folder}/journal", _boot_id())
        self._shepherds_lock = os.open("shepherds.lock", os.O_RDONLY | os.O_CREAT, 0o600)
        # Held here and lent to each agent, so that nobody can take its name while none runs.
        self._job_socket = _listen(f"\0broker-{os.urandom(12).hex()}")
        with suppress(FileNotFoundError):
            os.unlink(SOCKET_NAME)
        self._listener = _listen(SOCKET_NAME)
        self._poller.watch(self._listener.fileno(), self._accept)

    def run(self) -> None:
        deadline = time.monotonic() + FIRST_AGENT_PATIENCE_S
        while self._keeper is None:
            if time.monotonic() > deadline:
                return
            self._poller.run_once(1)
        keeper = self._keeper
        while self._agent or keeper.host.running:
            try:
                self._poller.run_once(keeper.keep_time())
            except Exception:  # the jobs must not die of it
                logging.exception("The keeper met a fault, and goes on")
                time.sleep(0.1)
        self._listener.close()
        self._journal.sync()
        remains.wait_until(keeper.shepherds.disband)
        if cgroups := keeper.shepherds.surroundings.cgroups:
            cgroups.remove()
        self._journal.close()

    def _accept(self) -> None:
        try:
            peer, _ = self._listener.accept()
            socket.send_fds(peer, [b"\0"], [self._job_socket.fileno()])
        except OSError:
            return
        if self._agent:
            self._agent.close()
        decoder = msgspec.msgpack.Decoder(ToKeeper)
        self._agent = Channel(peer, self._poller, decoder, self._on_message, self._on_agent_gone)

    def _on_agent_gone(self) -> None:
        self._agent = None

    def _tell_agent(self, message: ToAgent) -> None:
        if self._agent and len(self._agent.unsent) < MAX_UNSENT_BYTES:
            self._agent.send(message)

    def _on_message(self, message: ToKeeper) -> None:
        if self._keeper is None:
            assert isinstance(message, Setup)
            self._keeper = self._take_over(message)
        self._keeper.on_agent_message(message)

    def _take_over(self, setup: Setup) -> Keeper:
        journal, folder = self._journal, os.stat(self._folder)
        remains.outwait_shepherds(self._shepherds_lock)
        # Named after the folder, so that the next keeper finds it whatever has become of the journal.
        cgroups = find_cgroups(f"broker-{folder.st_dev}-{folder.st_ino}") if setup.cgroups else None
        lost = journal.past.started
        remains.end_remains([b"=".join(attempt_mark(journal.earlier_name, each)) for each in lost], cgroups)
        socket_name = self._job_socket.getsockname()[1:]
        surroundings = Surroundings(
            setup, os.getpid(), journal.name, socket_name, self._shepherds_lock, cgroups
        )
        keeper = Keeper(surroundings, journal, self._poller, self._tell_agent)
        if lost:
            keeper.shepherds.remove_folders(tmpdir_prefix(journal.earlier_name))
        return keeper


def _boot_id() -> str:
    return processes.read_proc("sys/kernel/random/boot_id").decode().strip()


def _listen(address: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen(1024)
    listener.setblocking(False)
    return listener


def _shed_inheritance() -> None:
    """What `nohup` or a shell's `&` did to signals would otherwise pass on to every job."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.umask(0o077)


def main(folder: str) -> None:
    logging.basicConfig(format="%(asctime)s %(process)d %(levelname)s %(message)s", level=logging.INFO)
    _shed_inheritance()
    processes.become_subreaper()
    processes.take_name(b"broker-keeper")
    try:
        os.chdir(folder)  # a socket's path must be short
        lock = os.open("keeper.lock", os.O_RDONLY | os.O_CREAT, 0o600)
        if not remains.wait_until(lambda: remains.try_lock(lock)):
            sys.exit(f"Another keeper holds {folder}.")
        process = KeeperProcess(folder)
    except OSError as error:
        sys.exit(f"Cannot write in {folder}: {error.strerror}.")
    process.run()


if __name__ == "__main__":
    main(sys.argv[1])
