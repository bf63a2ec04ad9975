"""Compares our results with those of HTCondor's own library."""

import os
import re

from broker_daemon import classad
from broker_daemon.classad import tree
from tests.classad.generator import MY_AD, TARGET_AD


def load_classad2():
    """The language as HTCondor's daemons have it: `htcondor2` adds functions and the MY and TARGET rules."""
    os.environ.setdefault("CONDOR_CONFIG", "ONLY_ENV")
    import classad2
    import htcondor2  # noqa: F401

    return classad2


class Comparison:
    def __init__(self):
        self._classad2 = load_classad2()
        self._their_ads = [self._classad2.ClassAd(text) for text in (MY_AD, TARGET_AD)]
        self._our_ads = classad.read_ads(MY_AD + TARGET_AD)

    def ours(self, text):
        return _describe(self._our_value, text)

    def theirs(self, text):
        return _describe(self._their_value, text)

    def documented_cause(self, text):
        """Which of the differences in docs/expressions.md a part of the expression runs into, if any."""
        for node in tree.walk(classad.parse(text).tree):
            part = classad.Expression(node)
            if self._their_value(f'isReltime({part}) && regexp("^--24855", string({part}))') is True:
                return "a relative time beyond 32 bits"
            if isinstance(node, tree.Call) and node.name == "eval":
                source = self._our_value(f"string({classad.Expression(node.arguments[0])})")
                if isinstance(source, str) and re.search(r"\d{19}", source):
                    return "an integer literal beyond 64 bits"
        return None

    def _our_value(self, text):
        try:
            return classad.evaluate_or_raise(classad.parse(text), *self._our_ads, now_s=0)
        except classad.ClassAdSyntaxError:
            return SyntaxError

    def _their_value(self, text):
        try:
            expression = self._classad2.ExprTree(text)
        except self._classad2.ClassAdException:
            return SyntaxError
        if self._classad2.ExprTree(f"isList({text}) || isClassAd({text})").eval(*self._their_ads):
            return []  # converting these to Python loses their scope, so `_describe` asks for each part
        value = expression.eval(*self._their_ads)
        if isinstance(value, self._classad2.Value):
            return None if value == self._classad2.Value.Undefined else classad.ERROR
        return value


def _describe(value_of, text):
    """The result in a form that shows its type and every bit of its value."""
    value = value_of(text)
    if value is None or value is classad.ERROR or value is SyntaxError or type(value) in (bool, int, str):
        return repr(value)
    if value_of(f"isReal({text})"):
        return repr(value)
    if value_of(f"isList({text})"):
        return [_describe(value_of, f"({text})[{index}]") for index in range(value_of(f"size({text})"))]
    if value_of(f"isReltime({text})"):
        return (value_of(f"string({text})"), getattr(value, "seconds", value))  # string() drops fractions
    return value_of(f"string({text})")
