"""Drives a site's core as the daemon does, and dies where it is told to."""

from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING
from zlib import crc32

from msgspec.json import encode

from broker_daemon.config.callers import authorise
from broker_daemon.core.events import Effects, Request, Turn
from broker_daemon.core.settings import SiteSettings
from broker_daemon.core.site import Site
from broker_daemon.model.errors import Code
from broker_daemon.model.principals import Caller, Kind, Principal
from broker_daemon.protocol.catalog import QUIET, operation_named
from broker_daemon.protocol.envelope import Problem, Reply
from broker_daemon.protocol.topics import REPLIES, parse_origin, to_topic
from broker_daemon.simulation.faults.network import DAEMON
from broker_daemon.simulation.faults.world import SECOND, Alarm, Violation

if TYPE_CHECKING:
    from broker_daemon.simulation.faults.sites import SimulatedSite

ADMIN = Principal(Kind.USER, "admin")
FIRST_WALL_CLOCK_MS = 1_800_000_000_000
LONGEST_OUTAGE_MS = 40 * SECOND
_LONGEST_GROUPING_MS = 300  # a slow commit, during which requests gather


class Crash(Enum):
    BEFORE_COMMIT = "before a commit"
    AFTER_COMMIT = "after a commit"


class SimulatedDaemon:
    def __init__(self, site: "SimulatedSite", settings: Callable[[], SiteSettings]) -> None:
        self._site, self._world = site, site.world
        self._settings = settings
        self._alarm = Alarm(site.world, self._turn)
        self.core: Site | None = None
        self.clock_jumps_ms: list[int] = []
        self.next_crash: Crash | None = None
        self.is_doomed = False  # that crash comes in this turn, even if it changes nothing
        self._inbox: list[Request] = []
        self._listened_ms = self._counted_until_ms = 0
        self._reconnected = False

    @property
    def wall_clock_ms(self) -> int:
        return FIRST_WALL_CLOCK_MS + self._world.now_ms + sum(self.clock_jumps_ms)

    def start(self) -> None:
        if self.core:
            return
        self._world.tell("the daemon starts")
        self.core = Site(self._settings(), self._site.disk.lookups.snapshot(), self.wall_clock_ms)
        self._listened_ms = 0
        self._turn()
        self.connect()

    def crash(self, when: str = "while idle") -> None:
        self._world.tell("FAULT: the daemon dies", when)
        self.disconnect()
        self.core, self._inbox, self.next_crash = None, [], None
        self._world.after(self._world.up_to(LONGEST_OUTAGE_MS), self.start)

    def connect(self) -> None:
        if self.core:
            self._count_listening()
            self._site.network.receivers[DAEMON] = self._receive
            self._reconnected = True
            self._alarm.set(0)

    def disconnect(self) -> None:
        self._count_listening()
        self._site.network.receivers.pop(DAEMON, None)

    def _count_listening(self) -> None:
        if DAEMON in self._site.network.receivers:
            self._listened_ms += self._world.now_ms - self._counted_until_ms
        self._counted_until_ms = self._world.now_ms

    def _receive(self, topic: str, payload: bytes) -> None:
        origin = parse_origin(topic)
        caller, operation = (
            Caller(origin.principal, origin.principal == ADMIN),
            operation_named(origin.operation),
        )
        authorise(caller, operation)
        body = operation.decode(payload)
        self._inbox.append(Request(caller, operation, body, origin.request_id, crc32(payload)))
        self._alarm.set(self._world.up_to(_LONGEST_GROUPING_MS))

    def _turn(self) -> None:
        if self.core is None:
            return
        self._count_listening()
        requests, self._inbox = self._inbox, []
        history = self._site.disk.lookups.history_for(requests, self.core.recalls)
        turn = Turn(self.wall_clock_ms, self._listened_ms, requests, history, self._reconnected)
        self._reconnected = False
        effects = self.core.handle(turn)
        self._alarm.set(max(effects.wake_ms - turn.now_ms, 1))
        self._finish_turn(effects)

    def _finish_turn(self, effects: Effects) -> None:
        if self._dies(Crash.BEFORE_COMMIT, effects):
            return
        self._commit(effects)
        if not self._dies(Crash.AFTER_COMMIT, effects):
            self._publish(effects)

    def _dies(self, point: Crash, effects: Effects) -> bool:
        dies = self.next_crash is point and bool(
            self.is_doomed or effects.changes.jobs or effects.changes.hosts
        )
        if dies:
            self.crash(point.value)
        return dies

    def _commit(self, effects: Effects) -> None:
        self._site.disk.save(effects.changes)
        for notice in effects.notices:
            self._world.tell("log:", notice)
        for task in effects.changes.tasks:
            self._world.tell("committed: job", task.job_id, "task", task.index, "is", task.state)
        for invariant in self._site.invariants:
            invariant.committed(effects)

    def _publish(self, effects: Effects) -> None:
        for receiver, channel, message in effects.messages:
            self._send(receiver, channel, encode(message))
        for request, result, error in effects.answers:
            if error and (error.code is Code.FAILED or request.operation in QUIET):
                raise Violation(f"{request.operation.name} failed: {error}")
            if request.id:
                reply = (
                    Reply(request.id, error=Problem(error.code, str(error)))
                    if error
                    else Reply(request.id, result)
                )
                self._send(request.caller.principal, REPLIES, encode(reply))

    def _send(self, receiver: Principal, channel: str, payload: bytes) -> None:
        self._site.network.send(DAEMON, str(receiver), to_topic(self._site.name, receiver, channel), payload)
