"""Whether a table's third text, such as a topic or a question, should be read with each pair.

A model that reads it needs it ever after, so it must earn its place on the training rows.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pairtune.config import Config
from pairtune.data.cells import field_text
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.profile import is_short, mostly
from pairtune.data.read import source_rows
from pairtune.data.schema import Schema
from pairtune.data.tokens.sequences import Limits
from pairtune.data.words import fold, split_words
from pairtune.evaluation.cross_validation import fold_masks
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.models.devices import Hardware
from pairtune.models.spec import Spec
from pairtune.runs.checkpoint import Checkpoint
from pairtune.tasks.base import Task
from pairtune.tasks.sampling import sample_rows
from pairtune.training.linear_probe import (
    CLEARLY,
    FITTED_ROWS,
    FOLDS,
    PROBABLY,
    blind_outputs,
    cross_validate_head,
    is_better,
)
from pairtune.utils.log import logger, quiet

_MOST_COLUMNS = 3
"""A table with more is one of records, and trying each would take longer than it is worth."""
_LOOKED_AT_ROWS = 20_000
_FEWEST_ROWS = 40
_TRIAL_LIMITS = Limits(256)
_GIVES_AWAY = 0.5
"""The share of a label's variance that a column may explain by itself."""


def context_candidates(config: Config, task: Task, splits: Splits) -> dict[str, list[str]]:
    """The columns to try, each with its cells for train's first labelled rows.

    There are none where the model would be asked about texts that have no such column: as a
    ranker, as a bi-encoder, as a matcher of records, or about negatives that were mined.
    """
    schema = splits.schema
    is_open = config.context_column is None and config.tries_frozen and not config.teacher
    is_plain_pair = task.unit.texts_may_swap and not (task.head.per_token or schema.has_records)
    if not (is_open and is_plain_pair):
        return {}
    if config.encoder == "bi" or splits.before_negatives:
        return {}
    names = [
        name
        for name in schema.spare
        if all(pairs.schema and name in pairs.schema.passed_over for _, pairs in splits.items())
    ]
    train = _first_rows(splits)
    if not names or len(train) < _FEWEST_ROWS:
        return {}
    cells: dict[str, list[str]] = {name: [] for name in names}
    for chunk in source_rows(train):
        for name in filter(chunk.columns.__contains__, names):
            at = chunk.columns.index(name)
            cells[name] += [field_text(row[at]) for row in chunk.rows]
    found = {name: each for name, each in cells.items() if _repeats_or_is_short(each)}
    return found if len(found) <= _MOST_COLUMNS else {}


def choose_context(
    columns: dict[str, list[str]], base_model: str, task: Task, splits: Splits, hardware: Hardware
) -> str | None:
    """The one of the `context_candidates` to read, if any. It says why."""
    train = _first_rows(splits)
    rows = sample_rows(task, train, FITTED_ROWS)
    logger.info(f"Trying {' and '.join(map(repr, columns))} as context, on {len(rows)} rows.")
    with quiet():
        spec, name = Spec.of(task, _TRIAL_LIMITS), Checkpoint.find(base_model).model
        scorer = NetworkScorer.frozen(name, spec, hardware)
    trial = ContextTrial(task, train.take(rows), scorer.features)
    for name, cells in columns.items():
        if gives_label_away(task, train, cells):
            is_read, why = False, "by itself it gives the label away"
        else:
            is_read, why = trial.judge([cells[row] for row in rows])
        if is_read:
            logger.info(
                f"Context: the model reads {name!r} too, since {why}. Every row that it scores "
                "must then have one. To leave it out: --context_column none"
            )
            return name
        logger.info(f"Context: {name!r} is not read, since {why}. To read it: --context_column")
    return None


class ContextTrial:
    """Linear probes on a frozen model, which reads some training rows with and without a column."""

    def __init__(self, task: Task, pairs: Pairs, features: Callable[[Pairs], np.ndarray]) -> None:
        self._task, self._pairs, self._features = task, pairs, features
        self._folds = fold_masks(task, pairs, FOLDS)
        self._without: np.ndarray | None = None

    def judge(self, contexts: list[str]) -> tuple[bool, str]:
        """Whether these rows' contexts are worth reading, and the reason in words."""
        if len(self._folds) < FOLDS:
            return False, "there are too few distinct rows to tell whether it helps"
        if self._without is None:
            self._without = self._probe([""] * len(contexts))
        read, without = self._probe(contexts), self._without
        losses = (self._task.metrics(each, self._pairs)["loss"] for each in (read, without))
        figures = "loss {:.3f} with it, {:.3f} without".format(*losses)
        # Two probes that have learnt only noise can differ clearly too.
        blind = blind_outputs(self._task, self._pairs, self._folds)
        if self._is_better(read, without, CLEARLY) and self._is_better(read, blind, PROBABLY):
            # An annotator's name helps too, by its owner's habits, but no more than another row's.
            if self._is_better(read, self._probe(self._among_like_labels(contexts)), PROBABLY):
                return True, f"it helps the frozen model ({figures})"
            return False, "it only hints at the label, and says nothing of the texts"
        # A frozen model cannot yet attend to one word, though fine-tuning teaches it to.
        is_harmless = not self._is_better(without, read, CLEARLY)
        if is_harmless and _stands_in_both_texts(contexts, self._pairs):
            return True, f"it stands in both texts, and does no clear harm ({figures})"
        return False, f"it does not clearly help the frozen model ({figures})"

    def _probe(self, contexts: list[str]) -> np.ndarray:
        """Out-of-fold outputs for the rows with these contexts."""
        pairs = self._pairs
        text_a, text_b = Schema().with_context(contexts, pairs.text_a, pairs.text_b)
        with quiet():
            features = self._features(replace(pairs, text_a=text_a, text_b=text_b))
        return cross_validate_head(self._task, features, pairs, self._folds)

    def _is_better(self, new: np.ndarray, old: np.ndarray, p_value: float) -> bool:
        return is_better(self._task, self._pairs, new, old, "loss", p_value)

    def _among_like_labels(self, contexts: list[str]) -> list[str]:
        """For each row, the context of a random other row with the same or the nearest label."""
        targets = self._task.targets(self._pairs).reshape(len(contexts), -1)
        order = np.lexsort((_shuffled(len(contexts)), *targets.T))
        source = np.empty(len(order), int)
        source[order] = np.roll(order, 1)
        return [contexts[row] for row in source]


def gives_label_away(task: Task, pairs: Pairs, cells: list[str]) -> bool:
    """Whether the cells alone foretell some label: by their values, their words, or being empty."""
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import KFold, cross_val_predict

    targets = task.targets(pairs)
    if task.head.picks_class:
        targets = targets[:, None] == np.argsort(-np.bincount(targets))[:50]
    targets = targets.reshape(len(cells), -1).astype(float)
    terms = CountVectorizer(analyzer=lambda cell: [f"={cell}", *split_words(cell)], binary=True)
    folds = KFold(FOLDS, shuffle=True, random_state=0)
    guesses = cross_val_predict(Ridge(), terms.fit_transform(cells), targets, cv=folds)
    errors = ((guesses.reshape(targets.shape) - targets) ** 2).mean(axis=0)
    return bool((errors < (1 - _GIVES_AWAY) * targets.var(axis=0)).any())


def _stands_in_both_texts(contexts: list[str], pairs: Pairs) -> bool:
    """Whether most rows have their own context in both texts, as a word in question is."""
    texts = [
        (fold(first), fold(second))
        for first, second in zip(pairs.text_a, pairs.text_b or pairs.text_a, strict=True)
    ]

    def share(words: list[str]) -> float:
        rows = zip(map(fold, words), texts, strict=True)
        return float(np.mean([bool(word) and word in a and word in b for word, (a, b) in rows]))

    own, by_chance = share(contexts), share([contexts[row] for row in _shuffled(len(contexts))])
    return own >= max(0.5, 2 * by_chance)


def _repeats_or_is_short(cells: list[str]) -> bool:
    filled, distinct = list(filter(None, cells)), len(set(cells))
    return distinct > 1 and (distinct <= len(cells) / 2 or mostly(list(map(is_short, filled)), 0.8))


def _first_rows(splits: Splits) -> Pairs:
    assert splits.train
    return splits.train.labelled().first(_LOOKED_AT_ROWS)


def _shuffled(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)
