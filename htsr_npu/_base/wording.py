"""Wording that several commands' messages share."""


def counted(number: int, noun: str) -> str:
    """Such as `1 export` and `2 exports`."""
    return f"{number} {noun}{'s' * (number != 1)}"
