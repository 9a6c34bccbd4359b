"""The `Unit`: what labels are given to, which decides how rows are split, counted and read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pairtune.data.label_sets import names_in
from pairtune.data.labels import LabelKind, are_scores, label_number, order_labels, positive_label
from pairtune.data.pairs import Pairs
from pairtune.data.repeats import pair_keys
from pairtune.data.schema import Schema
from pairtune.data.tokens.sequences import Limits
from pairtune.utils.ragged import Ragged

_WORDS_FOR_A_ROW = 4
"""In a sample, this many labelled words count as one row with one label."""


class Unit:
    """Each row has one label, and stands by itself. Subclasses say what is otherwise for them."""

    name = "rows"
    """What a count of `groups` is called in messages."""
    held_out_whole: str | None = None
    """What is held out whole, if not single rows."""
    has_one_label = True
    """Whether a row's label is one class or one number."""
    texts_may_swap = True
    """Whether it makes sense to read a pair in the other order."""
    can_cross_validate = True
    """Whether few labelled rows are judged in folds."""
    has_window_rule = True
    """Whether a rule makes one answer out of a long row's windows."""

    # Splitting and sampling

    def groups(self, pairs: Pairs) -> np.ndarray:
        """(rows,): a number from 0 that is the same for the rows that are scored together."""
        return np.arange(len(pairs))

    def fold_keys(self, pairs: Pairs) -> np.ndarray:
        """(rows,): a key that is the same for the rows that must be in the same fold."""
        return pair_keys(pairs, either_order=True)

    def held_out_groups(self, pairs: Pairs) -> Sequence[str | None]:
        """For each row, the name in any file of the group that is held out with it, or None."""
        return pairs.group_ids or [None] * len(pairs)

    def strata(self, labels: list[str], scale: bool | None) -> dict[str, int]:
        """For each label, a class of which every split should get some. `scale` is the kind's."""
        is_on_a_scale = are_scores(labels) if scale is None else scale
        if is_on_a_scale or not self.has_one_label:
            return dict.fromkeys(labels, 0)
        return {label: at for at, label in enumerate(labels)}

    def fewest_to_share(self, parts: int) -> int:
        """How many groups a stratum needs before each held-out part is sure to get one."""
        return 2 * parts + 1

    def sample_size(self, pairs: Pairs, most: int) -> int:
        """How many of these rows a sample holds, where it would hold `most` of one label each."""
        return most

    # Counting

    def count_labels(self, pairs: Pairs) -> Counter[Any]:
        """How often each label is given."""
        return Counter(pairs.labels)

    def sizes(self, pairs: Pairs) -> dict[str, int]:
        """What else than its rows is counted in a split's summary."""
        return {}

    # Reading

    def stated_in(self, schema: Schema) -> Schema:
        """The schema, saying that files have labels of this kind."""
        return schema

    def limits(self, limits: Limits) -> Limits:
        """How the texts become sequences, within these lengths."""
        return limits

    def by_row(self, outputs: np.ndarray, pairs: Pairs) -> Any:
        """Outputs for each target of these rows, in the form that a model gives them."""
        return outputs


class Queries(Unit):
    """Rows compete within a query, so a query is scored, sampled and held out whole."""

    name = "queries"
    held_out_whole = "queries"
    texts_may_swap = False

    def groups(self, pairs: Pairs) -> np.ndarray:
        return pairs.groups

    def fold_keys(self, pairs: Pairs) -> np.ndarray:
        return pairs.groups

    def held_out_groups(self, pairs: Pairs) -> Sequence[str | None]:
        return pairs.group_ids or pairs.text_a

    def strata(self, labels: list[str], scale: bool | None) -> dict[str, int]:
        # Only queries with a right answer are scored, so every split needs some.
        right = {label for label in labels if (label_number(label) or 0) > 0}
        right = right or {positive_label(order_labels(labels))}
        return {label: int(label in right) for label in labels}

    def fewest_to_share(self, parts: int) -> int:
        return parts + 1

    def sizes(self, pairs: Pairs) -> dict[str, int]:
        return {"queries": int(pairs.groups.max(initial=-1)) + 1}

    def stated_in(self, schema: Schema) -> Schema:
        return schema.but(ranking=True)


class Words(Unit):
    """Each word of a row's last text has a target and an answer. A row's words stay together."""

    has_one_label = False
    can_cross_validate = False
    has_window_rule = False

    def sample_size(self, pairs: Pairs, most: int) -> int:
        words = sum(map(len, pairs.word_lists()))
        return max(1, most * _WORDS_FOR_A_ROW * len(pairs) // max(words, 1))

    def count_labels(self, pairs: Pairs) -> Counter[Any]:
        return Counter(tag for tags in pairs.tags or () for tag in tags)

    def sizes(self, pairs: Pairs) -> dict[str, int]:
        return {"words": sum(map(len, pairs.tags or ()))}

    def stated_in(self, schema: Schema) -> Schema:
        return schema.but(per_word=True)

    def limits(self, limits: Limits) -> Limits:
        return replace(limits, per_word=True)

    def by_row(self, outputs: np.ndarray, pairs: Pairs) -> Ragged:
        return Ragged(outputs, list(map(len, pairs.word_lists())))


class LabelSets(Unit):
    """Each row has any number of labels."""

    has_one_label = False

    def count_labels(self, pairs: Pairs) -> Counter[Any]:
        names: Counter[str] = Counter()
        for label, rows in Counter(pairs.labels).items():
            names.update(dict.fromkeys(names_in(label or "[]"), rows))
        return names

    def stated_in(self, schema: Schema) -> Schema:
        # As with a column for each label, a file's own form decides.
        return schema.but(label_lists="columns")


def unit_of(kind: LabelKind) -> Unit:
    """The unit for labels of this kind."""
    if kind.by_query:
        return Queries()
    if kind.per_word:
        return Words()
    return LabelSets() if kind.several else Unit()
