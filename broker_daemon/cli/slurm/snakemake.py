"""The submit, status and cancel commands of the profile for Snakemake's cluster-generic executor."""

import json
import re
from typing import Any

from msgspec.structs import replace

from broker_daemon.cli.slurm import common
from broker_daemon.client.connection import Connection
from broker_daemon.client.descriptions import settle
from broker_daemon.client.jobs import JobCalls
from broker_daemon.client.offers import make_offer
from broker_daemon.formats.description import Description
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.jobs import ENDED, State
from broker_daemon.model.ostext import readable

_LOG = ".snakemake/broker-logs/%x-%j.log"
_SUBMIT_PATIENCE_S = 300.0  # a refusal fails the job, and Snakemake waits as long as it takes
_STATUS_PATIENCE_S = 3.0


def main(words: list[str]) -> int:
    step, *rest = words
    if not rest:
        raise BrokerError(f"{step} is for Snakemake to call: `snakemake --profile FOLDER`.")
    if step == "submit":
        common.write([common.talk(lambda link: _submit(link, rest[-1], rest[:-1]), _SUBMIT_PATIENCE_S)])
    elif step == "status":
        common.write([_status(rest[0])])
    else:
        common.talk(lambda connection: JobCalls(connection).cancel(rest))
    return 0


async def _submit(connection: Connection, script: str, earlier: list[str]) -> str:
    offer = make_offer(script=script, stdout=_LOG, after=list(dict.fromkeys(earlier)))
    found = re.search(r"^# properties = (\{.*)", readable(offer.script or ""), re.MULTILINE)
    try:
        offer = replace(offer, **_wants(json.loads(found[1]) if found else {}))
    except ValueError as error:
        raise BrokerError(f"The properties in {script} cannot be read: {error}.") from None
    return (await JobCalls(connection).offer(await settle(connection, Description(offer)))).id


def _wants(properties: dict[str, Any]) -> dict[str, Any]:
    resources = {name: value for name, value in properties.get("resources", {}).items() if value != "<TBD>"}

    def first(*names: str) -> Any:
        return next((resources[name] for name in names if resources.get(name)), None)

    minutes = first("runtime")
    return {
        "name": str(properties.get("rule") or properties.get("groupid") or "snakemake")[:256],
        "cpus": properties.get("threads") or 1,
        "memory": first("mem_mb", "mem_mib", "mem"),
        "time": minutes and int(minutes) * 60,
        "gpus": int(first("gpu", "gpus", "nvidia_gpu") or 0),
        "queue": first("queue", "partition", "slurm_partition"),
        "require": first("require"),
    }


def _status(job_id: str) -> str:
    """Any other answer, or a failure, would abort the whole workflow."""
    try:
        jobs = common.talk(lambda connection: JobCalls(connection).jobs([job_id]), _STATUS_PATIENCE_S)
    except BrokerError as error:
        common.tell("snakemake", [str(error)])
        return "failed" if error.code in (Code.INVALID, Code.NOT_FOUND) else "running"
    if jobs and jobs[0].state not in ENDED:
        return "running"
    return "success" if jobs and jobs[0].state is State.SUCCEEDED else "failed"
