"""A scenario with reservations. Times are seconds from its start."""

import math
import re
from datetime import datetime

import msgspec
import pytest

from broker_daemon.model.errors import BrokerError
from broker_daemon.planner.settings import PlannerSettings
from broker_daemon.policies.order import FirstComeFirstServed
from broker_daemon.policies.quotas import ReservationSettings
from broker_daemon.protocol.reservations import ListReservations
from broker_daemon.store import reservations
from tests.support.scenario import START_MS, Scenario

_TIMES = ("start", "end", "arrival", "deadline", "until")


def seconds(time_ms):
    return (time_ms - START_MS) // 1000


def spans(status):
    return [(seconds(window.start_ms), seconds(window.end_ms)) for window in status.windows]


def cores(status, window=-1):
    return {grant.host: grant.resources["cpus"] for grant in status.windows[window].grants}


def offered(refusal):
    found = re.search(r"would be accepted is from (.+) to (.+)\.$", refusal)
    return found and tuple(seconds(int(datetime.fromisoformat(t).timestamp()) * 1000) for t in found.groups())


class Reserving(Scenario):
    """With no quota unless one is given, and no time between TERM and KILL."""

    def __init__(self, quota=None, planner=None, silence_s=math.inf, **settings):
        super().__init__(
            reservations=msgspec.convert(
                {"sharing": "no_overcommit"} if quota is None else quota, ReservationSettings
            ),
            planner=msgspec.convert({"kill_after_s": 0, **(planner or {})}, PlannerSettings),
            order=FirstComeFirstServed(),
            silence_s=silence_s,
            **settings,
        )

    def reserve(self, login="user.ann", **fields):
        return self.ask("reservations/add", login=login, **_in_ms(fields))

    def change(self, reservation, login="user.ann", **fields):
        return self.ask("reservations/update", login=login, id=reservation.id, **_in_ms(fields))

    def remove(self, reservation, login="user.ann"):
        return self.ask("reservations/remove", login=login, id=reservation.id)

    def refusal(self, action, *arguments, **fields):
        """Also checks that the refusal changed nothing."""
        before = self.plan()
        with pytest.raises(BrokerError) as caught:
            action(*arguments, **fields)
        assert self.plan() == before
        return str(caught.value)

    def listed(self, **query):
        request = ListReservations(**query)
        found = self.database.execute(*reservations.query(request)).fetchall()
        return reservations.page_of(found, request, self.now_ms).reservations

    def status(self, reservation):
        return self.listed(ids=(reservation.id,))[0]

    def why(self, job_id):
        return self.ask("jobs/why", id=job_id)

    def go_to(self, time_s):
        left_s = time_s - (self.now_ms - START_MS) / 1000
        self.advance(left_s, step_s=left_s)

    def set_down(self, name, is_down=True):
        self.hosts[name].is_reachable = not is_down
        self.report(name, leaving=is_down)

    def resize(self, name, cpus):
        self.ads[name] |= {"Cpus": cpus, "Memory": 1024 * cpus}
        self.ask("ads/update", self.ads[name], login=f"host.{name}")

    def plan(self):
        """All that is promised: in memory, on the timelines and on disk."""
        planner = self.site.planner
        cluster = planner.schedule.cluster
        timelines = [cluster.limits.counters, *cluster.hosts.by_number.values()]
        return (
            msgspec.json.encode(planner.registry.live),
            sorted(
                (s.reservation.id, s.window.start_ms, s.window.end_ms, s.is_booked)
                for s in planner.schedule.windows.overlapping(0, 2**62)
            ),
            [
                (d.used, d.ahead, list(d.times), list(d.changes))
                for t in timelines
                for d in t.diagrams.values()
            ],
            {task.job_id: slot.is_booked for task, slot in planner.schedule.slot_of.items()},
            self.database.execute("SELECT * FROM reservations").fetchall(),
        )


def site_of(*sizes, **settings):
    """Hosts h1, h2 and so on, with these numbers of cores."""
    world = Reserving(**settings)
    for number, cpus in enumerate(sizes, 1):
        world.host(f"h{number}", cpus, 1024 * cpus)
    return world


def _in_ms(fields):
    return {
        f"{key}_ms" if key in _TIMES else key: START_MS + 1000 * value if key in _TIMES else value
        for key, value in fields.items()
    }
