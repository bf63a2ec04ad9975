"""The jobs that a script or a submit file stands for, in Python as on the command line."""

import os
import warnings
from collections.abc import Iterable, Sequence

from broker_daemon.client.connection import Connection
from broker_daemon.client.descriptions import Settler, fields_of, source_of
from broker_daemon.client.offers import wire_arguments
from broker_daemon.client.options import Argument, JobOptions
from broker_daemon.client.scripts import read_script
from broker_daemon.formats.description import Fields, Reading, overridden
from broker_daemon.formats.scripts import broker_directives, read_job_file
from broker_daemon.model.errors import BrokerError
from broker_daemon.protocol.jobs import Offer


class JobFile:
    """The options win over `#BROKER` lines, and those over another scheduler's."""

    def __init__(self, path: str, options: JobOptions, max_running: int | None = None) -> None:
        source = source_of("stdin", read_script(0)) if path == "-" else source_of(path, read_script(path))
        written: Fields = {}
        written_max_running = None
        if broker_directives(source.text):
            from broker_daemon.client.directives import broker_fields  # typer is slow to import

            written, written_max_running = broker_fields(source)
        overrides = {**source.overrides, **overridden(written, fields_of({**options, "script": None}))}
        if "environment" in written:  # --clean-env is a None, which `overridden` takes for not given
            overrides.setdefault("environment", None)
        self._source = source._replace(overrides=overrides)
        self._at_once = max_running or (None if "%" in str(options.get("array")) else written_max_running)
        self.names_environment = "parallel_environment" in overrides

    def read(self, arguments: Sequence[Argument]) -> Reading:
        reading = read_job_file(self._source._replace(arguments=wire_arguments(arguments)))
        for offer, _ in reading.jobs if self._at_once else ():
            if offer.array is None:
                raise BrokerError("--max-running needs --array or --each-line.")
            offer.array = f"{offer.array.partition('%')[0]}%{self._at_once}"
        return reading


async def script_offers(
    connection: Connection, commands: Iterable[Sequence[Argument]], options: JobOptions
) -> list[Offer]:
    """Each command is the arguments for one submission of the option `script`."""
    file = JobFile(os.fspath(options["script"] or ""), options)
    readings = [file.read(arguments) for arguments in commands]
    for warning in dict.fromkeys(warning for reading in readings for warning in reading.warnings):
        warnings.warn(warning, stacklevel=2)
    settler = Settler(connection)
    return [
        await settler.offer_for(job, keeps_environment=file.names_environment)
        for reading in readings
        for job in reading.jobs
    ]
