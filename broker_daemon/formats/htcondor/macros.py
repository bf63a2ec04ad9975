"""The macros of a submit file: `$(name)`, `$(name:default)`, and functions such as `$INT(name,%03d)`."""

import os
import random
import re
import time

from broker_daemon import classad
from broker_daemon.formats.description import Source
from broker_daemon.formats.settings import Setting
from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.model.spelling import quoted

# Stands for the job's id, which only the site can give. No file's text can hold it.
CLUSTER = "\0Cluster"

_MAX_DEPTH = 32
_MAX_LENGTH = 2**20
_MAX_STEPS = 20_000  # references followed for one value
_OPENING = re.compile(r"\$(\$?)([A-Za-z_]*)\(")
_REFERENCE = re.compile(r"(?<!\$)\$\(([\w.+]+)(?::([^()]*))?\)")
_BRACKET = re.compile("[()]")
_ARITHMETIC = re.compile(r"\$\$\(\[([-+*/%()0-9. ]+)\]\)")
_NAME = re.compile(r"[\w.+]+")
_FILE_PARTS = re.compile("F[fpdnxbqauw]*")
_NUMBER_FORMAT = re.compile(r"[^%]*%[-+0 #]*[0-9]{0,2}(\.[0-9]{1,2})?l{0,2}[diouxXeEfgG][^%]*")


class Macros:
    """Names are in lower case. A value is expanded when it is used, so order does not matter."""

    def __init__(self, source: Source) -> None:
        self.settings: dict[str, Setting] = {}
        self.live: dict[str, str] = {}  # those of the job being queued
        self.used: set[str] = set()
        self._new: dict[str, Setting] = {}
        self._source = source
        self._steps = 0
        now = time.localtime()
        self._built_in = {
            **dict.fromkeys(("cluster", "clusterid"), CLUSTER),
            "dollar": "$",
            "submit_file": source.path,
            "submit_time": str(int(time.time())),
            "year": str(now.tm_year),
            "month": f"{now.tm_mon:02}",
            "day": f"{now.tm_mday:02}",
            "arch": os.uname().machine.upper(),
            "opsys": "LINUX",
            "islinux": "true",
            "iswindows": "false",
        }

    def define(self, spelling: str, value: str, place: str) -> None:
        name = _key(spelling)
        earlier = self.settings.pop(name, None)

        def without_own_name(found: re.Match[str]) -> str:
            if _key(found[1]) != name:
                return found[0]
            return earlier.value if earlier else found[2] or ""

        value = _REFERENCE.sub(without_own_name, value)
        if len(value) > _MAX_LENGTH:
            raise BrokerError(f"{place}: {spelling} is over 1 MiB long.", Code.TOO_LARGE)
        self._new.pop(name, None)
        self.settings[name] = self._new[name] = Setting(name, value, spelling, place)

    def take_new(self) -> list[Setting]:
        """Those defined since the last call, in order."""
        new, self._new = self._new, {}
        return list(new.values())

    def is_defined(self, name: str) -> bool:
        return bool(self._lookup(name, 0))

    def expand(self, text: str) -> str:
        self._steps = 0
        return self._expand(text, 0)

    def _expand(self, text: str, depth: int) -> str:
        if "$" not in text:
            return text
        if depth > _MAX_DEPTH:
            raise BrokerError("Its macros refer to one another in a circle.")
        pieces, position, length = [], 0, 0
        while (found := _OPENING.search(text, position)) and (end := _closing(text, found.end())):
            value = None if found[1] else self._call(found[2], text[found.end() : end - 1], depth + 1)
            end = found.end() if value is None else end
            pieces += [text[position : found.start()], found[0] if value is None else value]
            position, length, self._steps = end, length + len(pieces[-1]), self._steps + 1
            if length > _MAX_LENGTH or self._steps > _MAX_STEPS:
                raise BrokerError("Its macros expand to too much text.", Code.TOO_LARGE)
        return "".join(pieces) + text[position:]

    def _lookup(self, spelling: str, depth: int) -> str | None:
        name = _key(spelling)
        self.used.add(name)
        if name in self.live:
            return self.live[name]
        if name in self.settings:
            return self._expand(self.settings[name].value, depth)
        return self._built_in.get(name)

    def _call(self, function: str, body: str, depth: int) -> str | None:
        """None for what is no macro, such as a shell's `$(date +%s)`."""
        if not function:
            name, _, default = body.partition(":")
            name = self._expand(name, depth)
            return (
                (self._lookup(name, depth) or self._expand(default, depth)) if _NAME.fullmatch(name) else None
            )
        body = self._expand(body, depth)
        first, *others = (part.strip() for part in body.split(","))
        if function == "ENV":
            name, colon, default = body.partition(":")
            return self._source.environment.get(name.strip(), default if colon else "UNDEFINED")
        value = self._lookup(first, depth)
        try:
            if _FILE_PARTS.fullmatch(function):
                return self._file_parts(function[1:], value or "")
            return self._apply(function, first if value is None else value, others, depth)
        except (ValueError, IndexError, OverflowError):
            raise BrokerError(f"{quoted(f'${function}({body})')} has the wrong arguments.") from None

    def _apply(self, function: str, value: str, others: list[str], depth: int) -> str | None:
        def integer(text: str) -> int:
            return int(number_of(self._lookup(text, depth) or text))

        match function:
            case "INT" | "REAL":
                pattern = ",".join(others) or ("%d" if function == "INT" else "%.16G")
                if not _NUMBER_FORMAT.fullmatch(pattern):
                    raise ValueError
                number = number_of(value)
                return pattern.replace("ll", "l") % (int(number) if function == "INT" else number)
            case "STRING" | "EVAL" if not others:
                result = evaluated(value)
                return result if isinstance(result, str) else classad.unparse(result)
            case "CHOICE":
                listed = self._lookup(others[0], depth) if len(others) == 1 else None
                return (listed.split(",") if listed else others)[int(number_of(value))].strip()
            case "RANDOM_CHOICE":
                return random.choice([value, *others] if others else value.split(",")).strip()
            case "RANDOM_INTEGER":
                least, most, step = map(integer, [value, *others, "1"][:3])
                return str(random.randrange(least, most + 1, step))
            case "SUBSTR":
                rest = value[integer(others[0]) :]
                return rest[: integer(others[1])] if len(others) > 1 else rest
            case "BASENAME":
                return os.path.basename(value).removesuffix("".join(others))
            case "DIRNAME":
                return self._file_parts("p", value)
        if function.isupper():
            raise BrokerError(f"${function}() is not supported in this form.")
        return None

    def _file_parts(self, letters: str, path: str) -> str:
        path = path.strip('"')
        path = self._source.absolute(path) if "f" in letters else path
        cut = path.rfind("/") + 1
        folder, (stem, extension) = path[:cut], os.path.splitext(path[cut:])
        if "d" in letters:
            folder = "/".join(folder.split("/")[-1 - letters.count("d") :])
        parts = {"pd": folder, "n": stem, "x": extension}
        chosen = [part for marks, part in parts.items() if set(marks) & set(letters)]
        text = "".join(chosen) if chosen else path
        if "b" in letters:
            text = text.removeprefix(".") if chosen == [extension] else text.removesuffix("/")
        mark = "" if "q" not in letters else "'" if "a" in letters else '"'
        return f"{mark}{text}{mark}"


def _key(spelling: str) -> str:
    return f"my.{spelling[1:].lower()}" if spelling[:1] == "+" else spelling.lower()


def _closing(text: str, position: int) -> int | None:
    """The position just past the bracket that closes the one before `position`."""
    open_brackets = 1
    for found in _BRACKET.finditer(text, position):
        open_brackets += 1 if found[0] == "(" else -1
        if not open_brackets:
            return found.end()
    return None


def checked(text: str) -> classad.Expression:
    if CLUSTER in text:
        raise BrokerError("$(Cluster) is not known until the job is accepted, so no expression can use it.")
    try:
        return classad.parse(text)
    except classad.ClassAdError as error:
        raise BrokerError(f"This is not an expression: {error}") from None


def evaluated(text: str, ad: dict[str, classad.Value] | None = None) -> classad.Value:
    return classad.evaluate(checked(text), ad or {}, None, now_s=int(time.time()))


def with_constants_filled(text: str) -> str:
    """Such as `$$([$(Process) + 1])`, once expanded. What names an attribute stays, since it needs an ad."""

    def filled(found: re.Match[str]) -> str:
        value = evaluated(found[1])
        return classad.unparse(value) if isinstance(value, int | float) else found[0]

    return _ARITHMETIC.sub(filled, text)


def number_of(text: str, ad: dict[str, classad.Value] | None = None) -> int | float:
    if re.fullmatch("[0-9]{1,15}", text):
        return int(text)
    value = evaluated(text, ad)
    if not isinstance(value, int | float) or not abs(value) < 2**63:
        raise BrokerError(f"{quoted(text)} does not come to a number at submission.")
    return value


def truth_of(text: str) -> bool:
    answers = {"true": True, "t": True, "yes": True, "false": False, "f": False, "no": False}
    return answers[text.lower()] if text.lower() in answers else bool(number_of(text))
