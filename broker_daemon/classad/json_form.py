"""Values and ads as JSON data, in which an expression is the string "/Expr(...)/"."""

import math
from collections.abc import Mapping
from typing import Any

from .ad import ClassAd, parse_value, unparse
from .errors import MAX_DEPTH, ClassAdError, too_deep
from .expression import parse
from .tree import height
from .values import INT_MAX, INT_MIN, Value, is_text

_OPEN, _CLOSE = "/Expr(", ")/"


def is_wrapped(text: str) -> bool:
    """Whether this JSON string stands for an expression."""
    return text.startswith(_OPEN) and text.endswith(_CLOSE)


def escape_wrappers(json_text: str) -> str:
    """Escaped slashes mean nothing in JSON, but HTCondor knows an expression by them."""
    return json_text.replace(f'"{_OPEN}', f'"\\{_OPEN}').replace(f'{_CLOSE}"', ')\\/"')


def value_from_json(data: Any, depth: int = 0) -> Value:
    """What an ad stores for decoded JSON. Raises ClassAdError."""
    if depth >= MAX_DEPTH:
        raise too_deep()
    kind = type(data)
    if kind is str:
        if not is_text(data):
            raise ClassAdError("A string holds \\u0000 or half of a surrogate pair. Remove it.")
        return _unwrap(data[len(_OPEN) : -len(_CLOSE)], depth) if is_wrapped(data) else data
    if kind is int and not INT_MIN <= data <= INT_MAX:
        raise ClassAdError("An integer does not fit in 64 bits. Write it as a real or a string.")
    if kind is not list and kind is not dict:
        return data
    if kind is list:
        return [value_from_json(item, depth + 1) for item in data]
    return ClassAd([(_checked_name(name), value_from_json(item, depth + 1)) for name, item in data.items()])


def _unwrap(text: str, depth: int) -> Value:
    if depth and depth + height(parse(text).tree) > MAX_DEPTH:
        raise too_deep()
    return parse_value(text)


def ad_from_json(data: Any) -> ClassAd:
    """The ad for a decoded JSON object. Raises ClassAdError, naming the attribute at fault."""
    if not isinstance(data, dict):
        raise ClassAdError('An ad in JSON is an object, such as {"Name": "n01", "Cpus": 4}.')
    ad = ClassAd()
    for name, item in data.items():
        try:
            ad[_checked_name(name)] = value_from_json(item)
        except ClassAdError as error:
            raise ClassAdError(f"In attribute {name[:60]!r}: {error}") from error
    return ad


def _checked_name(name: str) -> str:
    if not name or not is_text(name):
        raise ClassAdError("An attribute name cannot be empty or hold the character \\0.")
    return name


def value_to_json(value: Value) -> Any:
    """Data for any JSON encoder. A string that only looks like an expression becomes a quoted one."""
    kind = type(value)
    if value is None or kind is int or kind is bool:
        return value
    if (kind is str and not is_wrapped(value)) or (kind is float and math.isfinite(value)):
        return value
    if kind is list or kind is tuple:
        return [value_to_json(item) for item in value]
    if isinstance(value, Mapping):
        return ad_to_json(value)
    return f"{_OPEN}{unparse(value)}{_CLOSE}"


def ad_to_json(ad: Mapping[str, Value]) -> dict[str, Any]:
    return {name: value_to_json(value) for name, value in ad.items()}
