"""What the package raises, and the limits it enforces."""

MAX_LENGTH = 1_000_000  # characters in one expression, and in any string that one builds
MAX_TOKENS = 20_000  # names, literals and operators in one expression
MAX_DEPTH = 150  # levels of nesting, and attributes that refer to one another in a chain
MAX_STEPS = 100_000  # work in one evaluation; a step is about one operator

_CONTEXT = 40  # characters shown on each side of a syntax error


class ClassAdError(ValueError):
    """Text or data that is not a usable expression or ad."""


class ClassAdLimitError(ClassAdError):
    """An expression is too long, too deep or too costly."""


class ClassAdSyntaxError(ClassAdError):
    """A mistake in an expression. `str()` gives the reason, the place and a caret under it."""

    def __init__(self, reason: str, text: str, offset: int, first_line: int | None = None) -> None:
        super().__init__(reason, text, offset, first_line)
        start = text.rfind("\n", 0, offset) + 1
        self.reason = reason
        self.offset = offset
        self.column = offset - start + 1
        self.line = text.count("\n", 0, offset) + (first_line or 1)
        names_line = first_line is not None or "\n" in text.rstrip()
        place = f"line {self.line}, column {self.column}" if names_line else f"column {self.column}"
        self.summary = f"Syntax error at {place}: {reason}"
        before = text[max(start, offset - _CONTEXT) : offset]
        after = text[offset : offset + _CONTEXT].partition("\n")[0]
        shown = "".join(character if character.isprintable() else " " for character in before + after)
        self.display = f"  {shown.rstrip()}\n  {' ' * len(before)}^"

    def __str__(self) -> str:
        return f"{self.summary}\n{self.display}"


def too_deep() -> ClassAdLimitError:
    return ClassAdLimitError(f"The expression is nested more than {MAX_DEPTH} levels deep. Flatten it.")
