"""One target for each family of parsers. Each takes the fuzzer's bytes."""

import gzip
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import msgspec

from broker_daemon import classad
from broker_daemon.client.directives import broker_fields
from broker_daemon.client.moments import future_ms
from broker_daemon.client.times import to_ms
from broker_daemon.core.dependencies import parse_dependency
from broker_daemon.formats.description import Source
from broker_daemon.formats.scripts import broker_directives, read_job_file
from broker_daemon.formats.swf import read_swf
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.ids import Selector, split_ids
from broker_daemon.model.indices import parse_indices
from broker_daemon.model.ostext import to_wire
from broker_daemon.model.signals import parse_signal
from broker_daemon.model.units import format_duration, format_size, parse_duration_s, parse_size_mb
from broker_daemon.model.zones import format_moment, zone_named
from broker_daemon.planner.requests import counts_in, parse_request, without_walltime

NOW_S = 1_800_000_000
NOW = datetime.fromtimestamp(NOW_S, UTC)
MY, TARGET = classad.read_ads(
    '[a = 1; b = 2.5; s = "x,y"; l = {1, "z"}; r = [c = a]; loop = loop] [Name = "n1"; Memory = 4096]'
)


def _typed(data):
    """As an argument of a command arrives."""
    return data.decode(errors="surrogateescape")


def expressions(data):
    expression = classad.parse(_typed(data))
    classad.misspelt_functions(expression)
    value = classad.evaluate(expression, MY, TARGET, now_s=NOW_S)
    classad.unparse(value)
    classad.value_from_json(classad.value_to_json(value))
    classad.parse(expression.text)


def ads(data):
    found = classad.read_ads(data.decode(errors="replace"))
    for ad in found:
        for name in ad:
            classad.evaluate_attribute(name, ad, TARGET, now_s=NOW_S)
    for form in ("long", "new", "json"):
        classad.read_ads(classad.write_ads(found, form))


def hierarchies(data):
    parse_request(_typed(data))
    counts_in(without_walltime(_typed(data)))


class _ConfinedSource(Source):
    def local(self, path):
        """Every path that a script names is looked for under the empty working folder."""
        return f"{os.getcwd()}/{super().local(path)}"


def scripts(data):
    """What follows a form feed is the content of every file that the script names."""
    text, _, other = data.replace(b"\0", b"").partition(b"\f")
    environment = {"HOME": "/home/ann", "USER": "ann", "PATH": "/bin"}
    source = _ConfinedSource("job.sh", to_wire(text), "/work", environment, lambda _: other)
    if broker_directives(source.text):
        source = source._replace(overrides=broker_fields(source)[0])
    with mock.patch("glob.glob", lambda *_, **__: ["a.dat", "b c.dat"]):
        reading = read_job_file(source)
    for job in reading.jobs:
        with suppress(UnicodeEncodeError):  # the connection refuses that cleanly
            msgspec.json.encode(job.offer)


def traces(data):
    """Plain, in gzip, and in gzip that is cut short or has the input where its packed part should be."""
    path, packed = Path("trace.swf"), gzip.compress(data, compresslevel=1, mtime=0)
    for content in (data, packed, packed[: len(data)], packed[:3] + data, packed + data):
        path.write_bytes(content)
        with suppress(BrokerError):
            read_swf(path)


_VALUE_READERS = (
    lambda text: format_size(parse_size_mb(text)),
    lambda text: format_duration(parse_duration_s(text)),
    lambda text: [str(Selector.parse(each)) for each in split_ids(text)],
    lambda text: format_moment(future_ms(text, "Europe/Paris", NOW), "Europe/Paris"),
    lambda text: to_ms(text, is_end=True),
    to_ms,
    parse_indices,
    parse_dependency,
    parse_signal,
    zone_named,
)


def values(data):
    for read in _VALUE_READERS:
        with suppress(BrokerError):
            read(_typed(data))
