from dataclasses import replace

from broker_daemon.core.delegation.settings import DelegationSettings
from broker_daemon.core.settings import SiteSettings
from broker_daemon.formats.swf import read_swf
from broker_daemon.policies.order import ORDERS
from broker_daemon.simulation.replay.driver import replay
from broker_daemon.simulation.replay.workloads import aligned
from tests.support.needs import shared_data
from tests.support.workloads import job, workload


def replayed(workloads, alone=False, **delegation):
    def settings():
        return SiteSettings(order=ORDERS["fcfs"](), delegation=DelegationSettings(**delegation))

    return replay([(each, settings()) for each in workloads], alone=alone)


def waits(result):
    return [run.wait_s for run in result.runs]


def test_a_waiting_job_goes_when_the_peer_has_room_and_counts_for_its_origin():
    busy = workload([job(1, run=1000, cpus=4), job(2, at=10, run=50, cpus=4)], name="busy")
    other = workload([job(1, run=100, cpus=4)], name="other")
    assert list(map(waits, replayed([busy, other]))) == [[0, 90], [0]]
    assert list(map(waits, replayed([busy, other], offer_again=False))) == [[0, 990], [0]]
    assert list(map(waits, replayed([busy, other], alone=True))) == [[0, 990], [0]]


def test_sites_disclose_their_size_unless_the_settings_say_otherwise():
    sites = [workload([job(1), job(2, cpus=5)], name="a"), workload([job(1)], name="b")]
    assert "policy fits" in replayed(sites)[0].refusals[0]
    assert "policy fits" not in replayed(sites, disclose=())[0].refusals[0]


def test_a_job_that_no_site_could_hold_counts_as_refused():
    first, _ = replayed([workload([job(1), job(2, cpus=5)], name="a"), workload([job(1)], name="b")])
    assert (len(first.runs), len(first.refusals)) == (1, 1)


def test_lending_shortens_the_waits_of_real_workloads():
    traces = [read_swf(shared_data("traces") / f"{name}-SP2.swf.gz") for name in ("KTH", "SDSC")]
    workloads = aligned([replace(trace, jobs=trace.jobs[:1000]) for trace in traces])
    together, alone = (replayed(workloads, alone) for alone in (False, True))
    assert [len(site.runs) for site in together] == [len(each.jobs) for each in workloads]
    assert sum(sum(waits(site)) for site in together) < 0.7 * sum(sum(waits(site)) for site in alone)
