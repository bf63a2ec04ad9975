"""Telling which scheduler a job file was written for, and reading it as that one would."""

import re
from importlib import import_module

from broker_daemon.formats.description import (
    Description,
    Reading,
    Source,
    offer_of,
    overridden,
    script_fields,
)
from broker_daemon.formats.marks import BROKER_MARK, GRIDENGINE_MARK, OAR_MARK, SLURM_MARK
from broker_daemon.formats.settings import directives, header_end
from broker_daemon.model.errors import BrokerError

# Reader, mark, and whether the first command ends the directives. A script with several goes to the first.
_DIALECTS = (
    ("slurm.script", SLURM_MARK, True),
    ("oar", OAR_MARK, False),
    ("gridengine.job", GRIDENGINE_MARK + r"(?=[^\S\n]*-)", False),
)
_UNREAD_MARK = r"(?=#(?:PBS|BSUB)[^\S\n]+-)"
_LOOKALIKE = r"[^\S\n]*(?=(?i:#(?:SBATCH|BROKER|OAR|\$|PBS|BSUB))[^\S\n]+-)"
_QUEUE = re.compile(r"^[^\S\n]*queue(?!\S)(?![^\S\n]*=)", re.IGNORECASE | re.MULTILINE)
_SUBMIT_KEY = re.compile(r"^[^\S\n]*(executable|universe|shell|include)([^\S\n]*)[=:]", re.I | re.MULTILINE)


def read_job_file(source: Source) -> Reading:
    if is_submit_file(source.text):
        return _read_with("htcondor.jobs", source)
    source = with_shebang_first(source)
    used = {number for number, _ in broker_directives(source.text)}
    for reader, mark, header_only in _DIALECTS:
        if found := dict(directives(source.text, mark, end=header_end(source.text) if header_only else None)):
            jobs, warnings = _read_with(reader, source)
            return Reading(jobs, warnings + unread_directives(source, used | set(found)))
    if not used:
        refuse_unknown_dialects(source)
    fields = {**script_fields(source), "environment": dict(source.environment)}
    plain = Description(offer_of(overridden(fields, source.overrides)))
    return Reading([plain], unread_directives(source, used))


def _read_with(reader: str, source: Source) -> Reading:
    reading: Reading = import_module(f"broker_daemon.formats.{reader}").read(source)
    return reading


def broker_directives(text: str) -> list[tuple[int, str]]:
    return list(directives(text, BROKER_MARK, end=header_end(text)))


def is_submit_file(text: str) -> bool:
    """HTCondor's. `executable = x` with its space is no shell's line, so it needs no `queue` to tell."""
    first_line = text.lstrip().partition("\n")[0]
    if first_line.startswith("#!"):
        return "condor_submit" in first_line
    keys = _SUBMIT_KEY.findall(text)
    if _QUEUE.search(text):
        return bool(keys) or "=" in text
    return any(space and key.lower() == "executable" for key, space in keys)


def with_shebang_first(source: Source) -> Source:
    """Blank lines above `#!` would have another shell run the script. Lines keep their numbers."""
    found = re.match(r"(\s+)(#!.*)", source.text)
    if not found:
        return source
    return source._replace(text=found[2] + "\n" * found[1].count("\n") + source.text[found.end() :])


def refuse_unknown_dialects(source: Source) -> None:
    for number, line in directives(source.text, _UNREAD_MARK, end=header_end(source.text)):
        raise BrokerError(
            f"{source.place(number)}: {line.split()[0]} directives are not supported. "
            "Add #BROKER or #SBATCH lines that say the same."
        )


def unread_directives(source: Source, used: set[int]) -> list[str]:
    unread = [(number, line) for number, line in directives(source.text, _LOOKALIKE) if number not in used]
    if not unread:
        return []
    number, line = unread[0]
    more = f", like {len(unread) - 1} more" if len(unread) > 1 else ""
    return [
        f"{source.place(number)}: this {line.split()[0]} line is only a comment{more}. Directives are "
        "for one scheduler, in capitals, not indented, and (#SBATCH, #BROKER) before the first command."
    ]
