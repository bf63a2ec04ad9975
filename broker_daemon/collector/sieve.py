"""Finds the ads for which a condition is true, by taking it apart into lookups in the index."""

from collections.abc import Iterable, Mapping
from itertools import compress, repeat
from operator import is_
from typing import Any, NamedTuple

from broker_daemon.classad import Attributes, Expression, Value, as_rank, is_true, tree
from broker_daemon.classad.expression import SCOPE_NAMES
from broker_daemon.classad.values import SCALARS, as_condition
from broker_daemon.collector import formulas
from broker_daemon.collector.ad import ABSENT, as_value
from broker_daemon.collector.columns import COMPARISONS, NarrowColumn, Verdicts, is_plain
from broker_daemon.collector.survey import FEW_ROWS, Survey, WatchedJob
from broker_daemon.model.bitsets import lowest, members, set_of, union

_MAX_DEPTH = 40  # deeper parts go to the evaluator whole
_MANY_ROWS = 200
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NOT_CONSTANT: Any = object()


class _Place(NamedTuple):
    """Where a part of a condition stands."""

    in_job: bool  # MY is the job; otherwise MY is the ad
    inside: frozenset[str] = frozenset()  # the ad's attributes that it is part of, which read as undefined
    depth: int = 0


class Sieve:
    """Gives what evaluating ad by ad would. With a job, each ad is matched against it."""

    def __init__(self, survey: Survey, job: Mapping[str, Value] | None = None) -> None:
        self._survey = survey
        self._budget = survey.budget
        self._watched_job = None if job is None else WatchedJob(job, survey)

    @property
    def read_from_job(self) -> set[str]:
        return self._watched_job.read if self._watched_job else set()

    def passing(self, condition: tree.Node, rows: int, *, in_job: bool = False) -> tuple[int, int]:
        """The rows that pass, and those that the budget did not stretch to."""
        unsure = 0
        # A conjunction is true or not whatever its order, so the cheap parts thin the rows out first.
        for part in sorted(tree.conjuncts(condition), key=lambda node: not _is_comparison(node)):
            verdicts = self._sift(part, rows, _Place(in_job))
            rows = verdicts.true | verdicts.unsure
            unsure |= verdicts.unsure
            if self._budget.left <= 0 and unsure & rows == rows:
                break
        return rows & ~unsure, rows & unsure

    def passing_in_order(self, condition: Expression, rows: int, allowance: int) -> tuple[int, int | None]:
        """The rows that pass below some row, and that row if it is not the end. It always gets further."""
        passed, unsure = self.passing(condition.tree, rows)
        if unsure:
            self._budget.left = allowance
            found = self._survey.classify(
                unsure, lambda ad: is_true(self._survey.evaluate(condition, ad, None))
            )
            passed |= found.get(True, 0)
            unsure &= ~(found.get(True, 0) | found.get(False, 0))
        if not unsure:
            return passed, None
        stop = lowest(unsure)
        return passed & ((1 << stop) - 1), stop

    def ranks(self, node: tree.Node, rows: int) -> dict[int, float]:
        """The job's rank of each row that the budget stretches to."""
        expression = Expression(node)
        done, values = self._calculate(expression, rows, _Place(in_job=True))
        ranks = dict(zip(members(done), map(as_rank, values), strict=False))
        found = self._survey.classify(rows ^ done, lambda ad: as_rank(self._value(expression, ad, True)))
        for rank, alike in found.items():
            ranks |= dict.fromkeys(members(alike), rank)
        return ranks

    def _sift(self, node: tree.Node, rows: int, place: _Place) -> Verdicts:
        if not rows or self._budget.left <= 0:
            return Verdicts(unsure=rows)
        self._budget.left -= 20 + rows.bit_length() // 1000
        verdicts = Verdicts(unsure=rows)
        if rows.bit_count() > FEW_ROWS and place.depth < _MAX_DEPTH:
            verdicts = self._take_apart(node, rows, place._replace(depth=place.depth + 1))
        if not verdicts.unsure:
            return verdicts
        return _joined(verdicts._replace(unsure=0), self._evaluate(node, verdicts.unsure, place))

    def _take_apart(self, node: tree.Node, rows: int, place: _Place) -> Verdicts:
        match node:
            case tree.Logical(operator, operands):
                return self._chain(operands, operator == "||", rows, place)
            case tree.Unary("!", operand):
                return _negated(self._sift(operand, rows, place))
            case _ if parts := tree.branches(node):
                return self._choice(parts, rows, place)
            case tree.Binary(operator, left, right) if operator in COMPARISONS:
                return self._comparison(operator, left, right, rows, place)
            case tree.Attribute() if key := self._key_in_ad(node, place):
                return self._unfold(key, rows, place)
        return Verdicts(unsure=rows)

    def _chain(self, operands: tuple[tree.Node, ...], is_or: bool, rows: int, place: _Place) -> Verdicts:
        """`a || b` is worked out as `!(!a && !b)`."""
        false = undefined = unsure = 0
        for operand in operands:
            verdicts = self._sift(operand, rows, place)
            verdicts = _negated(verdicts) if is_or else verdicts
            false |= verdicts.false
            undefined |= verdicts.undefined
            unsure |= verdicts.unsure
            if not (rows := verdicts.true | verdicts.undefined):
                break
        verdicts = Verdicts(rows & ~undefined, false, rows & undefined, unsure)
        return _negated(verdicts) if is_or else verdicts

    def _choice(self, parts: tuple[tree.Node, ...], rows: int, place: _Place) -> Verdicts:
        condition, then, otherwise = parts
        chosen = self._sift(condition, rows, place)
        branches = _joined(self._sift(then, chosen.true, place), self._sift(otherwise, chosen.false, place))
        return _joined(branches, chosen._replace(true=0, false=0))

    def _comparison(
        self, symbol: str, left: tree.Node, right: tree.Node, rows: int, place: _Place
    ) -> Verdicts:
        for attribute, other, turned in ((left, right, symbol), (right, left, _MIRRORED.get(symbol, symbol))):
            key = self._key_in_ad(attribute, place)
            if key and (constant := self._constant(other, place)) is not _NOT_CONSTANT:
                self._survey.read.add(key)
                return self._survey.index.compare(key, turned, constant, rows, self._budget)
        return Verdicts(unsure=rows)

    def _unfold(self, key: str, rows: int, place: _Place) -> Verdicts:
        """An attribute that is itself a condition, as `Start` is in `Requirements = Start && ...`."""
        self._survey.read.add(key)
        column = self._survey.index.column(key, self._budget)
        if not isinstance(column, NarrowColumn):
            return Verdicts(unsure=rows)
        verdicts, within = Verdicts(), _Place(False, place.inside | {key}, place.depth)
        for code, stored in enumerate(list(column.values)):
            if is_plain(stored) or self._budget.left <= 0:
                continue
            alike = rows & column.rows_with(code, self._budget)
            if alike.bit_count() > FEW_ROWS:
                # Half is kept back, so that one runaway policy cannot shut out the hosts with another.
                kept = 0 if place.inside else self._budget.left // 2
                self._budget.left -= kept + len(stored) // 8
                if isinstance(value := as_value(stored), Expression):
                    verdicts = _joined(verdicts, self._sift(value.tree, alike, within))
                    rows ^= alike
                self._budget.left += kept
        return _joined(verdicts, Verdicts(unsure=rows))

    def _key_in_ad(self, node: tree.Node, place: _Place) -> str | None:
        """The name that this node reads, if the ad alone decides its value."""
        if not isinstance(node, tree.Attribute) or node.key in place.inside:
            return None
        if node.scope is not None:
            return node.key if node.scope == ("target" if place.in_job else "my") else None
        is_special = node.key in SCOPE_NAMES or node.key == "currenttime"
        return None if is_special or (self._watched_job and self._watched_job.has(node.key)) else node.key

    def _constant(self, node: tree.Node, place: _Place) -> Value:
        """The node's value, if that is a scalar and the same for every ad."""
        if isinstance(node, tree.Literal):
            value = node.value
        else:
            probe = _Probe()
            value = self._value(Expression(node), probe, place.in_job)
            if probe.was_read:
                return _NOT_CONSTANT
        return value if type(value) in SCALARS and is_plain(value) else _NOT_CONSTANT

    def _evaluate(self, node: tree.Node, rows: int, place: _Place) -> Verdicts:
        expression = Expression(node)

        def condition(ad: Attributes) -> Value:
            seen = _Amended(ad, dict.fromkeys(place.inside)) if place.inside else ad
            return as_condition(self._value(expression, seen, place.in_job))

        done, values = self._calculate(expression, rows, place)
        found = self._survey.classify(rows ^ done, condition)
        if done:
            numbers, verdicts = list(members(done)), list(map(as_condition, values))
            for verdict in set(verdicts):
                found[verdict] |= set_of(compress(numbers, map(is_, verdicts, repeat(verdict))))
        return Verdicts(
            found.get(True, 0), found.get(False, 0), found.get(None, 0), rows ^ sum(found.values())
        )

    def _calculate(self, expression: Expression, rows: int, place: _Place) -> tuple[int, Iterable[Value]]:
        """The rows on which it can be worked out column by column, if that is worth it, and its values."""
        count, keys = rows.bit_count(), set[str]()
        if count < _MANY_ROWS or expression.size > formulas.MAX_NODES:
            return 0, ()

        def leaf(node: tree.Node) -> formulas.Formula | None:
            if key := self._key_in_ad(node, place):
                keys.add(key)
                return formulas.attribute(key)
            value = self._constant(node, place)
            return None if value is _NOT_CONSTANT else formulas.constant(value)

        formula, index = formulas.formula(expression.tree, leaf), self._survey.index
        if formula is None or (cost := count * expression.size) >= self._budget.left:
            return 0, ()
        columns = [index.column(key, self._budget) for key in sorted(keys)]
        if all(isinstance(column, NarrowColumn) for column in columns):
            return 0, ()
        self._survey.read |= keys
        self._budget.left -= cost
        rows &= ~union(column.odd_rows(self._budget) for column in columns)
        ads = [index.at(row) for row in members(rows)]
        cells = {key: [None if (cell := ad.stored(key)) is ABSENT else cell for ad in ads] for key in keys}
        return rows, formula(cells)

    def _value(self, expression: Expression, ad: Attributes, in_job: bool) -> Value:
        my, target = (self._watched_job, ad) if in_job else (ad, self._watched_job)
        return self._survey.evaluate(expression, my, target)


class _Amended:
    """An ad with some attributes replaced, while the ad itself stays as it is."""

    def __init__(self, ad: Attributes, changes: Mapping[str, Value]) -> None:
        self._ad = ad
        self._changes = changes

    def get(self, key: str, default: Any, /) -> Value:
        return self._changes[key] if key in self._changes else self._ad.get(key, default)


class _Probe:
    """An empty ad that notes whether anything was asked of it."""

    was_read = False

    def get(self, key: str, default: Any, /) -> Value:
        self.was_read = True
        return default


def _is_comparison(node: tree.Node) -> bool:
    return (
        isinstance(node, tree.Binary)
        and node.operator in COMPARISONS
        and all(isinstance(side, tree.Attribute | tree.Literal) for side in (node.left, node.right))
    )


def _negated(verdicts: Verdicts) -> Verdicts:
    return verdicts._replace(true=verdicts.false, false=verdicts.true)


def _joined(first: Verdicts, second: Verdicts) -> Verdicts:
    return Verdicts(*(one | other for one, other in zip(first, second, strict=True)))
