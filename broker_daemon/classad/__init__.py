"""The ClassAd language: parsing, evaluation, matching and the three text forms. See docs/expressions.md.

The package has no clock and no unseeded randomness, and imports nothing else from the broker.
The syntax tree's classes are in `broker_daemon.classad.tree`.
"""

from .ad import ClassAd, from_tree, parse_value, to_tree, unparse
from .errors import ClassAdError, ClassAdLimitError, ClassAdSyntaxError
from .evaluation import (
    as_rank,
    evaluate,
    evaluate_attribute,
    evaluate_counting,
    evaluate_or_raise,
    matches,
    own_attribute,
    rank,
)
from .expression import Expression, misspelt_functions, parse
from .files import Form, iter_ads, read_ads, write_ads
from .json_form import ad_from_json, ad_to_json, escape_wrappers, is_wrapped, value_from_json, value_to_json
from .operators import BINARY
from .printer import quote, quote_name
from .values import ERROR, AbsTime, Attributes, RelTime, Value, fold_case, is_true

__all__ = [
    "BINARY",
    "ERROR",
    "AbsTime",
    "Attributes",
    "ClassAd",
    "ClassAdError",
    "ClassAdLimitError",
    "ClassAdSyntaxError",
    "Expression",
    "Form",
    "RelTime",
    "Value",
    "ad_from_json",
    "ad_to_json",
    "as_rank",
    "escape_wrappers",
    "evaluate",
    "evaluate_attribute",
    "evaluate_counting",
    "evaluate_or_raise",
    "fold_case",
    "from_tree",
    "is_true",
    "is_wrapped",
    "iter_ads",
    "matches",
    "misspelt_functions",
    "own_attribute",
    "parse",
    "parse_value",
    "quote",
    "quote_name",
    "rank",
    "read_ads",
    "to_tree",
    "unparse",
    "value_from_json",
    "value_to_json",
    "write_ads",
]
