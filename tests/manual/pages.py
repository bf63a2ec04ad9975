"""The pages of the manual, and their fenced blocks."""

import re
from dataclasses import dataclass
from textwrap import dedent

import pytest

from tests.support.needs import REPOSITORY

PAGES = sorted(
    str(path.relative_to(REPOSITORY))
    for pattern in ("*.md", "docs/*.md", "topics/*.md")
    for path in REPOSITORY.glob(pattern)
)
each_page = pytest.mark.parametrize("name", PAGES)

TYPED = {"sh", "bash", "console", "python"}
_FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)

# The blocks that no test types, by page and by a piece of their text, with the reason.
NOT_TYPED = {
    ("README.md", "make test"): "It installs from a package index, and runs this very suite.",
    ("docs/cluster.md", "python3 -m venv"): "It installs from a package index; see `make test-install`.",
    ("docs/cluster.md", 'ssh "$host"'): "It needs twenty hosts with an SSH server.",
    ("docs/interactive.md", "ssh -N"): "It needs an SSH server, and does not involve the broker.",
}


@dataclass(frozen=True)
class Block:
    language: str
    text: str


class Page:
    """`untyped` holds the blocks that are still to be typed, in the page's order."""

    def __init__(self, name):
        self.path = REPOSITORY / name
        self.text = self.path.read_text()
        self.prose = _FENCED.sub("", self.text)
        self.blocks = [Block(language, dedent(text)) for _, language, text in _FENCED.findall(self.text)]
        left_out = [self.block(piece) for page, piece in NOT_TYPED if page == name]
        self.untyped = [block for block in self.blocks if block.language in TYPED and block not in left_out]

    def block(self, piece):
        """The one block that holds this text."""
        found = [block for block in self.blocks if piece in block.text]
        assert len(found) == 1, f"{len(found)} blocks of {self.path.name} hold {piece!r}"
        return found[0]

    def take(self, piece):
        """That block, for the caller to type."""
        self.untyped.remove(block := self.block(piece))
        return block

    def take_rest(self):
        rest, self.untyped = self.untyped, []
        return rest
