"""`scontrol`."""

import os
import signal
from collections.abc import Awaitable, Callable

from broker_daemon.cli.output import plain
from broker_daemon.cli.slurm import common, records
from broker_daemon.client.connection import Connection
from broker_daemon.client.jobs import JobCalls
from broker_daemon.client.options import Changes
from broker_daemon.client.site import SiteCalls
from broker_daemon.formats.settings import whole_number
from broker_daemon.formats.slurm.values import host_names, time_limit_s
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted
from broker_daemon.protocol.jobs import Steered

_USAGE = (
    "scontrol [OPTIONS] show job|node|partition|hostnames|hostlist, hold, release, requeue, update or ping"
)
_OPTIONS = "all|a details|d oneliner|o quiet|Q"
_STEERING: dict[str, Callable[[JobCalls, list[str]], Awaitable[Steered]]] = {
    "hold": JobCalls.hold,
    "uhold": JobCalls.hold,
    "release": JobCalls.release,
    "requeue": JobCalls.requeue,
}


def main(words: list[str]) -> int:
    settings, operands = common.read_command_line(_USAGE, _OPTIONS, words)
    verb, *rest = operands or [""]
    verb = verb.lower()
    if verb == "show":
        return _show(rest, on_one_line="oneliner" in settings)
    if verb == "ping":
        site = common.talk(lambda connection: SiteCalls(connection).status())
        common.write([f"Slurmctld(primary) at {site.site} is UP"])
        return 0
    if verb == "update":
        return _report(common.talk(lambda connection: _update(connection, rest)))
    if verb not in _STEERING:
        raise BrokerError(f"{quoted(verb)} is not supported. Usage: {_USAGE}")
    ids = common.job_ids(word.rpartition("=")[2] if word.lower().startswith("job") else word for word in rest)
    if not ids:
        raise BrokerError(f"{verb} needs a job id.")
    if verb == "requeue":
        # A job that requeues itself is told to stop at once, and must still learn that this worked.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return _report(common.talk(lambda connection: _STEERING[verb](JobCalls(connection), ids)))


def _report(steered: Steered) -> int:
    common.tell("scontrol: error", steered.problems)
    return int(bool(steered.problems))


def _show(words: list[str], *, on_one_line: bool) -> int:
    kind, equals, attached = (words or [""])[0].partition("=")
    kind, names = kind.lower(), [attached] * bool(equals) + words[1:]
    if kind in ("hostnames", "hostname", "hostlist", "hostlistsorted"):
        hosts = host_names(",".join(names) or os.environ.get("SLURM_JOB_NODELIST", ""))
        if not hosts:
            raise BrokerError("host list is empty")
        common.write(hosts if kind.startswith("hostname") else [common.folded(hosts)])
        return 0
    finders = {"job": records.of_jobs, "node": records.of_nodes, "part": records.of_partitions}
    find = next((each for start, each in finders.items() if kind.startswith(start)), None)
    if find is None:
        raise BrokerError(f"show {quoted(kind)} is not supported. Usage: {_USAGE}")
    found = [map(plain, lines) for lines in common.talk(lambda connection: find(connection, names))]
    common.write(" ".join(lines) if on_one_line else "\n   ".join(lines) + "\n" for lines in found)
    return 0


async def _update(connection: Connection, words: list[str]) -> Steered:
    words = ["=".join(words[:2]), *words[2:]] if words and "=" not in words[0] else words
    values = {name.lower(): value for name, _, value in (word.partition("=") for word in words)}
    ids = common.job_ids([values.pop("jobid", "") or values.pop("job", "")])
    if not ids or not values:
        raise BrokerError(
            "Write update JobId=ID KEY=VALUE. For hosts, use `broker drain` and `broker resume`."
        )
    changes: Changes = {}
    for name, value in values.items():
        if name in ("jobname", "name"):
            changes["name"] = value
        elif name == "partition":
            changes["queue"] = value
        elif name == "minmemorynode":
            changes["memory"] = value
        elif name == "nice":
            changes["priority"] = -whole_number(value, -(10**9))
        elif name == "timelimit" and time_limit_s(value):
            changes["time"] = time_limit_s(value)
        else:
            raise BrokerError(
                f"{quoted(f'{name}={value}')} is not supported. JobName, Partition, MinMemoryNode, Nice "
                "and a finite TimeLimit are, and `broker update` changes more."
            )
    return await JobCalls(connection).update(ids, **changes)
