"""One simulated site: its daemon, disk, network, hosts and users."""

from typing import TYPE_CHECKING

from broker_daemon.core.settings import JobSettings, SiteSettings
from broker_daemon.planner.settings import PlannerSettings
from broker_daemon.simulation.faults.clients import SimulatedClient
from broker_daemon.simulation.faults.daemons import ADMIN, SimulatedDaemon
from broker_daemon.simulation.faults.disk import Disk
from broker_daemon.simulation.faults.hosts import SimulatedHost
from broker_daemon.simulation.faults.network import Network
from broker_daemon.simulation.faults.world import SECOND, World

if TYPE_CHECKING:
    from broker_daemon.simulation.faults.invariants import Invariant

USERS = ("alice", "bob")
LEASE_S = 30  # short, so that outages often pass it


class SimulatedSite:
    def __init__(self, world: World, name: str) -> None:
        self.world, self.name = world, name
        self.invariants: list[Invariant] = []
        self.network = Network(world)
        self.disk = Disk()
        self.daemon = SimulatedDaemon(self, self._settings)
        self.hosts = [
            SimulatedHost(self, f"n{number}", cpus=world.random.choice([2, 4]), gpus=number % 2)
            for number in range(1, world.random.choice([2, 2, 3]) + 1)
        ]
        self.users = {name: SimulatedClient(self, f"user.{name}") for name in USERS}
        self.admin = SimulatedClient(self, str(ADMIN))
        self.clients = [*self.users.values(), self.admin]

    def start(self) -> None:
        self.daemon.start()
        for host in self.hosts:
            host.start()

    def unfinished_business(self) -> str | None:
        core = self.daemon.core
        if core is None:
            return "the daemon is down"
        if core.state.ledger.jobs:
            return f"these jobs never end: {list(core.state.ledger.jobs)}"
        if any(client.unanswered for client in self.clients):
            return "a request is never answered"
        for host in self.hosts:
            if host.machine is None or host.processes or host.machine.snapshot().ended:
                return f"{host.name} never gets rid of its attempts"
        for known in core.roster.hosts.values():
            if not known.is_up or any(core.planner.used(known.number).values()):
                return f"{known.name} is never up and free again"
        return None

    def _settings(self) -> SiteSettings:
        return SiteSettings(
            self.name,
            JobSettings(default_time="2m", lease=f"{LEASE_S}s", retry_delay="2s"),
            PlannerSettings(kill_after_s=3),
            silence_s=LEASE_S / 2,
            housekeeping_ms=4 * SECOND,
            advertises_itself=False,
        )
