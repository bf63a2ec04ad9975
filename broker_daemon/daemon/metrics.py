"""The daemon's Prometheus metrics. Every label takes its values from a small set that jobs cannot add to."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from broker_daemon import __version__
from broker_daemon.core.census import Census
from broker_daemon.daemon.clock import now_ms
from broker_daemon.daemon.overview import Activity
from broker_daemon.model.errors import Code
from broker_daemon.model.jobs import ENDED, Reason, State
from broker_daemon.model.needs import CPUS, GPUS, MEMORY
from broker_daemon.model.reservations import ReservationState
from broker_daemon.protocol.peers import PeerState
from broker_daemon.protocol.site import HostState

if TYPE_CHECKING:
    from broker_daemon.daemon.service import Daemon

_WAIT_BUCKETS = (0.1, 1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400)
_LOOP_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_RESOURCES = {CPUS: ("cores", 1), GPUS: ("gpus", 1), MEMORY: ("memory_bytes", 2**20)}


class Metrics(Collector):
    """Counts turns as they happen, and reads all else when it is scraped."""

    def __init__(self, daemon: "Daemon") -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._daemon = daemon
        self._census: Census | None = None
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._waits = self._histogram("wait", "From a task's submission to its first start.", _WAIT_BUCKETS)
        self._turns = self._histogram("turn", "A turn of the core: its requests and its planning pass.")
        self._planning = self._histogram("planning", "A turn's planning pass, with the starts that it makes.")
        self._commits = self._histogram("commit", "Writing a turn's changes to disk.")
        self.loop_lag = self._histogram("loop_lag", "How late the event loop runs a timer.")
        self._requests = Counter("broker_requests", "Requests taken in.", registry=self._registry)
        self._ends = Counter(
            "broker_tasks_ended",
            "Tasks that ended after starting.",
            ["state", "reason"],
            registry=self._registry,
        )
        # A series that first appears at 1 has no increase, so an alert would miss its first failure.
        self._ends.labels(State.SUCCEEDED, Reason.EXIT)
        for reason in Reason:
            self._ends.labels(State.FAILED, reason)

    def note_turn(
        self, activity: Activity, requests: int, answering_s: float, planning_s: float, commit_s: float | None
    ) -> None:
        self._requests.inc(requests)
        self._turns.observe(answering_s + planning_s)
        self._planning.observe(planning_s)
        if commit_s is not None:
            self._commits.observe(commit_s)
        for wait_s in activity.waits_s:
            self._waits.observe(wait_s)
        for (state, reason), tasks in activity.ends.items():
            self._ends.labels(state, reason or "none").inc(tasks)

    async def text(self) -> bytes:
        self._census = await self._daemon.watch.census()
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._of_daemon()
        if self._census:
            yield from self._of_census(self._census)
            yield from self._of_peers(self._census)

    def _of_daemon(self) -> Iterator[Metric]:
        daemon, site = self._daemon, self._daemon.site
        about = GaugeMetricFamily("broker_info", "The daemon's site and version.", labels=["site", "version"])
        about.add_metric([site.state.settings.name, __version__], 1)
        yield about
        yield GaugeMetricFamily("broker_bus_up", "1 while on the MQTT server.", daemon.connected.is_set())
        yield GaugeMetricFamily("broker_ads", "Ads in the collector.", site.ads.count)
        yield CounterMetricFamily(
            "broker_ad_updates_lost", "Ad updates that never came, by sequence number.", site.ads.lost_updates
        )
        refusals = CounterMetricFamily("broker_refusals", "Requests answered with an error.", labels=["code"])
        for code in Code:
            refusals.add_metric([code], daemon.outbox.refusals[code])
        yield refusals

    def _of_census(self, census: Census) -> Iterator[Metric]:
        tasks = GaugeMetricFamily(
            "broker_jobs", "Unfinished jobs; an array counts as its tasks.", labels=["state"]
        )
        for state in State:
            if state not in ENDED:
                tasks.add_metric([state], census.tasks[state])
        yield tasks
        hosts = GaugeMetricFamily("broker_hosts", "Hosts.", labels=["state"])
        for host_state in HostState:
            hosts.add_metric([host_state], census.host_states[host_state])
        yield hosts
        booked = GaugeMetricFamily("broker_reservations", "Unfinished reservations.", labels=["state"])
        for standing in (ReservationState.PENDING, ReservationState.ACTIVE, ReservationState.DEGRADED):
            booked.add_metric([standing], census.reservations[standing])
        yield booked
        for resource, (unit, scale) in _RESOURCES.items():
            total, used = (scale * amounts.get(resource, 0) for amounts in (census.total, census.used))
            yield GaugeMetricFamily(f"broker_capacity_{unit}", "On the hosts that are up.", total)
            yield GaugeMetricFamily(
                f"broker_allocated_{unit}", "Held by jobs on the hosts that are up.", used
            )
        yield GaugeMetricFamily(
            "broker_jobs_out_of_contact", "Running on hosts that cannot be heard.", len(census.unheard)
        )
        yield GaugeMetricFamily("broker_free_cores", "Unheld, on the hosts that take jobs.", census.free_cpus)
        waited_ms = now_ms() - census.longest_wait.submitted_ms if census.longest_wait else 0
        yield GaugeMetricFamily(
            "broker_longest_wait_seconds", "Of the jobs that wait only for room.", waited_ms / 1000
        )

    def _of_peers(self, census: Census) -> Iterator[Metric]:
        delegation = census.delegation
        yield CounterMetricFamily("broker_local_jobs", "Jobs submitted at this site.", delegation.local)
        states = GaugeMetricFamily("broker_peer_state", "1 for a peer's state.", labels=["peer", "state"])
        labels = ["peer", "direction"]
        now = GaugeMetricFamily(
            "broker_peer_jobs", "Ours at the peer (out), and its here (in).", labels=labels
        )
        ever = CounterMetricFamily("broker_delegations", "Jobs that changed site.", labels=labels)
        held = CounterMetricFamily("broker_delegated_core_seconds", "What those jobs held.", labels=labels)
        for peer in delegation.peers:
            for state in PeerState:
                states.add_metric([peer.name, state], peer.state is state)
            for family, outward, inward in (
                (now, peer.delegated_now, peer.foreign_now),
                (ever, peer.delegated, peer.foreign),
                (held, peer.borrowed_core_s, peer.lent_core_s),
            ):
                family.add_metric([peer.name, "out"], outward)
                family.add_metric([peer.name, "in"], inward)
        yield from (states, now, ever, held)

    def _histogram(self, name: str, summary: str, buckets: tuple[float, ...] = _LOOP_BUCKETS) -> Histogram:
        return Histogram(f"broker_{name}_seconds", summary, buckets=buckets, registry=self._registry)
