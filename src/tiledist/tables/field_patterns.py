"""Regular expressions for text fields that hold dates, vectors and other values than plain numbers.

Each is valid in both Python's `re` and Arrow's RE2, and describes a whole field.
"""

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*\.?"
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[A-Za-z]{1,4})?( ?[-+]\d\d(:?\d\d)?)?"
_ELEMENT = r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?"

CALENDAR_DATE = (
    rf"([A-Z][a-z]+,? )?(\d{{1,4}}[-/.]\d\d?[-/.]\d{{2,4}}|\d{{4}}[-/]\d\d?[-/]\d|\d\d?\.?[- ]{_MONTH}[- ]\d\d(\d\d)?"
    rf"|{_MONTH} \d\d?,? \d{{4}})((T|,? ).*)?"
)
DATE_OR_TIME = rf"{CALENDAR_DATE}|\d{{4}}-(0[1-9]|1[0-2])|{_MONTH}[- ]\d{{4}}|(\d+ days? )?{_TIME}"
VECTOR = rf"[\[{{]\s*({_ELEMENT}|(?i:nan|null|none|-?inf(inity)?))([\s,][^\[\]{{}}:]*)?[\]}}]"
"""A list of numbers, as JSON, NumPy and PostgreSQL print one."""
MULTIPLE_NUMBERS = (
    rf"(\w+ ?\()?[\[({{\s]*{_ELEMENT}([\s,;|\[\](){{}}]+({_ELEMENT}|\.\.\.))+[\s,;|\])}}]*(dtype=[\w.]+\))?"
    rf"|[\[(](np\.\w+\({_ELEMENT}\)[, ]*)+[\])]|\{{(\s*[^:,{{}}]+:\s*{_ELEMENT},?)+\s*\}}"
    rf"""|\[\s*['"]{_ELEMENT}['"]([\s,]+['"]{_ELEMENT}['"])+\s*\]"""
)
QUANTITY = (
    r"[-+<>~]? ?\d+([.,]\d+)? ?[A-Za-zµ°][A-Za-z/²³]{0,4}|(USD|EUR|GBP|CHF) ?\d[\d.,]*"
    rf"|{_ELEMENT} ?(±|\+/-) ?{_ELEMENT}|-?(\d+ )?\d+/\d+|\d{{4}}[- ]?(Q[1-4]|W\d\d)|Q[1-4][- ]\d{{4}}"
)
"""A number with a unit or an uncertainty, a fraction, or a quarter or week of a year."""
POINT = rf"(?i:(SRID=4326;)?POINT) ?\(\s*{_ELEMENT}\s+{_ELEMENT}\s*\)"
"""A two-dimensional point in well-known text."""
BIT_STRING = "[01]+"
HEX_STRING = "[0-9A-Fa-f]{16,}"
CANONICAL_INTEGER = "0|-?[1-9][0-9]*"
"""An integer whose text is what printing it gives."""
