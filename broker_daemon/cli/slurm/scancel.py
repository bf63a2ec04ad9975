"""`scancel`."""

import signal

from broker_daemon.cli.slurm import common
from broker_daemon.cli.slurm.rows import UNFINISHED_STATES, Selection
from broker_daemon.client.connection import Connection
from broker_daemon.client.descriptions import user_of
from broker_daemon.client.jobs import JobCalls
from broker_daemon.client.site import SiteCalls
from broker_daemon.client.steering import parse_signal
from broker_daemon.formats.settings import Setting
from broker_daemon.model.errors import BrokerError

_OPTIONS = """
    account|A= batch|b ctld full|f hurry|H jobname= me name|n= nodelist|w= partition|p= quiet|Q
    signal|s= state|t= user|u= verbose|v
"""
_FILTER_NAMES = {"account", "jobname", "me", "name", "nodelist", "partition", "state", "user"}


def main(words: list[str]) -> int:
    settings, operands = common.read_command_line("scancel [OPTIONS] [ID ...]", _OPTIONS, words)
    last = {setting.name: setting for setting in settings}
    named, is_filtered = common.job_ids(operands), not _FILTER_NAMES.isdisjoint(last)
    if not named and not is_filtered:
        raise BrokerError("No job identification provided")
    for name in _FILTER_NAMES.intersection(last) - {"me"}:
        if not last[name].value.strip(", "):  # such as an unset "$NAME", which must not match every job
            raise BrokerError(f"{last[name].spelling} is empty.")
    number = last["signal"].parsed(parse_signal) if "signal" in last else signal.SIGKILL

    async def cancel(connection: Connection) -> list[str]:
        calls = JobCalls(connection)
        ids = await _matching(connection, settings, named, number != signal.SIGKILL) if is_filtered else named
        if number == signal.SIGKILL:
            problems = (await calls.cancel(ids)).problems
            # As in Slurm, a job that is not there needs no cancelling.
            return [each for each in problems if "verbose" in last or not each.startswith("There is no")]
        targets = (False, True) if "full" in last else ("batch" not in last,)
        answers = [await calls.signal(ids, number, to_steps=to_steps) for to_steps in targets]
        return [] if "quiet" in last else answers[0].problems

    problems = common.talk(cancel)
    common.tell("scancel: error", problems)
    return int(bool(problems))


async def _matching(
    connection: Connection, settings: list[Setting], ids: list[str], only_running: bool
) -> list[str]:
    selection = Selection.of(settings, ids, user_of(connection))
    if not selection.owners and not (await SiteCalls(connection).status()).is_admin:
        selection.owners = [user_of(connection)]
    selection.states = selection.states or UNFINISHED_STATES
    rows = await selection.rows(connection)
    # Newest first, so that a pipeline's later jobs are cancelled and not set off by the earlier ones.
    return [row.job.id for row in reversed(rows) if row.state == "RUNNING" or not only_running]
