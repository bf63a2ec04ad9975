"""One request on its way: when to repeat it, when to give up, and what may have become of it."""

import math
import random
from asyncio import Future

from msgspec import Raw, Struct

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.protocol.envelope import Envelope, Reply

_FIRST_RESEND_S = 0.5
_LONGEST_RESEND_S = 2.0
_FIRST_BUSY_PAUSE_S = 0.05


class Pending(Struct):
    envelope: Envelope
    has_effect: bool
    result: Future[Raw]
    patience_s: float
    held_s: float
    since: float
    resend_at: float = math.inf
    sends: int = 0
    refusals: int = 0  # sends that are known to have done nothing
    busy: str | None = None  # what the daemon said, when it refused a send as busy

    def note_sent(self, now: float) -> None:
        if not self.sends:
            self.since = now
        self.resend_at = now + self.held_s + _backed_off(_FIRST_RESEND_S, self.sends)
        self.sends += 1

    def take(self, reply: Reply, now: float) -> None:
        if self.result.done():
            return
        if reply.error is None:
            self.result.set_result(reply.result)
        elif reply.error.code is Code.BUSY:
            self.resend_at = now + _backed_off(_FIRST_BUSY_PAUSE_S, self.refusals)
            self.refusals += 1
            self.busy = reply.error.message
        else:
            self.result.set_exception(BrokerError(reply.error.message, reply.error.code))

    def is_out_of_patience(self, now: float, heard_at: float) -> bool:
        if self.sends:
            return now > self.since + self.held_s + self.patience_s
        return (
            now > max(self.since, heard_at) + self.patience_s
        )  # its turn will come while others are answered

    def give_up(self, cause: str, code: Code = Code.UNREACHABLE) -> None:
        if self.result.done():
            return
        if cause == self.busy:
            code = Code.BUSY
        if self.has_effect and self.sends > self.refusals:
            code = Code.OUTCOME_UNKNOWN
            cause += " The outcome is unknown: the request was sent, so check before you repeat it."
        elif self.has_effect:
            cause += " Nothing was done."
        self.result.set_exception(BrokerError(cause, code))


def _backed_off(first_s: float, tries: int) -> float:
    """With jitter, so that the clients of a restarted daemon do not all come back at once."""
    return min(first_s * 2.0 ** min(tries, 10), _LONGEST_RESEND_S) * random.uniform(0.75, 1)
