"""The hosts that a site knows, whether they can take work, and the orders on their way to them."""

from bisect import insort
from collections import Counter
from dataclasses import dataclass, field

from broker_daemon.core.events import Outgoing
from broker_daemon.core.matching import AdMatcher
from broker_daemon.core.parcels import parcels
from broker_daemon.core.records import HostRecord
from broker_daemon.core.state import SiteState
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import Task
from broker_daemon.model.needs import Resources
from broker_daemon.model.principals import Kind, Principal
from broker_daemon.model.spelling import did_you_mean, quoted
from broker_daemon.model.units import parse_duration_s
from broker_daemon.planner.jobs import Booking
from broker_daemon.planner.planner import Planner
from broker_daemon.protocol.agents import ORDERS_CHANNEL, Orders, Start


@dataclass(slots=True, eq=False)
class Host:
    record: HostRecord
    number: int  # its bit in sets of hosts
    epoch: int
    sequence: int = 0
    tasks: dict[int, Task] = field(default_factory=dict)  # by attempt, until the host reports it gone
    strays: dict[int, Booking] = field(default_factory=dict)  # attempts that it runs and the ledger lacks
    seen_listened_ms: dict[int, int] = field(default_factory=dict)  # when it first reported each attempt
    has_ad: bool = True
    in_contact: bool = False  # its agent has reported in full, and has not since left or fallen silent
    heard_listened_ms: int = 0
    heard_ms: int | None = None
    clock_ms: int = 0  # its own, at its latest report
    asked_who: int | None = None  # the sequence number of the question to an unknown journal
    unhealthy: str | None = None
    launch_faults: int = 0  # in a row
    counted: Resources = field(default_factory=dict)  # its part of `Roster.capacity_up`

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def is_up(self) -> bool:
        return self.in_contact and self.has_ad and bool(self.record.capacity)

    @property
    def closed_because(self) -> str | None:
        return self.unhealthy if self.record.drained is None else self.record.drained


class Roster:
    def __init__(self, state: SiteState, planner: Planner, matcher: AdMatcher) -> None:
        self._state = state
        self._planner = planner
        self._matcher = matcher
        self.hosts: dict[str, Host] = {}
        self.names: list[str] = []  # sorted
        # Sets of host numbers, as bits. A host that has never had an ad is in none.
        self.sized = self.up = self.open = 0
        self.capacity_up: Counter[str] = Counter()
        self.cancelled_unseen: set[int] = set()  # restored jobs that a host may yet turn out to be running
        self._next_number = 0
        self._orders: dict[Host, Orders] = {}
        self._lease_s = parse_duration_s(state.settings.jobs.lease)

    def add(self, record: HostRecord) -> Host:
        host = self.hosts[record.name] = Host(record, self._next_number, self._state.counters.epoch)
        self._next_number += 1
        insort(self.names, host.name)
        self._matcher.set_host(host.number, host.name)
        self.refresh(host)
        return host

    def known(self, name: str) -> Host:
        return self.hosts.get(name) or self.add(HostRecord(name))

    def find(self, name: str) -> Host:
        if name not in self.hosts:
            hint = did_you_mean(name, self.hosts)
            raise BrokerError(f"There is no host {quoted(name)}.{hint}", Code.NOT_FOUND)
        return self.hosts[name]

    def forget(self, host: Host) -> None:
        del self.hosts[host.name]
        self.names.remove(host.name)
        self._orders.pop(host, None)
        self._count_out(host)
        self._planner.remove_host(host.number)
        self._matcher.remove_host(host.number)
        self._state.changes.hosts[host.name] = None

    def save(self, host: Host) -> None:
        self._state.changes.hosts[host.name] = host.record
        self.refresh(host)

    def save_strays(self, host: Host) -> None:
        """All that the host runs is known now. It is stored, since a restart must not forget a danger."""
        record, jobs = host.record, tuple(sorted({stray.job_id for stray in host.strays.values()}))
        if record.unheard_since_job or record.stray_jobs != jobs:
            record.unheard_since_job, record.stray_jobs = 0, jobs
            self._state.changes.hosts[host.name] = record

    def refresh(self, host: Host) -> None:
        """Tell the planner what the host has, and whether it takes work."""
        self._count_out(host)
        if host.record.capacity:
            is_open = host.is_up and host.closed_because is None
            self._planner.set_host(host.number, host.name, host.record.capacity, is_open)
            self.sized |= 1 << host.number
            self.up |= host.is_up << host.number
            self.open |= is_open << host.number
            host.counted = host.record.capacity if host.is_up else {}
            self.capacity_up.update(host.counted)

    def _count_out(self, host: Host) -> None:
        others = ~(1 << host.number)
        self.sized, self.up, self.open = self.sized & others, self.up & others, self.open & others
        self.capacity_up.subtract(host.counted)
        host.counted = {}

    def on_ad(self, name: str, capacity: Resources | None, now_ms: int) -> None:
        if capacity is None and name not in self.hosts:
            return
        host = self.known(name)
        host.has_ad = capacity is not None
        if capacity is not None and capacity != host.record.capacity:
            host.record.capacity = capacity
            self.save(host)
        else:
            self.refresh(host)

    def set_contact(self, host: Host, in_contact: bool, why: str = "") -> None:
        if host.in_contact != in_contact:
            host.in_contact = in_contact
            self.refresh(host)
            self._state.notices.append(f"Host {host.name} is {'in' if in_contact else 'out of'} contact{why}")

    def silence_ms(self, host: Host) -> int:
        return self._state.listened_ms - host.heard_listened_ms

    def is_out_of_contact(self, name: str) -> bool:
        return name not in self.hosts or not self.hosts[name].in_contact

    def orders(self, host: Host) -> Orders:
        """This turn's message to the host, to be added to."""
        if host not in self._orders:
            self._orders[host] = Orders(0, 0, "")
        return self._orders[host]

    def send_now(self, host: Host, orders: Orders) -> None:
        host.sequence += 1
        orders.epoch, orders.sequence = host.epoch, host.sequence
        self._state.messages.append(Outgoing(Principal(Kind.HOST, host.name), ORDERS_CHANNEL, orders))

    def flush(self) -> None:
        for host, orders in self._orders.items():
            # One that was ordered again early in this turn may have ended later in it.
            orders.start = [start for start in orders.start if start.attempt in host.tasks]
            later: list[list[Start]] = []
            if len(orders.start) > 1:
                orders.start, *later = parcels(orders.start)
            self._send_with_terms(host, orders)
            for starts in later:
                self._send_with_terms(host, Orders(0, 0, "", start=starts))
        self._orders.clear()

    def _send_with_terms(self, host: Host, orders: Orders) -> None:
        orders.journal, orders.lease_from_ms = host.record.journal, host.clock_ms
        orders.lease_s, orders.kill_after_s = self._lease_s, self._state.settings.planner.kill_after_s
        self.send_now(host, orders)

    def discard_orders(self, host: Host) -> None:
        self._orders.pop(host, None)
