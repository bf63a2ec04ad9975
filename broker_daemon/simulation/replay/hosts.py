"""A host that speaks an agent's messages and runs nothing."""

from broker_daemon.collector.settings import MAX_LIFETIME_S
from broker_daemon.core.events import Request
from broker_daemon.model.jobs import Outcome, Reason
from broker_daemon.model.needs import Resources
from broker_daemon.model.principals import Caller, Kind, Principal
from broker_daemon.protocol import ads
from broker_daemon.protocol.agents import REPORT, Exit, Orders, Report, Running, Start

JOURNAL = "replay"
_SUCCESS = Outcome(Reason.EXIT, exit_code=0)


class SimulatedHost:
    """It loses no message and never fails, so it needs no heartbeat."""

    def __init__(self, name: str, capacity: Resources) -> None:
        self.name = name
        self._capacity = capacity
        self._caller = Caller(Principal(Kind.HOST, name))
        self._heard = (0, 0)
        self._running: dict[int, Start] = {}

    def join(self, now_ms: int) -> list[Request]:
        ad = {
            "MyType": "Machine",
            "Name": self.name,
            "MachineResources": " ".join(self._capacity),
            "Requirements": True,
            "ClassAdLifetime": MAX_LIFETIME_S,
            **self._capacity,
        }
        return [Request(self._caller, ads.UPDATE, ad), self._report(now_ms, [], fully=True)]

    def obey(self, orders: Orders, now_ms: int) -> Request | None:
        """Returns the report that the orders call for, if any."""
        self._heard = (orders.epoch, orders.sequence)
        for start in orders.start:
            self._running[start.attempt] = start
        if not (orders.stop or orders.report_fully):
            return None
        exits = [
            Exit(stop.attempt, Outcome()) for stop in orders.stop if self._running.pop(stop.attempt, None)
        ]
        return self._report(now_ms, exits, orders.report_fully)

    def finish(self, attempt: int, now_ms: int) -> Request:
        del self._running[attempt]
        return self._report(now_ms, [Exit(attempt, _SUCCESS)], fully=False)

    def _report(self, now_ms: int, exits: list[Exit], fully: bool) -> Request:
        running = [self._describe(start) for start in self._running.values()] if fully else None
        return Request(self._caller, REPORT, Report(JOURNAL, now_ms, self._heard, exits, running))

    def _describe(self, start: Start) -> Running:
        held = next(grant.resources for grant in start.grants if grant.host == self.name)
        return Running(start.attempt, start.job_id, start.index, start.number, held, start.time_limit_s)
