"""How a real keeper starts jobs."""

import grp
import inspect
import os
import pwd
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from broker_daemon.agent.shepherd.scratch import remove_tree
from broker_daemon.model.jobs import Item, Reason
from broker_daemon.model.ostext import to_wire
from tests.support.hosts import ordered_host, until
from tests.support.sites import unix_user


def variables(text):
    return dict(line.split("=", 1) for line in text.splitlines())


async def test_exit_codes_signals_and_cpu_time_are_reported(host):
    failing, killed = host.shell("exit 7"), host.shell("kill -USR1 $$")
    busy = host.shell("(i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done)")
    assert (await host.outcome(failing)).exit_code == 7
    assert (await host.outcome(killed)).signal == signal.SIGUSR1
    assert (await host.outcome(busy)).cpu_ms >= 10


async def test_what_cannot_start_fails_with_its_cause_and_blames_no_host(host, tmp_path):
    (tmp_path / "plain").write_text("true")
    (tmp_path / "crlf").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    (tmp_path / "crlf").chmod(0o755)
    causes = {
        host.start("no-such-command"): "'no-such-command': no such command",
        host.start("./plain"): "Permission denied",
        host.start("./crlf"): "CRLF",
        host.start("true", launch={"directory": "/no/such"}): "directory '/no/such': No such file",
        host.start("true", launch={"stdout": "plain/out"}): "cannot write 'plain/out': Not a directory",
        host.start("true", launch={"stdin": "absent"}): "cannot read 'absent'",
        host.start("true", launch={"variables": (("A=B", "c"),)}): "illegal environment variable name",
        host.start("true", launch={"environment": "lost"}): "environment did not reach",
        host.start("/bin/true", "x" * 200_000): "Argument list too long",
    }
    for attempt, cause in causes.items():
        exit = await host.exit_of(attempt)
        assert exit.outcome.reason is Reason.LAUNCH_FAILED and cause in exit.outcome.message
        assert not exit.host_fault
    assert "could not start" in host.output(1)
    assert await host.printed(host.start("echo", "fine")) == "fine\n"


async def test_a_missing_scratch_folder_is_the_hosts_fault(host):
    shutil.rmtree(host.scratch)
    exit = await host.exit_of(host.start("true"))
    assert exit.host_fault and "cannot write in" in exit.outcome.message


async def test_a_job_sees_its_own_variables_and_none_of_a_parent_jobs(host):
    submitted = {"KEPT": "yes", "BROKER_JOB_ID": "999", "BROKER_TASK_ID": "9", "CUDA_VISIBLE_DEVICES": "0"}
    submitted |= {"BROKER_HOSTFILE": "/gone", "OMPI_MCA_orte_default_hostfile": "/gone"}
    options = {"launch": {"environment": "e"}, "attachments": {"e": submitted}}
    seen = variables(await host.printed(host.start("env", job_id=1, **options)))
    assert (seen["KEPT"], seen["BROKER_JOB_ID"], seen["CUDA_VISIBLE_DEVICES"]) == ("yes", "1", "")
    assert not seen.keys() & {"BROKER_TASK_ID", "BROKER_HOSTFILE", "OMPI_MCA_orte_default_hostfile"}
    assert "KEPT" not in await host.printed(host.start("env"))
    assert "KEPT" in await host.printed(host.start("env", **options))


async def test_placeholders_and_items_are_filled_in(host, tmp_path):
    facts = "%j %{cpus} %{total_cpus} %{memory} %{gpus} %{hosts} %{host_count} %{time_limit} %{attempt}"
    launch = {"variables": (("FACTS", facts), ("HOSTS", "%{hostfile}")), "stdout": "new/%x/%A-%3a"}
    item = Item(arguments=("zero", "one"), variables={"MINE": "%j"})
    script = 'echo $FACTS $MINE $1 $BROKER_TASK_ID; cat "$HOSTS"'
    attempt = host.shell(
        script, launch=launch, item=item, job_id=12, index=4, time_limit_s=60, resources={"cpus": 2}
    )
    await host.printed(attempt)
    assert (tmp_path / "new/test/12-004").read_text() == "12_4 2 2 1024 0 n1 1 60 1 %j one 4\nn1\nn1\n"


async def test_placeholders_name_the_tmpdir_and_the_gpus(tmp_path):
    launch = {"variables": (("FACTS", "%{tmpdir} %{gpu_ids}"),)}
    script = 'test "$FACTS" = "$TMPDIR a"'
    async with ordered_host(tmp_path, gpus=("a",)) as host:
        await host.printed(host.shell(script, launch=launch, resources={"gpus": 1}))


async def test_variables_of_other_schedulers_are_given_and_not_inherited(host):
    given = {"PE_HOSTFILE": "%{pe_hostfile}", "BY_HOST": "%{cpus_by_host}", "AGAIN": "%{restarts}"}
    parent = {"BROKER_JOB_ID": "9", "SLURM_NTASKS": "8", "SLURM_CONF": "kept", "AGAIN": "3"}
    launch = {"variables": tuple(given.items()), "environment": "e"}
    script = "cat $PE_HOSTFILE; echo $BY_HOST ${AGAIN-unset} ${SLURM_NTASKS-unset} $SLURM_CONF"
    attempt = host.shell(script, launch=launch, attachments={"e": parent}, resources={"cpus": 3})
    assert await host.printed(attempt) == "n1 3 all.q@n1 UNDEFINED\n3 unset unset kept\n"


async def test_a_delegated_job_goes_by_the_id_that_its_owner_knows(host):
    await host.printed(
        host.shell("echo $BROKER_JOB_ID $BROKER_LOCAL_ID $BROKER_FOREIGN", job_id=5, origin_job_id=77)
    )
    assert host.output(77) == "77 5 1\n"


async def test_a_job_that_signals_its_whole_group_spares_its_shepherd(host):
    outcome = await host.outcome(host.shell("trap 'exit 5' TERM; kill 0; sleep 600"))
    assert outcome.exit_code == 5


async def test_bytes_that_are_not_utf8_reach_the_job(host, tmp_path):
    odd = to_wire(b"caf\xe9")
    launch = {"environment": "e", "stdout": odd}
    await host.printed(
        host.start("sh", "-c", 'echo "$0 $V"', odd, launch=launch, attachments={"e": {"V": odd}})
    )
    assert (tmp_path / os.fsdecode(b"caf\xe9")).read_bytes() == b"caf\xe9 caf\xe9\n"


async def test_streams_go_where_they_are_told_and_a_retry_appends(host, tmp_path):
    (tmp_path / "in").write_text("input\n")
    (tmp_path / "out").write_text("stale\n")
    launch = {"stdin": "in", "stdout": "out", "stderr": "err", "umask": 0o077}
    for number in (1, 2):
        await host.printed(host.shell("cat; echo oops >&2", launch=launch, number=number))
    assert (tmp_path / "out").read_text() == "input\n" * 2 and (tmp_path / "err").read_text() == "oops\n" * 2
    assert (tmp_path / "err").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("first_line", ["#!/bin/bash -e\n", "#! /usr/bin/env sh\n", ""])
async def test_a_script_runs_with_its_arguments(host, first_line):
    attempt = host.start("a b", launch={"script": "s"}, attachments={"s": first_line + 'echo "[$1]"'})
    assert await host.printed(attempt) == "[a b]\n"


async def test_each_job_has_an_empty_tmpdir_that_is_gone_afterwards(host):
    untidy = "mkdir -p $TMPDIR/a/b; touch $TMPDIR/a/b/c; chmod 500 $TMPDIR/a/b $TMPDIR"
    full = "cd $TMPDIR; touch $(seq 300)"
    swapped = "mkdir kept; touch kept/file; rmdir $TMPDIR; ln -s $PWD/kept $TMPDIR"
    seen = set()
    for script in ("true", "true", untidy, full, swapped, "chmod 777 $TMPDIR", "true"):
        printed = await host.printed(
            host.shell(f"echo $TMPDIR $(stat -c %a $TMPDIR) $(ls -A $TMPDIR); {script}")
        )
        folder, mode = printed.split()
        assert mode == "700" and folder not in seen and not os.path.exists(folder)
        seen.add(folder)
    await until(lambda: not os.listdir(host.scratch))
    assert (host.folder / "kept" / "file").exists()


def test_a_tmpdir_goes_though_it_is_deeper_than_python_recurses_or_a_path_reaches(tmp_path):
    subprocess.run(["mkdir", "-p", "top/" + f"{'d' * 100}/" * 60], cwd=tmp_path, check=True)
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 40)
    try:
        remove_tree(f"{tmp_path}/top")
    finally:
        sys.setrecursionlimit(before)
    assert not os.listdir(tmp_path)


async def test_a_job_inherits_no_file_ignored_signal_or_rlimit(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGHUP, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**30, before[0][1]))
    try:
        async with ordered_host(tmp_path, rlimits={"core": 512}) as host:
            printed = await host.printed(host.shell("ulimit -f; ulimit -n; ulimit -c; exec ls /proc/self/fd"))
            outcomes = [await host.outcome(host.shell(f"kill -{name} $$")) for name in ("HUP", "PIPE")]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before[0])
        signal.signal(signal.SIGHUP, before[1])
    assert printed.split() == ["unlimited", "1024", "1", "0", "1", "2", "3"]
    assert [outcome.signal for outcome in outcomes] == [signal.SIGHUP, signal.SIGPIPE]


async def test_a_root_agent_does_all_of_a_job_as_its_user(tmp_path):
    with unix_user() as user, tempfile.TemporaryDirectory() as name:
        folder, entry = Path(name), pwd.getpwnam(user)
        folder.chmod(0o1777)
        (secret := tmp_path / "secret").write_text("root's")
        (folder / "link").symlink_to(secret)
        async with ordered_host(folder, single_user=False) as host:
            launch = {"directory": None, "stdout": f"{folder}/made/out"}
            await host.printed(
                host.shell(
                    "id -ru; id -u; id -G; pwd; cat /proc/$PPID/environ; true", user=user, launch=launch
                )
            )
            trespasses = [{"stdout": "link"}, {"stdin": str(secret)}, {"directory": str(tmp_path)}]
            trespasses += [{"stdout": f"{tmp_path}/new/out"}, {"stdin": "/proc/self/mem"}]
            for launch in trespasses:
                assert (
                    "Permission denied"
                    in (await host.outcome(host.start("true", user=user, launch=launch))).message
                )
            for refused, cause in {
                "root": "system",
                "daemon": "system",
                "nobody": "system",
                "x-y": "no account",
            }.items():
                exit = await host.exit_of(host.start("true", user=refused))
                assert cause in exit.outcome.message and not exit.host_fault
        real, effective, groups, home, peeking = (folder / "made/out").read_text().splitlines()
        assert (
            real == effective == str(entry.pw_uid) and home == entry.pw_dir and "Permission denied" in peeking
        )
        assert set(map(int, groups.split())) == {entry.pw_gid, grp.getgrnam("users").gr_gid}
        assert (folder / "made").stat().st_uid == entry.pw_uid and secret.read_text() == "root's"
