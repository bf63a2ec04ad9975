"""Ads as the commands read them from files, and print them."""

import json
import sys
import time
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path

from broker_daemon import classad
from broker_daemon.cli import output
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.units import format_duration
from broker_daemon.protocol.ads import JsonAd

SUMMARY = ("MyType", "Name", "Machine", "HashName", "AuthenticatedIdentity", "LastHeardFrom")


class Form(StrEnum):
    LONG = "long"
    NEW = "new"


def read_ad_file(path: Path) -> Iterator[classad.ClassAd]:
    """The ads in a file of any form. The path `-` reads stdin."""
    read = sys.stdin.buffer.read if str(path) == "-" else path.read_bytes
    try:
        yield from classad.iter_ads(read().decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise BrokerError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except classad.ClassAdError as error:
        raise BrokerError(f"{path}: {error}") from None


def print_ads(ads: list[JsonAd], form: Form) -> None:
    for number, ad in enumerate(ads):
        ordered = dict(sorted(ad.items(), key=lambda item: item[0].lower()))
        if number:
            output.line()
        if form is Form.NEW:
            print_new_form(classad.write_ads([classad.ad_from_json(ordered)], "new").split("\n")[:-1])
        else:
            output.line(classad.write_ads([classad.ad_from_json(ordered)], "long").removesuffix("\n"))


def print_new_form(lines: Iterable[str]) -> None:
    """Invisible characters get the language's own escapes, so that what is shown reads back the same."""
    output.line("\n".join(line if line.isprintable() else "".join(map(_visible, line)) for line in lines))


def _visible(character: str) -> str:
    return character if character.isprintable() else "".join(f"\\{byte:03o}" for byte in character.encode())


def print_json(value: object) -> None:
    output.line(classad.escape_wrappers(json.dumps(value, indent=2 if sys.stdout.isatty() else None)))


def print_attributes(ads: list[JsonAd], names: list[str]) -> None:
    keys = [name.lower() for name in names]
    output.print_table(names, ([_cell(ad.get(key)) for key in keys] for ad in map(_folded, ads)))


def print_summaries(ads: list[JsonAd]) -> None:
    """Of ads that have the attributes of `SUMMARY`."""
    now_s = int(time.time())
    rows = sorted(_summary(_folded(ad), now_s) for ad in ads)
    output.print_table(("TYPE", "NAME", "PUBLISHER", "HEARD"), rows)


def _folded(ad: JsonAd) -> JsonAd:
    return {name.lower(): value for name, value in ad.items()}


def _cell(data: object) -> str | None:
    value = classad.value_from_json(data)
    return value if value is None or isinstance(value, str) else classad.unparse(value)


def _summary(ad: JsonAd, now_s: int) -> tuple[str, ...]:
    name = _cell(ad.get("name") or ad.get("machine") or ad.get("hashname")) or output.NOTHING
    age = format_duration(max(now_s - ad["lastheardfrom"], 0))
    return ad["mytype"], name, ad["authenticatedidentity"], f"{age} ago"
