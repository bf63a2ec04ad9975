"""Reading and writing whole files of ads: the long form, the new form and JSON."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from .ad import ClassAd, from_tree, to_tree, unparse
from .errors import ClassAdError, ClassAdLimitError, ClassAdSyntaxError, too_deep
from .json_form import ad_from_json, ad_to_json, escape_wrappers
from .lexer import unescape
from .parser import parse_ads, parse_tree
from .printer import LongFormPrinter, quote_name
from .values import Value

Form = Literal["long", "new", "json"]

_JSON_START = re.compile(r'\s*+(?:\{\s*+["}]|\[\s*+(?:\{|\]\s*+\Z))')
_NEW_FORM_START = re.compile(r"\s*+(?:[\[{]|//|/\*)")
_HEADING = re.compile(r"(?:\s*+#[^\n]*+)+")
_ASSIGNMENT = re.compile(r"\s*+(?:([A-Za-z_][\w.]*+)|'((?:[^'\\]|\\.)++)')\s*+=", re.ASCII)
_NOT_SPACE = re.compile(r"\S")


def read_ads(text: str) -> list[ClassAd]:
    """The ads in a file of any form. Raises ClassAdError."""
    return list(iter_ads(text))


def iter_ads(text: str) -> Iterator[ClassAd]:
    """Like `read_ads`, but each ad is parsed only when it is reached."""
    text = text.removeprefix("\ufeff")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Comments at the top are blanked, not cut, so that errors still name the right line.
    if heading := _HEADING.match(text):
        text = "\n" * heading[0].count("\n") + text[heading.end() :]
    if _JSON_START.match(text):
        return _read_json(text)
    if _NEW_FORM_START.match(text):
        return map(from_tree, parse_ads(text))
    return _read_long_form(text)


def write_ads(ads: Iterable[Mapping[str, Value]], form: Form = "long") -> str:
    """Text that `read_ads` and HTCondor both read."""
    if form == "json":
        text = json.dumps([ad_to_json(ad) for ad in ads], indent=2, ensure_ascii=False)
        return escape_wrappers(text) + "\n"
    return "\n".join(_new_form(ad) if form == "new" else _long_form(ad) for ad in ads)


def _read_json(text: str) -> Iterator[ClassAd]:
    """Takes an array, one object, or several of either in a row."""
    decoder = json.JSONDecoder()
    position = 0
    while start := _NOT_SPACE.search(text, position):
        try:
            data, position = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise ClassAdSyntaxError(f"not JSON: {error.msg}", text, error.pos) from None
        except ValueError:
            raise ClassAdError("A number in the JSON has too many digits. Write it as a string.") from None
        except RecursionError:
            raise too_deep() from None
        yield from map(ad_from_json, data if isinstance(data, list) else [data])


def _read_long_form(text: str) -> Iterator[ClassAd]:
    ad = ClassAd()
    known: dict[str, tuple[str, Value]] = {}  # most lines of a pool's dump repeat
    for number, line in enumerate(text.split("\n"), start=1):
        content = line.strip()
        if not content or content.startswith(("***", "-- ")):  # history files and condor_q print such banners
            if ad:
                yield ad
                ad = ClassAd()
        elif not content.startswith("#"):
            name, value = known.get(content) or _read_line(line, number)
            if not isinstance(value, list | ClassAd):  # those can change, so each ad needs its own
                known[content] = (name, value)
            ad[name] = value
    if ad:
        yield ad


def _read_line(line: str, number: int) -> tuple[str, Value]:
    assignment = _ASSIGNMENT.match(line)
    if assignment is None:
        raise ClassAdSyntaxError("expected Name = expression", line, len(line) - len(line.lstrip()), number)
    try:
        tree = parse_tree(line, start=assignment.end(), long_form=True)
    except ClassAdSyntaxError as error:
        raise ClassAdSyntaxError(error.reason, line, error.offset, number) from None
    except ClassAdLimitError as error:
        raise ClassAdLimitError(f"Line {number}: {error}") from None
    return assignment[1] or unescape(assignment[2]), from_tree(tree)


def _long_form(ad: Mapping[str, Value]) -> str:
    printer = LongFormPrinter()
    return "".join(f"{quote_name(name)} = {printer.line(to_tree(value))}\n" for name, value in ad.items())


def _new_form(ad: Mapping[str, Value]) -> str:
    return (
        "[\n" + ";\n".join(f"  {quote_name(name)} = {unparse(value)}" for name, value in ad.items()) + "\n]\n"
    )
