"""Requests about hosts and about the site as a whole."""

from bisect import bisect_right
from collections import Counter
from itertools import islice

from broker_daemon import __version__
from broker_daemon.core.ads import AdService
from broker_daemon.core.attempts import Attempts
from broker_daemon.core.events import Handlers
from broker_daemon.core.roster import Host, Roster
from broker_daemon.core.state import SiteState
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.needs import CPUS
from broker_daemon.model.principals import Caller
from broker_daemon.planner.planner import Planner
from broker_daemon.protocol.envelope import Empty
from broker_daemon.protocol.site import (
    DRAIN,
    FORGET_HOSTS,
    LIST_HOSTS,
    RESUME,
    STATUS,
    Drain,
    HostPage,
    Hosts,
    HostState,
    HostStatus,
    ListHosts,
    QueueScope,
    SiteStatus,
)


class HostRequests:
    def __init__(
        self,
        state: SiteState,
        planner: Planner,
        ads: AdService,
        roster: Roster,
        attempts: Attempts,
    ) -> None:
        self._state = state
        self._planner = planner
        self._ads = ads
        self._roster = roster
        self._attempts = attempts

    def handlers(self) -> Handlers:
        return {
            STATUS: self.status,
            LIST_HOSTS: self._list,
            DRAIN: self._drain,
            RESUME: self._resume,
            FORGET_HOSTS: self._forget,
        }

    def status(self, caller: Caller, _: Empty, now_ms: int) -> SiteStatus:
        pools = self._state.settings.planner
        return SiteStatus(
            site=self._state.settings.name,
            version=__version__,
            you=str(caller.principal),
            is_admin=caller.is_admin,
            now_ms=now_ms,
            started_ms=self._state.started_ms,
            hosts=self.count_by_state(),
            total=self.capacity(),
            used=self.used(),
            tasks=dict(sum(self._state.ledger.tasks_by_owner().values(), Counter())),
            ads=self._ads.count,
            queues=tuple(pools.queues),
            queue_scopes={
                name: QueueScope(queue.hosts, queue.where, queue.max_time)
                for name, queue in pools.queues.items()
            },
            default_queue=pools.default_queue,
            parallel_environments=tuple(pools.parallel_environments),
        )

    def count_by_state(self) -> dict[HostState, int]:
        """As `state_of` judges each host, without visiting any."""
        roster, busy = self._roster, self._planner.busy_hosts()
        closed, has_room = roster.up & ~roster.open, self._planner.hosts_with_free_cores()
        by_state = {
            HostState.IDLE: roster.open & ~busy,
            HostState.BUSY: roster.open & busy & has_room,
            HostState.FULL: roster.open & busy & ~has_room,
            HostState.DRAINING: closed & busy,
            HostState.DRAINED: closed & ~busy,
            HostState.DOWN: roster.sized & ~roster.up,
        }
        return {state: hosts.bit_count() for state, hosts in by_state.items() if hosts}

    def capacity(self) -> dict[str, int]:
        """Of the hosts that are up."""
        return dict(+self._roster.capacity_up)

    def used(self) -> dict[str, int]:
        """On the hosts that are up."""
        return dict(self._planner.used_on(self._roster.up))

    def _list(self, caller: Caller, request: ListHosts, now_ms: int) -> HostPage:
        passing = self._ads.matcher.passing(request.where, now_ms, watch=False) if request.where else -1
        names, passing = self._roster.names, passing & self._roster.sized
        later = (self._roster.hosts[name] for name in names[bisect_right(names, request.page or "") :])
        listed = (host for host in later if passing >> host.number & 1)
        page = [self.describe(host, request.attributes) for host in islice(listed, request.limit)]
        return HostPage(page, page[-1].name if next(listed, None) else None)

    def describe(self, host: Host, attributes: tuple[str, ...]) -> HostStatus:
        ad = self._ads.host_attributes(host.name, ("LoadAvg", "LimitsEnforcedBy"))
        load, limits = ad.get("LoadAvg"), ad.get("LimitsEnforcedBy")
        down = (
            None if host.is_up else "its ad has expired" if host.in_contact else "its agent is out of contact"
        )
        return HostStatus(
            name=host.name,
            state=self.state_of(host),
            reason=host.closed_because or down,
            total=dict(host.record.capacity),
            used=dict(self._planner.used(host.number)),
            jobs=len(host.tasks) + len(host.strays),
            load=load if isinstance(load, int | float) and not isinstance(load, bool) else None,
            limits=limits if isinstance(limits, str) else None,
            heard_ms=host.heard_ms,
            attributes=self._ads.host_attributes(host.name, attributes) if attributes else {},
        )

    def state_of(self, host: Host) -> HostState:
        is_busy = bool(host.tasks or host.strays)
        if not host.is_up:
            return HostState.DOWN
        if host.closed_because is not None:
            return HostState.DRAINING if is_busy else HostState.DRAINED
        if not is_busy:
            return HostState.IDLE
        has_room = self._planner.used(host.number).get(CPUS, 0) < host.record.capacity.get(CPUS, 0)
        return HostState.BUSY if has_room else HostState.FULL

    def _drain(self, caller: Caller, request: Drain, now_ms: int) -> Empty:
        hosts, admin = [self._roster.find(name) for name in request.hosts], caller.principal.name
        for host in hosts:
            if request.lost and host.in_contact:
                raise BrokerError(
                    f"Host {host.name} is in contact, so it is not lost. Drain it and cancel its jobs.",
                    Code.CONFLICT,
                )
        for host in hosts:
            host.record.drained = (
                request.reason or f"{'declared lost' if request.lost else 'drained'} by {admin}"
            )
            self._roster.save(host)
            for task in list(host.tasks.values()) if request.lost else ():
                has_retries = self._state.ledger.jobs[task.job_id].spec.retries > 0
                self._attempts.lose(
                    host, task, f"{admin} declared host {host.name} lost.", excused=has_retries
                )
        return Empty()

    def _resume(self, caller: Caller, request: Hosts, now_ms: int) -> Empty:
        for host in [self._roster.find(name) for name in request.hosts]:
            host.record.drained, host.launch_faults = None, 0
            self._roster.save(host)
        return Empty()

    def _forget(self, caller: Caller, request: Hosts, now_ms: int) -> Empty:
        hosts = dict.fromkeys(self._roster.find(name) for name in request.hosts)
        for host in hosts:
            if host.in_contact or host.tasks:
                remedy = "Stop its agent" if host.in_contact else "Run `broker drain --lost` on it"
                raise BrokerError(f"Host {host.name} is still in use. {remedy} first.", Code.CONFLICT)
        for host in hosts:
            for booking in host.strays.values():
                self._planner.release(booking, now_ms)
            self._roster.forget(host)
            self._ads.forget_host(host.name, now_ms)
        return Empty()
