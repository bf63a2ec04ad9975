"""Which of the hosts with room to use: the choice that leaves the most for other jobs."""

from itertools import islice

from broker_daemon.model.bitsets import lowest, members, without
from broker_daemon.model.needs import CPUS, GPUS, MEMORY, Resources
from broker_daemon.planner.capacity.cluster import Cluster
from broker_daemon.planner.matcher import Ranking

_KEPT_FOR_EACH_GPU = {CPUS: 1, MEMORY: 2048}  # with less than this left beside it, a free GPU is stranded


def pick_host(cluster: Cluster, hosts: int, consumed: Resources) -> int:
    last = hosts.bit_length() - 1
    if hosts == cluster.hosts.by_number[last].bit:
        return last
    cluster.work_left -= 15
    return lowest(_tightest(cluster, hosts, consumed))


def pick_hosts(cluster: Cluster, hosts: int, consumed: Resources, best: Ranking, count: int) -> list[int]:
    """So many of the hosts: the best rank first, and within a rank the tightest fit."""
    picked: list[int] = []
    while hosts and len(picked) < count:
        chosen = best(hosts)
        if chosen.bit_count() > count - len(picked):
            chosen = _tightest(cluster, chosen, consumed)
        cluster.work_left -= 15
        picked += islice(members(chosen), count - len(picked))
        hosts ^= chosen
    return picked


def _tightest(cluster: Cluster, hosts: int, consumed: Resources) -> int:
    if GPUS in consumed:
        hosts = cluster.hosts.free(GPUS).least(hosts)
    elif GPUS in cluster.hosts.totals and (with_gpus := hosts & cluster.hosts.free(GPUS).at_least(1)):
        hosts = without(hosts, with_gpus) or _sparing_gpus(cluster, hosts, consumed) or hosts
    if busy := hosts & cluster.hosts.busy:
        return cluster.hosts.free(CPUS).least(busy)
    hosts = cluster.hosts.free(CPUS).least(hosts)
    if neighbours := hosts & cluster.neighbours_of_busy():
        return neighbours
    cluster.open_up_group(lowest(hosts))
    return hosts & cluster.neighbours_of_busy() or hosts


def _sparing_gpus(cluster: Cluster, hosts: int, consumed: Resources) -> int:
    """Those of the hosts on which every free GPU would still be of use."""
    free_gpus, sparing = cluster.hosts.free(GPUS), 0
    while hosts:
        alike = free_gpus.least(hosts)
        hosts ^= alike
        gpus = free_gpus.most(alike)
        for resource, kept in _KEPT_FOR_EACH_GPU.items():
            if resource in consumed:
                alike &= cluster.hosts.free(resource).at_least(consumed[resource] + gpus * kept)
        sparing |= alike
    return sparing
