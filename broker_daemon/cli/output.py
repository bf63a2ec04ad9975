"""Printing. What users wrote reaches the terminal or the spreadsheet as text, never as a command."""

import json
import re
import sys
import time
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

import msgspec

from broker_daemon.model.ostext import readable

NOTHING = "-"


def plain(text: str) -> str:
    """One line of inert text: escapes, line breaks and direction marks show as `\\x1b` and the like."""
    if text.isprintable():
        return text
    if "\0" in text:
        text = readable(text.encode("utf-8", "backslashreplace").decode())
    return "".join(char if char.isprintable() else _escaped(char) for char in text)


def _escaped(char: str) -> str:
    is_undecoded_byte = "\udc80" <= char <= "\udcff"
    return f"\\x{ord(char) & 0xFF:x}" if is_undecoded_byte else repr(char)[1:-1]


def plain_lines(text: str) -> str:
    return "\n".join(plain(piece.expandtabs()) for piece in text.split("\n"))


def line(text: str = "") -> None:
    """Print to stdout. Line breaks are kept, so pass a user's text through `plain` first."""
    write(plain_lines(text) + "\n")


def note(text: str) -> None:
    """Print to stderr, which keeps stdout clean for scripts."""
    print(plain_lines(text), file=sys.stderr, flush=True)


def error(text: str) -> None:
    note(f"broker: {text}")


def write(text: str) -> None:
    """Print text that is already inert, as it is."""
    encoding = sys.stdout.encoding or "utf-8"
    sys.stdout.write(text if text.isascii() else text.encode(encoding, "backslashreplace").decode(encoding))


def print_json(value: object) -> None:
    """Print structs, or anything else that has a JSON form; indented for a terminal."""
    encoded = msgspec.json.encode(value)
    text = (msgspec.json.format(encoded) if sys.stdout.isatty() else encoded).decode()
    if not text.isascii() or "\x7f" in text:
        # JSON lets some terminal controls stand unescaped, and the terminal may not take UTF-8.
        text = re.sub("[^\0-~]+", lambda found: json.dumps(found[0])[1:-1], text)
    write(text + "\n")


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], right: Collection[str] = ()
) -> None:
    """Aligned columns, those named in `right` to the right. None shows as a dash."""
    columns = [
        _aligned([NOTHING if cell is None else str(cell) for cell in column], column[0] in right)
        for column in zip(headers, *rows, strict=True)
    ]
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
    if sys.stdout.isatty():
        lines[0] = f"\x1b[1m{lines[0]}\x1b[0m"
    write("\n".join(lines) + "\n")


def _aligned(cells: list[str], to_right: bool) -> list[str]:
    pad = str.rjust if to_right else str.ljust
    whole = "".join(cells)
    if not whole.isprintable():
        cells = [plain(cell) for cell in cells]
    if whole.isascii():
        width = max(map(len, cells))
        return [pad(cell, width) for cell in cells]
    from rich.cells import cell_len  # some characters take two columns, and some none

    width = max(map(cell_len, cells))
    return [pad(cell, width + len(cell) - cell_len(cell)) for cell in cells]


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """One `label  value` a line, leaving out what is None or empty."""
    shown = [
        (plain(label), plain(str(value))) for label, value in fields if value is not None and value != ""
    ]
    width = max((len(label) for label, _ in shown), default=0)
    write("".join(f"{label.ljust(width)}  {value}\n" for label, value in shown))


def print_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    import csv
    import io

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(headers)
    writer.writerows([_inert(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    write(text.getvalue())


def _inert(cell: str) -> str:
    """A spreadsheet would run text that starts like a formula. In some languages `;` starts a cell."""
    return re.sub(r"""(^|;)(?=[ "]*[=+@-])""", r"\1'", plain(cell))


def format_time(at_ms: int | None) -> str | None:
    """Local date and time, to the second."""
    return None if at_ms is None else _local_time(at_ms // 1000)


@lru_cache(maxsize=1024)
def _local_time(at_s: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at_s))
