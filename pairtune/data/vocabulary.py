"""The words and marks with which people say yes and no. Every reader of an answer uses these."""

import re
import unicodedata

YES = (
    *("yes", "y", "true", "t", "✓", "✔", "☑", "✅"),
    *("same", "match", "duplicate"),
    *("ja", "oui", "si", "sí", "sì", "sim", "да", "是", "はい", "wahr", "vrai", "verdadero"),
)
NO = (
    *("no", "n", "false", "f", "✗", "✘", "✕", "✖", "×", "❌"),
    *("different", "distinct", "no match", "non match", "not duplicate"),
    *("nein", "nee", "non", "não", "нет", "否", "いいえ", "falsch", "faux", "falso"),
)
"""A plain x is in neither list: it ticks a box for some people, and crosses out for others."""
UNSURE = ("", "?", "-", "u", "unsure", "not sure", "unknown", "maybe", "skip", "na", "n/a", "nan")
"""What people write where they give no answer."""

_BIT = re.compile(r"\+?0*([01])(?:[.,]0*)?(?:e[+-]?0+)?")
"""0 or 1 as a spreadsheet may write it: 1.0, 0,00 or 1E+00."""


def _key(cell: str) -> str:
    """The cell without case, spacing, a word's closing mark, or an emoji's choice of style."""
    text = unicodedata.normalize("NFKC", cell).casefold().strip()
    text = re.sub(r"(?<=[^\W\d])(?:[\s_-]+|[.!]$)|[\ufe0e\ufe0f]", "", text)
    return text.replace("–", "-").replace("—", "-")


_MEANINGS = dict.fromkeys(map(_key, YES), True) | dict.fromkeys(map(_key, NO), False)
_UNSURE = set(map(_key, UNSURE))


def yes_or_no(cell: str) -> bool | None:
    """True for a cell that says yes or 1, False for no or 0, and None for any other."""
    key = _key(cell)
    bit = _BIT.fullmatch(key)
    return bit[1] == "1" if bit else _MEANINGS.get(key)


def is_unsure(cell: str) -> bool:
    """Whether the cell is empty, or says that its writer could not tell."""
    return _key(cell) in _UNSURE
