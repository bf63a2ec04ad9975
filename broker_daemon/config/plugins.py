"""Keeping another package's faulty policy from stopping the daemon, at this start and at every later one."""

import logging
import math
from collections.abc import Callable
from typing import Any

from broker_daemon.policies.verdicts import Allow, Reject

log = logging.getLogger(__name__)

_FAILED = Reject("The policy has failed. Tell an admin: the daemon's log has the details.")


def _is_number(answer: object) -> bool:
    return isinstance(answer, int | float) and not math.isnan(answer)


class Guarded:
    """Where the policy raises or answers nonsense, jobs are refused, stay at this site, or go last."""

    def __init__(self, name: str, policy: Any) -> None:
        self._name = name
        self._policy = policy
        self._has_failed_in: set[str] = set()

    def check(self, *arguments: Any) -> Any:
        return self._ask("check", arguments, _FAILED, lambda verdict: isinstance(verdict, Allow | Reject))

    def order(self, job: Any, peers: Any, site: Any) -> Any:
        return self._ask("order", (job, peers, site), (), lambda chosen: set(chosen[:]) <= set(peers))

    def keeps(self, *arguments: Any) -> Any:
        return self._ask("keeps", arguments, True)

    @property
    def is_steady(self) -> bool:
        return bool(getattr(self._policy, "is_steady", False))

    def key(self, *arguments: Any) -> Any:
        return self._ask("key", arguments, math.inf, _is_number)

    def backfill_key(self, *arguments: Any) -> Any:
        return self._ask("backfill_key", arguments, math.inf, _is_number)

    def resized(self, *arguments: Any) -> None:
        self._ask("resized", arguments)

    def queued(self, *arguments: Any) -> None:
        self._ask("queued", arguments)

    def started(self, *arguments: Any) -> None:
        self._ask("started", arguments)

    def ended(self, *arguments: Any) -> None:
        self._ask("ended", arguments)

    def _ask(
        self,
        method: str,
        arguments: tuple[Any, ...],
        fallback: Any = None,
        is_sound: Callable[[Any], bool] = lambda _: True,
    ) -> Any:
        try:
            answer = getattr(self._policy, method)(*arguments)
            if not is_sound(answer):
                raise TypeError(f"it answered {answer!r}")
        except Exception:
            if method not in self._has_failed_in:
                self._has_failed_in.add(method)
                log.exception("The policy %s failed in %s. This is logged once.", self._name, method)
            return fallback
        return answer
