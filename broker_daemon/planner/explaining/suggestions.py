"""Looks for small changes to a request with which it would fit."""

import shlex
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from broker_daemon.model.needs import Needs
from broker_daemon.model.units import format_duration, format_size
from broker_daemon.planner.requests import counts_in, time_limits_s, without_walltime
from broker_daemon.protocol.why import Change

_TIME_TO_TYPE_S = 3  # a suggested limit must still fit when the user has entered it
_STEPS = (5, 10, 15, 20, 30, 45)
_ROUND_TIMES_S = (
    *_STEPS,
    *(minutes * 60 for minutes in (1, 2, 3, *_STEPS, 60, 90)),
    *(hours * 3600 for hours in (*range(2, 13), 15, 18, 21, 24, 30, 36)),
    *(days * 86400 for days in (*range(2, 8), 10, 14, 21, 30, 60, 90, 180, 365)),
)
_ROUND_SIZES_MB = (64, 128, 256, 512, 768, 1024, 1536, *range(2048, 2**16, 1024), *range(2**16, 2**24, 2**13))
_KEPT_BY_OTHER_CHANGES = 0.5  # how a change of queue or requirement compares with asking for less

Fits = Callable[[Needs], bool]


class Proposal(NamedTuple):
    needs: Needs
    options: tuple[str, ...]  # of the command line
    fields: dict[str, Any]  # of the request
    kept: float  # the fraction of the request that remains

    def then(self, other: "Proposal") -> "Proposal":
        fields = {**self.fields, **other.fields}
        return Proposal(other.needs, self.options + other.options, fields, self.kept * other.kept)

    def as_change(self) -> Change:
        return Change(" ".join(self.options), self.fields)


class _Amount(NamedTuple):
    """An amount that can be turned down."""

    values: Sequence[int]  # rising, all below the present one
    propose: Callable[[int], Proposal]

    def lowered_until(self, fits: Fits) -> Proposal | None:
        if not self.values or not fits(self.propose(self.values[0]).needs):
            return None
        too_much = bisect_left(self.values, True, 1, key=lambda value: not fits(self.propose(value).needs))
        proposal = self.propose(self.values[too_much - 1])
        # Nothing fits once the budget has run out, which may have sent the bisection too far down.
        return proposal if fits(proposal.needs) else None


def proposals(
    needs: Needs, memory_mb: int, queues: Sequence[str], clauses: Sequence[str], fits: Fits
) -> list[Proposal]:
    """The smallest first. `memory_mb` is what the job would take if it names no size."""
    found = [_shorter(needs, fits)]
    found += [amount.lowered_until(fits) for amount in _reducible_amounts(needs, memory_mb)]
    found += [other for other in _others(needs, queues, clauses) if fits(other.needs)]
    if not any(found):
        found = list(_smaller_and_shorter(needs, memory_mb, fits))
    return sorted(filter(None, found), key=lambda proposal: -proposal.kept)


def _smaller_and_shorter(needs: Needs, memory_mb: int, fits: Fits) -> Iterator[Proposal]:
    def fits_briefly(smaller: Needs) -> bool:
        return fits(_timed(smaller, _ROUND_TIMES_S[0] + _TIME_TO_TYPE_S).needs)

    for amount in _reducible_amounts(needs, memory_mb):
        if (smaller := amount.lowered_until(fits_briefly)) and (shorter := _shorter(smaller.needs, fits)):
            yield smaller.then(shorter)


def _shorter(needs: Needs, fits: Fits) -> Proposal | None:
    def fits_later(shorter: Needs) -> bool:
        return fits(replace(shorter, time_limit_s=(shorter.time_limit_s or 0) + _TIME_TO_TYPE_S))

    limit_s = time_limits_s(needs)[0]
    values = _ROUND_TIMES_S[: bisect_left(_ROUND_TIMES_S, limit_s)] if limit_s else _ROUND_TIMES_S
    return _Amount(values, lambda value: _timed(needs, value)).lowered_until(fits_later)


def _timed(needs: Needs, limit_s: int) -> Proposal:
    before_s = time_limits_s(needs)[0]
    kept = limit_s / before_s if before_s else 1.0
    timed = replace(needs, time_limit_s=limit_s)
    proposal = Proposal(timed, (f"--time {format_duration(limit_s)}",), {"time": limit_s}, kept)
    if time_limits_s(timed)[0] == limit_s:
        return proposal
    return proposal.then(_requesting(timed, without_walltime(needs.resources[0]), 1.0))


def _requesting(needs: Needs, request: str, kept: float) -> Proposal:
    options = (f"--resources {shlex.quote(request)}",)
    return Proposal(replace(needs, resources=(request,)), options, {"resources": [request]}, kept)


def _reducible_amounts(needs: Needs, memory_mb: int) -> Iterator[_Amount]:
    if needs.resources:
        request = needs.resources[0].strip()
        if request.startswith(body := without_walltime(request)):
            yield from (_lower_count(needs, request, *span) for span in counts_in(body))
    else:
        yield _fewer(needs, "cpus", "--cpus", needs.cpus)
    yield _fewer(needs, "gpus", "--gpus", needs.gpus)
    if needs.memory_per_cpu_mb:
        yield _smaller_size(needs, "memory_per_cpu", "--mem-per-cpu", needs.memory_per_cpu_mb)
    else:
        yield _smaller_size(needs, "memory", "--mem", needs.memory_mb or memory_mb)


def _lower_count(needs: Needs, request: str, start: int, end: int) -> _Amount:
    count = int(request[start:end])
    return _Amount(
        range(1, count),
        lambda fewer: _requesting(needs, f"{request[:start]}{fewer}{request[end:]}", fewer / count),
    )


def _fewer(needs: Needs, field: str, option: str, amount: int) -> _Amount:
    def propose(less: int) -> Proposal:
        return Proposal(replace(needs, **{field: less}), (f"{option} {less}",), {field: less}, less / amount)

    return _Amount(range(1, amount), propose)


def _smaller_size(needs: Needs, field: str, option: str, size_mb: int) -> _Amount:
    def propose(less_mb: int) -> Proposal:
        smaller = replace(needs, **{f"{field}_mb": less_mb})
        size = format_size(less_mb) if less_mb < 2**20 else f"{less_mb // 1024}G"
        return Proposal(smaller, (f"{option} {size}",), {field: less_mb}, less_mb / size_mb)

    return _Amount(_ROUND_SIZES_MB[: bisect_left(_ROUND_SIZES_MB, size_mb)], propose)


def _others(needs: Needs, queues: Sequence[str], clauses: Sequence[str]) -> Iterator[Proposal]:
    def proposal(option: str, field: str, value: str | bool) -> Proposal:
        return Proposal(replace(needs, **{field: value}), (option,), {field: value}, _KEPT_BY_OTHER_CHANGES)

    if needs.exclusive:
        yield proposal("--shared", "exclusive", False)
    for queue in queues:
        if queue != needs.queue:
            yield proposal(f"--queue {shlex.quote(queue)}", "queue", queue)
    for dropped in range(len(clauses)):
        rest = [clause for index, clause in enumerate(clauses) if index != dropped]
        text = " && ".join(f"({clause})" if "||" in clause or "?" in clause else clause for clause in rest)
        yield proposal(f"--require {shlex.quote(text or 'true')}", "require", text or "true")
