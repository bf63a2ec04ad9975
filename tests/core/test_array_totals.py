from broker_daemon.model.jobs import Outcome, Reason
from broker_daemon.protocol.agents import Exit
from tests.support.scenario import Scenario


def test_an_array_sums_its_tasks_cpu_time_and_keeps_their_highest_peak():
    world = Scenario().host("a")
    job = world.submit(array="1-2")
    for cpu_ms, peak_kb in ((100, 7), (20, 5)):
        attempt, _ = world.hosts["a"].running.popitem()
        outcome = Outcome(Reason.EXIT, 0, cpu_ms=cpu_ms, peak_memory_kb=peak_kb)
        world.report("a", exits=[Exit(attempt, outcome)])
    assert (world.job(job).cpu_ms, world.job(job).peak_memory_kb) == (120, 7)
    world.ask("jobs/requeue", ids=[f"{job}_1"])
    assert world.job(job).cpu_ms == 100
