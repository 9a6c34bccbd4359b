"""The `Predictor`: texts in, decided answers out."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from pairtune.config import Scoring
from pairtune.data.pairs import Pairs
from pairtune.data.read.reader import Chunk, stream_rows
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.inference.backends import Backend, open_backend
from pairtune.inference.inputs import InputReader, listed_pairs
from pairtune.inference.windows import WordWindows
from pairtune.models.model import Model
from pairtune.models.spec import Spec
from pairtune.tasks import task_to_score, tell_positive
from pairtune.tasks.base import UNCALIBRATED, Calibration, Task
from pairtune.tasks.checks import require_row_labels, require_two_classes
from pairtune.tasks.conversion import conversion_matrix, score_weights
from pairtune.tasks.decisions import Decision, overruled
from pairtune.tasks.outputs import average_outputs
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet
from pairtune.utils.ragged import join_rows

_BLOCK_ROWS = 16384


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A trained model, ready to answer. Every command, the server and training score through it.

    Pairs are a list of (a, b) or of dicts, an array or a DataFrame. Single texts are strings.
    """

    name: str
    """The model's folder or its name on the Hub, for messages."""
    spec: Spec
    tokenizer: Any
    backends: Sequence[Backend]
    """One for each model of an ensemble."""
    options: Scoring = field(default_factory=Scoring)
    other_task: Task | None = None
    """The task that the outputs are converted to, if it is not the model's own."""

    @staticmethod
    def of(models: Sequence[Model], options: Scoring) -> "Predictor":
        """A predictor that averages these models, which share a tokenizer and a spec."""
        backends = [open_backend(model, options) for model in models]
        first = models[0]
        return Predictor(first.name, first.spec, first.scoring_tokenizer, backends, options)

    def __repr__(self) -> str:
        return f"<pairtune model for {self.task.name}: {self.name}>"

    # What `pairtune.load` offers

    @property
    def labels(self) -> list[str]:
        """The classes, in the order of `predict_proba`'s columns; none for a model of scores."""
        return list(self.task.classes)

    def predict(self, pairs: Any) -> list:
        """For each pair, a label; a score, for regression and ranking; or a tag for each word."""
        return self.task.predictions(self.outputs(self._reader.read(pairs)), self.calibration)

    def predict_proba(self, pairs: Any) -> np.ndarray:
        """(pairs, labels); each row sums to 1."""
        if not self.labels:
            raise PairtuneError(
                f"This {self.task.name} model has no classes. `predict` gives its scores."
            )
        outputs = self.outputs(self._reader.read(pairs))
        return self.task.probabilities(outputs, self.calibration.temperature)

    def rank(self, query: str, texts: Any, top_k: int | None = None) -> list[dict[str, Any]]:
        """The texts' places in the list, as "corpus_id", each with its "score", best first.

        A model of two classes scores by the probability of its positive label.
        """
        if top_k is not None and (not isinstance(top_k, Integral) or top_k < 0):
            raise PairtuneError(f"top_k is {top_k!r}, but should be a count, or None for all.")
        outputs = self.outputs(self.query_pairs(query, texts))
        scores = self.task.scores(outputs, self.calibration.temperature)
        order = self.best_first(outputs)[:top_k]
        return [{"corpus_id": at, "score": float(scores[at])} for at in order]

    def encode(self, texts: Any) -> np.ndarray:
        """A bi-encoder's vectors: (texts, width), or (width,) for one string."""
        if self.spec.encoder != "bi" or len(self.backends) > 1:
            raise PairtuneError(
                "Only one model that was trained with --encoder bi gives a vector for each text."
            )
        if isinstance(texts, str):
            return self.encode([texts])[0]
        rows = listed_pairs(texts, single=True)
        # With no texts, an empty one still shows how wide the vectors are.
        tokens = encode(rows or Pairs.of([""], None), self.tokenizer, Limits(self.spec.max_length))
        return self.backends[0].vectors(tokens)[: len(rows)]

    # From rows to the model's outputs

    def outputs(self, pairs: Pairs, *, check: bool = True) -> np.ndarray:
        """The last layer's (rows, outputs). With `check`, one that is not finite is an error."""
        self._require_right_number_of_texts(pairs)
        if self.spec.symmetric and pairs.text_b:
            # Both orders of a pair get one score, which their places in a batch cannot round apart.
            distinct, copies = _distinct_in_either_order(pairs)
            outputs = self._score_in_blocks(pairs.take(distinct))[copies]
        elif self.spec.limits.per_word and len(pairs):
            windows = WordWindows.of(pairs, self._tokenize, self.spec.max_length)
            outputs = windows.combine(self._score_in_blocks(windows.pairs))
        else:
            outputs = self._score_in_blocks(pairs)
        if self.other_task is not None:
            outputs = outputs.astype(np.float64) @ self._conversion
        if check:
            _require_finite(outputs, pairs)
        return outputs

    def outputs_for_tokens(self, tokens: Tokens) -> np.ndarray:
        """As `outputs`, for rows that are already tokenized with `spec.limits`."""
        each = [backend.outputs(tokens) for backend in self.backends]
        mean = average_outputs(self._own_task, np.stack(each)) if len(each) > 1 else each[0]
        return tokens.by_word(mean)

    def stream(self, file: Any) -> Iterator[tuple[Chunk, np.ndarray]]:
        """A file's rows a chunk at a time, each with its outputs."""
        with Progress("Predicting", None, unit="row") as progress:
            for chunk in stream_rows(file, self.options, schema=self.spec.reading):
                with quiet():  # One bar for the file, not one for each chunk.
                    outputs = self.outputs(chunk.pairs)
                progress.advance(len(outputs))
                yield chunk, outputs

    def query_pairs(self, query: str, texts: Any) -> Pairs:
        """The query beside each text, if the model can rank."""
        if self.spec.single_text:
            raise PairtuneError(f"{self.name} reads single texts, so it cannot rank.")
        score_weights(self.task, self.name)
        if not isinstance(query, str):
            raise PairtuneError(f"The query is {query!r:.80}, but should be one string.")
        candidates = listed_pairs(texts, single=True).text_a
        return Pairs.of(listed_pairs([query], single=True).text_a * len(candidates), candidates)

    def best_first(self, outputs: np.ndarray) -> list[int]:
        """Row numbers by falling logit, which tells rows apart where probabilities round to 1."""
        logits = (outputs @ score_weights(self.task, self.name))[:, 0]
        return np.argsort(-logits, kind="stable").tolist()

    # From outputs to answers

    @property
    def task(self) -> Task:
        """What the outputs mean."""
        return self.other_task or self._own_task

    @cached_property
    def calibration(self) -> Calibration:
        """The temperature and the threshold in force, under the options."""
        decision, fitted = self.decision, UNCALIBRATED
        if self.options.calibrated:
            fitted = self.require_fitted_calibration()
        return overruled(fitted, decision, self.options.threshold)

    @cached_property
    def decision(self) -> Decision | None:
        """The threshold that is stored with the model, unless --threshold overrides it."""
        given, stored = self.options.threshold, self.spec.decision
        if given is not None:
            require_two_classes(self.task, "--threshold")
            if not 0 <= given <= 1:
                raise PairtuneError(f"--threshold is {given:g}, but a probability is from 0 to 1.")
            return None
        if stored is None or not self.task.classes:
            return None
        return Decision(threshold=1 - stored.threshold) if self.is_reversed else stored

    @property
    def fitted_calibration(self) -> Calibration | None:
        """The temperature and the threshold that training fitted on dev, if it did."""
        if self.spec.temperature is None or not self.task.classes:
            return None
        threshold = self.spec.threshold
        if threshold is not None and self.is_reversed:
            threshold = 1 - threshold
        return Calibration(self.spec.temperature, threshold)

    def require_fitted_calibration(self) -> Calibration:
        """`fitted_calibration`, which --calibrated cannot do without."""
        if self.fitted_calibration:
            return self.fitted_calibration
        why = f"{self.name} has no temperature fitted on dev"
        if not self.task.classes:
            why = f"this task is {self.task.name}"
        raise PairtuneError(
            f"--calibrated mends a classifier's probabilities, but {why}. Leave the flag out."
        )

    def announce(self) -> None:
        """Check the options against the model, and say how its answers will be decided."""
        if self.calibration.threshold is not None and self.decision:
            logger.info(str(self.decision))
        if self.task.kind.by_query and not self.spec.foreign:
            tell_positive(self.task)

    # Reading the outputs as another task's

    def for_task(self, task: Task) -> "Predictor":
        """The same model with its outputs converted for `task`, such as two classes to a score."""
        if not task.kind.per_word:
            require_row_labels(self._own_task, f"Scoring {self.name} as {task.name}")
        conversion_matrix(task, self._own_task, self.name)  # It refuses a task that does not fit.
        return replace(self, other_task=task)

    def for_labels(
        self, requested: str, positive: str | None, splits: Iterable[Pairs]
    ) -> "Predictor":
        """`for_task`, with the task that --task, --positive_label and these labelled rows call for.

        Every label is checked against that task.
        """
        splits = list(splits)
        largest, foreign = max(splits, key=len), self.spec.foreign
        task = task_to_score(self._own_task, requested, largest, positive, foreign=foreign)
        predictor = self.for_task(task)
        for pairs in splits:
            task.targets(pairs)
        task.check_scoring(largest)
        tell_positive(task)
        return predictor

    @property
    def is_reversed(self) -> bool:
        """Whether the task's positive class is the model's negative one."""
        own, task = self._own_task, self.task
        if not (own.positive and task.positive):
            return False
        cell = own.labels.index(own.positive), task.labels.index(task.positive)
        return not self._conversion[cell]

    @cached_property
    def _conversion(self) -> np.ndarray:
        """(the model's outputs, the task's outputs)."""
        return conversion_matrix(self.task, self._own_task, self.name)

    @cached_property
    def _own_task(self) -> Task:
        return self.spec.as_task

    @cached_property
    def _reader(self) -> InputReader:
        return InputReader(self.spec, self.options)

    def _require_right_number_of_texts(self, pairs: Pairs) -> None:
        if (pairs.text_b is None) == self.spec.single_text:
            return
        wanted, found = "pairs", "single texts"
        if self.spec.single_text:
            wanted, found = found, wanted
        raise PairtuneError(
            f"{self.name} was trained on {wanted}, but {pairs.source} was read as {found}. Name "
            "its columns with --text_a_column, and --text_b_column or --single_text."
        )

    def _tokenize(self, pairs: Pairs) -> Tokens:
        return encode(pairs, self.tokenizer, self.spec.limits)

    def _score_in_blocks(self, pairs: Pairs) -> Any:
        """Tokenize and score a block at a time, so that memory does not grow with the rows."""
        if not len(pairs):
            return np.empty((0, self._own_task.outputs), np.float32)
        rows = range(len(pairs))
        first, *later = (rows[start : start + _BLOCK_ROWS] for start in rows[::_BLOCK_ROWS])

        parts, tokens = [], self._tokenize(pairs.take(first))
        # The next block is tokenized while the device scores this one.
        with ThreadPoolExecutor(1) as pool:
            for block in later:
                ahead = pool.submit(self._tokenize, pairs.take(block))
                parts.append(self.outputs_for_tokens(tokens))
                tokens = ahead.result()
        return join_rows([*parts, self.outputs_for_tokens(tokens)])


def _distinct_in_either_order(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct pair, and for every row which of those it equals."""
    first_rows: dict[frozenset[str], int] = {}
    texts = map(frozenset, zip(pairs.text_a, pairs.text_b or (), strict=True))
    firsts = [first_rows.setdefault(both, row) for row, both in enumerate(texts)]
    return np.unique(firsts, return_inverse=True)


def _require_finite(outputs: np.ndarray, pairs: Pairs) -> None:
    finite = np.isfinite(outputs).all(axis=1)
    if not finite.all():
        raise PairtuneError(
            f"{pairs.where(int(finite.argmin()))}: the model's output is not a number. Unless "
            "--precision fp32 mends that, the checkpoint's weights are damaged."
        )
