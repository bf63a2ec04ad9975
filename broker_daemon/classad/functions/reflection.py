"""Functions that work on expressions."""

from collections.abc import Iterator

from msgspec.structs import replace

from ..ad import to_tree
from ..errors import ClassAdSyntaxError
from ..expression import SCOPE_NAMES, Expression, parse
from ..printer import ConversionPrinter
from ..scope import MISSING, NO_AD, Scope, find, freeze, items_of, run_expression
from ..tree import AdNode, Attribute, Node, Select, children
from ..values import ERROR, Value, is_true
from .conversions import as_string
from .patterns import compile_pattern
from .registry import builtin

_STEPS_PER_PARSE = 100
_STEPS_PER_COMPILED_NODE = 12
_STEPS_PER_PARSED_CHARACTER = 12


@builtin("eval", 1)
def evaluate_text(scope: Scope, value: Value) -> Value:
    text = as_string(value, scope.run)
    if type(text) is not str:
        return ERROR
    scope.run.spend(_STEPS_PER_PARSE + _STEPS_PER_PARSED_CHARACTER * len(text))
    try:
        expression = parse(text)
    except ClassAdSyntaxError:
        return ERROR
    return run_expression(expression, scope)


def _reference(argument: Expression) -> Attribute | Select | None:
    node = argument.tree
    return node if isinstance(node, Attribute | Select) and not node.parens else None


def _definition(scope: Scope, name: Attribute | Select) -> tuple[Value, Scope]:
    """What is stored under the name, or MISSING, and the ad that stores it."""
    if isinstance(name, Select):
        base = scope.outermost()
        if name.base is not None:
            holder = Expression(name.base)
            scope.run.spend(_STEPS_PER_COMPILED_NODE * holder.size)
            base = run_expression(holder, scope)
        return find(base, name.name.lower()) if type(base) is Scope else (MISSING, scope)
    stored, owner = find(scope.opposite() if name.scope == "target" else scope, name.key)
    if stored is MISSING and name.scope is None and scope.falls_to_target:
        return find(scope.opposite(), name.key)
    return stored, owner


@builtin("unparse", 1, quotes_first=True)
def unparse(scope: Scope, argument: Expression) -> Value:
    name = _reference(argument)
    if name is None:
        return ERROR
    stored = MISSING if isinstance(name, Select) or name.scope else scope.ad.get(name.key, MISSING)
    return "" if stored is MISSING else ConversionPrinter().show(to_tree(freeze(stored, scope.run)))


@builtin("unresolved", 1, 2, quotes_first=True)
def unresolved(scope: Scope, argument: Expression, *pattern: Value) -> Value:
    """The names that an attribute's expression needs and its ad lacks, or whether one fits a pattern."""
    name = _reference(argument)
    if name is None:
        return ERROR
    stored, owner = _definition(scope, name)
    if stored is MISSING:
        return None
    found = {text.lower(): text for text in _missing_names(to_tree(freeze(stored, scope.run)), owner, set())}
    names = [
        found[key][len("target.") :] if key.startswith("target.") else found[key] for key in sorted(found)
    ]
    if not pattern:
        return ",".join(names)
    compiled = compile_pattern(scope, pattern[0], "i") if type(pattern[0]) is str else None
    return ERROR if compiled is None else any(map(compiled.matches, names))


def _missing_names(node: Node, scope: Scope, seen: set[tuple[int, str]]) -> Iterator[str]:
    scope.run.spend(4)
    if (
        isinstance(node, Select)
        and isinstance(node.base, Attribute)
        and find(scope, node.base.key)[0] is MISSING
    ):
        yield ConversionPrinter().show(replace(node, parens=0))
    elif not isinstance(node, Attribute):
        inner = (
            scope.nested({name.lower(): None for name, _ in node.attributes})
            if isinstance(node, AdNode)
            else scope
        )
        for child in children(node):
            yield from _missing_names(child, inner, seen)
    elif node.key not in SCOPE_NAMES and node.key != "currenttime":
        stored, owner = find(scope.opposite() if node.scope == "target" else scope, node.key)
        if stored is MISSING:
            text = ConversionPrinter().show(replace(node, parens=0))
            is_qualified = node.scope == "my" or (node.scope and scope.target is not NO_AD)
            yield text.partition(".")[2] if is_qualified else text
        elif (id(owner.ad), node.key) not in seen:
            seen.add((id(owner.ad), node.key))
            yield from _missing_names(to_tree(freeze(stored, scope.run)), owner, seen)


@builtin("evalInEachContext", 2, quotes_first=True)
def evaluate_in_each(scope: Scope, expression: Expression, ads: Value) -> Value:
    """The expression, or the one that it names, evaluated as if it stood inside each ad of the list."""
    if not isinstance(ads, list | tuple):
        return None if ads is None else ERROR
    if (name := _reference(expression)) and (stored := _definition(scope, name)[0]) is not MISSING:
        if type(stored) is not Expression:
            stored = Expression(to_tree(freeze(stored, scope.run)))
            scope.run.spend(_STEPS_PER_COMPILED_NODE * stored.size)
        expression = stored
    results = []
    for ad in items_of(ads, scope.run):
        if type(ad) is Scope:
            is_near_top = ad.parent is None or ad.parent.parent is None
            results.append(run_expression(expression, replace(ad, falls_to_target=is_near_top)))
        else:
            results.append(None if ad is None else ERROR)
    return results


@builtin("countMatches", 2, quotes_first=True)
def count_matches(scope: Scope, expression: Expression, ads: Value) -> Value:
    results = evaluate_in_each(scope, expression, ads)
    return results if results is ERROR else sum(map(is_true, results or ()))
