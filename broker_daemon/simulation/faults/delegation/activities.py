"""Work that may leave its site, and faults aimed at the steps of its way."""

from functools import partial

from broker_daemon.protocol import jobs
from broker_daemon.protocol.jobs import Steer
from broker_daemon.protocol.peers import RECLAIM, Reclaim
from broker_daemon.simulation.faults.activities import STORM_MS, Activity
from broker_daemon.simulation.faults.daemons import LONGEST_OUTAGE_MS, Crash
from broker_daemon.simulation.faults.delegation.sites import GUEST, LinkedSite, Step
from broker_daemon.simulation.faults.mishaps import HostFaults
from broker_daemon.simulation.faults.network import DAEMON
from broker_daemon.simulation.faults.sites import LEASE_S, SimulatedSite
from broker_daemon.simulation.faults.workloads import Drains, Jobs
from broker_daemon.simulation.faults.world import SECOND


class TravellingJobs(Jobs):
    def __init__(self, site: SimulatedSite) -> None:
        super().__init__(site)
        self._shapes = [*({**shape, "sites": ("any",)} for shape in 3 * self._shapes), self._shapes[0]]


class FaultsOfAnyHosts(HostFaults):
    def begin(self) -> None:
        if self.site.hosts and self.world.chance(0.5):
            super().begin()


class DrainsOfAnyHosts(Drains):
    def begin(self) -> None:
        if self.site.hosts:
            super().begin()

    def tidy(self) -> None:
        if self.site.hosts:
            super().tidy()


class LinkFaults(Activity):
    def __init__(self, site: SimulatedSite) -> None:
        assert isinstance(site, LinkedSite)
        super().__init__(site)
        self._linked = site

    def begin(self) -> None:
        for step in self.random.sample(list(Step), self.random.randint(0, 3)):
            self.world.after(self.world.up_to(STORM_MS // 2), partial(self._lie_in_wait, step))
        if self.world.chance(0.2):
            self.scatter(1, self._lose_peer)

    def tidy(self) -> None:
        self._linked.daemon.ambushes.clear()
        self.site.admin.call(jobs.RELEASE, Steer(owner=GUEST))  # foreign jobs that a restore has held

    def _lie_in_wait(self, step: Step) -> None:
        self._linked.daemon.ambushes[step] = self.random.choice([self._crash, self._crash, self._partition])

    def _crash(self, _: LinkedSite) -> None:
        self.site.daemon.next_crash = self.random.choice(list(Crash))

    def _partition(self, peer: LinkedSite) -> None:
        self._cut(peer, self.world.up_to(LONGEST_OUTAGE_MS), both_ways=self.world.chance(0.5))

    def _lose_peer(self) -> None:
        """For so long that an admin gives it up. It returns all the same."""
        peer = self.random.choice(self._linked.peers)
        self._cut(peer, 2 * LEASE_S * SECOND, both_ways=True)
        self.world.after(LEASE_S * SECOND, partial(self.site.admin.call, RECLAIM, Reclaim(peer.name)))

    def _cut(self, peer: LinkedSite, length_ms: int, *, both_ways: bool) -> None:
        site = self._linked
        self.world.tell("FAULT: cut", site.name, "from", peer.name, "and back" if both_ways else "")
        for sender, receiver in ((site, peer), (peer, site)) if both_ways else ((site, peer),):
            for network, link in (
                (receiver.network, (sender.login, DAEMON)),
                (sender.network, (DAEMON, receiver.login)),
            ):
                network.cuts.update([link])
                self.world.after(length_ms, partial(network.cuts.subtract, [link]))
