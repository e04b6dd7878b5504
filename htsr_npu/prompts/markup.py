"""The tags that mark an image and measurements in a prompt, and the final answer in a reply."""

import re

IMAGE_PLACEHOLDER = "<image>"
OPEN, CLOSE = "<answer>", "</answer>"
NO_CHANGE = "no clear change"
_MEASUREMENTS = re.compile(r"<measurements>(?:(?!<measurements>).)*?</measurements>", re.DOTALL)


def marked_measurements(lines: str) -> str:
    """Measurements between the tags by which a control finds them."""
    return f"<measurements>\n{lines}\n</measurements>"


def has_measurements(text: str) -> bool:
    return _MEASUREMENTS.search(text) is not None


def blank_measurements(text: str) -> str:
    """A prompt's text as if nothing had been measured. Empty tags would only make a small model lose its format."""
    return _MEASUREMENTS.sub(marked_measurements(NO_CHANGE), text)


def outside_the_tags(answer: str) -> str:
    """The answer without its answer tags and what is between them."""
    before, _, rest = answer.partition(OPEN)
    return before + rest.partition(CLOSE)[2]
