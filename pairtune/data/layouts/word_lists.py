"""Tables with a list of words and a list of tags in each row."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from pairtune.data import names as known
from pairtune.data.columns import Columns
from pairtune.data.labels import GUESSED
from pairtune.data.layouts.base import Layout
from pairtune.data.names import names_bookkeeping, names_id
from pairtune.data.tagged import is_list, items_of
from pairtune.data.tags import SPAN_TAG, are_span_tags, inner_layers
from pairtune.utils.errors import PairtuneError

_SAMPLE_ROWS = 200
_BY_SPANS, _BY_NOTHING = len(known.TAGS), len(known.TAGS) + 1
"""The ranks of a column of tags whose name says nothing: with span tags, and without."""


def recognise(columns: Columns) -> Layout | None:
    """The table's layout, if its last text is a list of words with a tag for each."""
    if may_be_tagged(columns) and TagFinder(columns, columns.table.words_column).give_roles():
        return Layout(columns, per_word=True)
    return None


def may_be_tagged(columns: Columns) -> bool:
    """Whether no stored schema says that the data has a label for each row."""
    return columns.known.per_word or not columns.known.text_a


class ListColumn:
    """One column of the sample, with each cell read as a list."""

    def __init__(self, cells: Sequence[Any]) -> None:
        cells = [None if isinstance(cell, dict) else cell for cell in cells]
        self.rows = [items_of(cell) for cell in cells]
        self.items = list(chain.from_iterable(self.rows))
        self.are_lists = 2 * sum(map(is_list, cells)) > sum(map(bool, self.rows))
        """Whether most cells are written as lists, and not just cut at their spaces."""

    def share(self, test: Callable[[str], object]) -> float:
        """The share of all items that pass a test."""
        return sum(bool(test(item)) for item in self.items) / max(len(self.items), 1)

    @cached_property
    def fit_spans(self) -> bool:
        return self.share(SPAN_TAG.fullmatch) > 0.95

    @cached_property
    def are_words(self) -> bool:
        spaced, numbers = self.share(lambda item: " " in item), self.share(str.isdecimal)
        return bool(self.items) and spaced < 0.1 and numbers < 0.9

    def match(self, other: "ListColumn", share: float) -> bool:
        """Whether this share of the rows is as long here as in the other column."""
        sizes = [(len(a), len(b)) for a, b in zip(self.rows, other.rows, strict=True) if a]
        equal = [a for a, b in sizes if a == b]
        return len(equal) >= share * len(sizes) and max(equal, default=0) > 1


class TagFinder:
    """Finds a table's column of words and its column of tags, if it has them."""

    def __init__(self, columns: Columns, words_column: int | None = None) -> None:
        """`words_column` is set where the format says which column has the words."""
        self.columns, self.options, self.keys = columns, columns.options, columns.keys
        self.words_column = words_column
        self.lists = [ListColumn(holds.cells[:_SAMPLE_ROWS]) for holds in columns.holds]
        self.is_wanted = columns.request.kind.per_word or columns.known.per_word
        self.told = {role: self._told(role) for role in ("text_a", "text_b", "label")}

    def _told(self, role: str) -> int | None:
        """The column that a flag names for a role, or else the one that training read."""
        columns, flag = self.columns, getattr(self.options, f"{role}_column")
        recorded = getattr(columns.known, role)
        if not flag and recorded and recorded.columns:
            column = recorded.columns[0]
            # A CoNLL file's names are made up from its content, and its positions are not.
            is_alike = (
                columns.table.words_column is not None and columns.known.width == columns.width
            )
            is_conll_name = re.fullmatch(r"tags|column_\d+", column.name or "")
            flag = str(column.position) if is_alike and is_conll_name else column.name
        found = columns.find(flag, f"--{role}_column") if flag else []
        return found[0] if len(found) == 1 else None

    def give_roles(self) -> bool:
        """Give the texts and the label their columns, if the last text is a list of words."""
        words = self._find_words()
        if words is None:
            return False
        tags = self._tags_of(words)
        if self.options.label_column and self.told["label"] not in tags:
            if not self.is_wanted and self.words_column is None:
                return False
            tags = []
        elif self.columns.request.is_other_split and self.told["label"] is None:
            passed_over = self.columns.known.passed_over
            tags = [at for at in tags if self.columns.titles[at] not in passed_over]
        others = [at for at in range(self.columns.width) if at not in (words, *tags)]
        if not self.is_wanted and self._has_label_for_the_row(tags, others):
            return False
        if not self.is_wanted and self.columns.request.kind != GUESSED:
            raise PairtuneError(
                f"{self.columns.source} has a tag for each word, which only --task tagging learns. "
                "Leave out --task, or name a label for the whole row with --label_column."
            )
        self.refuse_missing_columns()
        self._give(words, tags, others)
        return True

    def refuse_missing_columns(self) -> None:
        """Stop at a text flag that names no column."""
        for role in ("text_a", "text_b"):
            wanted = getattr(self.options, f"{role}_column")
            if wanted and self.told[role] is None and not self.columns.request.is_other_split:
                raise self.columns.no_such_column(wanted, f"--{role}_column")

    def _give(self, words: int, tags: list[int], others: list[int]) -> None:
        """Give the roles, with a first text if another column holds one."""
        columns, first = self.columns, self.told["text_a"]
        if first is None:
            first = next((at for at in others if self._is_first_text(at, words)), words)
        if self.options.single_text or first == words:
            columns.give("text_a", [words], "name")
            columns.give("text_b", [], "name")
        else:
            columns.give("text_a", [first], "name")
            columns.give("text_b", [words], "name")
        # A label flag that names no column is left open, to be refused like any other.
        if tags or not self.options.label_column:
            columns.give("label", tags[:1], "name")
        for at in tags[1:]:
            columns.reasons[at] = "other tags; to learn them: --label_column"

    def _has_label_for_the_row(self, tags: list[int], others: list[int]) -> bool:
        """Whether the tags are an aside, as parts of speech are beside a sentiment."""
        if self.options.label_column or not any(self.keys[at] in known.LABELS for at in others):
            return False
        return not tags or self.name_rank(tags[0]) > 0 or self.columns.request.kind != GUESSED

    def _find_words(self) -> int | None:
        """The column of words: the likeliest one that another column has tags for."""
        lists, told = self.lists, self.told
        choices = [at for at in range(self.columns.width) if self._could_be_words(at)]
        choices.sort(
            key=lambda at: (not lists[at].are_lists, not known.WORDS.fullmatch(self.keys[at]))
        )
        first_is_last = self.options.single_text or self.words_column is not None
        if told["text_b"] is not None:
            choices = [told["text_b"]]
        elif told["text_a"] is not None and first_is_last:
            choices = [told["text_a"]]
        elif self.words_column is not None:
            choices = [self.words_column]
        with_tags = next(filter(self._tags_of, choices), None)
        if with_tags is not None:
            return with_tags
        # A file to predict has no tags.
        needs_none = self.is_wanted or self.words_column is not None
        return next((at for at in choices if needs_none and lists[at].are_lists), None)

    def _could_be_words(self, at: int) -> bool:
        are_words = self.lists[at].are_words or self.is_named_as_words(at)
        return are_words and self.name_rank(at) == _BY_NOTHING

    def is_named_as_words(self, at: int) -> bool:
        """Whether lists are words by their name, though the items hold spaces as in Vietnamese."""
        lists = self.lists[at]
        has_texts = lists.are_lists and bool(lists.items) and lists.share(str.isdecimal) < 0.9
        return has_texts and bool(known.WORDS.fullmatch(self.keys[at]))

    def name_rank(self, at: int) -> int:
        """How surely a column's name, or else its content, says tags. 0 is the surest."""
        for rank, pattern in enumerate(known.TAGS):
            if pattern.fullmatch(self.keys[at]):
                return rank
        return _BY_SPANS if self.lists[at].fit_spans else _BY_NOTHING

    def _tags_of(self, words: int) -> list[int]:
        """The columns that could be these words' tags, likeliest first."""
        others = [at for at in range(self.columns.width) if at != words and self.keys[at] != "id"]
        found = [at for at in reversed(others) if self._could_be_tags(at, words)]
        return sorted(self.order_tags(found), key=lambda at: at != self.told["label"])

    def order_tags(self, found: list[int]) -> list[int]:
        """Span tags first, and their outer layer before an inner one. Then names decide."""
        class_names = self.columns.table.class_names
        spans = {at: self.lists[at].items for at in found if self.lists[at].fit_spans}
        inner = inner_layers(spans)

        def unlikeliness(at: int) -> tuple[bool, bool, int]:
            tags = class_names.get(self.columns.titles[at]) or self.lists[at].items
            # Numbers under a name such as ner_tags stand for span tags.
            are_coded = self.lists[at].share(str.isdecimal) == 1 and self.name_rank(at) < 2
            return not (are_span_tags(tags) or are_coded), at in inner, self.name_rank(at)

        return sorted(found, key=unlikeliness)

    def _could_be_tags(self, at: int, words: int) -> bool:
        tags, sentences = self.lists[at], self.lists[words]
        are_listed = tags.are_lists or self.is_wanted
        if self.name_rank(at) == _BY_NOTHING and at != self.told["label"]:
            # A table of a word a row is known to be tagged, so less proof will do.
            is_word_rows = self.words_column not in (None, self.columns.table.words_column)
            are_few = (1 if is_word_rows else 2) * len(set(tags.items)) < len(set(sentences.items))
            return are_few and are_listed and tags.match(sentences, 0.9)
        if are_listed or tags.fit_spans:
            return tags.match(sentences, 0.5)
        has_varied_lengths = len({len(row) for row in tags.rows if row}) > 1
        return has_varied_lengths and tags.match(sentences, 0.9)

    def _is_first_text(self, at: int, words: int) -> bool:
        """Whether a column is another text, such as a translation's source."""
        own, sentences, title = self.lists[at], self.lists[words], self.columns.titles[at]
        if (
            names_id(title)
            or names_bookkeeping(title)
            or not own.are_words
            or at in self.columns.consumed
        ):
            return False
        if own.are_lists:
            is_text = not own.match(sentences, 0.9) and self.words_column is None
        else:
            is_text = self.columns.holds[at].prose or self.keys[at] == "texta"
        copies = sum(
            "".join(a).casefold() == "".join(b).casefold()
            for a, b in zip(own.rows, sentences.rows, strict=False)
        )
        return is_text and 2 * copies < len(own.rows)
