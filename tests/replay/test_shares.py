import pytest

from broker_daemon.config.policies import build_order
from broker_daemon.core.shares import SharesService
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.needs import Grant, Needs
from broker_daemon.planner.jobs import Booking, Waiting
from broker_daemon.policies.fair.history import MAX_HABITS, Backlog
from broker_daemon.protocol.envelope import Empty
from broker_daemon.protocol.shares import SHARES
from tests.support.sites import PersonalSite

DAY_MS = 86_400_000
NEEDS = Needs(cpus=5, time_limit_s=10**6)


def fair(**parameters):
    order = build_order({"policy": "fair", **parameters})
    order.resized({"cpus": 10}, 0)
    return order


def booking(owner="ann", groups=(), start_ms=0, weight=5):
    return Booking(1, owner, groups, NEEDS, (Grant("n1", {"cpus": 5}),), start_ms, NEEDS.time_limit_s, weight)


def run(order, held, end_ms):
    order.started(held, held.start_ms)
    order.ended(held, end_ms)


def usage(order, now_ms):
    return {(share.kind, share.name): share.usage for share in order.shares(now_ms).shares}


def test_usage_builds_up_while_a_job_runs_and_then_halves_each_half_life():
    order, held = fair(), booking()
    order.started(held, 0)
    [share] = order.shares(DAY_MS).shares
    assert (share.usage, share.holding) == (0.25, 0.5)
    order.ended(held, DAY_MS)
    assert usage(order, 3 * DAY_MS) == {("user", "ann"): 0.0625}


def test_a_match_that_costs_more_than_its_cores_is_charged_so():
    order = fair()
    run(order, booking(weight=8), DAY_MS)
    assert usage(order, DAY_MS) == {("user", "ann"): 0.4}


def test_the_first_group_with_shares_is_charged_or_else_the_first():
    order = fair(group_shares={"physics": 2})
    run(order, booking("ann", ("staff", "physics")), DAY_MS)
    run(order, booking("bob", ("guests", "staff")), DAY_MS)
    groups = {name: used for (kind, name), used in usage(order, DAY_MS).items() if kind == "group"}
    assert groups == {"physics": 0.25, "guests": 0.25}


def test_a_restart_keeps_usage_and_guesses_and_charges_a_running_job_once():
    before, running = fair(), booking("bob", ("lab",))
    before.started(running, 0)
    run(before, booking(), 60_000)
    after = build_order("fair")
    SharesService(after).restore(SharesService(before).snapshot(DAY_MS))
    after.started(running, running.start_ms)
    after.resized({"cpus": 10}, DAY_MS)  # hosts open only once they have reported
    waiting = Waiting(2, "ann", (), NEEDS, submitted_ms=2 * DAY_MS, cores=5)
    assert after.shares(2 * DAY_MS) == before.shares(2 * DAY_MS)
    assert after.key(waiting, 2 * DAY_MS) == before.key(waiting, 2 * DAY_MS) < fair().key(waiting, 2 * DAY_MS)


def test_closing_most_hosts_for_a_while_does_not_stretch_the_patience():
    backlog, week_s = Backlog(), 7 * 86400
    before = backlog.patience_s(10**7, 1000, week_s, 0)
    backlog.patience_s(10**7, 1, week_s, 1000)
    assert backlog.patience_s(10**7, 1000, week_s, 2000) == pytest.approx(before)


def test_the_walltime_of_a_hierarchical_request_is_its_limit():
    order = fair()
    plain, hierarchical = Needs(cpus=2, time_limit_s=3600), Needs(resources=("/core=2,walltime=1",))
    keys = [order.key(Waiting(1, "ann", (), needs, cores=2), 1000) for needs in (plain, hierarchical)]
    assert keys[0] == pytest.approx(keys[1])


def test_what_is_kept_stays_bounded_as_users_come_and_go():
    order = fair()
    for day in range(MAX_HABITS):
        run(order, booking(f"user{day}", start_ms=day * DAY_MS), day * DAY_MS + 1000)
    assert len(order._shares.users._accounts) <= 1000
    assert len(order.memory(MAX_HABITS * DAY_MS).habits) == MAX_HABITS


@pytest.mark.parametrize(
    "parameters", [{"half_life": "0s"}, {"max_patience": "7"}, {"user_shares": {"a": 0}}]
)
def test_bad_parameters_are_refused(parameters):
    with pytest.raises(BrokerError, match="In the order policy fair"):
        fair(**parameters)


def test_an_order_without_shares_says_so():
    service = SharesService(build_order("fcfs"))
    assert service.snapshot(0) is None
    with pytest.raises(BrokerError, match="keeps no fair shares"):
        service.handlers()[SHARES](None, Empty(), 0)


def test_a_real_site_shows_shares_across_a_restart_and_replays_its_history(tmp_path):
    settings = '[policies]\norder = { policy = "fair", user_shares = { visitor = 2 } }\n'
    with PersonalSite(tmp_path, daemon_toml=settings) as site:
        site.broker("submit", "--wait", "--cpus", 4, "--", "sleep", "0.2")
        site.up.stop()
        site.up.start()
        users = {share["name"]: share for share in site.json("shares") if share["kind"] == "user"}
        assert users[site.user]["usage"] > 0
        assert (users["visitor"]["shares"], users["visitor"]["factor"]) == (2, 1)
        assert "RECENT USE" in site.broker("shares").stdout
        [replayed] = site.json("simulate", "--history", "--since", "1d")["sites"]
        assert (replayed["jobs"], replayed["max_wait"]) == (1, 0)
        assert replayed["awrt"] >= 0.2
