"""Drives a host's state machine as its keeper and agent do, with make-believe processes."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.json import Decoder, encode

from broker_daemon.core.host import events
from broker_daemon.core.host.inventory import Inventory
from broker_daemon.core.host.journal import Entry, after_reboot, fold
from broker_daemon.core.host.machine import Host
from broker_daemon.model.jobs import Outcome, Reason
from broker_daemon.model.needs import CPUS, GPUS, MEMORY, Resources
from broker_daemon.protocol.ads import UPDATE
from broker_daemon.protocol.agents import REPORT, Orders, Start
from broker_daemon.protocol.envelope import Operation
from broker_daemon.protocol.topics import from_topic
from broker_daemon.simulation.faults.network import DAEMON
from broker_daemon.simulation.faults.world import SECOND, Alarm

if TYPE_CHECKING:
    from broker_daemon.simulation.faults.sites import SimulatedSite

_LONGEST_RUNS_MS = (SECOND, 20 * SECOND, 20 * SECOND, 150 * SECOND)
_ADVERTISE_EVERY_MS = 20 * SECOND
_SUCCESS = Outcome(Reason.EXIT, exit_code=0)
_KILLED = Outcome(Reason.SIGNAL, signal=9)
_FATES = {_SUCCESS: 14, Outcome(Reason.EXIT, exit_code=3): 4, Outcome(Reason.OUT_OF_MEMORY, signal=9): 1}
_ANSWERS_TO_TERM = (_SUCCESS, Outcome(Reason.SIGNAL, signal=15), None)  # None ignores it

_decode_orders = Decoder(Orders).decode
_decode_entry = Decoder(Entry).decode


@dataclass(eq=False)
class Process:
    """What truly ran: one host's part of an attempt."""

    host: "SimulatedHost"
    start: Start
    is_alive: bool = True
    was_stopped: bool = False
    outcome: Outcome | None = None  # none if it died with its host or its keeper

    @property
    def task(self) -> tuple[int, int]:
        return self.start.job_id, self.start.index or 0

    @property
    def is_command(self) -> bool:
        return self.start.grants[0].host == self.host.name

    @property
    def resources(self) -> Resources:
        return next(grant.resources for grant in self.start.grants if grant.host == self.host.name)

    @property
    def succeeded(self) -> bool:
        return self.outcome == _SUCCESS and not self.was_stopped

    @property
    def failed_to_launch(self) -> bool:
        return self.outcome is not None and self.outcome.reason is Reason.LAUNCH_FAILED


class SimulatedHost:
    def __init__(self, site: "SimulatedSite", name: str, cpus: int, gpus: int) -> None:
        self._site, self._world = site, site.world
        self.name, self.login = name, f"host.{name}"
        self.capacity = {CPUS: cpus, MEMORY: 1024 * cpus, GPUS: gpus}
        self.machine: Host | None = None  # while a keeper runs
        self.processes: dict[int, Process] = {}  # those alive, by attempt
        self.is_broken = False  # it stays down until someone mends it
        self.is_sick = False  # every launch fails
        self.has_crashed = False
        self._is_slow = site.world.chance(0.2)  # so that its jobs often outlast a lease
        self._journal: list[bytes] = []
        self._synced = 0
        self._boots = 0
        self._booted_ms = -SECOND
        self._alarm = Alarm(site.world, lambda: self._handle(events.Tick(self._clock_ms())))
        self._ad_alarm = Alarm(site.world, self._advertise)

    def start(self) -> None:
        """Start whichever of keeper and agent is not running."""
        if self.is_broken:
            return
        if self.machine is None:
            self._world.tell(self.name, "starts a keeper")
            inventory = Inventory(
                tuple(range(self.capacity[CPUS])), tuple(map(str, range(self.capacity[GPUS])))
            )
            entries = map(_decode_entry, self._journal)
            self.machine = Host(self.name, f"boot{self._boots}", inventory, entries, self._clock_ms())
        if self.login not in self._site.network.receivers:
            self._site.network.receivers[self.login] = self._receive
            self._advertise()
            self._handle(events.Connected(self._clock_ms()))

    def stop_agent(self, *, takes_leave: bool) -> None:
        if takes_leave:
            self._handle(events.Leaving(self._clock_ms()))
        self._site.network.receivers.pop(self.login, None)

    def kill_keeper(self) -> None:
        self.stop_agent(takes_leave=False)
        for process in self.processes.values():
            process.is_alive = False
        self.machine, self.processes, self.has_crashed = None, {}, True

    def cut_power(self) -> None:
        self.kill_keeper()
        kept = self._journal[: self._world.random.randint(self._synced, len(self._journal))]
        self._journal, self._synced = [encode(after_reboot(fold(map(_decode_entry, kept))))], 1
        self._boots += 1
        self._booted_ms = self._world.now_ms - SECOND

    def _clock_ms(self) -> int:
        return self._world.now_ms - self._booted_ms

    def _send(self, operation: Operation[Any, Any], message: object) -> None:
        topic = from_topic(self._site.name, self.login, operation.name)
        self._site.network.send(self.login, DAEMON, topic, encode(message))

    def _advertise(self) -> None:
        ad = {"MyType": "Machine", "Name": self.name, "MachineResources": "Cpus Memory GPUs"}
        self._send(UPDATE, {**ad, **self.capacity, "Requirements": True, "ClassAdLifetime": 120})
        self._ad_alarm.set(_ADVERTISE_EVERY_MS)

    def _receive(self, topic: str, payload: bytes) -> None:
        assert self.machine
        epoch = self.machine.heard[0]
        self._handle(events.OrdersArrived(self._clock_ms(), _decode_orders(payload)))
        if self.machine.heard[0] != epoch:
            self._advertise()

    def _handle(self, event: events.Event) -> None:
        if self.machine is None:
            return
        for effect in self.machine.handle(event):
            match effect:
                case events.Publish():
                    self._send(REPORT, effect.report)
                case events.Write():
                    self._journal.append(encode(effect.entry))
                case events.Sync():
                    self._synced = len(self._journal)
                case events.Spawn():
                    self._spawn(Process(self, effect.start))
                case events.Terminate():
                    self._stop(effect.attempt, self._world.random.choice(_ANSWERS_TO_TERM))
                case events.Kill():
                    self._stop(effect.attempt, _KILLED)
        self._alarm.set(self.machine.wake_ms - self._clock_ms())

    def _spawn(self, process: Process) -> None:
        world = self._world
        world.tell(self.name, "starts attempt", process.start.attempt, "of task", process.task)
        for invariant in self._site.invariants:
            invariant.spawning(process)
        self.processes[process.start.attempt] = process
        if self.is_sick:
            world.after(1, partial(self._end, process, Outcome(Reason.LAUNCH_FAILED)))
        elif process.is_command:
            (fate,) = world.random.choices(list(_FATES), list(_FATES.values()))
            run_ms = world.up_to(world.random.choice(_LONGEST_RUNS_MS)) + self._is_slow * 60 * SECOND
            world.after(run_ms, partial(self._end, process, fate))

    def _stop(self, attempt: int, outcome: Outcome | None) -> None:
        process = self.processes[attempt]
        process.was_stopped = True
        if ending := outcome if process.is_command else Outcome():
            self._world.after(self._world.up_to(100), partial(self._end, process, ending))

    def _end(self, process: Process, outcome: Outcome) -> None:
        if not process.is_alive:
            return
        attempt, by_itself = process.start.attempt, not process.was_stopped
        self._world.tell(self.name, "sees attempt", attempt, "end" if by_itself else "stop", outcome)
        process.is_alive, process.outcome = False, outcome
        del self.processes[attempt]
        self._handle(
            events.AttemptEnded(self._clock_ms(), attempt, outcome, process.failed_to_launch, by_itself)
        )
