"""`sbatch`."""

import os
import sys
from itertools import chain

from broker_daemon.cli.slurm import common
from broker_daemon.client.connection import Connection
from broker_daemon.client.descriptions import settle, source_of
from broker_daemon.client.jobs import JobCalls
from broker_daemon.client.scripts import read_script
from broker_daemon.formats import scripts
from broker_daemon.formats.description import Description, Source, script_fields
from broker_daemon.formats.settings import Setting, Settings, Warnings
from broker_daemon.formats.slurm.job import describe
from broker_daemon.formats.slurm.options import BATCH, COMMON, Options
from broker_daemon.formats.slurm.script import script_settings
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.jobs import State
from broker_daemon.model.ostext import to_wire
from broker_daemon.protocol.why import DRY_RUN

# Each of these options is also read from the variable SBATCH_NAME.
_FROM_VARIABLES = """
    account constraint cpus-per-gpu error exclusive export gpus gpus-per-node gpus-per-task gres input
    job-name mem-per-cpu mem-per-gpu open-mode output overcommit partition qos reservation signal wait
"""
_VARIABLES = {
    **{f"SBATCH_{name.upper().replace('-', '_')}": name for name in _FROM_VARIABLES.split()},
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_TIMELIMIT": "time",
}


def main(words: list[str]) -> int:
    usage = "sbatch [OPTIONS] [SCRIPT [ARGUMENTS]]"
    given, operands = common.read_command_line(
        usage, f"{COMMON} {BATCH} help|h", list(map(to_wire, words)), mixed=False
    )
    source = _source(given, words[len(words) - len(operands) :])
    written = script_settings(source)
    inherited = [
        Setting(name, source.environment[variable], variable, "")
        for variable, name in _VARIABLES.items()
        if source.environment.get(variable)
    ]
    options, warnings = Options(chain(*written.values()), inherited, given.values()), Warnings()
    if not written and "ignore-pbs" not in options:
        scripts.refuse_unknown_dialects(source)
    options.discard("wckey")  # submitit gives every job one, and Slurm drops it without a word too
    job = describe(options, source, script_fields(source), warnings)
    common.tell("sbatch: warning", [*warnings, *scripts.unread_directives(source, set(written))])
    return common.talk(
        lambda connection: (_try if "test-only" in options else _submit)(connection, job, options)
    )


def _source(given: Settings, operands: list[str]) -> Source:
    if "wrap" in given and operands:
        raise BrokerError("Script arguments not permitted with --wrap option")
    if "wrap" in given:
        return source_of("wrap", f"#!/bin/sh\n:\n{given['wrap'].value}\n")
    path = operands[0] if operands else "sbatch"
    if operands and not os.path.exists(path):
        from shutil import which

        path = which(path, os.R_OK) or path
    return scripts.with_shebang_first(source_of(path, read_script(path if operands else 0), operands[1:]))


async def _submit(connection: Connection, job: Description, options: Options) -> int:
    calls = JobCalls(connection)
    accepted = await calls.offer(await settle(connection, job))
    if "parsable" in options:
        common.write([accepted.id])
    elif "quiet" not in options:
        common.write([f"Submitted batch job {accepted.id}"])
    if sys.stderr.isatty() or "verbose" in options:
        common.tell("sbatch", accepted.notes)
    if "wait" not in options:
        return 0
    sys.stdout.flush()
    await calls.wait(accepted.id)
    failed = await calls.jobs([accepted.id], tasks=True, states=(State.FAILED, State.CANCELLED))
    return max((task.exit_code or 1 for task in failed), default=0)


async def _try(connection: Connection, job: Description, _: Options) -> int:
    answer = await connection.call(DRY_RUN, await settle(connection, job))
    later = f"start at {common.moment(answer.estimated_start_ms)}" if answer.estimated_start_ms else "wait"
    common.tell("sbatch", [f"Job would {'start now' if answer.starts_now else later}", *answer.reasons])
    return 0
