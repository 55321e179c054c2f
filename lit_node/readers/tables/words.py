"""What people and programs call their columns. A name is evidence, and the values must agree."""

import re
from functools import lru_cache

_TIME_UNITS = {
    "ns": "ns|nanoseconds?",
    "us": "[uµμ]s|microseconds?",
    "ms": "ms|msec|millis|milliseconds?",
    "s": "s|secs?|seconds?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    "days": "d|days?",
}
_DURATION = "|".join([*_TIME_UNITS.values(), "weeks?|months?|years?|yrs?"])
_TIME = (
    "times?|date|datetime|timestamp|flowtime|solutiontime|timevalue|elapsed|epoch|jd|mjd|doy"
    "|zeit|datum|uhrzeit|temps|tiempo|fecha|tempo|tijd|czas|время|дата|时间|時間"
)
_NOT_THE_TIME = "step|iter|delta|zone|cpu|wall|execution|exposure|id|index"
_UNIT = (
    r"(?:[pnuµμmcdhkMG]?(?:m|g|s|A|V|W|J|N|Pa|Hz|[lL]|mol|M|bar|S|Ohm|Ω|Wh|eq)|min|h|hr|d|K|C|F"
    r"|[°º] ?[CFK]?|℃|(?i:deg(?:rees?)?[ _]?[CFKT]?|celsius|kelvin|rad|rpm|pp[mbt]|psi|psu|ntu|atm"
    r"|volts?|met(?:er|re)s?|percent|counts?|cells|units?|a\.?u\.?|secs?|seconds|minutes|hours"
    r"|days|years|yr|mo|dy|mn"
    r"|ft|in|lbs?|mmHg|dB|TS|RN|UTC|[ymdhs]{2,4}(?:[-/: ][ymdhs]{2,4})+)|%|-+)"
    r"(?:\^?-?[1-4]|[²³])?"
)
_UNITS = re.compile(rf"[(\[].*[)\]]|(?:1/|/)?{_UNIT}(?:[/*·. ]{_UNIT})*")
_AXIS = re.compile(
    r"(?:(?:coord(?:inate)?s?|pos(?:ition)?|points?|cent(?:er|re|roid)s?) ?)?"
    r"(x|y|z|r|lon|lat|longitude|latitude|radius|depth|height|altitude|distance|position)"
    r"(?: (?:coord(?:inate)?|pos(?:ition)?))?(?: (?:[nuµμmck]?m|px|pixels?|ft|in|deg|d))?"
)
_NUMBERED_AXIS = re.compile(r"(?:points?|coord(?:inate)?s?|cell ?centers?) ?([012])")

SERIES = (
    "(subject|series|traj(ectory)?|run|case|patient|experiment|rep(licate)?|trial|animal|batch"
    "|member|participant|individual|sim(ulation)?|id)( ?(id|no|number|name))?"
)
VARIABLE = (
    "(variables?|var|parameter|quantity|channel|sensor|tag|metric|measure(ment)?|signal|field"
    "|analyte|species|key|name)( ?(id|name))?"
)
VALUE = "values?|val|readings?|results?"
STEP = "(.* )?(time ?step|step|iter|iterations?|frame|cycle|zone number)"
COUNTER = f"{STEP}|(.* )?(number|scan|sample|counter)"
LABEL = (
    f"{SERIES}|(.* )?(ids?|no|nr|index|idx|iter)"
    "|(record|row|seq|node|point|vertex|element)( ?number)?|rownames|cellnumber"
)
QUALITY = "(.* )?(flags?|qc|qa|quality)"
SUMMARY = "(grand )?totals?|sum|summe|gesamt|mean|average|avg|median|min|max|std|sd|count"


@lru_cache(2**15)
def plain(name: str) -> str:
    """A name as lower-case words, without its unit in brackets."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"[(\[].*[)\]]", " ", name))
    return " ".join(re.findall(r"[^\W_]+", name.lower()))


def called(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, plain(name)))


@lru_cache(2**15)
def names_time(name: str) -> bool:
    """Whether a name speaks of time and of nothing else that is likely, as a bare T does not."""
    if called(name, f"(.* )?({_NOT_THE_TIME})( .*)?"):
        return False
    return called(name, f"(.* )?({_TIME})( .*)?|t ({_DURATION})|(?=...)({_DURATION})") or (
        plain(name) == "t" and time_unit(name) is not None
    )


def time_unit(text: str) -> str | None:
    """The unit of time that ends a name or a cell, as in `Time (s)`, `t_min` or `hours`."""
    found = re.search(r"(?:^|[(\[_/ ])([^\W_]+) ?[)\]]?$", text)
    last = found[1].lower() if found else ""
    return next((unit for unit, forms in _TIME_UNITS.items() if re.fullmatch(forms, last)), None)


def is_unit(cell: str) -> bool:
    return bool(_UNITS.fullmatch(cell))


def axis_of(name: str) -> str | None:
    """The axis of space that a name such as `X mm`, `x-coordinate` or `Points:0` stands for."""
    if found := _NUMBERED_AXIS.fullmatch(plain(name)):
        return "xyz"[int(found[1])]
    found = _AXIS.fullmatch(plain(name))
    return found[1] if found else None
