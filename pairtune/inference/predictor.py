"""The `Predictor`: texts in, decided answers out."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from pairtune import compat
from pairtune.config import Scoring
from pairtune.data.pairs import Pairs
from pairtune.data.read import Chunk, stream_rows
from pairtune.data.settings import Reading
from pairtune.inference.inputs import InputReader, listed_pairs
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.inference.scorer import EVIDENCE, Answers, Scorer, blank_where_unanswered
from pairtune.models.spec import Spec
from pairtune.tasks import task_to_score
from pairtune.tasks.base import Calibration, Task
from pairtune.tasks.checks import require_two_classes
from pairtune.tasks.conversion import as_answered_by, conversion_matrix, score_weights
from pairtune.tasks.decisions import Decision
from pairtune.tasks.label_map import LabelMap
from pairtune.tasks.review import REVIEW, Review, with_unfamiliar
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A trained model, ready to answer: a `Scorer`, and the way that its outputs are decided on.

    Pairs are a list of (a, b) or of dicts, an array or a DataFrame. Single texts are strings.
    """

    scorer: Scorer
    options: Scoring = field(default_factory=Scoring)
    other_task: Task | None = None
    """The task that the outputs are converted to, if it is not the model's own."""
    label_map: LabelMap | None = None
    """What converts them, if the user has said which class is which."""

    @property
    def name(self) -> str:
        """The model's folder or its name on the Hub, for messages."""
        return self.scorer.name

    @property
    def spec(self) -> Spec:
        """What the model expects and returns."""
        return self.scorer.spec

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(compat.migrate_pickled_predictor(state, NetworkScorer))

    def __repr__(self) -> str:
        return f"<pairtune model for {self.task.name}: {self.name}>"

    # What `pairtune.load` offers

    @property
    def labels(self) -> list[str]:
        """The classes, in the order of `predict_proba`'s columns; none for a model of scores."""
        return list(self.task.classes)

    def predict(self, pairs: Any) -> list:
        """For each pair: a label, a list of labels, a score, or a tag for each word.

        It is None where an LLM's reply names no class.
        """
        outputs = self.outputs(self._reader.read(pairs))
        return blank_where_unanswered(self.task.predictions(outputs, self.calibration), outputs)

    def predict_proba(self, pairs: Any) -> np.ndarray:
        """(pairs, labels). Each row sums to 1, unless a pair may have several labels."""
        if not self.labels:
            raise PairtuneError(
                f"This {self.task.name} model has no classes. `predict` gives its scores."
            )
        outputs = self.outputs(self._reader.read(pairs))
        return self.task.probabilities(outputs, self.calibration.temperature)

    def rank(
        self, query: str, texts: Any, top_k: int | None = None, *, context: str | None = None
    ) -> list[dict[str, Any]]:
        """The texts' places in the list, as "corpus_id", each with its "score", best first.

        A model of two classes scores by the probability of its positive label. A text that was
        read in windows also has its "evidence". `context` is for a model that reads a third text.
        """
        if top_k is not None and (not isinstance(top_k, Integral) or top_k < 0):
            raise PairtuneError(f"top_k is {top_k!r}, but should be a count, or None for all.")
        answers = self.answers(self.query_pairs(query, texts, context))
        outputs = answers.outputs
        scores = self.task.scores(outputs, self.calibration.temperature)
        return [
            {"corpus_id": at, "score": float(scores[at])} | answers.remarks_on(at)
            for at in self.best_first(outputs)[:top_k]
        ]

    def evidence(self, pairs: Any) -> list[str]:
        """For each pair, the part of its longer text that decides; "" if the pair fits."""
        return self.answers(self._reader.read(pairs)).column(EVIDENCE)

    def review(self, pairs: Any) -> list[str]:
        """For each pair, "unsure" or "unfamiliar" if a person should check it, and else empty.

        Only a model that has a goal from --min_accuracy is ever unsure.
        """
        if not (self._review or self.spec.familiarity):
            raise PairtuneError(
                f"{self.name} leaves no rows for review. Choose which with "
                "`pairtune evaluate --min_accuracy 0.95`."
            )
        rows = self._reader.read(pairs)
        if self._review:
            return self.answers(rows).column(REVIEW)
        return with_unfamiliar([""] * len(rows), rows, self.spec.familiarity)

    def encode(self, texts: Any) -> np.ndarray:
        """A bi-encoder's vectors: (texts, width), or (width,) for one string."""
        if self.spec.encoder != "bi" or self.options.ensemble:
            raise PairtuneError(
                "Only one model that was trained with --encoder bi gives a vector for each text."
            )
        if isinstance(texts, str):
            return self.encode([texts])[0]
        rows = listed_pairs(texts, single=True)
        # With no texts, an empty one still shows how wide the vectors are.
        return self.scorer.vectors(rows or Pairs.of([""], None))[: len(rows)]

    # From rows to the model's outputs

    def answers(self, pairs: Pairs, *, check: bool = True) -> Answers:
        """The outputs and the remarks. With `check`, an output that is not finite is an error."""
        self._require_right_number_of_texts(pairs)
        outputs, remarks = self.scorer.score(pairs)
        if self.label_map is not None:
            outputs = self.label_map.converted(outputs.astype(np.float64))
        elif self.other_task is not None:
            outputs = outputs.astype(np.float64) @ self._conversion
        if check and not self.scorer.may_abstain:
            _require_finite(outputs, pairs)
        if review := self._review:
            marks = review.marks(self.task, outputs, self.calibration)
            remarks = remarks | {REVIEW: with_unfamiliar(marks, pairs, self.spec.familiarity)}
        return Answers(outputs, remarks)

    def remark_names(self, pairs: Pairs) -> list[str]:
        """The remarks that `answers` would make on these rows, for a file's header."""
        names = self.scorer.remark_names(pairs)
        return [*names, REVIEW] if self._review else names

    @property
    def _review(self) -> Review | None:
        """The rule for doubtful rows. A ranker has none, whatever threshold `match` gives it."""
        return self.decision.review if self.spec.decision.review else None

    def outputs(self, pairs: Pairs, *, check: bool = True) -> np.ndarray:
        """The last layer's (rows, outputs)."""
        return self.answers(pairs, check=check).outputs

    def stream(self, file: Any) -> Iterator[tuple[Chunk, np.ndarray]]:
        """A file's rows a chunk at a time, each with its outputs."""
        with Progress("Predicting", None, unit="row") as progress:
            for chunk in stream_rows(file, Reading.of(self.options), schema=self.spec.reading):
                with quiet():  # One bar for the file, not one for each chunk.
                    outputs = self.outputs(chunk.pairs)
                progress.advance(len(outputs))
                yield chunk, outputs

    @property
    def digest(self) -> str:
        """Changes whenever the answers for some pair might, by more than rounding."""
        options = self.options
        digest = f"{self.scorer.digest} {options.precision} {options.long_text} {self.other_task}"
        return f"{digest} {self.calibration}" if self._review else digest

    def query_pairs(self, query: str, texts: Any, context: str | None = None) -> Pairs:
        """The query beside each text, if the model can rank."""
        if self.spec.single_text:
            raise PairtuneError(f"{self.name} reads single texts, so it cannot rank.")
        score_weights(self.task, self.name)
        return self._reader.beside(query, texts, context)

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
        if self.options.calibrated:
            self.require_fitted_calibration()
        given = self.options.threshold
        return self.decision.in_force(calibrated=self.options.calibrated, given=given)

    @cached_property
    def decision(self) -> Decision:
        """The stored decision, as it applies to the task. --threshold replaces its threshold."""
        stored = self.spec.decision if self.task.classes else Decision()
        if stored != Decision() and self.is_reversed:
            stored = stored.for_other_class()
        given = self.options.threshold
        if given is None:
            return stored
        require_two_classes(self.task, "--threshold")
        if not 0 <= given <= 1:
            raise PairtuneError(f"--threshold is {given:g}, but a probability is from 0 to 1.")
        return stored.overruled(given)

    def require_fitted_calibration(self) -> None:
        """Refuse --calibrated, unless training fitted a temperature on dev."""
        if self.decision.calibration.temperature is not None:
            return
        why = f"{self.name} has no temperature fitted on dev"
        if not self.task.classes:
            why = f"this task is {self.task.name}"
        raise PairtuneError(
            f"--calibrated mends a classifier's probabilities, but {why}. Leave the flag out."
        )

    def announce(self) -> None:
        """Check the options against the model, and say how its answers will be decided."""
        _ = self.calibration
        if str(self.decision) and self.options.threshold is None:
            logger.info(str(self.decision))
        if self.options.long_text is None and self.spec.window_rule == "first":
            logger.info(
                f"As on dev, the model reads only the first {self.spec.max_length} tokens of a "
                "row. --long_text windows reads the rest."
            )
        if not self.spec.foreign:
            self.task.announce_model()

    # Reading the outputs as another task's

    def for_task(self, task: Task) -> "Predictor":
        """The same model with its outputs converted for `task`, such as two classes to a score."""
        return replace(self, other_task=as_answered_by(task, self._own_task, self.name))

    def for_label_map(self, label_map: LabelMap) -> "Predictor":
        """The same model, answering with the classes of a --label_map."""
        return replace(self, other_task=label_map.task, label_map=label_map)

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
        task.tell_positive()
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
        if self.label_map is not None:
            return self.label_map.matrix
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


def _require_finite(outputs: np.ndarray, pairs: Pairs) -> None:
    finite = np.isfinite(outputs).all(axis=1)
    if not finite.all():
        raise PairtuneError(
            f"{pairs.where(int(finite.argmin()))}: the model's output is not a number. Unless "
            "--precision fp32 mends that, the checkpoint's weights are damaged."
        )
