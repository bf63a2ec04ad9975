"""Random small clusters, checked against planners that try everything."""

import itertools
import random
from collections import Counter

import pytest

from broker_daemon.model.bitsets import Column, members, set_of
from broker_daemon.model.errors import BrokerError
from broker_daemon.planner.planner import DEFAULT_BUDGET
from broker_daemon.policies.order import ORDERS
from tests.support.planning import EPOCH_S, Planning


def random_site(rng, **settings):
    site = Planning(**settings)
    site.attributes = {}
    for number in range(rng.randint(2, 4)):
        name = f"h{number}"
        site.attributes[name] = {
            "host": name,
            "switch": f"s{rng.randrange(2)}",
            "rack": f"r{rng.randrange(2)}",
        }
        site.host(name, cpus=rng.randint(1, 3), memory=4096, **site.attributes[name])
    return site


def random_group(rng):
    """A switch to keep to, or none, and the levels."""
    names = [name for name in ("rack", "switch", "host", "core") if rng.random() < 0.45] or ["core"]
    counts = [1, 1, 1, 2, 2]
    levels = [(name, rng.choice([*counts, 3] if name == "core" else [*counts, "ALL"])) for name in names]
    return rng.choice([None, None, "s0", "s1"]), levels


def as_text(groups):
    return "+".join(
        (f"{{switch='{switch}'}}" if switch else "") + "".join(f"/{name}={count}" for name, count in levels)
        for switch, levels in groups
    )


def every_way(site, hosts, levels):
    """Each set of cores by host that makes up the levels, on idle hosts."""
    sizes = [site.capacities[host]["cpus"] for host in hosts]
    if not levels:
        return [Counter(dict(zip(hosts, sizes, strict=True)))]
    (name, count), below = levels[0], levels[1:]
    if name == "core":
        splits = itertools.product(*(range(size + 1) for size in sizes))
        return [+Counter(dict(zip(hosts, split, strict=True))) for split in splits if sum(split) == count]
    values = {site.attributes[host][name] for host in hosts}
    children = [[host for host in hosts if site.attributes[host][name] == value] for value in values]
    return [
        sum(parts, Counter())
        for chosen in itertools.combinations(children, len(children) if count == "ALL" else count)
        for parts in itertools.product(*(every_way(site, child, below) for child in chosen))
        if chosen
    ]


def every_placement(site, groups):
    ways = [
        every_way(site, [h for h, its in site.attributes.items() if switch in (None, its["switch"])], levels)
        for switch, levels in groups
    ]
    return [sum(parts, Counter()) for parts in itertools.product(*ways)]


def random_job(rng, site):
    """What it asks for, and every placement that would do."""
    wants = {"time": rng.randint(1, 9), "memory": rng.choice([1024, 1024, 2048, 3072])}
    if rng.random() < 0.3:
        wants["assets"] = {"licence": rng.randint(1, 2)}
    if rng.random() < 0.4:
        cpus = rng.randint(1, 3)
        return wants | {"cpus": cpus}, [Counter({host: cpus}) for host in site.capacities]
    groups = [random_group(rng) for _ in range(rng.choice([1, 1, 2]))]
    return wants | {"resources": as_text(groups)}, every_placement(site, groups)


class Calendar:
    """Use of everything, second by second."""

    def __init__(self, site):
        self._capacity = {(host, name): n for host, its in site.capacities.items() for name, n in its.items()}
        self._capacity["licence"] = site.settings.counters["licence"]
        self._used = Counter()

    def book(self, needs, cores, start_s):
        assert self.fits(needs, cores, start_s)
        self._used.update(self._demand(needs, cores, start_s))

    def fits(self, needs, cores, start_s):
        demand = self._demand(needs, cores, start_s)
        return all(self._used[key] + amount <= self._capacity[key[0]] for key, amount in demand.items())

    def earliest(self, needs, placements):
        starts = (start for start in range(80) for cores in placements if self.fits(needs, cores, start))
        return next(starts, None)

    def _demand(self, needs, cores, start_s):
        amounts = {(host, "cpus"): count for host, count in cores.items()} | dict(needs.assets)
        amounts |= {(host, "memory"): needs.memory_mb for host in cores}
        seconds = range(start_s, start_s + needs.time_limit_s)
        return {(key, second): amount for key, amount in amounts.items() for second in seconds}


def cores_of(grants):
    return Counter({grant.host: grant.resources["cpus"] for grant in grants})


@pytest.mark.parametrize("batch", range(4))
def test_a_request_is_satisfied_whenever_it_can_be(batch):
    for seed in range(batch * 150, (batch + 1) * 150):
        rng = random.Random(seed)
        site = random_site(rng)
        free = Counter({host: capacity["cpus"] for host, capacity in site.capacities.items()})
        groups = [random_group(rng) for _ in range(rng.choice([1, 2, 2, 3]))]
        placements = every_placement(site, groups)
        is_possible = any(cores <= free for cores in placements)
        assert (site.never_fits(resources=as_text(groups), memory=1) is None) == is_possible, seed
        for host in rng.sample(sorted(free), rng.randrange(3)):
            site.submit(host, require=f'Name == "{host}"', memory=1)
            free[host] -= 1
        site.submit("job", resources=as_text(groups), memory=1)
        fitting = [cores for cores in placements if cores <= free]
        assert Counter(site.cores("job")) in (fitting or [Counter()]), seed


@pytest.fixture(params=["small", "large"])
def budget(request, monkeypatch):
    """Makes the planner treat a small site as it would a large one, and pause all the time."""
    if request.param == "small":
        return DEFAULT_BUDGET
    monkeypatch.setattr("broker_daemon.planner.placement.lookahead._FEW_HOSTS", 0)
    monkeypatch.setattr("broker_daemon.planner.placement.earliest_hierarchy._FIRST_STRIDE", 1)
    monkeypatch.setattr("broker_daemon.planner.queueing.passes.FEW_LANES", 0)
    monkeypatch.setattr("broker_daemon.planner.queueing.passes.MANY_LANES", 0)
    monkeypatch.setattr("broker_daemon.planner.queueing.queue.FEW_LANES", 0)
    monkeypatch.setattr("broker_daemon.planner.queueing.queue.RUN_LENGTH", 2)
    return 30


def test_each_start_is_the_earliest_that_the_jobs_ahead_leave(budget):
    planned_later = 0
    for seed in range(120):
        rng = random.Random(seed)
        site = random_site(rng, planned_starts=100, counters={"licence": 2}, budget=budget)
        jobs = [random_job(rng, site) for _ in range(7)]
        for name, (wants, _) in enumerate(jobs):
            site.enqueue(name, **wants)
        site.plan()
        given = {site.name_of(booking): booking for booking in site.bookings}
        given |= {site.name_of(plan): plan for plan in site.planner.planned_starts(site.now_ms)}
        calendar = Calendar(site)
        for name in site.running():
            calendar.book(site.jobs[name].needs, cores_of(given[name].grants), 0)
        for name, (_, placements) in enumerate(jobs):
            needs, start_s = site.jobs[name].needs, None
            if name in given:
                start_s = given[name].start_ms / 1000 - EPOCH_S
                assert cores_of(given[name].grants) in placements, seed
            if name not in site.running():
                assert start_s == calendar.earliest(needs, placements), seed
            if start_s:
                calendar.book(needs, cores_of(given[name].grants), int(start_s))
                planned_later += 1
    assert planned_later > 200


LIMITS = {
    "counters": {"licence": 2},
    "queues": {"small": {"slots": 3, "slots_per_host": 2}},
    "user_caps": {"bob": {"cpus": 3}},
    "group_caps": {"lab": {"jobs": 2}},
}


def submit_random(rng, site, name, plan=True):
    wants = random_job(rng, site)[0] | {"time": rng.choice([5, 30, 60, 600, 3600])}
    wants |= rng.choice([{}, {}, {"queue": "small"}, {"exclusive": True}, {"priority": 1}, {"time": None}])
    wants |= rng.choice([{}, {}, {"memory": None}, {"rank": "Cpus"}])
    wants |= rng.choice([{}, {"owner": "bob"}, {"owner": "carol", "groups": ("lab",)}])
    try:
        expected = site.dry_run(**wants).starts_now if plan else None
        site.enqueue(name, **wants)
    except BrokerError:
        return
    if plan:
        site.plan()
        assert (name in site.running()) == expected


def assert_within_every_level(site):
    for number, (host, used) in enumerate(site.used().items()):
        assert used <= Counter(site.capacities[host])
        assert site.planner.used(number) == used
    queued = [booking for booking in site.bookings if booking.needs.queue]
    assert sum(sum(cores_of(booking.grants).values()) for booking in queued) <= 3
    assert max(sum((cores_of(booking.grants) for booking in queued), Counter()).values(), default=0) <= 2
    assert sum(dict(booking.needs.assets).get("licence", 0) for booking in site.bookings) <= 2
    assert sum(cores_of(b.grants).total() for b in site.bookings if b.owner == "bob") <= 3
    assert sum(1 for booking in site.bookings if booking.groups) <= 2
    hosts = Counter(grant.host for booking in site.bookings for grant in booking.grants)
    assert all(hosts[g.host] == 1 for b in site.bookings if b.needs.exclusive for g in b.grants)


@pytest.mark.parametrize("order", ORDERS)
def test_no_level_is_overbooked_and_no_job_forgotten_whatever_changes_during_a_pass(order, budget):
    for seed in range(20):
        rng = random.Random(seed)
        site = random_site(
            rng, order=ORDERS[order](), planned_starts=rng.randrange(4), budget=budget, **LIMITS
        )
        cancelled, closed = set(), set()
        for name in range(120):
            action = rng.random()
            if action < 0.3:
                submit_random(rng, site, name, plan=False)
            elif action < 0.5 and site.bookings:
                site.release(rng.choice(site.bookings))
            elif action < 0.55 and site.jobs:
                cancelled.add(victim := rng.choice(sorted(site.jobs)))
                site.cancel(victim)
            elif action < 0.6:
                closed ^= {host := rng.choice(sorted(site.capacities))}
                site.set_open(host, host not in closed)
            elif action < 0.63 and (waiting := sorted(set(site.jobs) - set(site.starts) - cancelled)):
                site.why(rng.choice(waiting))
            site.now_s += rng.choice([0, 0, 1, 20])
            already = set(site.starts)
            for booking in site.step().started:
                assert closed.isdisjoint(cores_of(booking.grants)), seed
                assert site.name_of(booking) not in cancelled | already, seed
            assert_within_every_level(site)
        for host in closed:
            site.set_open(host, True)
        site.plan()
        while site.bookings:
            site.finish(site.name_of(site.bookings[0]))
        for name in set(site.jobs) - set(site.starts) - cancelled:
            job = site.jobs[name]
            assert site.planner.never_fits(job.needs, job.owner, site.now_ms, job.groups), seed


@pytest.mark.parametrize("planned_starts", [1, 3])
def test_backfill_delays_no_planned_job(planned_starts):
    for seed in range(40):
        rng = random.Random(seed)
        site = random_site(rng, planned_starts=planned_starts, counters={"licence": 2})
        promised = {}
        for name in range(20):
            site.submit(name, **random_job(rng, site)[0])
            if name in site.running():
                promised = site.planned() | promised
            site.run_until(site.now_s + rng.randrange(2))
            if site.bookings and rng.random() < 0.2:
                site.finish(site.name_of(rng.choice(site.bookings)))
        site.run_until(1000)
        assert all(site.starts[name] <= start_s for name, start_s in promised.items()), seed


@pytest.mark.parametrize("order", ORDERS)
def test_a_dry_run_tells_the_truth_and_the_suggested_change_starts_the_job(order):
    followed = 0
    for seed in range(50):
        rng = random.Random(seed)
        site = random_site(rng, order=ORDERS[order](), planned_starts=rng.randint(1, 2), **LIMITS)
        for name in range(9):
            site.now_s += rng.randrange(2)
            site.plan()
            submit_random(rng, site, name)
        for name in sorted(site.jobs):
            if name not in site.starts and (changes := site.why(name).changes):
                site.update(name, **rng.choice(changes).fields)
                assert name in site.running(), seed
                followed += 1
    assert followed > 20


def easy_pass(now, free, running, queue):
    """Classic EASY. Takes the jobs that start off the queue. A job is (name, size, limit)."""
    started, shadow, extra = [], None, 0
    for job in list(queue):
        _, size, limit = job
        if size <= free and (shadow is None or now + limit <= shadow or size <= extra):
            extra -= size if shadow is not None and now + limit > shadow else 0
            free -= size
            queue.remove(job)
            started.append(job)
            running = [*running, (now + limit, size)]
        elif shadow is None:
            free_by = {end: free + sum(n for other, n in running if other <= end) for end, _ in running}
            shadow = min(end for end, cores in free_by.items() if cores >= size)
            extra = free_by[shadow] - size
    return started


def test_first_come_with_one_planned_start_is_classic_easy(budget):
    for seed in range(8):
        rng = random.Random(seed)
        site, queue = Planning().host("pool", cpus=16), []
        for name in range(200):
            next_end_s = min(map(site.end_s, site.bookings), default=10**6)
            site.now_s = min(site.now_s + rng.randrange(8), next_end_s)
            for booking in list(site.bookings):
                if site.end_s(booking) == site.now_s or rng.random() < 0.05:
                    site.release(booking)
            queue.append((name, rng.choice([1, 1, 2, 3, 4, 8, 13, 16]), rng.choice([5, 10, 20, 60, 200])))
            site.enqueue(name, cpus=queue[-1][1], time=queue[-1][2], owner=rng.choice("ab"))
            running = [(site.end_s(booking), booking.needs.cpus) for booking in site.bookings]
            expected = easy_pass(site.now_s, 16 - sum(size for _, size in running), running, queue)
            assert [site.name_of(booking) for booking in site.step().started] == [job[0] for job in expected]


def test_a_column_compares_like_its_values():
    rng, column, values = random.Random(1), Column(), {}
    for _ in range(500):
        number, amount = rng.randrange(70), rng.randint(1, 300)
        values[number] = rng.randrange(260)
        column.set(number, values[number])
        among = rng.sample(sorted(values), min(len(values), 5))
        least = min(values[number] for number in among)
        assert list(members(column.at_least(amount))) == sorted(n for n in values if values[n] >= amount)
        assert column.least(set_of(among)) == set_of(n for n in among if values[n] == least)
        assert column.most(set_of(among)) == max(values[number] for number in among)
