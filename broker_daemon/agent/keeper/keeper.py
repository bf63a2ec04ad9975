"""Drives the host's state machine: events in from the agent and the shepherds, effects out."""

import logging
import time
from collections.abc import Callable

import msgspec

from broker_daemon.agent import messages
from broker_daemon.agent.channel import Poller
from broker_daemon.agent.keeper.journal import JournalFile
from broker_daemon.agent.keeper.runner import Runner
from broker_daemon.agent.messages import Outgoing, ToAgent, ToKeeper
from broker_daemon.agent.shepherd.messages import Deliver, Ended, Interrupt
from broker_daemon.agent.shepherd.surroundings import Surroundings
from broker_daemon.core.host import events
from broker_daemon.core.host.machine import Host
from broker_daemon.model.jobs import Outcome, Reason
from broker_daemon.protocol.agents import CALL_RESULT, REPORT, Orders, RelayedCall

# A wait's own clock stands still while the machine sleeps, and a lease's does not.
TEND_EVERY_MS = 500
CLEAR_UP_EVERY_MS = 5

log = logging.getLogger(__name__)
_encode = msgspec.json.Encoder().encode
_decode_orders = msgspec.json.Decoder(Orders).decode
_decode_call = msgspec.json.Decoder(RelayedCall).decode


def boot_clock_ms() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME) // 1_000_000


class Keeper:
    def __init__(
        self,
        surroundings: Surroundings,
        journal: JournalFile,
        poller: Poller,
        tell_agent: Callable[[ToAgent], None],
    ) -> None:
        setup = surroundings.setup
        self.host = Host(setup.host, journal.name, setup.inventory, [journal.past], boot_clock_ms())
        self._journal, self._tell_agent = journal, tell_agent
        self._runner = Runner(surroundings, poller, self._on_ended, self._on_result)
        self.shepherds = self._runner.shepherds
        self._tended_ms = 0

    def keep_time(self) -> float:
        """Do what is due, and say how many seconds there are until more is."""
        now_ms = boot_clock_ms()
        if now_ms >= self._next_tending_ms():
            self._tended_ms = now_ms
            self.shepherds.tend()
            self._journal.compact_if_due(self.host.snapshot)
        if now_ms >= self.host.wake_ms:
            self._handle(events.Tick(now_ms))
        return max(min(self.host.wake_ms, self._next_tending_ms()) - now_ms, 0) / 1000

    def _next_tending_ms(self) -> int:
        return self._tended_ms + (CLEAR_UP_EVERY_MS if self.shepherds.is_clearing_up else TEND_EVERY_MS)

    def on_agent_message(self, message: ToKeeper) -> None:
        now_ms = boot_clock_ms()
        match message:
            case messages.RelayOrders() | messages.RelayCall():
                self._on_relayed(message, now_ms)
            case messages.BusUp():
                self._handle(events.Connected(now_ms))
            case messages.Health():
                self._handle(events.HealthChecked(now_ms, message.complaint))
            case messages.WhoRuns():
                starts = (held.start for held in self.host.running.values())
                user = next((start.user for start in starts if start.job_id == message.job_id), None)
                self._tell_agent(messages.RunBy(message.token, user))
            case messages.Leave():
                self._handle(events.Leaving(now_ms))
                self._tell_agent(messages.Left())
            case messages.Setup():
                self._on_setup(message, now_ms)

    def _on_setup(self, setup: messages.Setup, now_ms: int) -> None:
        surroundings = self.shepherds.surroundings
        if setup != surroundings.setup and setup.host == self.host.name:
            self.shepherds.renew(msgspec.structs.replace(surroundings, setup=setup))
            self._handle(events.InventoryChanged(now_ms, setup.inventory))
        cgroups = surroundings.cgroups
        self._tell_agent(messages.Welcome(self.host.name, cgroups.label if cgroups else "watching"))

    def _on_relayed(self, message: messages.RelayOrders | messages.RelayCall, now_ms: int) -> None:
        try:
            decode = _decode_orders if isinstance(message, messages.RelayOrders) else _decode_call
            decoded = decode(message.payload)
        except (ValueError, RecursionError) as error:
            log.warning("Ignored a message that is not the daemon's: %s", error)
            return
        if isinstance(decoded, RelayedCall):
            self._runner.serve(decoded)
            return
        before = self.host.heard[0], self.host.refusal
        self._handle(events.OrdersArrived(now_ms, decoded))
        if before != (self.host.heard[0], self.host.refusal):
            self._tell_agent(messages.DaemonHeard(self.host.refusal))

    def _on_ended(self, attempt: int, ended: Ended) -> None:
        now_ms = boot_clock_ms()
        self._handle(
            events.AttemptEnded(now_ms, attempt, ended.outcome, ended.host_fault, ended.finished_first)
        )

    def _on_result(self, payload: bytes) -> None:
        self._tell_agent(Outgoing(CALL_RESULT.name, payload))

    def _handle(self, event: events.Event) -> None:
        unwritten: OSError | None = None
        faults: dict[int, str] = {}
        for effect in self.host.handle(event):
            match effect:
                case events.Write():
                    unwritten = self._write(effect)
                case events.Spawn() if unwritten:
                    faults[effect.start.attempt] = f"cannot write its journal: {unwritten.strerror}"
                case events.Spawn():
                    try:
                        self._runner.spawn(effect)
                    except OSError as error:
                        faults[effect.start.attempt] = f"cannot start a process: {error.strerror}"
                case _:
                    self._perform(effect)
        for attempt, fault in faults.items():
            outcome = Outcome(Reason.LAUNCH_FAILED, message=f"{self.host.name} {fault}")
            self._on_ended(attempt, Ended(outcome, host_fault=True))

    def _write(self, write: events.Write) -> OSError | None:
        try:
            self._journal.append(write.entry)
        except OSError as error:
            log.error("Cannot write the journal: %s", error)
            return error
        return None

    def _perform(self, effect: events.Effect) -> None:
        match effect:
            case events.Publish():
                self._tell_agent(Outgoing(REPORT.name, _encode(effect.report)))
            case events.Sync():
                self._journal.sync()
            case events.Kill():
                self._runner.kill(effect)
            case events.Terminate():
                self._runner.tell(effect.attempt, Interrupt(effect.why))
            case events.SendSignal():
                self._runner.tell(effect.attempt, Deliver(effect.number, effect.to_steps))
