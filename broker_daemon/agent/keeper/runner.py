"""Doing to real processes what the host's state machine asks."""

import signal
import time
from collections.abc import Callable

from broker_daemon.agent import processes
from broker_daemon.agent.channel import Poller
from broker_daemon.agent.keeper.pool import Shepherd, ShepherdPool
from broker_daemon.agent.messages import Confinement
from broker_daemon.agent.results import call_result
from broker_daemon.agent.shepherd.messages import (
    Ended,
    Finish,
    FromShepherd,
    Run,
    Serve,
    Served,
    ToShepherd,
)
from broker_daemon.agent.shepherd.surroundings import Surroundings
from broker_daemon.core.host.events import Kill, Spawn
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import Outcome, Reason
from broker_daemon.protocol.agents import RelayedCall
from broker_daemon.protocol.calls import MAX_STEPS, ReadOutput

FINISH_PATIENCE_S = 2  # for a shepherd to report after KILL; one that takes longer is hung
READ_PATIENCE_S = 8
MAX_READS_PER_USER = 4
MAX_CALLS_PER_ATTEMPT = 4 * MAX_STEPS
MAX_UNSENT_BYTES = 8 * 2**20


class Runner:
    def __init__(
        self,
        surroundings: Surroundings,
        poller: Poller,
        on_ended: Callable[[int, Ended], None],
        on_result: Callable[[bytes], None],
    ) -> None:
        self.shepherds = ShepherdPool(surroundings, poller, self._on_message, self._on_gone)
        self._on_ended, self._on_result = on_ended, on_result
        self._by_attempt: dict[int, Shepherd] = {}
        self._readers: set[Shepherd] = set()

    def spawn(self, spawn: Spawn) -> None:
        """Raises OSError if the host cannot."""
        start, launch, attached = spawn.start, spawn.start.launch, spawn.attachments
        limit_mb = spawn.memory_mb if start.enforce_memory else 0
        shepherd = self.shepherds.take(Confinement(start.user, True, spawn.cores, spawn.gpus, limit_mb))
        environment = script = None
        if (
            launch.environment
            and launch.environment != shepherd.environment
            and launch.environment in attached
        ):
            environment = bytes(attached[launch.environment])
            shepherd.environment = launch.environment
        if launch.script and launch.script in attached:
            script = bytes(attached[launch.script])
        shepherd.attempt = start.attempt
        self._by_attempt[start.attempt] = shepherd
        shepherd.channel.send(Run(start, environment, script))

    def tell(self, attempt: int, message: ToShepherd) -> None:
        if shepherd := self._by_attempt.get(attempt):
            shepherd.channel.send(message)

    def kill(self, kill: Kill) -> None:
        """From here, and not only by the shepherd, which may be hung."""
        shepherd = self._by_attempt.get(kill.attempt)
        if shepherd is None or shepherd.is_reaped:
            return
        if kill.urgent:
            self.shepherds.kill(shepherd)
        else:
            shepherd.channel.send(Finish())
            processes.signal_all(processes.descendants(shepherd.pid))
            shepherd.kill_at = time.monotonic() + FINISH_PATIENCE_S

    def serve(self, call: RelayedCall) -> None:
        try:
            is_read = call.call.get("type") == ReadOutput.__struct_config__.tag
            shepherd = self._reader_for(call.user) if is_read else self._holder_of(call)
        except BrokerError as error:
            self._on_result(call_result(call.token, error))
        else:
            shepherd.tokens.add(call.token)
            shepherd.channel.send(Serve(call))

    def _reader_for(self, user: str) -> Shepherd:
        if sum(reader.confinement.user == user for reader in self._readers) >= MAX_READS_PER_USER:
            raise BrokerError("The host is busy reading your other output. Try again.", Code.BUSY)
        try:
            reader = self.shepherds.take(Confinement(user, runs_jobs=False))
        except OSError as error:
            raise BrokerError(f"The host cannot start a process: {error.strerror}.", Code.FAILED) from None
        reader.kill_at = time.monotonic() + READ_PATIENCE_S
        self._readers.add(reader)
        return reader

    def _holder_of(self, call: RelayedCall) -> Shepherd:
        shepherd = self._by_attempt.get(call.attempt)
        if shepherd is None and not call.ended:
            raise BrokerError(f"The job is not running on {call.host} just now.", Code.NOT_STARTED)
        if shepherd is None:
            raise _ended_error()
        if len(shepherd.tokens) >= MAX_CALLS_PER_ATTEMPT or len(shepherd.channel.unsent) > MAX_UNSENT_BYTES:
            raise BrokerError("The job has too many calls under way. Try again.", Code.BUSY)
        return shepherd

    def _on_message(self, shepherd: Shepherd, message: FromShepherd) -> None:
        if isinstance(message, Served):
            self._on_served(shepherd, message)
        elif shepherd.attempt is not None:
            attempt = self._release(shepherd)
            if message.reusable and shepherd.kill_at is None and shepherd.channel.is_open:
                self.shepherds.put_back(shepherd)
            else:
                self.shepherds.dismiss(shepherd)
            self._on_ended(attempt, message)

    def _on_served(self, shepherd: Shepherd, served: Served) -> None:
        if served.token not in shepherd.tokens:
            return
        shepherd.tokens.remove(served.token)
        self._on_result(served.payload)
        if shepherd in self._readers:
            self._readers.remove(shepherd)
            shepherd.kill_at = None
            self.shepherds.put_back(shepherd)

    def _on_gone(self, shepherd: Shepherd) -> None:
        if shepherd in self._readers:
            self._readers.remove(shepherd)
            message = f"Reading the output took over {READ_PATIENCE_S} s. Its file system may be hung."
            self._fail_calls(shepherd, BrokerError(message, Code.FAILED))
        elif shepherd.attempt is not None:
            self._on_ended(self._release(shepherd), Ended(_outcome_without(shepherd)))

    def _release(self, shepherd: Shepherd) -> int:
        attempt, shepherd.attempt = shepherd.attempt, None
        assert attempt is not None
        del self._by_attempt[attempt]
        if shepherd.tokens:
            self._fail_calls(shepherd, _ended_error())
        return attempt

    def _fail_calls(self, shepherd: Shepherd, error: BrokerError) -> None:
        while shepherd.tokens:
            self._on_result(call_result(shepherd.tokens.pop(), error))


def _ended_error() -> BrokerError:
    return BrokerError("The job has ended.", Code.CONFLICT)


def _outcome_without(shepherd: Shepherd) -> Outcome:
    killed = int(signal.SIGKILL)
    if shepherd.ran_out_of_memory:
        peak_kb = shepherd.confinement.memory_limit_mb * 1024
        return Outcome(
            Reason.OUT_OF_MEMORY, signal=killed, message="it ran out of memory", peak_memory_kb=peak_kb
        )
    return Outcome(
        Reason.SIGNAL, signal=killed, message="the process that watched over it hung or was killed"
    )
