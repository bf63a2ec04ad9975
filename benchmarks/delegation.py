"""Delegations a second between two real sites, and the time from submission to start at an idle peer.

Each site has a Mosquitto and a daemon, and the peer an agent. Run it as root from the repository's root.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support.mosquitto import wait_until
from tests.support.sites import ClusterSite, unix_user

QUIET = "[metrics]\nenabled = false\n"


@contextmanager
def two_sites(user, slots):
    """The origin is a dispatcher, so that every job leaves."""
    lending = f'[peers.origin]\nusers.{user} = "{user}"\n{QUIET}'
    with (
        tempfile.TemporaryDirectory() as folder,
        ClusterSite(Path(folder, "peer"), user, ["n1"], slots, lending, name="peer") as peer,
    ):
        login = peer.mosquitto.login("site.origin").file
        borrowing = f'delegation.dispatcher = true\npeers.peer.login = "{login}"\n{QUIET}'
        with (
            ClusterSite(Path(folder, "origin"), user, [], daemon_toml=borrowing, name="origin") as origin,
            origin.client() as client,
        ):
            wait_until(lambda: client.sites()[0].state == "up", "the peer answers")
            yield origin, peer, client


def latencies_ms(client, work, count):
    """Until the job's own first reading of the clock, so that its start-up counts too."""
    for _ in range(count):
        time.sleep(0.05)
        began_s = time.time()
        job = client.submit(["date", "+%s.%N"], directory=work, stdout="clock")
        client.wait(job, timeout_s=30)
        yield 1000 * (float((work / "clock").read_text()) - began_s)


@contextmanager
def timed(title, count, *sites):
    daemons = [psutil.Process(site.daemon.process.pid) for site in sites]
    before_s, began_s = [sum(daemon.cpu_times()[:2]) for daemon in daemons], time.perf_counter()
    yield
    rate = count / (time.perf_counter() - began_s)
    spent_us = [
        1e6 * (sum(each.cpu_times()[:2]) - s) / count for each, s in zip(daemons, before_s, strict=True)
    ]
    print(f"{title}: {rate:,.0f}/s; CPU for each, origin {spent_us[0]:.0f} us, peer {spent_us[1]:.0f} us")


def drain(origin, peer, client, count):
    place = {"directory": origin.work, "stdout": "/dev/null"}
    with peer.client() as local, timed("For comparison, submitted at the peer", count, origin, peer):
        assert local.wait(local.submit(["/bin/true"], array=f"1-{count}", **place)).state == "succeeded"
    with timed("Delegated, run and reported, one array", count, origin, peer):
        assert client.wait(client.submit(["/bin/true"], array=f"1-{count}", **place)).state == "succeeded"
    with timed("Delegated, run and reported, separate jobs", count, origin, peer):
        jobs = client.wait_all(client.submit_many([["/bin/true"]] * count, **place))
    assert {(job.state, job.site) for job in jobs} == {("succeeded", "peer")}


def hand_over(origin, peer, client, count):
    """To a peer that queues whatever it is offered, and runs none of it."""
    peer.broker("drain", "n1", user="admin")
    peer.write_daemon_file(f'[peers.origin]\nusers."*" = "{peer.user}"\nskip_acceptance = true\n{QUIET}')
    peer.daemon.reload()
    peer.daemon.wait_for_log("Reloaded")
    goal = client.sites()[0].delegated + count
    with timed("Submitted, granted and confirmed", count, origin, peer):
        client.submit_many([["/bin/true"]] * count, directory=origin.work)
        wait_until(lambda: client.sites()[0].delegated == goal, "the peer has them all", timeout_s=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--slots", type=int, default=16, help="of the peer")
    arguments = parser.parse_args()
    with unix_user() as user, two_sites(user, arguments.slots) as (origin, peer, client):
        times = sorted(latencies_ms(client, origin.work, 40))
        print(f"Submission to start: median {statistics.median(times):.1f} ms, worst {times[-1]:.1f} ms")
        drain(origin, peer, client, arguments.jobs)
        hand_over(origin, peer, client, arguments.jobs)


if __name__ == "__main__":
    main()
