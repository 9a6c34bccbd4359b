"""Pairs as a Python caller passes them: lists, dicts, arrays and tables."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from os import PathLike
from typing import Any

from pairtune.data.columns import Request
from pairtune.data.ledger import Ledger, Unused, tell
from pairtune.data.pairs import Pairs
from pairtune.data.read import Reader, describe
from pairtune.data.schema import Schema
from pairtune.data.settings import Reading, RowTexts
from pairtune.models.spec import Spec
from pairtune.utils.errors import PairtuneError


class InputReader:
    """Turns what a Python caller passes into the rows that one model takes."""

    def __init__(self, spec: Spec, options: RowTexts) -> None:
        self._spec, self._options = spec, Reading.of(options)
        self._last_told: tuple[list[str], list[str], list[Unused]] | None = None

    def read(self, given: Any) -> Pairs:
        """A row for each item of a list, or for each row of a table."""
        spec = self._spec
        if not is_table(given) and _is_sequence(given):
            given = _as_table(list(given))
        if not is_table(given):
            if spec.limits.per_word:
                return listed_words(given, spec.single_text)
            return self.listed(given)
        if not len(given):
            return listed_pairs([], spec.single_text)
        return self._read_table(given)

    @property
    def context(self) -> str | None:
        """The name of the third text that each row must have, if the model reads one."""
        role = self._spec.reading and self._spec.reading.context
        return ", ".join(role.titles) if role and self._options.context_column != "none" else None

    def listed(self, given: Any) -> Pairs:
        """Rows that are tuples of texts. A context comes before the others."""
        schema, single = self._spec.reading, self._spec.single_text
        if not (schema and self.context):
            return listed_pairs(given, single)
        texts = '"text"' if single else '"first", "second"'
        advice = f'This model takes the {self.context} too, as in [("context", {texts}), ...].'
        contexts, first, *second = _listed_texts(given, 2 if single else 3, advice)
        return Pairs.of(*schema.with_context(contexts, first, next(iter(second), None)))

    def beside(self, query: str, texts: Any, context: str | None) -> Pairs:
        """The query beside each of the texts."""
        if not isinstance(query, str):
            raise PairtuneError(f"The query is {query!r:.80}, but should be one string.")
        first = [*self.context_given(context, "`context`"), query]
        return self.listed([(*first, text) for text in listed_pairs(texts, single=True).text_a])

    def context_given(self, context: str | None, name: str) -> list[str]:
        """[context] if the model reads one, or else []. `name` is how the caller gives it."""
        if self.context and context is None:
            raise PairtuneError(f"This model takes the {self.context} too. Give it as {name}.")
        if context is not None and not self.context:
            raise PairtuneError(f"This model takes no third text. Leave out {name}.")
        return [] if context is None else [context]

    def refuse_context(self, command: str) -> None:
        """Stop a command whose rows have no third text, if the model reads one."""
        if self._options.context_column not in (None, "none"):
            raise PairtuneError(f"For {command}, --context_column can only be `none`.")
        if self.context:
            raise PairtuneError(
                f"This model takes the {self.context} beside each pair, which {command} cannot "
                "give it. Train with --context_column none. Or write it into the first text, as "
                '"context: text", and pass that flag here.'
            )

    def _read_table(self, table: Any) -> Pairs:
        """A pair for every row of a DataFrame or Dataset, even a blank one."""
        options, ledger = replace(self._options, max_rows=None), Ledger()
        request = Request(options, schema=self._spec.reading or Schema(), needs_labels=False)
        reader = Reader(table, request, ledger)
        if not reader.layout.keeps_rows:
            what = reader.layout.name or "one word in each row"
            raise PairtuneError(
                f"The table has {what}, and not a pair in each row. Score it with pairtune.predict."
            )
        read = reader.read()
        # A program may score many tables of one shape, and need hear of it only once.
        account = (describe([reader]), ledger.warnings, ledger.unused())
        if account != self._last_told:
            tell(*account)
            self._last_told = account
        return replace(Pairs.of(read.text_a, read.text_b, read.source), words=read.words)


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
    """Whether it is a DataFrame or a Dataset, found out without importing their libraries."""
    return hasattr(given, "itertuples") or hasattr(given, "column_names")


def listed_pairs(given: Any, single: bool) -> Pairs:
    """Rows from a list of strings, or of pairs of them."""
    if single:
        (texts,) = _listed_texts(given, 1, 'This model takes single texts, as in ["text", ...].')
        return Pairs.of(texts, None)
    advice = 'This model takes pairs, as in [("first", "second"), ...].'
    first, second = _listed_texts(given, 2, advice)
    return Pairs.of(first, second)


def _listed_texts(given: Any, width: int, advice: str) -> list[list[str]]:
    """Columns of texts as the file readers would give them: trimmed, with no half of an emoji."""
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
    return sides


def listed_words(given: Any, single: bool) -> Pairs:
    """As `listed_pairs`, but the last text of each item may be a list of words."""
    if not _is_sequence(given):
        return listed_pairs(given, single)
    rows, sentences = [], []
    for item in given:
        texts = list(item) if _is_sequence(item) and not single else [item]
        last = texts.pop() if texts else ""
        words = listed_pairs(last.split() if isinstance(last, str) else last, single=True).text_a
        rows.append([*texts, " ".join(words)])
        sentences.append(words)
    return replace(listed_pairs(rows, single), words=sentences)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)
