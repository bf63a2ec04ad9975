"""Random ClassAd expressions over every operator and repeatable function.

Arguments mostly have the type that a function wants, so that results are seldom just errors.
"""

import re
from random import Random

MY_AD = """[
    Cpus = 4; Load = 0.25; Name = "slot1@Node07"; Idle = true; Nothing = undefined; Shared = 1;
    Tags = { "gpu", "SSD", Name }; Double = Cpus * 2; Loop = Loop + 1; Spare = Cpus - TARGET.Request;
    Limits = [
        Cpus = 2; Half = Cpus / 2; Outer = Load; Mine = MY.Cpus; Far = Request; Asked = TARGET.Request
    ];
    Gpu0 = [ Power = 7.5; Kind = "a" ]; Gpu1 = [ Power = 9; Kind = "B" ]; Gpus = { Gpu0, Gpu1 };
    Wanted = Power > 8 && Request > 0
]"""
TARGET_AD = """[
    Request = 3; Owner = "alice"; Shared = 2.5; Fits = Request <= Cpus; Mirror = TARGET.Spare;
    Sizes = { 1, 2, 1 + 2 }; Parts = { Shared, TARGET.Shared }
]"""


def _table(text):
    """Reads headings, each with its choices below it. Two spaces or a line break part the choices."""
    _, *parts = re.split(r"^(\w+):$", text, flags=re.MULTILINE)
    return {
        kind: re.split(r"\s{2,}", body.strip()) for kind, body in zip(parts[::2], parts[1::2], strict=True)
    }


LEAVES = _table(r"""
int:
    0  1  2  3  5  7  10  -1  -2  -8  60  63  64  100  3661  -90061  4294967297
    9007199254740993  9223372036854775807  -9223372036854775808  Cpus  MY.cpus  DOUBLE  Request
    TARGET.Request  Spare  Mirror  Shared  Limits.Half  Limits.Mine  Limits.Asked
real:
    0.0  -0.0  0.5  1.0  1.5  2.5  -2.5  3.5  -0.3  .1  1e3  1e-9  1e19  1e308  -1e308  Load
    TARGET.Shared  Limits.Outer  real("INF")  real("-INF")  real("NaN")
bool:
    true  false  TRUE  False  Idle  Fits  TARGET.Fits
odd:
    undefined  error  Nothing  Missing  TARGET.Cpus  MY.Request  Loop  Limits.Far
    Limits.Request
small:
    0  1  59  3600  -3600  86399  90061  -90061  1234567  2.5  -65.25
instant:
    0  -1  86400  951782400  1000000000  1700000000.5  -100000000
symbol:
    "<"  "<="  "=="  "!="  ">"  ">="  "is"  "isnt"  "=?="  "x"
version:
    1  2  3
name:
    Double  Spare  Name  MY.Double  Cpus  Loop  Wanted
listed:
    (Power)  (Kind)  Wanted  MY.Wanted  Name  Power>8  Power+Cpus  Request+0  MY.Power+0
ads:
    Gpus  {Gpu0,1,Missing}  {[Power=1],[]}  {}  Missing  3
options:
    ""  "i"  "I"  "m"  "s"  "x"  "f"  "g"  "fg"  "ig"
template:
    ""  "-"  "\\0"  "<\\1>"  "\\2\\1"  "\\x"  "\\\\0"
layout:
    "%Y-%m-%d"  "%H:%M:%S"  "%A_%B"  "%j/%U"  "%c"  "%y%%"  ""
string:
    Name  Owner  TARGET.Owner  Gpu1.Kind  ""  "a"  "A"  "b"  "abc"  "ABC"  "aBc abd"  "_"
    "a, b"  "a,,b, c"  "b;a"  " a "  "1,2,3"  "-1, -2"  "1.5,2"  "1,x"  "12"  " 7x"  "-3.9"
    "0x1F"  "1e3"  "inf"  "true"  "FALSE"  "1.2.10"  "1.2.9"  "1.02"  "1.002"  "8.0"  "a@b@c"
    "a\tb"  "a\nb\n"  "it's"  "'a b' c"  "x=1;y=a b"  "y='1 2' x="  "\"q\"\\"  "1+Cpus"  "{1,2}"
    "("
pattern:
    "a"  "^a"  "b$"  "."  "[a-c]+"  "(a)(b)?"  "(a)|(b)"  "\\d+"  "(\\w+)@(\\w+)"  "a*"  "\\b"
    "B{1,2}"  "^.*$"  "\\s"  "("  "["  "(?i)A"  "a\\.b"  "a b # c"  ""
delimiters:
    ","  " "  ";"  ", "  ""  ".b"
list:
    {}  Tags  Sizes  TARGET.Sizes  Gpus.Power  {1,2,4}  {128}
ad:
    Limits  Gpu0  []  [a=1;B=a+1]
abstime:
    absTime("2003-01-25T09:00:00-06:00")  absTime("20240229 235959+0530")  absTime(0)
reltime:
    relTime(0)  relTime(90061)  relTime(-65.25)  relTime(59)
""")

# For each kind of result, its forms. `$kind` is replaced by an expression that is usually of that kind,
# and `@kind` by one that always is, where another would crash HTCondor or meet a documented difference.
FORMS = _table(r"""
int:
    $int ARITHMETIC $int  $int BITWISE $int  -$int  +$int  ~$int  int($any)  int($string)
    floor($number)  ceiling($real)  ceil($any)  round($real)  pow($int,$int)
    quantize($int,$int)  quantize($number,$list)  size($any)  strcmp($string,$any)
    stricmp($string,$string)  versioncmp($string,$string)  sum($list)  min($list)  max($list)
    stringListSize($string)  stringListSize($string,$delimiters)  stringListSum($string)
    stringListMin($string)  stringListMax($string,$delimiters)  countMatches(@listed,@ads)
    getYear($abstime)  getMonth($abstime)  getDayOfYear($abstime)  getDayOfMonth($abstime)
    getDayOfWeek($abstime)  getDays($reltime)  getHours($time)  getMinutes($time)
    getSeconds($time)  splitTime(@time).Minutes  splitTime(@instant).Day
real:
    $number ARITHMETIC $real  $real ARITHMETIC $number  -$real  real($any)  real($string)
    avg($list)  pow($number,$number)  quantize($number,$number)  stringListAvg($string)
    splitTime(@reltime).Seconds
bool:
    $number COMPARISON $number  $string COMPARISON $string  $any COMPARISON $any
    $time COMPARISON $time  $truth && $truth  $truth || $truth  !$truth  bool($any)
    isUndefined($any)  isError($any)  isString($any)  isInteger($any)  isReal($any)
    isBoolean($any)  isList($any)  isClassAd($any)  isAbstime($any)  isReltime($any)
    member($any,$list)  identicalMember($any,$list)  anyCompare($symbol,$list,$number)
    allCompare($symbol,$list,$any)  versionLT($string,$string)  versionLE($string,$string)
    versionEQ($string,$any)  versionGE($string,$string)  versionGT($string,$string)
    version_in_range($string,$string,$string)  regexp(@pattern,$string)
    regexp(@pattern,$string,$options)  regexp($odd,$string)  regexpMember(@pattern,$list)
    regexpMember(@pattern,$list,$options)  stringListMember($string,$string)
    stringListIMember($string,$string,$delimiters)  stringListSubsetMatch($string,$string)
    stringListISubsetMatch($string,$string,$delimiters)  stringListsIntersect($string,$string)
    stringListsIntersect($string,$string,$delimiters)  stringList_regexpMember(@pattern,$string)
    stringList_regexpMember(@pattern,$string,$delimiters,$options)  unresolved(@name,"^m")
string:
    string($any)  strcat($string,$any)  strcat($any,$any,$any)  join($delimiters,$list)
    join($list)  join($string,$any,$any)  toUpper($any)  toLower($string)  substr($string,$int)
    substr($string,$int,$int)  regexps(@pattern,$string,$template)
    regexps(@pattern,$string,$template,$options)  replace(@pattern,$string,$template)
    replaceAll(@pattern,$string,$template,$options)  interval($number)  formatTime(@instant)
    formatTime(@abstime,@layout)  formatTime(splitTime(@instant),@layout)  unparse(@name)
    unresolved(@name)  listToArgs($list)  listToArgs(split($string,$delimiters),$version)
    envV1ToV2($string)  mergeEnvironment($string,$string)
list:
    {$any}  {$number,$number}  {$int,$int,$int}  {$string,$string}  {$any,$any,$any}
    split($string)  split($string,$delimiters)  splitUserName($string)  splitSlotName($string)
    argsToList($string)  argsToList($string,$version)  evalInEachContext(@listed,@ads)
    {Gpu1,[Power=@int],@int,[]}.Power
ad:
    [a=$any]  splitTime(@time)
abstime:
    absTime(@instant)  absTime(@instant,3600)  @abstime + @reltime  @reltime + @abstime
    @abstime - @reltime
reltime:
    relTime(@small)  @reltime + @reltime  @reltime - @reltime  -@reltime  relTime(@small) * 3
    0.5 * @reltime  @reltime / 4  absTime(@instant) - absTime(1000000000)
any:
    $truth ? $any : $any  ifThenElse($truth,$any,$any)  $odd ?: ($any)  ($any) ?: @int
    $any OPERATOR $any  $any OPERATOR $any OPERATOR $any  $list[$int]  TARGET.Parts[$int]
    $ad[$string]  @ad.a  @ad.Cpus  @odd.a  Cpus.a  unparse(Missing)  unparse(TARGET.Fits)
    eval($string)  eval($number)  -$any  ~$any  nosuch($any)  size($any,$any)  substr($any)
    [a=$any;b=a OPERATOR $any].b  [a=$any;b=[c=a;a=$int;d=parent.a]].b.d  [a=b;b=a?:($any)].a
""")

VALUE_KINDS = "int int int real real bool bool string string string list ad odd abstime reltime"
OPERATORS = "+ - * / % << >> >>> < <= > >= == != =?= =!= is isnt & ^ | && ||"

_UNIONS = {
    "any": VALUE_KINDS.split(),
    "number": ["int", "real", "int", "bool"],
    "truth": ["bool", "bool", "bool", "int", "odd"],
    "time": ["abstime", "reltime"],
}
_SYMBOLS = {
    "OPERATOR": OPERATORS.split(),
    "ARITHMETIC": ["+", "-", "*", "/", "%"],
    "BITWISE": ["<<", ">>", ">>>", "&", "|", "^"],
    "COMPARISON": ["<", "<=", ">", ">=", "==", "!=", "=?=", "=!=", "is", "isnt"],
}
_SLOT = re.compile(r"([$@])([a-z]+)|" + "|".join(_SYMBOLS))


def expressions(seed, count):
    """So many distinct expressions."""
    random = Random(seed)
    found = {}
    while len(found) < count:
        found[_generate(random, "any", random.randint(1, 3), strict=False)] = None
    return list(found)


def _generate(random, kind, depth, strict):
    if not strict and random.random() < 0.08:
        kind = "any"
    if kind in _UNIONS and not (kind == "any" and depth and random.random() < 0.3):
        kind = random.choice(_UNIONS[kind])
    if kind not in FORMS or depth == 0 or (strict and kind == "int"):
        return random.choice(LEAVES[kind])

    def fill(slot):
        if not slot[1]:
            return random.choice(_SYMBOLS[slot[0]])
        inner = _generate(random, slot[2], random.randrange(depth), strict=slot[1] == "@")
        # Loose operands test precedence, but times must keep the kind that their place needs.
        return f"({inner})" if " " in inner and ("Time" in inner or random.random() < 0.6) else inner

    return _SLOT.sub(fill, random.choice(FORMS[kind]))
