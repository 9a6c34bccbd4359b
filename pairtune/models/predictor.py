"""A saved model that labels pairs from Python."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace
from numbers import Integral
from os import PathLike, fspath
from typing import Any

import numpy as np

from pairtune.config import Scoring
from pairtune.data.pairs import Pairs
from pairtune.data.read.reader import Reader, describe, tell
from pairtune.data.read.settings import Reading, Remembered
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.sequences import Limits
from pairtune.models.scoring import Scorer, open_scorer
from pairtune.tasks import tell_positive
from pairtune.tasks.base import Task
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger
from pairtune.utils.settings import narrow


def load(checkpoint: str | PathLike[str], **settings: Any) -> "Predictor":
    """Open a run folder, its best/, an exported folder, or any transformers classifier.

    `settings` are those of `predict`, such as device, calibrated, ensemble or text_a_column.
    """
    return Predictor(fspath(checkpoint), Scoring(**settings))


class Predictor:
    """Pairs are a list of (a, b) or of dicts, an array or a DataFrame; single texts are strings."""

    def __init__(self, checkpoint: str, options: Scoring) -> None:
        self._scorer = scorer = open_scorer(checkpoint, options)
        self._reading, self._task = narrow(Reading, vars(options)), scorer.task
        self._calibration = scorer.applied(scorer.task, options)
        if decision := scorer.decision_for(scorer.task, options):
            logger.info(str(decision))
        self._told: list[str] = []
        if scorer.task.kind.by_query and not scorer.spec.foreign:
            tell_positive(scorer.task)

    @property
    def labels(self) -> list[str]:
        """The classes, in the order of `predict_proba`'s columns; none for a model of scores."""
        return list(self._task.classes)

    def predict(self, pairs: Any) -> list:
        """For each pair, a label; a score, for regression and ranking; or a tag for each word."""
        return self._task.predictions(self._outputs(pairs), self._calibration)

    def predict_proba(self, pairs: Any) -> np.ndarray:
        """(pairs, labels); each row sums to 1."""
        if not self.labels:
            raise PairtuneError(
                f"This {self._task.name} model has no classes. `predict` gives its scores."
            )
        return self._task.probabilities(self._outputs(pairs), self._calibration.temperature)

    def rank(self, query: str, texts: Any, top_k: int | None = None) -> list[dict[str, Any]]:
        """The texts' places in the list, as "corpus_id", each with its "score", best first.

        A model of two classes scores by the probability of its positive label.
        """
        if top_k is not None and (not isinstance(top_k, Integral) or top_k < 0):
            raise PairtuneError(f"top_k is {top_k!r}, but should be a count, or None for all.")
        outputs = self._scorer.answers(query_pairs(self._scorer, query, texts))
        scores = self._task.scores(outputs, self._calibration.temperature)
        order = best_first(self._task, outputs)[:top_k]
        return [{"corpus_id": at, "score": float(scores[at])} for at in order]

    def encode(self, texts: Any) -> np.ndarray:
        """A bi-encoder's vectors: (texts, width), or (width,) for one string."""
        scorer, alone = self._scorer, isinstance(texts, str)
        if scorer.spec.encoder != "bi" or len(scorer.members) > 1:
            raise PairtuneError(
                "Only one model that was trained with --encoder bi gives a vector for each text."
            )
        rows = listed_pairs([texts] if alone else texts, single=True)
        tokens = encode(
            rows or Pairs.of([""], None), scorer.tokenizer, Limits(scorer.spec.max_length)
        )
        vectors = scorer.members[0].vectors(tokens)[: len(rows)]
        return vectors[0] if alone else vectors

    def __repr__(self) -> str:
        return f"<pairtune model for {self._task.name}: {self._scorer.located.model}>"

    def _outputs(self, given: Any) -> np.ndarray:
        if not is_table(given) and _is_sequence(given):
            given = _as_table(list(given))
        if not is_table(given):
            spec = self._scorer.spec
            read = listed_words if spec.limits.per_word else listed_pairs
            return self._scorer.answers(read(given, spec.single_text))
        if not len(given):
            return np.empty((0, self._task.outputs), np.float32)
        pairs, how = table_pairs(given, self._reading, self._scorer.spec.reading)
        if how != self._told:
            tell(how)
            self._told = how
        return self._scorer.answers(pairs)


def query_pairs(scorer: Scorer, query: str, texts: Any) -> Pairs:
    """The query beside each text, if the model can rank."""
    if scorer.spec.single_text:
        raise PairtuneError(f"{scorer.located.model} reads single texts, so it cannot rank.")
    scorer.task.as_score(scorer.located.model)
    if not isinstance(query, str):
        raise PairtuneError(f"The query is {query!r:.80}, but should be one string.")
    candidates = listed_pairs(texts, single=True).text_a
    return Pairs.of(listed_pairs([query], single=True).text_a * len(candidates), candidates)


def best_first(task: Task, outputs: np.ndarray) -> list[int]:
    """By the logit, which still tells rows apart where their probabilities round to 1."""
    return np.argsort(-(outputs @ task.as_score(task.name))[:, 0], kind="stable").tolist()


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
