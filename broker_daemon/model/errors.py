"""The one exception that users are meant to see."""

from enum import StrEnum


class Code(StrEnum):
    INVALID = "invalid"  # the input is malformed
    TOO_LARGE = "too_large"  # the input passes a documented limit
    FORBIDDEN = "forbidden"  # the caller may not do this
    NOT_FOUND = "not_found"
    REFUSED = "refused"  # a policy of the site said no
    CONFLICT = "conflict"  # not in this state
    NOT_STARTED = "not_started"  # the job has no host yet
    UNKNOWN_ENVIRONMENT = "unknown_environment"  # send the environment whole, not by its digest
    BUSY = "busy"  # nothing was done; try again shortly
    UNREACHABLE = "unreachable"  # nothing was done
    OUTCOME_UNKNOWN = "outcome_unknown"  # sent, but never answered
    FAILED = "failed"  # a fault of the machine or of the broker


OUTAGES = (Code.UNREACHABLE, Code.OUTCOME_UNKNOWN, Code.BUSY)


class BrokerError(Exception):
    """A refusal or failure whose message names the cause and, where there is one, the remedy."""

    def __init__(self, message: str, code: Code = Code.INVALID) -> None:
        super().__init__(message)
        self.code = code


def own_fault() -> BrokerError:
    """What a caller is told of a bug. The details may be another user's, so they go only to the log."""
    return BrokerError("The daemon met a fault of its own. Its log has the details.", Code.FAILED)
