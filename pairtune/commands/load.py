"""A saved model that labels pairs from Python, and what `predict` shares with it."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from os import PathLike, fspath
from typing import Any

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.read.columns import Columns
from pairtune.data.read.reader import Reader, describe, tell
from pairtune.data.read.settings import Reading
from pairtune.evaluation.checkpoint import no_calibration, open_checkpoint
from pairtune.models.settings import Scoring
from pairtune.tasks.base import task_of
from pairtune.utils.errors import PairtuneError
from pairtune.utils.settings import narrow


def load(checkpoint: str | PathLike[str], **settings: Any) -> "Predictor":
    """Open a run folder, its best/, an exported folder, or any transformers classifier.

    `settings` are those of `predict`, such as device, calibrated, ensemble or text_a_column.
    """
    return Predictor(fspath(checkpoint), Scoring(**settings))


class Predictor:
    """Pairs are a list of (a, b), an array or a DataFrame; for single texts, a list of strings."""

    def __init__(self, checkpoint: str, options: Scoring) -> None:
        self._options = options
        self._scorer = open_checkpoint(checkpoint, options, options.ensemble)
        spec = self._scorer.spec
        self._task = task_of(spec)
        if options.calibrated and (spec.task != "classification" or spec.temperature is None):
            raise no_calibration(self._scorer, self._task)
        self._temperature = spec.temperature if options.calibrated else None
        self._threshold = spec.threshold if options.calibrated else None
        self._told: list[str] = []

    @property
    def labels(self) -> list[str]:
        """The classes, in the order of `predict_proba`'s columns; none for a model of scores."""
        return list(self._task.labels) if self._task.name == "classification" else []

    def predict(self, pairs: Any) -> list:
        """For each pair, a label; or a score, for regression and ranking."""
        return self._task.predictions(self._outputs(pairs), self._temperature, self._threshold)

    def predict_proba(self, pairs: Any) -> np.ndarray:
        """(pairs, labels); each row sums to 1."""
        if not self.labels:
            raise PairtuneError(
                f"This {self._task.name} model has no classes. `predict` gives its scores."
            )
        return self._task.probabilities(self._outputs(pairs), self._temperature)

    def __repr__(self) -> str:
        return f"<pairtune model for {self._task.name}: {self._scorer.located.model}>"

    def _outputs(self, given: Any) -> np.ndarray:
        if not is_table(given):
            return self._score(listed_pairs(given, self._scorer.spec.single_text))
        if not len(given):
            return np.empty((0, self._task.outputs), np.float32)
        pairs, how = table_pairs(given, self._reading(given))
        if how != self._told:
            tell(how)
            self._told = how
        return self._score(pairs)

    def _score(self, pairs: Pairs) -> np.ndarray:
        outputs = self._scorer.outputs(pairs)
        if not (finite := np.isfinite(outputs).all(axis=1)).all():
            raise PairtuneError(
                f"{pairs.where(int(finite.argmin()))}: the model's output is not a number. "
                "Pass --precision fp32; if that fails too, the checkpoint's weights are damaged."
            )
        return outputs

    def _reading(self, source: Any) -> Reading:
        """The reading settings given, and the run's own column flags where they fit `source`."""
        given = narrow(Reading, vars(self._options))
        given = replace(given, single_text=given.single_text or self._scorer.spec.single_text)
        config = (self._scorer.located.record or {}).get("config", {})
        flags = [f"{role}_column" for role in ("text_a", "text_b", "query", "label")]
        own = {flag: config[flag] for flag in flags if config.get(flag) and not vars(given)[flag]}
        if own and (plain := _columns(source, given)) and not plain.guessed:
            # Any wide file has a third column, so names that speak for themselves come first.
            own = {flag: name for flag, name in own.items() if not name.isdecimal()}
        for left_out in ((), ("query",), ("text",), ("text", "query")):
            kept = {flag: name for flag, name in own.items() if not flag.startswith(left_out)}
            if kept and _columns(source, trial := replace(given, **kept)):
                return trial
        return given


def _columns(source: Any, options: Reading) -> Columns | None:
    try:
        reader = Reader(source, options, [], labels_matter=False)
    except PairtuneError:
        return None
    reader.table.rows.close()
    return reader.columns


def is_table(given: Any) -> bool:
    return hasattr(given, "itertuples") or hasattr(given, "column_names")


def table_pairs(table: Any, options: Reading) -> tuple[Pairs, list[str]]:
    """A pair for every row of a DataFrame or Dataset, even a blank one; and how it was read."""
    reader = Reader(table, replace(options, max_rows=None), [], labels_matter=False)
    read, count = reader.read(), len(table)

    def spread(texts: list[str]) -> list[str]:
        by_row = dict(zip(read.lines.tolist(), texts, strict=True))
        return [by_row.get(row + 1, "") for row in range(count)]

    text_b = None if read.text_b is None else spread(read.text_b)
    return _unlabelled(read.source, spread(read.text_a), text_b), describe([reader])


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
    return _unlabelled("the input", sides[0], None if single else sides[1])


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set)


def _unlabelled(source: str, text_a: list[str], text_b: list[str] | None) -> Pairs:
    count = len(text_a)
    return Pairs(source, text_a, text_b, [None] * count, np.arange(count) + 1, unit="row")
