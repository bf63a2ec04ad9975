"""Inputs built to use up time or memory, as functions that give an ad and an expression."""


def doubling(first, step, count=200):
    lines = [f"a{n} = " + step.replace("@", f"a{n - 1}") for n in range(1, count)]
    return "\n".join([f"a0 = {first}", *lines])


def repeated(setup, work):
    """An ad that does `work` a million times."""
    return setup + "\n" + doubling(f"isError({work})", "@ + @", 21), "a20"


def text(piece, count):
    return f's = "{piece * count}"'


HOSTILE = {
    "10 MB expression": lambda: ("", "1+" * 5_000_000 + "1"),
    "10 MB string": lambda: ("", '"' + "a" * 10_000_000 + '"'),
    "10 MB line": lambda: ("a = " + "1+" * 5_000_000 + "1", "a"),
    "10 MB in the new form": lambda: ('[a = "' + "a" * 10_000_000 + '"]', "a"),
    "10 MB in JSON": lambda: ('{"a": "/Expr(' + "1+" * 5_000_000 + '1)/"}', "a"),
    "longest chain": lambda: ("", "a||" * 9_990 + "a"),
    "too long a chain": lambda: ("", "a||" * 300_000 + "a"),
    "escapes": lambda: ("", '"' + "\\n" * 400_000 + '"'),
    "unclosed comments": lambda: ("", "/* " * 300_000),
    "digits": lambda: ("", "9" * 900_000),
    "parentheses": lambda: ("", "(" * 10_000 + "1" + ")" * 10_000),
    "lists": lambda: ("", "{" * 10_000 + "}" * 10_000),
    "ads": lambda: ("", "[a=" * 10_000 + "1" + "]" * 10_000),
    "calls": lambda: ("", "int(" * 10_000 + "1" + ")" * 10_000),
    "negations": lambda: ("", "!" * 10_000 + "a"),
    "conditionals": lambda: ("", "a?1:" * 10_000 + "1"),
    "fallbacks": lambda: ("", "a?:" * 10_000 + "1"),
    "sums": lambda: ("", "1+" * 9_000 + "1"),
    "selections": lambda: ("", "a." * 9_000 + "a"),
    "JSON nesting": lambda: ('{"a":' * 10_000 + "1" + "}" * 10_000, "a"),
    "chain of attributes": lambda: (doubling("1", "@", 1_000), "a999"),
    "chain of deep attributes": lambda: (doubling("1", "!" * 100 + "@", 30), "a29"),
    "doubling sums": lambda: (doubling("1", "@ + @"), "a100"),
    "doubling strings": lambda: (doubling('"ab"', "strcat(@, @)"), "a100"),
    "doubling long strings": lambda: (doubling('"' + "a" * 9_000 + '"', "strcat(@, @)"), "a100"),
    "doubling lists": lambda: (doubling("{1}", "{@, @}"), "a100"),
    "doubling selections": lambda: (doubling("[x=1]", "{@, @}"), "size(a100.x)"),
    "doubling ads": lambda: (doubling("[x=1]", "[x = @.x + @.x]"), "a60.x"),
    "doubling once each": lambda: (doubling('"ab"', 'replace(".*", @, "\\0\\0")'), "a100"),
    "doubling escapes": lambda: (doubling('"\\""', "string(split(@))"), "a70"),
    "a large ad many times": lambda: ('x = [s = "' + "a" * 500_000 + '"]', "{" + "x," * 5_000 + "x}"),
    "endless eval": lambda: ('s = "eval(s)"', "eval(s)"),
    "long eval": lambda: (text("a||", 2_500), 'eval(strcat(s, "a"))'),
    "backtracking": lambda: (text("a", 100_000), 'regexp("^(a+)+b", s)'),
    "large pattern": lambda: (text("a{1000}", 500), 'regexp(s, "a")'),
    "many states": lambda: (text("ab" * 7 + "a", 60_000), 'regexp("a[ab]{900}c", s)'),
    "many groups": lambda: (text("a", 1_500), 'regexps("' + "(a?)" * 700 + '", s, "\\\\1")'),
    "many replacements": lambda: (text("a", 100_000), 'replaceAll("a", s, s)'),
    "long separator": lambda: (text("a,", 20_000), "join(s, split(s))"),
    "wide time format": lambda: repeated("", 'formatTime(0, "%999999999Y")'),
    "repeated comparison": lambda: repeated(text("é", 900_000), "s == s"),
    "repeated search": lambda: repeated("", 'regexp("a", "b")'),
    "repeated split": lambda: repeated(text("é,", 20_000), "stringListSum(s)"),
    "repeated printing": lambda: repeated("l = {" + "1.5," * 5_000 + "1}", "string(l)"),
    "repeated membership": lambda: repeated("l = {" + "1.5," * 5_000 + "1}", "member(2, l)"),
    "repeated lists": lambda: repeated("", "size({" + "x," * 3_000 + "x})"),
    "repeated quoting": lambda: repeated(text("' ' ", 500), "listToArgs(argsToList(s))"),
    "repeated times": lambda: repeated("", 'formatTime(splitTime(absTime(strcat("2020-01-01"))))'),
    "repeated draws": lambda: repeated("", "random()"),
    "repeated reflection": lambda: repeated("x = " + "y+" * 100 + "y", "unresolved(x)"),
}
