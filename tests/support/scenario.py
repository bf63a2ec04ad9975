"""The real core of a site on virtual time, with obedient hosts and a real store in memory."""

import math
import sqlite3
from pathlib import Path

import msgspec

from broker_daemon.core.events import Request, Turn
from broker_daemon.core.settings import SiteSettings
from broker_daemon.core.site import Site
from broker_daemon.model.ids import Selector, task_id
from broker_daemon.model.jobs import Outcome, Reason
from broker_daemon.model.principals import Caller, Principal
from broker_daemon.protocol.agents import HEARTBEAT_S, Exit, Orders, Report, Running
from broker_daemon.protocol.catalog import OPERATIONS
from broker_daemon.store import schema
from broker_daemon.store.lookups import Lookups
from broker_daemon.store.rows import statements, write

START_MS = 1_800_000_000_000


class FakeHost:
    def __init__(self, name):
        self.name = name
        self.journal = f"{name}-1"
        self.heard = (0, 0)
        self.running = {}  # by attempt
        self.stopped = set()
        self.signals = []
        self.is_reachable = True

    def report(self, **fields):
        running = [
            Running(
                start.attempt,
                start.job_id,
                start.index,
                start.number,
                next(grant.resources for grant in start.grants if grant.host == self.name),
                start.time_limit_s,
            )
            for start in self.running.values()
        ]
        return Report(self.journal, 0, self.heard, running=running, **fields)


class Scenario:
    """`world.ask("jobs/cancel", ids=[1])` takes any operation. A refusal is raised."""

    def __init__(self, **settings):
        self.settings = settings
        self.now_ms, self.listened_ms = START_MS, 0
        self.hosts = {}
        self.ads = {}
        self.database = sqlite3.connect(":memory:", isolation_level=None)
        schema.prepare(self.database, Path("memory"))
        self.lookups = Lookups(self.database)
        self.restart()

    def restart(self):
        self.listened_ms = 0
        self.site = Site(SiteSettings(**self.settings), self.lookups.snapshot(), self.now_ms)
        self.turn(reconnected=True)
        for name, ad in self.ads.items():
            self.ask("ads/update", ad, login=f"host.{name}")

    def host(self, name, cpus=4, memory=4096, **attributes):
        self.hosts[name] = FakeHost(name)
        ad = {"Name": name, "Cpus": cpus, "Memory": memory, "MachineResources": "Cpus Memory"}
        self.ads[name] = {**ad, "Requirements": True, "ClassAdLifetime": 10**8, **attributes}
        self.ask("ads/update", self.ads[name], login=f"host.{name}")
        self.report(name)
        return self

    def ask(self, operation, body=None, *, login="user.ann", request_id=None, **fields):
        operation, payload = OPERATIONS[operation], msgspec.json.encode(fields if body is None else body)
        caller = Caller(Principal.parse(login), is_admin=login == "user.admin")
        request = Request(caller, operation, operation.decode(payload), request_id, hash(payload))
        [answer] = self.turn([request]).answers
        if answer.error:
            raise answer.error
        return msgspec.json.decode(msgspec.json.encode(answer.result), type=operation.answer)

    def submit(self, login="user.ann", **fields):
        return self.ask("jobs/offer", login=login, **{"command": ["work"], **fields}).id

    def report(self, name, **fields):
        self.ask("hosts/report", self.hosts[name].report(**fields), login=f"host.{name}")

    def finish(self, job_id, exit_code=0, reason=Reason.EXIT, **fields):
        """End the job on every host that runs it."""
        assert job_id in self.running()
        for host in self.hosts.values():
            for start in [
                each for each in host.running.values() if task_id(each.job_id, each.index) == job_id
            ]:
                del host.running[start.attempt]
                self.report(host.name, exits=[Exit(start.attempt, Outcome(reason, exit_code), **fields)])

    def advance(self, seconds, step_s=HEARTBEAT_S):
        for step in range(math.ceil(seconds / step_s)):
            step_ms = int(1000 * min(step_s, seconds - step * step_s))
            self.now_ms, self.listened_ms = self.now_ms + step_ms, self.listened_ms + step_ms
            for host in self.hosts.values():
                if host.is_reachable:
                    self.report(host.name)
            self.turn()

    def running(self):
        starts = [start for host in self.hosts.values() for start in host.running.values()]
        return {task_id(start.job_id, start.index) for start in starts}

    def job(self, job_id):
        """As stored."""
        return self.lookups.job(int(job_id))

    def task(self, job_id):
        selector = Selector.parse(job_id)
        return self.lookups.task(selector.job_id, selector.only_index or 0)

    def turn(self, requests=(), reconnected=False):
        history = self.lookups.history_for(requests, self.site.recalls)
        effects = self.site.handle(Turn(self.now_ms, self.listened_ms, requests, history, reconnected))
        write(self.database, statements(effects.changes))
        asked = []
        for receiver, _, message in effects.messages:
            host = self.hosts.get(receiver.name)
            if isinstance(message, Orders) and host and host.is_reachable:
                self._obey(host, message)
                asked += [host.name] * message.report_fully
        for name in asked:
            self.report(name)
        if effects.wake_ms <= self.now_ms:
            self.turn()
        return effects

    def _obey(self, host, orders):
        host.heard = (orders.epoch, orders.sequence)
        if orders.journal == host.journal:
            host.running.update((start.attempt, start) for start in orders.start)
            host.stopped.update(stop.attempt for stop in orders.stop)
            host.signals += orders.signal
            for attempt, limit_s in orders.limits:
                host.running[attempt].time_limit_s = limit_s
