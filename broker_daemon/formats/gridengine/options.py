"""`#$` lines, as `qsub` reads them: which options are obeyed, ignored and refused."""

from collections.abc import Iterator

from broker_daemon.formats.description import Source
from broker_daemon.formats.marks import GRIDENGINE_MARK
from broker_daemon.formats.settings import (
    NO_MAIL,
    Setting,
    Settings,
    Warnings,
    by_name,
    directives,
    next_value,
    split_words,
)
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.spelling import quoted

_FLAGS = {"clear", "cwd", "h", "hard", "notify", "soft", "terse", "V", "verbose", "verify"}
_OBEYED = {"@", "A", "ar", "e", "hold_jid", "hold_jid_ad", "i", "j", "l", "N", "o", "P", "p", "pe", "q", "S"}
_OBEYED |= {"t", "tc", "v", "wd"}
_LISTS = {"l", "v", "q", "m", "M", "hold_jid", "hold_jid_ad", "ac", "sc", "dc", "binding"}
_IGNORED = by_name(
    {
        NO_MAIL: "m M",
        "the broker keeps no job context": "ac dc sc",
        "the broker plans starts and shares itself": "R js ot dl",
        "the broker binds cores itself": "binding",
        "a job that loses its host runs again only with --retries": "r",
        "it is for the qsub command": "sync verbose w",
        "a script is always run by its interpreter": "shell b",
    }
)
_REFUSED = by_name(
    {
        "the broker has no start times. Use -h, or a reservation": "a",
        "the broker takes no checkpoints. Use -notify": "c ckpt",
        "the broker runs no verifier scripts": "jsv",
        "the job's first host cannot be chosen apart from the others": "masterq masterl",
        "use `broker run`": "now pty",
        "use `broker submit --dry-run`": "verify",
        "directives start with #$": "C",
    }
)
_SAME_AS_HERE = {(name, False) for name in ("now", "pty", "b", "r", "R", "sync")} | {("shell", True)}
_ANSWERS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_KNOWN = {*_FLAGS, *_OBEYED, *_IGNORED, *_REFUSED}
_MOST_NESTED_FILES = 8


def script_settings(source: Source, warnings: Warnings) -> tuple[Settings, list[Setting]]:
    """What the job must have, and what it would like."""
    hard: list[Setting] = []
    soft: list[Setting] = []
    is_soft = False
    for setting in _settings(source, warnings):
        name = setting.name
        if (name, _ANSWERS.get(setting.value.lower())) in _SAME_AS_HERE:
            continue
        if name in _REFUSED:
            raise setting.refusal(_REFUSED[name])
        if name == "w" and setting.value in ("v", "p"):
            raise setting.refusal(_REFUSED["verify"])
        if name in _IGNORED:
            warnings.ignore(setting, _IGNORED[name])
        elif name == "clear":
            hard, soft = [], []
        elif name in ("hard", "soft"):
            is_soft = name == "soft"
        else:
            (soft if is_soft and name in ("l", "q") else hard).append(setting)
    return Settings(hard), soft


def yes_or_no(text: str) -> bool:
    if text.lower() not in _ANSWERS:
        raise BrokerError("Write y or n.")
    return _ANSWERS[text.lower()]


def _settings(source: Source, warnings: Warnings) -> Iterator[Setting]:
    for number, line in directives(source.text, GRIDENGINE_MARK):
        place = source.place(number)
        if line.lstrip().startswith("-"):
            yield from _read_line(line, place, source, 0)
        elif line.partition("#")[0].strip():
            warnings.add(
                Setting("#$", "", "#$", place), "has no option after it, so it is taken for a comment"
            )


def _read_line(line: str, place: str, source: Source, depth: int) -> Iterator[Setting]:
    words = split_words(line, place)[::-1]
    rest = iter(lambda: words.pop() if words else None, None)
    while words:
        spelling = words.pop()
        name = spelling[1:]
        if spelling[:1] != "-" or name not in _KNOWN:
            raise BrokerError(f"{place}: {quoted(spelling)} is not a known option.")
        value_count = 0 if name in _FLAGS else 2 if name == "pe" else 1
        parts = [next_value(spelling, rest, place) for _ in range(value_count)]
        while name in _LISTS and words and not words[-1].startswith("-"):  # spaces may part their entries
            parts.append(words.pop())
        setting = Setting(name, (" " if name == "pe" else ",").join(parts), spelling, place)
        if name != "@":
            yield setting
        elif depth == _MOST_NESTED_FILES:
            raise setting.refusal(f"option files can nest {_MOST_NESTED_FILES} deep")
        else:
            for inner in setting.parsed(source.text_of).split("\n"):
                yield from _read_line(inner, place, source, depth + 1)
