"""The `TextAsker`: it asks for the class of a pair of texts, or of one text."""

import shlex
import time
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pairtune.data.labels import value_key
from pairtune.data.pairs import Pairs
from pairtune.data.table import shown
from pairtune.inference.active_learning import most_worth_labelling
from pairtune.inference.predictor import Predictor
from pairtune.labelling.answer_file import LABEL, Line
from pairtune.labelling.asker import Answer, AnswersByKey, Entry, Field, Fit
from pairtune.labelling.features import Features
from pairtune.labelling.pool import Pool, key_of
from pairtune.tasks import Classification
from pairtune.tasks.base import UNCALIBRATED
from pairtune.tasks.outputs import uncertainty
from pairtune.training.linear_probe import fit_head
from pairtune.utils.errors import PairtuneError

AT_RANDOM = 200
"""With fewer answers, rows that are chosen by doubt can teach less than random ones."""
_RANDOM_FOR_NOW = f"Rows come at random until there are {AT_RANDOM} answers."
_QUEUE = 50
_ROWS_AT_ONCE, _SECONDS_AT_ONCE = 32, 1.5
_CHECKPOINT_ROWS, _CHECKPOINT_WORTH = 300, 100
"""A checkpoint's guesses for so many rows are learnt from, and weigh as much as so many answers."""


class TextAsker:
    """An `Asker` for a pool. It learns a linear head on a frozen model, which takes no time."""

    title, unit = "Which label fits?", "guesses"

    def __init__(
        self,
        pool: Pool,
        task: Classification,
        features: Features,
        predictor: Predictor | None,
    ) -> None:
        """`predictor` is a checkpoint with the same classes, if there is one."""
        self._pool, self._task, self._predictor = pool, task, predictor
        self._reader = features
        self._places = {key: at for at, key in enumerate(pool.keys)}
        self._labels = {value_key(label): label for label in task.labels}
        self.classes = {label: label for label in task.labels}
        self.columns, self.key_columns = pool.columns, pool.text_columns
        self.sides = tuple(pool.text_columns)
        self.subject = " ".join(self.sides)  # A key is a hash of its question.
        self._texts = {key: each.texts for key, each in pool.labelled.items()}
        """Of the answered rows, which need not be in the pool."""
        self._given = {
            key: Answer(self._labels[value_key(each.label)], "the pool")
            for key, each in pool.labelled.items()
            if value_key(each.label) in self._labels
        }
        """The labels that came with the pool."""
        self._features: dict[str, np.ndarray] = {}
        self._read_rows = 0

    def read(self, lines: Sequence[Line]) -> list[Entry]:
        return list(map(self._entry, lines))

    def _entry(self, line: Line) -> Entry:
        texts = self._pool.texts_of(line.cells)
        if not all(texts):
            return Entry(None, None, line.cells)
        key, label = key_of(texts), line.cells[LABEL]
        if label and value_key(label) not in self._labels:
            raise PairtuneError(
                f"{line.where}: the label {shown(label)} is not one of {', '.join(self.classes)}. "
                "Mend it, or add it to --classes."
            )
        self._texts[key] = texts
        return Entry(key, self._labels[value_key(label)] if label else None, line.cells)

    def row(self, key: str) -> list[str]:
        return [*self._pool.rows[self._places[key]], ""]

    def fields(self, key: str) -> list[Field]:
        return [Field("", self._row_texts(self._places[key]))]

    def _row_texts(self, at: int) -> tuple[str, ...]:
        return tuple(filter(None, self._pool.pairs.texts(at)))

    def check(self, answers: AnswersByKey) -> None:
        """Each row's label stands by itself."""

    def fit(self, answers: AnswersByKey) -> Fit:
        pool, task, answers = self._pool, self._task, {**self._given, **answers}
        self._read_some([key for key in answers if key not in self._features])
        keys = pool.keys[: self._read_rows]
        features = np.array([self._features[key] for key in keys])
        known = [self._features[key] for key in answers]
        targets = [task.labels.index(answer.label) for answer in answers.values()]
        weights = [1.0] * len(known)
        if self._predictor and len(keys) >= len(self._guesses):
            known += list(features[: len(self._guesses)])
            targets += self._guesses
            weights += [_CHECKPOINT_WORTH / len(self._guesses)] * len(self._guesses)

        is_partial = len(keys) < len(pool.keys)
        summary = f"It has read {len(keys):,} of {len(pool.keys):,} rows. " if is_partial else ""
        if len(set(targets)) < 2:
            summary += _RANDOM_FOR_NOW
            return Fit(pool.keys, np.empty(0), 0, summary, is_partial)
        outputs = fit_head(task, np.array(known), np.array(targets), np.array(weights))(features)
        guesses = outputs.argmax(axis=1)
        shares = np.bincount(guesses, minlength=task.outputs) / len(guesses)
        listed = ", ".join(
            f"{each:.0%} {name}" for name, each in zip(task.labels, shares, strict=True)
        )
        summary += f"Its guesses are {listed}."
        if len(targets) < AT_RANDOM and not self._predictor:
            return Fit(pool.keys, guesses, len(keys), f"{summary} {_RANDOM_FOR_NOW}", is_partial)
        open_rows = [at for at, key in enumerate(keys) if key not in answers]
        doubts = uncertainty(task, outputs, UNCALIBRATED)[open_rows]
        chosen = most_worth_labelling(doubts, list(map(self._row_texts, open_rows)), _QUEUE)
        queue = [*(keys[open_rows[at]] for at in chosen), *pool.keys]
        return Fit(queue, guesses, len(keys), summary, is_partial)

    def next_commands(self, path: str) -> list[str]:
        flags = f"--data_dir {shlex.quote(path)}"
        if self._given and self._pool.can_join_the_answers:
            flags = f"--train_file {shlex.quote(f'{self._pool.pairs.source},{path}')}"
        if len(self.columns) > len(self.key_columns) + 1:
            for flag, name in zip(("text_a", "text_b"), self.key_columns, strict=False):
                flags += f" --{flag}_column {shlex.quote(name)}"
        if (schema := self._pool.with_context) and schema.context:
            flags += f" --context_column {shlex.quote(','.join(schema.context.titles))}"
        if len(self.key_columns) == 1:
            flags += " --single_text"
        if self._predictor:
            flags += f" --model {shlex.quote(self._predictor.name)}"
        return [f"pairtune train {flags}"]

    @cached_property
    def _guesses(self) -> list[int]:
        """The checkpoint's classes for the pool's first rows."""
        assert self._predictor
        outputs = self._predictor.outputs(self._pool.pairs.first(_CHECKPOINT_ROWS))
        return self._task.decide(outputs, self._predictor.calibration).tolist()

    def _read_some(self, answered: list[str]) -> None:
        """Read these answered rows, and then more of the pool for a moment."""
        if answered:
            sides = [
                list(side) for side in zip(*map(self._texts.__getitem__, answered), strict=True)
            ]
            rows = Pairs.of(sides[0], sides[1] if len(sides) > 1 else None)
            self._features.update(zip(answered, self._reader(rows), strict=True))
        pool, started = self._pool, time.monotonic()
        while self._read_rows < len(pool.keys) and time.monotonic() - started < _SECONDS_AT_ONCE:
            block = range(self._read_rows, min(self._read_rows + _ROWS_AT_ONCE, len(pool.keys)))
            found = self._reader(pool.pairs.take(block))
            self._features.update(zip(pool.keys[block.start : block.stop], found, strict=True))
            self._read_rows = block.stop
