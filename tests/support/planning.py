"""The planner with the real matcher, on virtual time. Jobs go by names, and times are in seconds."""

from collections import Counter

import msgspec

from broker_daemon.model.needs import Needs
from broker_daemon.planner.jobs import Waiting
from broker_daemon.planner.planner import DEFAULT_BUDGET, Planner
from broker_daemon.planner.settings import PlannerSettings
from broker_daemon.policies.order import FirstComeFirstServed
from tests.support.ads import Collector

EPOCH_S = 1000
_NEEDS = {"time": "time_limit_s", "memory": "memory_mb", "memory_per_cpu": "memory_per_cpu_mb"}


def needs_of(base=None, **wants):
    wants = {_NEEDS.get(name, name): value for name, value in wants.items()}
    if isinstance(wants.get("resources"), str):
        wants["resources"] = [wants["resources"]]
    if "resources" in wants:
        wants["resources"] = tuple(wants["resources"])
    if "assets" in wants:
        wants["assets"] = tuple(wants["assets"].items())
    return msgspec.structs.replace(base or Needs(), **wants)


class Planning:
    def __init__(self, order=None, budget=DEFAULT_BUDGET, **settings):
        self.settings = msgspec.convert({"kill_after_s": 0, **settings}, PlannerSettings)
        self.collector = Collector()
        self.planner = Planner(self.settings, order or FirstComeFirstServed(), self.collector.matcher)
        self.budget = budget
        self.now_s = 0
        self.capacities = {}
        self.jobs = {}  # by name, as submitted
        self.bookings = []  # of the running tasks
        self.starts = {}  # by name, of the first task
        self._names = {}

    @property
    def now_ms(self):
        return (EPOCH_S + self.now_s) * 1000

    def host(self, name, cpus=4, memory=None, gpus=0, is_open=True, **attributes):
        memory = memory or cpus * 1024
        ad = {"MachineResources": "Cpus Memory GPUs", "Cpus": cpus, "Memory": memory, "GPUs": gpus}
        self.collector.host(name, **ad | attributes)
        self.capacities[name] = self.collector.capacities[name]
        self.set_open(name, is_open)
        return self

    def set_open(self, name, is_open):
        number = self.collector.hosts.index(name)
        self.planner.set_host(number, name, self.capacities[name], is_open)

    def waiting(self, owner="alice", groups=(), priority=0, by_admin=False, count=1, **wants):
        needs = needs_of(**wants)
        return Waiting(len(self._names) + 1, owner, groups, needs, priority, by_admin, self.now_ms, count)

    def enqueue(self, name, **wants):
        job = self.jobs[name] = self.waiting(**wants)
        self._names[job.job_id] = name
        self.planner.check(job.needs, job.owner, job.groups)
        self.planner.enqueue(msgspec.structs.replace(job))

    def submit(self, name, **wants):
        self.enqueue(name, **wants)
        self.plan()

    def update(self, name, **wants):
        job = self.jobs[name]
        job.needs = needs_of(job.needs, **wants)
        self.planner.enqueue(msgspec.structs.replace(job))
        self.plan()

    def cancel(self, name):
        self.planner.dequeue(self.jobs[name].job_id)

    def step(self):
        """One call to the planner."""
        outcome = self.planner.plan(self.now_ms, self.budget)
        for booking in outcome.started:
            self.bookings.append(booking)
            self.starts.setdefault(self._names[booking.job_id], self.now_s)
        return outcome

    def plan(self):
        while (outcome := self.step()).unfinished:
            pass
        return outcome

    def booking(self, name):
        return next(booking for booking in self.bookings if self._names[booking.job_id] == name)

    def release(self, booking):
        self.bookings.remove(booking)
        self.planner.release(booking, self.now_ms)

    def finish(self, *names):
        for name in names:
            self.release(self.booking(name))
        self.plan()

    def end_s(self, booking):
        limit_s = booking.time_limit_s or 10**9
        return booking.start_ms // 1000 - EPOCH_S + limit_s + self.settings.kill_after_s

    def run_until(self, time_s):
        """Every job runs to its limit."""
        while (next_s := min(map(self.end_s, self.bookings), default=time_s + 1)) <= time_s:
            self.now_s = next_s
            for booking in [booking for booking in self.bookings if self.end_s(booking) == next_s]:
                self.release(booking)
            self.plan()
        self.now_s = time_s

    def running(self):
        return {self._names[booking.job_id] for booking in self.bookings}

    def cores(self, name):
        """By host, or None if the job does not run."""
        if name not in self.running():
            return None
        return {grant.host: grant.resources["cpus"] for grant in self.booking(name).grants}

    def used(self):
        """By host and resource, added up from the bookings."""
        used = {name: Counter() for name in self.capacities}
        for booking in self.bookings:
            for grant in booking.grants:
                used[grant.host].update(grant.resources)
        return used

    def planned(self):
        starts = self.planner.planned_starts(self.now_ms)
        return {self.name_of(plan): plan.start_ms / 1000 - EPOCH_S for plan in reversed(starts)}

    def name_of(self, job):
        return self._names[job.job_id]

    def why(self, name, is_own=True):
        return self.planner.explain(msgspec.structs.replace(self.jobs[name]), self.now_ms, is_own)

    def dry_run(self, **wants):
        return self.planner.explain(self.waiting(**wants), self.now_ms)

    def never_fits(self, **wants):
        return self.planner.never_fits(needs_of(**wants), "alice", self.now_ms)


def two_switches(**settings):
    """Four hosts of four cores."""
    site = Planning(**settings)
    for name, switch in [("h1", "s1"), ("h2", "s1"), ("h3", "s2"), ("h4", "s2")]:
        site.host(name, switch=switch)
    return site
