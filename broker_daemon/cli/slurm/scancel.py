"""`scancel`."""

import signal

from broker_daemon.cli.slurm import common
from broker_daemon.cli.slurm.selection import Selection
from broker_daemon.cli.slurm.states import UNFINISHED_STATES
from broker_daemon.client.connection import Connection
from broker_daemon.client.jobs import JobCalls
from broker_daemon.client.site import SiteCalls
from broker_daemon.formats.settings import Settings
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.signals import parse_signal

_OPTIONS = """
    account|A= batch|b ctld full|f hurry|H jobname= me name|n= nodelist|w= partition|p= quiet|Q
    signal|s= state|t= user|u= verbose|v
"""
_FILTER_NAMES = {"account", "jobname", "me", "name", "nodelist", "partition", "state", "user"}


def main(words: list[str]) -> int:
    settings, operands = common.read_command_line("scancel [OPTIONS] [ID ...]", _OPTIONS, words)
    named, is_filtered = common.job_ids(operands), not _FILTER_NAMES.isdisjoint(settings)
    if not named and not is_filtered:
        raise BrokerError("No job identification provided")
    for name in _FILTER_NAMES.intersection(settings) - {"me"}:
        if not settings[name].value.strip(", "):  # such as an unset "$NAME", which must not match every job
            raise BrokerError(f"{settings[name].spelling} is empty.")
    number = settings.parsed("signal", parse_signal) or signal.SIGKILL

    async def cancel(connection: Connection) -> list[str]:
        calls = JobCalls(connection)
        ids = await _matching(connection, settings, named, number != signal.SIGKILL) if is_filtered else named
        if number == signal.SIGKILL:
            problems = (await calls.cancel(ids)).problems
            # As in Slurm, a job that is not there needs no cancelling.
            return [each for each in problems if "verbose" in settings or not each.startswith("There is no")]
        targets = (False, True) if "full" in settings else ("batch" not in settings,)
        answers = [await calls.signal(ids, number, to_steps=to_steps) for to_steps in targets]
        return [] if "quiet" in settings else answers[0].problems

    problems = common.talk(cancel)
    common.tell("scancel: error", problems)
    return int(bool(problems))


async def _matching(
    connection: Connection, settings: Settings, ids: list[str], only_running: bool
) -> list[str]:
    selection = Selection.of(settings, ids, connection.user)
    if not selection.owners and not (await SiteCalls(connection).status()).is_admin:
        selection.owners = [connection.user]
    selection.states = selection.states or UNFINISHED_STATES
    rows = await selection.rows(connection)
    # Newest first, so that a pipeline's later jobs are cancelled and not set off by the earlier ones.
    return [row.job.id for row in reversed(rows) if row.state == "RUNNING" or not only_running]
