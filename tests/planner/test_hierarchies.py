import pytest

from broker_daemon.model.errors import BrokerError
from broker_daemon.planner.filters import filter_as_expression
from broker_daemon.planner.requests import parse_request, without_walltime
from tests.support.planning import Planning, two_switches

WAITS, NEVER = "waits", "never"
EXAMPLES = [
    ("/core=5", {"h1": 4, "h2": 1}, {"h1": 3, "h2": 2}),
    ("/host=1", {"h1": 4}, {"h2": 4}),
    ("/host=2/core=2", {"h1": 2, "h2": 2}, {"h1": 2, "h2": 2}),
    ("/switch=1/host=2", {"h1": 4, "h2": 4}, WAITS),
    ("/switch=1/host=2/core=3", {"h1": 3, "h2": 3}, {"h1": 3, "h2": 3}),
    ("/switch=2/host=1/core=4", {"h1": 4, "h3": 4}, {"h2": 4, "h3": 4}),
    ("/switch=2/host=2/core=2", {"h1": 2, "h2": 2, "h3": 2, "h4": 2}, WAITS),
    ("/switch=2/host=3/core=4", NEVER, NEVER),
    ("/host=ALL", {"h1": 4, "h2": 4, "h3": 4, "h4": 4}, WAITS),
    ("/host=ALL/core=1", {"h1": 1, "h2": 1, "h3": 1, "h4": 1}, {"h1": 1, "h2": 1, "h3": 1, "h4": 1}),
    ("/host=BEST", {"h1": 4, "h2": 4, "h3": 4, "h4": 4}, {"h2": 4, "h3": 4}),
    ("/host=BEST/core=2", {"h1": 2, "h2": 2, "h3": 2, "h4": 2}, {"h1": 2, "h2": 2, "h3": 2}),
    ("/host=1/core=BEST", {"h1": 4}, {"h1": 3}),
    ("/host=BESTHALF", {"h1": 4, "h2": 4}, {"h2": 4}),
    ("/host=1+/core=2", {"h1": 4, "h2": 2}, {"h2": 4, "h1": 2}),
    ("/host=1+{host='h1'}/host=1", {"h2": 4, "h1": 4}, WAITS),
    ("nodes=1/core=HALF_BEST", {"h1": 2}, {"h1": 1}),
    ("/switch=1", {"h1": 4, "h2": 4}, WAITS),
    ("/switch=2/core=5", {"h1": 4, "h2": 1, "h3": 4, "h4": 1}, {"h1": 3, "h2": 2, "h3": 4, "h4": 1}),
    ("/core=BEST", {"h1": 4, "h2": 4, "h3": 4, "h4": 4}, {"h1": 3, "h2": 4, "h3": 4, "h4": 1}),
    ("/host=BEST+/host=1/core=1", {"h2": 4, "h3": 4, "h4": 4, "h1": 1}, {"h2": 4, "h3": 4, "h4": 1}),
    ("{switch='s2'}/resource_id=2", {"h3": 2}, {"h3": 2}),
]


def outcome(site, request):
    if site.never_fits(resources=request):
        return NEVER
    site.submit("job", resources=request, time=10)
    return site.cores("job") or WAITS


@pytest.mark.parametrize(("request_text", "when_idle", "when_busy"), EXAMPLES)
def test_request_takes_these_cores(request_text, when_idle, when_busy):
    assert outcome(two_switches(), request_text) == when_idle
    busy = two_switches()
    busy.submit("on h1", cpus=1, require='Name == "h1"')
    busy.submit("on h4", cpus=3, require='Name == "h4"')
    assert outcome(busy, request_text) == when_busy


def test_the_command_runs_on_a_host_of_the_first_group():
    site = two_switches()
    site.submit("job", resources="/host=2/core=1+{host='h4'}/host=1")
    assert list(site.cores("job")) == ["h1", "h2", "h4"]


def test_groups_that_share_a_host_take_its_memory_and_gpus_once():
    site = Planning().host("h1", cpus=4, gpus=1)
    site.submit("job", resources="/core=1+/core=2", memory=3072, gpus=1)
    assert site.used()["h1"] == {"cpus": 3, "memory": 3072, "gpus": 1}


def test_memory_for_each_core_bounds_what_a_host_gives():
    site = Planning().host("small", memory=2048).host("large", memory=8192)
    site.submit("job", resources="/core=6", memory_per_cpu=1024)
    assert site.cores("job") == {"small": 2, "large": 4}


def test_gpu_level_takes_gpus_with_their_cores():
    site = Planning().host("plain").host("gpu", cpus=8, gpus=4)
    site.submit("job", resources="host=1/gpu=2/core=3,walltime=1:30")
    assert site.used()["gpu"] == {"cpus": 6, "memory": 6144, "gpus": 2}
    assert site.booking("job").time_limit_s == 5400


def test_all_waits_for_a_host_that_is_down_without_holding_up_others():
    site = two_switches()
    site.set_open("h4", False)
    site.submit("all", resources="/host=ALL")
    site.submit("small", cpus=1)
    assert site.running() == {"small"}
    site.set_open("h4", True)
    site.finish("small")
    assert site.running() == {"all"}


def test_best_takes_no_more_than_a_cap_allows():
    site = two_switches(user_caps={"alice": {"cpus": 9}})
    site.submit("job", resources="/host=BEST")
    assert site.cores("job") == {"h1": 4, "h2": 4}


@pytest.mark.parametrize(("busy_s", "start_s", "hosts"), [(3600, 3600, 4), (7200, 0, 2), (9000, 0, 2)])
def test_the_alternative_that_ends_first_wins_and_the_first_listed_on_a_tie(busy_s, start_s, hosts):
    site = two_switches()
    site.submit("busy", resources="/host=2", time=busy_s)
    site.submit("moldable", resources=["/host=2,walltime=4", "/host=4,walltime=2"])
    site.run_until(start_s)
    assert (site.starts["moldable"], len(site.cores("moldable"))) == (start_s, hosts)


def test_small_jobs_leave_hosts_and_switches_whole():
    site = Planning()
    for number in range(6):
        site.host(f"h{number}", switch=f"s{number % 2}")
    for number in range(4):
        site.submit(f"small {number}", cpus=3 - number % 2 * 2)
    site.submit("whole host", cpus=4)
    site.submit("whole switch", resources="/switch=1")
    assert site.cores("whole switch") == {"h1": 4, "h3": 4, "h5": 4}


def test_jobs_without_gpus_keep_off_gpu_hosts_and_then_spare_the_gpus():
    site = Planning().host("g1", cpus=4, memory=16384, gpus=1).host("g2", cpus=4, memory=16384, gpus=1)
    site.host("plain", cpus=4)
    for number in range(10):
        site.submit(f"cpu {number}", memory=1024)
        assert number > 3 or site.cores(f"cpu {number}") == {"plain": 1}
    site.submit("gpu", gpus=1, memory=2048, count=2)
    assert [site.used()[name]["gpus"] for name in ("g1", "g2")] == [1, 1]


def test_rank_comes_before_packing():
    site = Planning().host("slow", Mips=1).host("fast", Mips=9).host("middle", Mips=5)
    site.submit("first", cpus=1)
    site.submit("one", cpus=1, rank="Mips")
    site.submit("two", resources="/host=2/core=1", rank="Mips")
    assert site.cores("one") == {"fast": 1}
    assert site.cores("two") == {"fast": 1, "middle": 1}


@pytest.mark.parametrize(
    ("text", "walltime_s"),
    [("/host=1,walltime=2", 7200), ("walltime=0:30", 1800), ("core=1, WallTime = 00:10:05", 605)],
)
def test_a_bare_walltime_is_hours(text, walltime_s):
    assert parse_request(text).walltime_s == walltime_s


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("/host=0", "number from 1"),
        ("/host=some", "number from 1"),
        ("/host", "level=count"),
        ("/core=2/host=1", "order of levels"),
        ("/rack=1/rack=2", "twice"),
        ("/host=1+", "nothing follows"),
        ("/host=1,wall=2", "out of place"),
        ("{a='b'/host=1", "out of place"),
        ("/host=1,walltime=0", "at least a second"),
        ("/host=1/gpu=ALL", "by number"),
        ("{host='h1'; DROP TABLE jobs}/host=1", "neither"),
        ("{" + "(" * 2000 + "}/host=1", "neither"),
        ("+".join(["/core=1"] * 17), "at most 16"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(text, problem):
    with pytest.raises(BrokerError, match=problem):
        parse_request(text)


@pytest.mark.parametrize(
    ("condition", "hosts"),
    [
        ("switch='s2'", "h3 h4"),
        ("NOT switch = 's2' and host <> 'h1'", "h2"),
        ("host IN ('h1', 'h4') OR network_address LIKE '_3%'", "h1 h3 h4"),
        ("host NOT IN ('h1') AND cpus BETWEEN 2 AND 4 AND rack IS NULL", "h2 h3 h4"),
        ('Switch == "s1" && member(Name, {"h2", "a+b,c"})', "h2"),
        ("host='h1' OR host='x'' OR ''a''=''a'", "h1"),
    ],
)
def test_filters_are_parsed_as_sql_or_as_classads(condition, hosts):
    site = two_switches()
    site.submit("job", resources=f"{{{condition}}}/host=ALL")
    assert sorted(site.cores("job")) == hosts.split()


def test_a_filter_becomes_an_expression_that_people_can_read():
    assert filter_as_expression("cluster='alpha' AND mem>=64") == 'cluster == "alpha" && mem >= 64'


def test_a_long_run_of_spaces_is_read_once():
    spaces = " " * 10**6  # were it read again from each space, this would take hours
    text = f"/host=1{spaces}/core=2{spaces}walltime={spaces}2"
    assert parse_request(text) == parse_request("/host=1/core=2,walltime=2")
    assert without_walltime(text) == f"/host=1{spaces}/core=2"
    with pytest.raises(BrokerError, match="level=count"):
        parse_request(f"/host=1 walltime={spaces}+")
