"""The apostrophe that keeps a CSV's text from becoming a spreadsheet formula, and its removal."""

import re

# Some spreadsheets trim a cell before they look at it, and East Asian ones take full-width signs.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER_OR_SIGN = re.compile(r" *[+-]([0-9.,]+([eE][+-]?[0-9]+)?%?)? *")


def starts_a_formula(text: str) -> bool:
    """Whether a spreadsheet would evaluate the text, if it were typed into a cell."""
    return bool(_FORMULA.match(text))


def escaped(text: str) -> str:
    """The text with an apostrophe first, if a spreadsheet could take it for a formula.

    A text that only looks escaped gets one more, so that `unescaped` always gives it back.
    """
    return f"'{text}" if _needs_escaping(text) else text


def unescaped(cell: str) -> str:
    """The text that `escaped` made this cell of. Any other apostrophe stays, as in 'tis."""
    return cell[1:] if cell.startswith("'") and _needs_escaping(cell) else cell


def _needs_escaping(text: str) -> bool:
    bare = text.lstrip("'")
    return starts_a_formula(bare) and not _NUMBER_OR_SIGN.fullmatch(bare)
