"""What a host writes down, so that the next keeper knows what the last one did."""

from collections.abc import Iterable

from msgspec import Struct

from broker_daemon.protocol.agents import Exit


class Ending(Struct, array_like=True, gc=False):
    at_ms: int
    exit: Exit


class Entry(Struct, omit_defaults=True, gc=False):
    obeyed: tuple[int, int] | None = None  # epoch and sequence
    started: list[int] = []
    ended: list[Ending] = []
    forgotten: list[int] = []


def fold(entries: Iterable[Entry]) -> Entry:
    """One entry that says the same as all of these. Its `started` are the attempts with no exit."""
    obeyed = None
    attempts: dict[int, Ending | None] = {}
    for entry in entries:
        obeyed = entry.obeyed or obeyed
        attempts.update(dict.fromkeys(entry.started))
        attempts.update((ending.exit.attempt, ending) for ending in entry.ended)
        for attempt in entry.forgotten:
            attempts.pop(attempt, None)
    return Entry(
        obeyed,
        started=[attempt for attempt, ending in attempts.items() if ending is None],
        ended=[ending for ending in attempts.values() if ending is not None],
    )


def after_reboot(entry: Entry) -> Entry:
    """Times on an earlier boot's clock mean nothing: all that is known is that they precede this boot."""
    return Entry(started=entry.started, ended=[Ending(0, ending.exit) for ending in entry.ended])
