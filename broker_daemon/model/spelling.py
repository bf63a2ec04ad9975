"""Wording that messages share: suggestions for mistyped names, quotes and plurals."""

from collections.abc import Iterable, Sequence

LONGEST_QUOTE = 80


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing when no choice is close."""
    from difflib import get_close_matches  # only errors pay for the import

    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word[:LONGEST_QUOTE].lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""


def quoted(text: str) -> str:
    """User input as it appears in an error: escaped, and short however long the input."""
    return repr(text if len(text) <= LONGEST_QUOTE else text[:LONGEST_QUOTE] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: Sequence[str], most: int = 4) -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join([", ".join(items[:-1]), items[-1]]) if len(items) > 1 else "".join(items)
