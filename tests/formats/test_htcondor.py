import msgspec
import pytest

from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import Item
from broker_daemon.protocol.envelope import MAX_MESSAGE_BYTES


@pytest.fixture
def offers(read):
    return lambda text, *words, **more: [
        job.offer for job in read(f"executable = /bin/echo\n{text}\n", *words, **more).jobs
    ]


def arguments_of(offers):
    return [list(offer.command[1:] + item.arguments) for offer in offers for item in offer.items or [Item()]]


# What condor_submit -dry-run 23.9 makes of each.
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$Fp(f) $Fd(f) $Fn(f) $Fx(f) $Fnx(f)", "/a/b/ b/ c.tar .gz c.tar.gz"),
        (
            "$Fdb(f) $Fxb(f) $Fdd(f) $Fpb(f) $Fpn(f) $BASENAME(f) $DIRNAME(f)",
            "b gz a/b/ /a/b /a/b/c.tar c.tar.gz /a/b/",
        ),
        ("$INT(m) $INT(n,%03d) $REAL(n) $REAL(n,%.1f) $STRING(n)", "11 005 5 5.0 5"),
        ("$CHOICE(1,a,b,c) $SUBSTR(f,2,3) $SUBSTR(f,-2)", "b /b/ gz"),
        ('$(u:def) [$(u)] $(DOLLAR) $(X) $ENV(NO_SUCH) a\\"b', 'def [] $ a b UNDEFINED a"b'),
    ],
)
def test_macros_expand_as_in_htcondor(offers, text, expected):
    jobs = offers(f"arguments = {text}\nf=/a/b/c.tar.gz\nn=5\nm=$(n)*2+1\nx=a\nx=$(x) b\nqueue")
    assert arguments_of(jobs) == [expected.split()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("arguments = \"one \"\"two\"\" 'it''s a' ''\"\nqueue", [["one", '"two"', "it's a", ""]]),
        ("arguments = a \\\n# aside\n  b\nqueue", [["a", "b"]]),
        ("arguments = $(Item) $(Row) $(ProcId)\nqueue in [::2] a b c", [["a", "0", "0"], ["c", "2", "1"]]),
        ("arguments = \"$(a) '$(b)'\"\nqueue a,b from (\n p q, r\n # no\n s\n)", [["p", "q, r"], ["s", ""]]),
        ("args = a\nqueue\narguments = b\nqueue\nargs = $(ARGS) c\nqueue", [["a"], ["b"], ["a", "c"]]),
        ("n = 3\narguments = $(Step)\nqueue $(n)-1", [["0"], ["1"]]),
        ("queue arguments from (\n-a 1\n-b\n)", [["-a", "1"], ["-b"]]),
        (
            "if defined x\nargs = no\nelif version >= 9\nargs = yes\nelse\nargs = no\nendif\nqueue",
            [["yes"]],
        ),
    ],
)
def test_statements_queue_the_jobs_that_htcondor_would(offers, text, expected):
    assert arguments_of(offers(text)) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("request_cpus = 2\nrequest_memory = RequestCpus * 512", {"memory": 1024}),
        ("request_memory = ifThenElse(MemoryUsage =!= undefined, MemoryUsage, 300)", {"memory": 300}),
        ("request_fpgas = 2\nconcurrency_limits = DB:3, sw", {"assets": {"fpgas": 2, "db": 3, "sw": 1}}),
        ("request_gpus = 1\ngpus_minimum_memory = 8G", {"require": "TARGET.GPUMemory >= 8192"}),
        (
            'MY.Flavour = "long"\n+Twice = 2 * X',
            {"attributes": {"Flavour": "long", "Twice": "/Expr(2 * X)/"}},
        ),
        ("hold = true\npriority = -3\nbatch_name = scan", {"hold": True, "priority": -3, "name": "scan"}),
        ("getenv = HOM*, PATH, !PATH", {"environment": {"HOME": "/home/x"}}),
        ("on_exit_remove = true\noutput = $(Cluster).5%", {"stdout": "%{job}.5%%", "environment": None}),
    ],
)
def test_a_command_means_what_it_does_to_condor_submit(offers, line, expected, monkeypatch):
    monkeypatch.setenv("HOME", "/home/x")
    (job,) = offers(f"{line}\nqueue")
    assert {name: getattr(job, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("universe = docker", "universe 'docker' is not supported"),
        ("container_image = x.sif", "container_image"),
        ("periodic_remove = JobStatus == 5", "periodic_remove"),
        ('transfer_output_remaps = "a"', "Write, for example"),
        ("transfer_input_files = a, osdf://$(Cluster)", "'osdf://$(Cluster)' is a URL"),
        ("transfer_input_files = a\nshould_transfer_files = NO", "cannot go with"),
        ("should_transfer_files = maybe", "Write one of IF_NEEDED, YES, NO"),
        ("arguments = $$(Memory)", "$$()"),
        ("queue in [1] (a, b)", "Write a slice"),
        ('+SingularityImage = "x"', "start the container"),
        ('arguments = "open', "do not pair up"),
        ("requirements = Memory >", "not an expression"),
        ("request_memory = lots", "does not come to a number"),
        ("arguments = $(a)\na = $(b)\nb = $(a)", "in a circle"),
        (
            "arguments = $(m20)\nm0 = x\n" + "".join(f"m{n + 1} = $(m{n})$(m{n})\n" for n in range(20)),
            "too much",
        ),
        ("queue x from ls |", "from a command"),
        ("queue x from missing.txt", "Cannot read"),
        ("queue 10000000", "can queue"),
        ("request_cpus = 1-3", "must be from 0"),
        ("include command : ls", "Only `include : FILE`"),
        ("request memory 5", "neither"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name_and_line(offers, line, cause):
    with pytest.raises(BrokerError, match=r"^job\.sh, line 2: ") as refusal:
        offers(f"{line}\nqueue")
    assert cause in str(refusal.value)


def test_arithmetic_needs_no_host_to_be_filled_in(offers):
    (job,) = offers("arguments = $$([($(Process) + 1) * 10])\nqueue 2")
    assert [item.arguments for item in job.items] == [("10",), ("20",)]


def test_a_misspelt_command_is_pointed_out_and_a_used_macro_is_not(read):
    _, warnings = read("executable = /bin/echo\nouptut = x\nseed = 1\narguments = $(seed)\nqueue 3\n")
    assert [warning.split(" is ")[0] for warning in warnings] == ["job.sh, line 2: ouptut"]


def test_files_and_arguments_can_supply_macros_and_options_win(offers, tmp_path):
    (tmp_path / "common").write_text("arguments = $(size)\noutput = $(Process).out\nrequest_cpus = 8\n")
    (job,) = offers("include : common\nqueue 2", "size=9", cpus=2, stdout="all.out")
    assert (job.command, job.array, job.items, job.cpus, job.stdout) == (
        ("/bin/echo", "9"),
        "0-1",
        None,
        2,
        "all.out",
    )


def test_jobs_too_many_for_one_message_are_shared_among_arrays(offers):
    jobs = offers(f"arguments = $(Process) {'x' * 50_000}\nqueue 200")
    assert all(len(msgspec.json.encode(job)) < MAX_MESSAGE_BYTES for job in jobs)
    assert [words[0] for words in arguments_of(jobs)] == [str(number) for number in range(200)]
    assert len(jobs) == 2


def test_a_script_that_is_not_executable_is_still_run(offers, tmp_path):
    (tmp_path / "run.sh").write_text("#!/usr/bin/env bash\ntrue\n")
    (copied,), (in_place,) = (
        offers(f"executable = run.sh\narguments = {word}\nqueue") for word in ("a", "$(Cluster)")
    )
    assert (copied.script, copied.command) == ("#!/usr/bin/env bash\ntrue\n", ("a",))
    assert in_place.command[5:8] == ("/usr/bin/env", "bash", f"{tmp_path}/run.sh")
