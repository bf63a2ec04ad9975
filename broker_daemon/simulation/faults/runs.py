"""One run: a storm of work and faults, then calm, in which everything must come to an end."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from broker_daemon.simulation.faults import invariants, mishaps, outcomes, reservations, workloads
from broker_daemon.simulation.faults.activities import STORM_MS, Activity
from broker_daemon.simulation.faults.delegation.activities import (
    DrainsOfAnyHosts,
    FaultsOfAnyHosts,
    LinkFaults,
    TravellingJobs,
)
from broker_daemon.simulation.faults.delegation.invariants import CountersAreTrue, TasksHaveOneOwner
from broker_daemon.simulation.faults.delegation.sites import DISPATCHER, LinkedSite
from broker_daemon.simulation.faults.invariants import Invariant
from broker_daemon.simulation.faults.sites import SimulatedSite
from broker_daemon.simulation.faults.world import SECOND, Violation, World

PATIENCE_MS = 1800 * SECOND
_TIDY_EVERY_MS = 30 * SECOND
_LOOK_EVERY_MS = 3 * SECOND


@dataclass(frozen=True)
class Plot:
    """Each site gets its own of every activity and invariant. They reach the others through `world.sites`."""

    sites: Sequence[str] = ("lab",)
    make_site: Callable[[World, str], SimulatedSite] = SimulatedSite
    activities: Sequence[Callable[[SimulatedSite], Activity]] = (
        workloads.Jobs,
        mishaps.DaemonFaults,
        mishaps.HostFaults,
        workloads.Drains,
        mishaps.Restores,
    )
    invariants: Sequence[Callable[[SimulatedSite], Invariant]] = (
        invariants.NoJobIsLost,
        invariants.RequestsApplyOnce,
        invariants.NothingRunsTwice,
        invariants.HostsHaveRoom,
        invariants.CountsAreKept,
        outcomes.StartsAreDue,
        outcomes.EndsAreTrue,
    )


PEERS = Plot(
    ("east", "west"),
    LinkedSite,
    (TravellingJobs, mishaps.DaemonFaults, FaultsOfAnyHosts, DrainsOfAnyHosts, LinkFaults, mishaps.Restores),
    (
        invariants.NoJobIsLost,
        invariants.NothingRunsTwice,
        invariants.HostsHaveRoom,
        invariants.CountsAreKept,
        TasksHaveOneOwner,
        CountersAreTrue,
    ),
)
RESERVATIONS = Plot(
    activities=(
        reservations.JobsAndReservations,
        *(each for each in Plot.activities if each is not workloads.Jobs),
    ),
    invariants=(
        *(each for each in Plot.invariants if each is not outcomes.EndsAreTrue),
        reservations.EndsAreTrueWithReservations,
        reservations.PromisesAreKept,
    ),
)
PLOTS = {
    "site": Plot(),
    "reservations": RESERVATIONS,
    "peers": PEERS,
    "dispatcher": replace(PEERS, sites=(*PEERS.sites, DISPATCHER)),
}


class Result(NamedTuple):
    world: World
    failure: str | None


def run_seed(seed: int, plot: Plot = PLOTS["site"]) -> Result:
    world = World(seed)
    try:
        _play(world, plot)
    except Violation as violation:
        return Result(world, str(violation))
    except Exception as error:
        world.tell(traceback.format_exc())
        return Result(world, f"crashed with {error!r}")
    finally:
        for site in world.sites:
            site.disk.close()
    return Result(world, None)


def failure_of(plot: str, seed: int) -> str | None:
    return run_seed(seed, PLOTS[plot]).failure


def _play(world: World, plot: Plot) -> None:
    world.sites += [plot.make_site(world, name) for name in plot.sites]
    for site in world.sites:
        site.invariants += [invariant(site) for invariant in plot.invariants]
        site.start()
    activities = [activity(site) for site in world.sites for activity in plot.activities]
    for activity in activities:
        activity.begin()
    world.run_until(STORM_MS)
    world.is_calm = True
    world.tell("the storm is over")
    _tidy(world, activities)
    while business := next(filter(None, (site.unfinished_business() for site in world.sites)), None):
        if world.now_ms > PATIENCE_MS:
            raise Violation(business)
        world.run_until(world.now_ms + _LOOK_EVERY_MS)
    for site in world.sites:
        for invariant in site.invariants:
            invariant.finished()


def _tidy(world: World, activities: Sequence[Activity]) -> None:
    for activity in activities:
        activity.tidy()
    world.after(_TIDY_EVERY_MS, partial(_tidy, world, activities))
