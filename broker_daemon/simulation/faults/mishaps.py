"""Faults of machines and wires. Each heals by itself."""

from functools import partial

from broker_daemon.protocol.site import DRAIN, Drain
from broker_daemon.simulation.faults.activities import STORM_MS, Activity
from broker_daemon.simulation.faults.daemons import LONGEST_OUTAGE_MS, Crash
from broker_daemon.simulation.faults.hosts import SimulatedHost
from broker_daemon.simulation.faults.network import DAEMON, Link
from broker_daemon.simulation.faults.sites import LEASE_S
from broker_daemon.simulation.faults.world import SECOND

_LONGEST_ABSENCE_MS = 3 * LEASE_S * SECOND
_CLOCK_JUMPS_MS = (2 * SECOND, 100 * SECOND, 86_400 * SECOND)


class DaemonFaults(Activity):
    def begin(self) -> None:
        self.sometimes(4, self._crash)
        self.sometimes(1, self._lose_bus)
        self.sometimes(2, self._move_clock)

    def _crash(self) -> None:
        self.site.daemon.next_crash = self.random.choice(list(Crash))

    def _lose_bus(self) -> None:
        self.world.tell("FAULT: the daemon loses the MQTT server")
        self.site.daemon.disconnect()
        self.world.after(self.world.up_to(2 * LONGEST_OUTAGE_MS), self.site.daemon.connect)

    def _move_clock(self) -> None:
        jump_ms = self.random.choice(_CLOCK_JUMPS_MS) * self.random.choice([1, -1])
        self.world.tell("FAULT: the daemon's clock jumps by", jump_ms, "ms")
        self.site.daemon.clock_jumps_ms.append(jump_ms)


class HostFaults(Activity):
    def begin(self) -> None:
        faults = (
            self._partition,
            self._reboot,
            self._kill_keeper,
            self._stop_agent,
            self._sicken,
            self._break,
        )
        for fault in self.random.choices(faults, [6, 3, 2, 2, 1, 1], k=self.random.randint(0, 5)):
            self.scatter(1, partial(fault, self.random.choice(self.site.hosts)))

    def tidy(self) -> None:
        if not self.site.admin.unanswered:
            for host in self.site.hosts:
                self._mend(host)

    def _partition(self, host: SimulatedHost) -> None:
        up, down = (host.login, DAEMON), (DAEMON, host.login)
        links: list[Link] = self.random.choice([[up], [down], [up, down]])
        self.world.tell("FAULT: cut", links)
        cuts = self.site.network.cuts
        cuts.update(links)
        self.world.after(self.random.randrange(_LONGEST_ABSENCE_MS), partial(cuts.subtract, links))

    def _reboot(self, host: SimulatedHost) -> None:
        self.world.tell("FAULT:", host.name, "loses power")
        host.cut_power()
        self._start_later(host)

    def _kill_keeper(self, host: SimulatedHost) -> None:
        self.world.tell("FAULT: the keeper of", host.name, "dies")
        host.kill_keeper()
        self._start_later(host)

    def _stop_agent(self, host: SimulatedHost) -> None:
        self.world.tell("FAULT: the agent of", host.name, "stops")
        host.stop_agent(takes_leave=self.world.chance(0.5))
        self._start_later(host)

    def _start_later(self, host: SimulatedHost) -> None:
        self.world.after(1 + self.world.up_to(_LONGEST_ABSENCE_MS), host.start)

    def _sicken(self, host: SimulatedHost) -> None:
        self.world.tell("FAULT:", host.name, "can launch nothing")
        host.is_sick = True
        self.world.after(self.world.up_to(30 * SECOND), partial(setattr, host, "is_sick", False))

    def _break(self, host: SimulatedHost) -> None:
        """It stays down until after the storm, so an admin who declares it lost is right."""
        self.world.tell("FAULT:", host.name, "breaks down")
        host.is_broken = True
        host.cut_power()
        self.world.after(self.random.randrange(_LONGEST_ABSENCE_MS), partial(self._declare_lost, host))

    def _declare_lost(self, host: SimulatedHost) -> None:
        if host.is_broken:
            self.site.admin.call(DRAIN, Drain((host.name,), lost=True))

    def _mend(self, host: SimulatedHost) -> None:
        if host.is_broken:
            self.site.network.purge(self.site.admin.login)  # a late copy of a refused verdict would be wrong
            host.is_broken = False
            host.start()


class Restores(Activity):
    """The daemon's disk is replaced by an earlier backup."""

    def begin(self) -> None:
        if self.world.chance(0.25):
            self.world.after(self.random.randrange(STORM_MS // 2), self._back_up)

    def _back_up(self) -> None:
        disk = self.site.disk
        if len(disk.lookups.snapshot().hosts) < len(self.site.hosts):
            return  # nothing can tell what a host that the backup never knew is running
        self.world.tell("a backup is taken")
        restore = partial(self._restore, disk.back_up(), self.site.daemon.wall_clock_ms)
        self.world.after(self.random.randrange(1, STORM_MS // 2), restore)

    def _restore(self, backup: bytes, taken_ms: int) -> None:
        site = self.site
        site.daemon.crash("and the backup is restored")
        for client in site.clients:
            client.give_up()  # a command gives up within seconds, and a restore takes longer
        # Without the old disk, only the clock can tell which ids may have been issued.
        old_is_readable = bool(site.daemon.clock_jumps_ms) or self.world.chance(0.5)
        site.disk.restore(backup, taken_ms, site.daemon.wall_clock_ms, old_is_readable=old_is_readable)
        for invariant in site.invariants:
            invariant.restored()
