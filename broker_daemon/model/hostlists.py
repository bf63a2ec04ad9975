"""Lists of hosts such as `n[01-03,7],gpu1`."""

from hostlist import BadHostlist, expand_hostlist

__all__ = ["BadHostlist", "expand_hosts"]


def expand_hosts(text: str) -> list[str]:
    """In the order given. Raises only BadHostlist, whose text is the cause."""
    try:
        return list(expand_hostlist(text))
    except (ValueError, RecursionError):  # thousands of digits, or of brackets
        raise BadHostlist("name too large") from None
