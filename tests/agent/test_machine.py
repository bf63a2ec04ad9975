"""The state machine of a host, on virtual time."""

from itertools import count

import pytest

from broker_daemon.core.host import events
from broker_daemon.core.host.events import Kill, Publish, SendSignal, Spawn, Sync, Terminate, Write
from broker_daemon.core.host.inventory import Inventory
from broker_daemon.core.host.journal import after_reboot, fold
from broker_daemon.core.host.machine import Host
from broker_daemon.model.jobs import EarlySignal, Launch, Outcome, Reason
from broker_daemon.model.needs import Grant
from broker_daemon.protocol.agents import Orders, Start, Stop

INVENTORY = Inventory(cores=(0, 2, 1, 3), gpus=("a", "b"))
SUCCESS = Outcome(Reason.EXIT, 0)


def start(attempt, cpus=1, gpus=0, early_signal=None, **fields):
    grants = (Grant("n1", {"cpus": cpus, "gpus": gpus}),)
    return Start(
        attempt,
        1,
        attempt,
        None,
        "job",
        "ann",
        Launch(("true",), early_signal=early_signal),
        grants,
        **fields,
    )


class World:
    def __init__(self):
        self.now_ms, self.entries, self.log = 1000, [], []
        self._sequence = count(1)
        self.restart()

    def restart(self, journal="j"):
        self.host = Host("n1", journal, INVENTORY, self.entries, self.now_ms)
        self.advance(0)

    def handle(self, event):
        effects = self.host.handle(event)
        self.entries += [effect.entry for effect in effects if isinstance(effect, Write)]
        self.log += [(self.now_ms, effect) for effect in effects]
        return effects

    def orders(self, **fields):
        terms = {
            "epoch": 1,
            "journal": "j",
            "lease_from_ms": self.now_ms,
            "lease_s": 1200,
            "kill_after_s": 30,
        }
        return Orders(sequence=next(self._sequence), **terms | fields)

    def deliver(self, orders):
        return self.handle(events.OrdersArrived(self.now_ms, orders))

    def order(self, **fields):
        return self.deliver(self.orders(**fields))

    def end(self, attempt, **fields):
        self.handle(events.AttemptEnded(self.now_ms, attempt, SUCCESS, **fields))
        self.advance(0)

    def advance(self, seconds):
        until_ms = self.now_ms + round(seconds * 1000)
        while self.host.wake_ms <= until_ms:
            self.now_ms = max(self.now_ms, self.host.wake_ms)
            self.handle(events.Tick(self.now_ms))
        self.now_ms = until_ms

    def all(self, kind):
        return [effect for _, effect in self.log if isinstance(effect, kind)]

    def seconds_of(self, kind):
        return [(at_ms - 1000) / 1000 for at_ms, effect in self.log if isinstance(effect, kind)]

    @property
    def report(self):
        return self.all(Publish)[-1].report


@pytest.fixture
def world():
    return World()


def test_a_start_is_journalled_before_it_is_spawned(world):
    write, spawn, _ = world.order(start=[start(7)])
    assert write.entry.started == [7] and spawn.start.attempt == 7


def test_an_attempt_starts_once_however_orders_are_repeated_or_delayed(world):
    first, late = world.orders(start=[start(1)]), world.orders(start=[start(1)])
    world.deliver(first)
    world.deliver(first)
    world.order(start=[start(1)])
    world.end(1)
    world.order(start=[start(1)])
    world.order(forget=[1])
    world.deliver(late)
    world.restart()
    world.deliver(late)
    assert len(world.all(Spawn)) == 1


def test_a_new_keeper_obeys_nothing_that_was_sent_to_the_last(world):
    delayed = world.orders(start=[start(1)])
    world.advance(1)
    world.restart()
    world.deliver(delayed)
    assert not world.all(Spawn)


def test_orders_for_another_journal_are_only_heard(world):
    (publish,) = world.order(journal="", epoch=4, report_fully=True, start=[start(1)])
    assert publish.report.heard == (4, 1) and publish.report.running == []


def test_a_gap_or_a_new_epoch_brings_a_full_report(world):
    world.order()
    assert world.order() == []
    world.orders()
    assert world.order()[0].report.running == []
    assert world.order(epoch=2)[0].report.running == []
    assert world.order(epoch=1, start=[start(1)]) == []


def test_an_exit_is_synced_and_repeated_until_it_is_forgotten(world):
    world.order(start=[start(1)])
    world.end(1)
    world.advance(30)
    assert world.seconds_of(Sync) == [0.2]
    assert world.report.exits[0].ago_ms > 20_000
    world.order(forget=[1])
    world.advance(10)
    assert world.report.exits == [] and fold(world.entries).ended == []


def test_exits_that_are_acknowledged_at_once_cost_no_sync(world):
    for attempt in range(100):
        world.order(start=[start(attempt)], forget=[attempt - 1])
        world.advance(0.01)
        world.end(attempt)
    assert not world.all(Sync)


def test_a_burst_of_exits_shares_reports_and_a_lone_exit_does_not_wait(world):
    world.order(start=[start(attempt, cpus=0) for attempt in range(16)])
    world.log.clear()
    for attempt in range(16):
        world.end(attempt)
    sizes = [len(publish.report.exits) for publish in world.all(Publish)]
    assert sum(sizes) == 16 and len(sizes) <= 5


def test_a_stop_for_an_unknown_attempt_is_answered_and_bars_its_start(world):
    world.order(stop=[Stop(5, None)])
    world.order(start=[start(5)])
    world.advance(0)
    assert world.report.exits[0].outcome == Outcome() and not world.all(Spawn)


def test_a_time_limit_brings_a_warning_then_term_then_kill(world):
    world.order(start=[start(1, time_limit_s=100, early_signal=EarlySignal(10, 20))])
    world.advance(200)
    world.end(1)
    assert [world.seconds_of(kind) for kind in (SendSignal, Terminate, Kill)] == [[80], [100], [130]]
    assert world.report.exits[0].outcome.reason is Reason.TIMEOUT


def test_a_command_that_ended_just_before_its_limit_keeps_its_result(world):
    world.order(start=[start(1, time_limit_s=1)])
    world.advance(1)
    world.end(1, finished_first=True)
    assert world.report.exits[0].outcome == SUCCESS


def test_a_longer_limit_moves_the_stop(world):
    world.order(start=[start(1, time_limit_s=100)])
    world.order(limits=[(1, 500)])
    world.advance(510)
    assert world.seconds_of(Terminate) == [500]


@pytest.mark.parametrize("lease_s", [2, 20, 1200])
def test_only_leased_attempts_are_gone_before_the_lease_is(world, lease_s):
    world.order(start=[start(1, leased=True), start(2)], lease_s=lease_s)
    world.advance(2 * lease_s)
    world.end(1)
    assert world.all(Kill)[0] == Kill(1, urgent=True) and {each.attempt for each in world.all(Terminate)} == {
        1
    }
    assert lease_s / 2 <= world.seconds_of(Terminate)[0] < world.seconds_of(Kill)[0] < lease_s
    assert world.report.exits[0].lease_ended


def test_a_lease_cuts_short_the_grace_of_a_stop(world):
    world.order(start=[start(1, leased=True)], stop=[], lease_s=20)
    world.order(stop=[Stop(1, None)], lease_s=20, kill_after_s=600)
    world.advance(20)
    assert world.seconds_of(Kill) == [15]


def test_answered_heartbeats_keep_a_lease(world):
    world.order(start=[start(1, leased=True)], lease_s=6)
    for _ in range(100):
        world.advance(0.5)
        world.order(lease_from_ms=world.report.clock_ms, lease_s=6)
    assert not world.all(Terminate)


def test_a_late_report_does_not_shorten_a_lease(world):
    world.advance(100)
    world.order(start=[start(1, leased=True)], lease_s=60)
    world.order(lease_from_ms=1000, lease_s=60)
    world.advance(10)
    assert not world.all(Terminate)


def test_once_a_new_daemon_is_heard_the_last_one_is_not_obeyed(world):
    delayed = world.orders(start=[start(1)])
    world.order(journal="", epoch=2, report_fully=True)
    world.deliver(delayed)
    assert not world.all(Spawn)


@pytest.mark.parametrize("finished_first", [False, True])
def test_a_clean_exit_on_a_stop_is_told_from_success(world, finished_first):
    world.order(start=[start(1)])
    world.order(stop=[Stop(1, None)])
    world.end(1, finished_first=finished_first)
    assert world.report.exits[0].stopped is not finished_first


@pytest.mark.parametrize("leased", [False, True])
def test_an_attempt_whose_lease_is_over_never_starts(world, leased):
    delayed = world.orders(start=[start(1, leased=leased)], lease_s=60)
    world.advance(60)
    world.deliver(delayed)
    world.advance(0)
    assert not world.all(Spawn) and world.report.exits[0].lease_ended


def test_ids_are_given_out_once_and_come_back(world):
    world.order(start=[start(1, cpus=2, gpus=1), start(2, cpus=1, gpus=1), start(3, gpus=1)])
    (refused,) = world.report.exits
    world.end(1)
    world.order(start=[start(4, cpus=3, gpus=1)])
    given = [(spawn.cores, spawn.gpus) for spawn in world.all(Spawn)]
    assert given == [((0, 2), ("a",)), ((1,), ("b",)), ((0, 2, 3), ("a",))]
    assert refused.attempt == 3 and refused.host_fault


@pytest.mark.parametrize("rebooted", [False, True])
def test_the_next_keeper_keeps_true_exits_and_reports_the_rest_lost(world, rebooted):
    world.order(start=[start(1), start(2)])
    world.end(1)
    if rebooted:
        world.entries, world.now_ms = [after_reboot(fold(world.entries))], 50
    world.restart()
    reasons = {each.attempt: each.outcome.reason for each in world.report.exits}
    assert reasons == {1: Reason.EXIT, 2: Reason.HOST_LOST} and world.report.running == []


def test_a_snapshot_says_what_the_whole_journal_does(world):
    world.order(start=[start(1), start(2), start(3)])
    world.end(1)
    world.end(2)
    world.order(forget=[1])
    assert world.host.snapshot() == fold(world.entries)


def test_hosts_that_were_asked_at_once_do_not_stay_in_step():
    beats = []
    for number in range(100):
        world = World()
        world.host = Host(f"n{number}", "j", INVENTORY, [], world.now_ms)
        world.order(report_fully=True)
        for _ in range(3):
            world.order()
            asked_ms = world.now_ms
            world.advance((world.host.wake_ms - asked_ms) / 1000)
            assert world.report.clock_ms == world.now_ms <= asked_ms + 10_000
        assert world.now_ms - asked_ms == 10_000
        beats.append(world.now_ms // 1000)
    assert max(map(beats.count, beats)) < 25
