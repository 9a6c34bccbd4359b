"""Numbers and missing values, in the many ways in which programs write them."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from pairtune.data.labels import label_number

NO_LABEL = {"", "-", "–", "—"}
NOT_A_NUMBER = {"na", "n/a", "nan", "null", "none", "#n/a", "<na>", "\\n", "?"}
"""No value, if the other cells are numbers. Among words, "none" may well be a class."""
MISSING = {
    *("", "NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "NULL", "null", "None"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
}
"""The cells that `pandas.read_csv` turns into a missing value, in any column."""

GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
"""A number whose commas may mark thousands."""
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
_FLOAT = re.compile(r"[+-]?(0|[1-9][0-9]*)?(\.[0-9]*([eE][+-]?[0-9]+)?|[eE][+-]?[0-9]+)")


def loose_number(text: str, thousands: bool = False) -> float | None:
    """A number as spreadsheets write it too: "4,2", "−1", "１" or, with `thousands`, "1,790"."""
    if len(text) > 40:
        return None
    text = unicodedata.normalize("NFKC", text).replace("−", "-").strip()
    if thousands and GROUPED.fullmatch(text):
        text = text.replace(",", "")
    return label_number(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)


def respelling(sample: Iterable[str]) -> Callable[[str], str] | None:
    """How to write a column's cells so that a CSV and the DataFrame read from it agree.

    pandas parses a column if all of it is numbers or truth values, and forgets their spelling.
    Any other column needs nothing, and gives None.
    """
    values = [text for text in sample if text not in MISSING]
    if not values:
        return None
    if all(label_number(text) is not None for text in values):
        return _plain_number
    if all(text.casefold() in ("true", "false") for text in values):
        return _plain_truth
    return None


def _plain_number(text: str) -> str:
    """399 for 399.0, and 12.5 for 12.50. Whole numbers keep their form, since 007 is a code."""
    value = label_number(text) if _FLOAT.fullmatch(text) or text == "-0" else None
    if value is None:
        return "" if text in MISSING else text
    # pandas' parser may be off in the 16th digit. Adding 0 turns -0 into 0.
    return f"{value + 0:.15g}" if abs(value) < 1e15 else str(int(value))


def _plain_truth(text: str) -> str:
    if text.casefold() in ("true", "false"):
        return text.capitalize()
    return "" if text in MISSING else text
