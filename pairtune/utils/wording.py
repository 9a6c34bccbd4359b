"""Users' text and counts, made fit for a line in a terminal."""

import re

CONTROL = re.compile("[\x00-\t\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""What steers a terminal, reorders or ends a line, or has no UTF-8. A newline is not included."""


def visible(text: str) -> str:
    """Lines of text, with control characters written as escapes."""
    return CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def printable(text: str) -> str:
    """One line, with every invisible character written as an escape: newlines and odd spaces."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def excerpt(text: str, most: int = 100) -> str:
    """Both ends of a long text, since a misread shows at its edges."""
    if len(text) <= most:
        return text
    return f"{text[: most * 2 // 3]} ... {text[-(most // 3 - 5) :]}"


def count(number: int, noun: str) -> str:
    """A number with its noun, such as "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def share(part: int, whole: int) -> str:
    """A percentage that never rounds some to none, or most to all."""
    fraction = part / max(whole, 1)
    if 0 < fraction < 0.001:
        return "under 0.1%"
    return "over 99.9%" if 0.999 < fraction < 1 else f"{fraction:.1%}"
