"""Pairs as a Python caller passes them: lists, dicts, arrays and tables."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from os import PathLike
from typing import Any

from pairtune.data.pairs import Pairs
from pairtune.data.read.reader import Reader, describe, tell
from pairtune.data.read.settings import Reading, Remembered
from pairtune.models.spec import Spec
from pairtune.utils.errors import PairtuneError
from pairtune.utils.settings import narrow


class InputReader:
    """Turns what a Python caller passes into the rows that one model takes."""

    def __init__(self, spec: Spec, options: Reading) -> None:
        self._spec, self._options = spec, narrow(Reading, vars(options))
        self._told: list[str] = []

    def read(self, given: Any) -> Pairs:
        """A row for each item of a list, or for each row of a table."""
        spec = self._spec
        if not is_table(given) and _is_sequence(given):
            given = _as_table(list(given))
        if not is_table(given):
            read = listed_words if spec.limits.per_word else listed_pairs
            return read(given, spec.single_text)
        if not len(given):
            return listed_pairs([], spec.single_text)
        pairs, how = table_pairs(given, self._options, spec.reading)
        if how != self._told:
            tell(how)
            self._told = how
        return pairs


def _as_table(items: list) -> Any:
    """A list of dicts is a table, with their keys as its columns."""
    if not items or not isinstance(items[0], Mapping):
        return items
    for number, item in enumerate(items):
        if not isinstance(item, Mapping):
            raise PairtuneError(f"Item {number} is {item!r:.80}, but item 0 is a dict.")
    import pandas as pd

    return pd.DataFrame(list(map(dict, items)), dtype=object)


def is_table(given: Any) -> bool:
    return hasattr(given, "itertuples") or hasattr(given, "column_names")


def table_pairs(
    table: Any, options: Reading, remembered: Remembered | None
) -> tuple[Pairs, list[str]]:
    """A pair for every row of a DataFrame or Dataset, even a blank one; and how it was read."""
    reader = Reader(
        table, replace(options, max_rows=None), [], labels_matter=False, remembered=remembered
    )
    read, count = reader.read(), len(table)
    if read.implied:
        raise PairtuneError("A row of triples holds several pairs. Score it with pairtune.predict.")

    def spread(texts: list[str]) -> list[str]:
        by_row = dict(zip(read.lines.tolist(), texts, strict=True))
        return [by_row.get(row + 1, "") for row in range(count)]

    text_b = None if read.text_b is None else spread(read.text_b)
    return Pairs.of(spread(read.text_a), text_b, read.source), describe([reader])


def listed_pairs(given: Any, single: bool) -> Pairs:
    """Texts as the file readers would give them: trimmed, and with no half of an emoji."""
    width, example = (1, '["text", ...]') if single else (2, '[("first", "second"), ...]')
    advice = f"This model takes {'single texts' if single else 'pairs'}, as in {example}."
    if not _is_sequence(given):
        files = " For a file, call pairtune.predict." if isinstance(given, str | PathLike) else ""
        raise PairtuneError(f"Got one {type(given).__name__}, not a list. {advice}{files}")
    sides: list[list[str]] = [[] for _ in range(width)]
    for number, item in enumerate(given):
        texts = list(item) if _is_sequence(item) else [item]
        if len(texts) != width:
            raise PairtuneError(f"Item {number} is {item!r:.80}. {advice}")
        for side, text in zip(sides, texts, strict=True):
            if not isinstance(text, str):
                raise PairtuneError(
                    f"Item {number} has {text!r:.80} in place of a text. Make it a string; "
                    'a missing text can be "".'
                )
            side.append(text.strip().encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    return Pairs.of(sides[0], None if single else sides[1])


def listed_words(given: Any, single: bool) -> Pairs:
    """As `listed_pairs`, but the last text of each item may be a list of words."""
    if not _is_sequence(given):
        return listed_pairs(given, single)
    items = [list(item) if _is_sequence(item) and not single else [item] for item in given]
    lasts = [item[-1] if item else "" for item in items]
    lists = [each.split() if isinstance(each, str) else each for each in lasts]
    words = [listed_pairs(each, single=True).text_a for each in lists]
    joined = [[*item[:-1], " ".join(each)] for item, each in zip(items, words, strict=True)]
    return replace(listed_pairs(joined, single), words=words)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)
