"""`#SBATCH` lines."""

from itertools import chain

from broker_daemon.formats.description import Reading, Source, script_fields
from broker_daemon.formats.marks import SLURM_MARK
from broker_daemon.formats.settings import OptionTable, Setting, Warnings, directives, header_end, split_words
from broker_daemon.formats.slurm.job import describe
from broker_daemon.formats.slurm.options import BATCH, COMMON, Options
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted

_TABLE = OptionTable(COMMON + BATCH)
_OF_THE_COMMAND = ("wait", "parsable", "quiet", "verbose")


def read(source: Source) -> Reading:
    options, warnings = Options(chain(*script_settings(source).values())), Warnings()
    for name in _OF_THE_COMMAND:
        if name in options:
            warnings.ignore(options[name], "it is for the sbatch command")
    if "test-only" in options:
        raise options["test-only"].refusal("use `broker submit --dry-run`")
    return Reading([describe(options, source, script_fields(source), warnings)], list(warnings))


def script_settings(source: Source) -> dict[int, list[Setting]]:
    """By line. Like `sbatch`, it stops at the first command."""
    settings = {}
    for number, line in directives(source.text, SLURM_MARK, end=header_end(source.text)):
        place = source.place(number)
        settings[number], strays = _TABLE.read(split_words(line, place), place)
        if strays and strays[0].lower() in ("hetjob", "packjob"):
            raise BrokerError(f"{place}: {strays[0]} is not supported: submit each part as a job of its own.")
        if strays:
            raise BrokerError(
                f"{place}: {quoted(strays[0])} is not an option. Put quotes round a value that has spaces, "
                "and no spaces round =."
            )
        for setting in settings[number]:
            if setting.name == "wrap":
                raise setting.refusal("a script is its own command")
    return settings
