"""Environments, scripts and task lists are stored once, under a digest: `OWNER:HASH:SIZE`.

The owner is part of it so that nobody can borrow another's environment, and the size so that
the core can keep a message within bounds without holding the content.
"""

from hashlib import blake2b


def digest_of(owner: str, content: bytes) -> str:
    return f"{owner}:{blake2b(content, digest_size=16).hexdigest()}:{len(content)}"


def owner_of(digest: str) -> str:
    return digest.partition(":")[0]


def size_of(digest: str) -> int:
    return int(digest.rpartition(":")[2])
