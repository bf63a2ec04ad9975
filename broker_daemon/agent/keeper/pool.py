"""The keeper's shepherds: making them, keeping idle ones, and clearing up after dead ones."""

import logging
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

import msgspec

from broker_daemon.agent import processes
from broker_daemon.agent.channel import Channel, Poller
from broker_daemon.agent.keeper.remains import start_removing
from broker_daemon.agent.messages import Confinement
from broker_daemon.agent.shepherd.main import run_shepherd
from broker_daemon.agent.shepherd.messages import FromShepherd
from broker_daemon.agent.shepherd.surroundings import Surroundings, tmpdir_prefix

LONGEST_SERVICE_S = 60  # after which a new shepherd picks up any change to the user's groups
LEAVING_PATIENCE_S = 2
SPARE_SHEPHERDS = 4  # idle ones, beyond one for each slot

log = logging.getLogger(__name__)
_decoder: "msgspec.msgpack.Decoder[FromShepherd]" = msgspec.msgpack.Decoder(FromShepherd)


class Shepherd:
    channel: Channel[FromShepherd]

    def __init__(self, pid: int, confinement: Confinement) -> None:
        self.pid = pid
        self.confinement = confinement
        self.retire_at = time.monotonic() + LONGEST_SERVICE_S
        self.kill_at: float | None = None
        self.attempt: int | None = None
        self.environment: str | None = None  # the digest of the one that it holds
        self.tokens: set[str] = set()  # of the calls that it has yet to answer
        self.ran_out_of_memory = False
        self.is_reaped = self.left_tidily = False
        self.strays_of_others: set[int] = set()


class ShepherdPool:
    def __init__(
        self,
        surroundings: Surroundings,
        poller: Poller,
        on_message: Callable[[Shepherd, FromShepherd], None],
        on_gone: Callable[[Shepherd], None],
    ) -> None:
        self.surroundings = surroundings
        self._poller, self._on_message, self._on_gone = poller, on_message, on_gone
        self._living: dict[int, Shepherd] = {}
        self._idle: dict[Confinement, list[Shepherd]] = {}  # least recently used first
        self._idle_count = 0
        self._going: list[Shepherd] = []
        self._strays: set[int] = set()
        self._removers: set[int] = set()

    @property
    def is_clearing_up(self) -> bool:
        return bool(self._going)

    def take(self, confinement: Confinement) -> Shepherd:
        """Raises OSError if a new one is needed and cannot be made."""
        idle = self._idle.get(confinement)
        if not idle:
            return self._fork(confinement)
        shepherd = idle[-1]
        self._unlist(shepherd)
        return shepherd

    def put_back(self, shepherd: Shepherd) -> None:
        if time.monotonic() > shepherd.retire_at:
            self.dismiss(shepherd)
            return
        self._idle.setdefault(shepherd.confinement, []).append(shepherd)
        self._idle_count += 1
        if self._idle_count > self.surroundings.setup.slots + SPARE_SHEPHERDS:
            self.dismiss(next(iter(self._idle.values()))[0])

    def dismiss(self, shepherd: Shepherd) -> None:
        """Let it clear up and leave. `on_gone` follows once nothing of it is left."""
        if shepherd not in self._going:
            self._unlist(shepherd)
            shepherd.channel.close()
            shepherd.kill_at = time.monotonic() + LEAVING_PATIENCE_S
            shepherd.strays_of_others = set(self._strays)
            self._going.append(shepherd)

    def kill(self, shepherd: Shepherd) -> None:
        if not shepherd.is_reaped:
            processes.signal_all([shepherd.pid, *processes.descendants(shepherd.pid)])
        self.dismiss(shepherd)
        shepherd.kill_at = None

    def renew(self, surroundings: Surroundings) -> None:
        self.surroundings = surroundings
        for shepherd in self._living.values():
            shepherd.retire_at = 0

    def remove_folders(self, prefix: str) -> None:
        scratch = self.surroundings.setup.scratch
        try:
            self._removers.add(start_removing(scratch, prefix))
        except OSError as error:
            log.warning("Cannot remove the folders of ended jobs from %s: %s", scratch, error)

    def tend(self) -> None:
        now = time.monotonic()
        for shepherd in list(self._living.values()):
            is_idle = shepherd.attempt is None and not shepherd.tokens
            if shepherd.kill_at is not None and now > shepherd.kill_at:
                self.kill(shepherd)
            elif is_idle and now > shepherd.retire_at:
                self.dismiss(shepherd)
        self._reap()
        if self._going:
            self._clear_up()

    def _fork(self, confinement: Confinement) -> Shepherd:
        ours, theirs = socket.socketpair()
        with theirs:
            pid = os.fork()
            if pid == 0:
                run_shepherd(theirs, confinement, self.surroundings)
        shepherd = self._living[pid] = Shepherd(pid, confinement)
        on_message, on_closed = partial(self._on_message, shepherd), partial(self.dismiss, shepherd)
        shepherd.channel = Channel(ours, self._poller, _decoder, on_message, on_closed)
        return shepherd

    def _unlist(self, shepherd: Shepherd) -> None:
        idle = self._idle.get(shepherd.confinement, [])
        if shepherd in idle:
            idle.remove(shepherd)
            self._idle_count -= 1
            if not idle:
                del self._idle[shepherd.confinement]

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = child
                if os.WIFSTOPPED(status):  # or a job could escape its watch by stopping its shepherd
                    processes.signal_all([pid], signal.SIGCONT)
                    continue
                self._removers.discard(pid)
                if shepherd := self._living.pop(pid, None):
                    shepherd.is_reaped, shepherd.left_tidily = True, status == 0
                    self.dismiss(shepherd)

    def _clear_up(self) -> None:
        """The processes of a dead shepherd have become the keeper's children."""
        if any(shepherd.attempt is not None for shepherd in self._going):
            self._strays = set(processes.children(os.getpid())) - self._living.keys() - self._removers
            for stray in self._strays:
                processes.signal_all([stray, *processes.descendants(stray)])
        for shepherd in [shepherd for shepherd in self._going if shepherd.is_reaped]:
            if shepherd.attempt is None or self._strays <= shepherd.strays_of_others:
                self._going.remove(shepherd)
                self._bury(shepherd)

    def _bury(self, shepherd: Shepherd) -> None:
        if cgroups := self.surroundings.cgroups:
            with suppress(OSError), closing(cgroups.gauge(str(shepherd.pid))) as gauge:
                shepherd.ran_out_of_memory = gauge.ran_out()
            cgroups.remove(str(shepherd.pid))
        if shepherd.confinement.runs_jobs and not shepherd.left_tidily:
            self.remove_folders(tmpdir_prefix(self.surroundings.journal, shepherd.pid))
        self._on_gone(shepherd)

    def disband(self) -> bool:
        """Dismiss them all. True once none is left."""
        for shepherd in list(self._living.values()):
            self.dismiss(shepherd)
        self.tend()
        return not self._going and not self._removers
