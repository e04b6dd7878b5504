"""The final number of a worked solution, by value."""

import re
import unicodedata
from dataclasses import dataclass
from fractions import Fraction

# A final answer lies within so many characters of its mark, and of the end.
REACH, TAIL = 200, 4000
_MARKS = re.compile(r"####|\\boxed\s*\{|<answer>")
_ENDS = {"#": "\n", "\\": "\n", "<": "</answer>"}
_DECORATION = re.compile(r"\\[$%,!; ]|\\(?:text|mathrm|textbf)\b|[$€£¥₹*]")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(\d{1,40})\}\{(\d{1,40})\}")
_NUMBER = re.compile(
    r"""(?P<minus>(?<![\w)\]])-)?
        (?<![\d.]) (?P<digits> \d{1,3} (?: [,\x20'_] \d{3} (?!\d) ){1,13} (?:\.\d{1,40})? | \d{1,40} (?:\.\d{1,40})?
                             | \.\d{1,40} ) (?!\d)
        (?: / (?P<divisor> 0*[1-9]\d{0,39} ) (?![\d]) )?""",
    re.VERBOSE | re.ASCII,
)


@dataclass(frozen=True)
class Final:
    """`rest` is the text without the answer."""

    value: Fraction
    rest: str


def final_number(text: str) -> Final | None:
    """After the last `####`, `\\boxed{` or `<answer>`; without any, the last number. A mark with several is a hedge."""
    head, tail = text[:-TAIL], text[-TAIL:]
    if marks := list(_MARKS.finditer(tail)):
        mark = marks[-1]
        stated = tail[mark.end() :].lstrip().partition(_ENDS[mark[0][0]])[0][:REACH]
        if mark[0].startswith("\\"):
            stated = _within_braces(stated)
        values = {_value(found) for found in _NUMBER.finditer(_plain(stated.rpartition("=")[2]))}
        after = tail[mark.end() :].replace(stated, "", 1).replace("</answer>", "", 1)
        if len(values) == 1:
            return Final(values.pop(), head + tail[: mark.start()] + after.lstrip("}"))
        # As a Markdown heading, #### marks no answer.
        if values or mark[0] != "####":
            return None
    plain = _plain(tail)
    if not (numbers := list(_NUMBER.finditer(plain))):
        return None
    return Final(_value(numbers[-1]), head + plain[: numbers[-1].start()] + plain[numbers[-1].end() :])


def _within_braces(text: str) -> str:
    depth = 1
    for at, character in enumerate(text):
        depth += (character == "{") - (character == "}")
        if not depth:
            return text[:at]
    return text


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text.replace("，", "; ")).replace("\N{MINUS SIGN}", "-").replace("{,}", ",")
    return _DECORATION.sub("", _LATEX_FRACTION.sub(r"\1/\2", text))


def _value(found: re.Match[str]) -> Fraction:
    value = Fraction(re.sub(r"[^\d.]", "", found["digits"])) / int(found["divisor"] or 1)
    return -value if found["minus"] else value
