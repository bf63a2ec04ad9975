import gzip

import pytest

from broker_daemon.formats.swf import read_swf
from broker_daemon.formats.workload import RecordedJob
from broker_daemon.model.errors import BrokerError
from tests.support.needs import shared_data
from tests.support.workloads import swf_line

HEADER = "; Computer: test\n; MaxNodes: 2\n; MaxProcs: 8\n"
CLEAN = HEADER + swf_line(1, at=5, cpus=2, user=7, group=3) + swf_line(2, at=9, user=-1)
JOBS = [RecordedJob("1", 5000, 100_000, 200, 2, "7", "3"), RecordedJob("2", 9000, 100_000, 200, 1, "unknown")]


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.swf", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_swf(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", " \n\n  ").replace(" -1", "\t-1.0"),
        CLEAN.upper().rstrip(),
        "\ufeff" + CLEAN,
        "; Université\n".encode("latin-1") + CLEAN.encode(),
        gzip.compress(CLEAN.encode("utf-8-sig"), mtime=0),
        "".join(reversed(CLEAN.splitlines(keepends=True))),
    ],
    ids=["clean", "crlf", "cr", "spacing", "capitals", "bom", "latin-1", "gzip", "unsorted"],
)
@pytest.mark.parametrize("name", ["log.swf", "log.SWF.gz"])
def test_a_trace_reads_the_same_however_it_was_saved(read, content, name):
    trace = read(content, name)
    assert (trace.name, trace.hosts, trace.jobs) == ("log", {"machine": {"cpus": 8}}, JOBS)


def test_unusable_jobs_are_left_out_and_counted(read):
    faults = [{"run": 0}, {"run": -1}, {"limit": -1}, {"at": -1}, {"cpus": -1}, {"cpus": 9}, {"allocated": 9}]
    trace = read(CLEAN + "".join(swf_line(3, **fault) for fault in faults))
    assert trace.jobs == JOBS
    assert trace.left_out == {
        "with no run time": 2,
        "with no requested time": 1,
        "with no submit time": 1,
        "with no size": 1,
        "larger than the machine": 2,
    }


def test_size_falls_back_on_the_allocation_and_the_run_is_cut_at_the_limit(read):
    lines = swf_line(1, cpus=-1, allocated=3, run=500) + swf_line(2, cpus=2, allocated=4, run=0.25)
    assert [(job.cpus, job.run_ms) for job in read(HEADER + lines).jobs] == [(3, 200_000), (2, 250)]


def test_the_machine_size_comes_from_the_option_then_processors_then_nodes(read):
    assert read(CLEAN, cpus=64).hosts["machine"]["cpus"] == 64
    assert read(CLEAN.replace("MaxProcs: 8", "MaxProcs: -1")).hosts["machine"]["cpus"] == 2


def test_a_default_limit_saves_jobs_that_request_none(read):
    [job] = read(HEADER + swf_line(1, limit=-1), default_limit_s=60).jobs
    assert (job.time_limit_s, job.run_ms) == (60, 60_000)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no jobs"),
        (swf_line(1), "--cpus"),
        (CLEAN.replace("MaxProcs: 8", "MaxProcs: 1,024"), "'1,024'"),
        (HEADER + swf_line(1, limit=-1), "--default-time"),
        (CLEAN[:-20], "line 5: a job is 18 numbers"),
        (HEADER + swf_line(1, run="1,5"), "line 4: field 4 is '1,5'"),
        (HEADER + swf_line(1, at="nan"), "field 2"),
        (HEADER + swf_line(1, limit="1e400"), "field 9"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cut short"),
        (gzip.compress(b"1" * 10**6, mtime=0), "65,536 characters"),
    ],
    ids=range(11),
)
def test_a_bad_trace_is_refused_with_its_cause(read, content, message):
    with pytest.raises(BrokerError, match=message):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(BrokerError, match=r"Cannot read .*absent\.swf: No such file"):
        read_swf(tmp_path / "absent.swf")


def test_the_archives_own_file():
    trace = read_swf(shared_data("traces") / "KTH-SP2.swf.gz")
    assert (len(trace.jobs), trace.left_out) == (28_481, {"with no run time": 8})
