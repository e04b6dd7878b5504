"""One spelling for characters that mean the same, with no change to what a number is worth."""

import re
import unicodedata

_DASHES = re.compile("[\u2010-\u2015\u2043\u2212\u2796\u02d7]")
_RAISED = re.compile("[⁰¹²³⁴-⁹⁺⁻ⁿ]+")
_LOWERED = re.compile(r"(?<=\d)[₀-₉]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_QUOTES = str.maketrans("‘’′“”\N{FRACTION SLASH}\N{DIVISION SLASH}", "'''\"\"//")


def folded(text: str) -> str:
    """Normalise as NFKC does, but without turning 5² into 52 or 1½ into 11/2. Every dash becomes a hyphen."""
    text = _VULGAR_FRACTION.sub(r" \g<0>", _LOWERED.sub(r"_\g<0>", _RAISED.sub(r"^\g<0>", text)))
    return _DASHES.sub("-", unicodedata.normalize("NFKC", text)).translate(_QUOTES)
