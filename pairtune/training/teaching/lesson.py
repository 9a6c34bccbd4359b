"""The `Lesson`: trusted rows, with a pool whose labels they have corrected."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pairtune.config import Config
from pairtune.data.labels import LabelKind
from pairtune.data.model_labels import ModelLabels
from pairtune.data.pairs import Pairs, Splits, extend, join
from pairtune.data.repeats import pair_keys, shared_with
from pairtune.data.tokens.sequences import Limits
from pairtune.evaluation.cross_validation import fold_masks
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.inference.scorer import is_answered
from pairtune.models.devices import Hardware
from pairtune.models.spec import Spec
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.record import Teacher, Teaching
from pairtune.splits.splitter import HELD_OUT, Splitter
from pairtune.tasks import Classification
from pairtune.tasks.base import Task
from pairtune.tasks.checks import is_binary
from pairtune.tasks.decisions import operating_point
from pairtune.tasks.metrics import Scores
from pairtune.tasks.sampling import sample_rows
from pairtune.training.distillation import read_unlabelled, stored_teacher_outputs, with_unlabelled
from pairtune.training.distributed import World
from pairtune.training.linear_probe import fit_head
from pairtune.training.teaching.correction import corrected
from pairtune.training.teaching.pool import tell_of_labels
from pairtune.training.teaching.teachers import Source
from pairtune.training.variants import is_pretrained
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet

_ENOUGH_DEV_ROWS = 300
_PRIOR_ROWS, _PRIOR_LIMITS = 1000, Limits(128)
_ROWS_AT_ONCE = 8192


class TrustedSplitter(Splitter):
    """Beside a pool, trusted rows are worth most as judges. So up to a third of them are dev."""

    def held_out_splits(self, splits: Splits) -> tuple[str, ...]:
        return ("dev",)

    def assign(self, train: Pairs, parts: int, kind: LabelKind) -> np.ndarray:
        rows = np.flatnonzero([label is not None for label in train.labels])
        one_in = min(max(len(rows) // _ENOUGH_DEV_ROWS, 3), 10)
        part = np.zeros(len(train), np.int8)
        if train.group_ids is not None:
            folds = fold_masks(Classification(), train.take(rows), one_in)
            part[rows] = folds[0] if folds else 0
            return part
        # Dealing by class and hash gives dev the classes' own shares. Copies of a pair follow it.
        keys = pair_keys(train, either_order=True)
        distinct = rows[np.unique(keys[rows], return_index=True)[1]]
        in_order = sorted(distinct, key=lambda row: str(train.labels[row]))
        part[rows] = np.isin(keys[rows], keys[in_order[one_in - 1 :: one_in]])
        return part


@dataclass(frozen=True, eq=False)
class Lesson:
    """What a student learns from. The run's own data stays the trusted rows."""

    splits: Splits
    """The data as training sees it: train has the trusted rows, and then those of the pool."""
    labels: ModelLabels
    """The pool's, as corrected."""
    teacher: Teacher
    held_out_outputs: dict[str, np.ndarray]
    """The teacher's, if it has answered all the labelled rows of dev and test."""
    base_model: str | None = None

    @staticmethod
    def begin(
        config: Config,
        source: Source,
        task: Task,
        splits: Splits,
        choose_base_model: Callable[[Splits], str],
        hardware: Hardware,
        world: World,
    ) -> "Lesson":
        """Get the teacher's labels, judge them by the trusted rows, and correct them."""
        if not task.head.picks_class or task.head.per_token:
            raise PairtuneError(
                f"Trusted rows correct a teacher's classes, but this task is {task.name}. Give the "
                "model's labels as --data_dir, and the trusted rows as --corrections."
            )
        trusted = splits.labelled()
        train, pool = trusted["train"], _read_pool(config, source, task, splits)
        opinions = world.lead(lambda: source.opinions(task, pool, trusted))
        given = np.flatnonzero(is_answered(opinions.on_pool))
        tell_of_labels(config, len(given), opinions.unanswered)
        on_pool = opinions.on_pool[given]

        judged = {name: _judged(task, opinions.on_trusted[name], trusted[name]) for name in trusted}
        on_all = np.vstack(list(opinions.on_trusted.values()))
        teaching = Teaching(
            model=source.model,
            unanswered=opinions.unanswered,
            trusted_rows=len(on_all),
            on_trusted=_judged(task, on_all, join(list(trusted.values()))),
        )
        if verdict := teaching.on_trusted_in_words():
            logger.info(verdict)

        as_given = ModelLabels.of(pool, given, task.labels, on_pool)
        base_model = choose_base_model(_mixed(splits, pool, as_given))

        def correct() -> np.ndarray:
            name = base_model if is_pretrained(config) else None
            prior = _prior(name, task, train, pool.take(given), hardware)
            return corrected(on_pool, prior, opinions.on_trusted["train"], task.targets(train))

        labels = replace(as_given, probabilities=world.lead(correct))
        held_out = {name: each for name, each in opinions.on_trusted.items() if name != "train"}
        is_whole = all(is_answered(each).all() for each in held_out.values())
        teacher = Teacher(
            unlabelled_rows=len(given),
            digest=pool.text_digest,
            scores={name: judged[name] for name in held_out if judged[name]},
            teaching=teaching,
        )
        outputs = {name: _as_logits(each) for name, each in held_out.items()} if is_whole else {}
        return Lesson(_mixed(splits, pool, labels), labels, teacher, outputs, base_model)

    @staticmethod
    def resume(
        config: Config, task: Task, splits: Splits, teacher: Teacher, folder: Path, world: World
    ) -> "Lesson":
        """The lesson that the run in this folder has stored. No LLM is asked."""
        stored = world.lead(lambda: stored_teacher_outputs(folder)) or {}
        labels = ModelLabels.from_arrays(stored)
        pool = _read_pool(config, None, task, splits)
        if labels is None or pool.text_digest != teacher.digest:
            what = f"{config.unlabelled} has changed" if labels else "the teacher's labels are lost"
            raise PairtuneError(
                f"Cannot resume: {what}. Start over with --overwrite in place of --resume. An LLM "
                "is asked nothing that it has answered before."
            )
        outputs = {name: each for name, each in stored.items() if name in HELD_OUT}
        return Lesson(_mixed(splits, pool, labels), labels, teacher, outputs)

    def arrays(self) -> dict[str, np.ndarray]:
        """What a run keeps until it is finished."""
        return self.labels.to_arrays() | self.held_out_outputs


def _read_pool(config: Config, source: Source | None, task: Task, splits: Splits) -> Pairs:
    """The rows of --unlabelled, and those of train that have no label, less all trusted ones."""
    assert splits.train
    train, more = splits.train.labelled(), None
    if config.unlabelled is not None:
        more = source.read_pool(train) if source else read_unlabelled(config, train)
    rows = with_unlabelled(task, splits, train, more)
    is_trusted = shared_with(rows, train, by_query=False)
    return rows.take(np.flatnonzero(~is_trusted))


def _mixed(splits: Splits, pool: Pairs, labels: ModelLabels) -> Splits:
    assert splits.train
    return replace(splits, train=extend(splits.train.labelled(), labels.given_to(pool)))


def _judged(task: Task, probabilities: np.ndarray, pairs: Pairs) -> Scores:
    """The teacher's scores on those of these rows that it has answered; none if there are none."""
    rows = np.flatnonzero(is_answered(probabilities))
    if not len(rows):
        return {}
    outputs, pairs = _as_logits(probabilities[rows]), pairs.take(rows)
    scores: Scores = {"rows": len(rows), **task.metrics(outputs, pairs)}
    return scores | operating_point(task, outputs, pairs, None) if is_binary(task) else scores


def _as_logits(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, 1e-6))


def _prior(
    base_model: str | None, task: Task, train: Pairs, pool: Pairs, hardware: Hardware
) -> np.ndarray:
    """(pool, classes): what a head on the frozen base model, fitted on trusted rows, expects."""
    train = train.take(sample_rows(task, train, _PRIOR_ROWS))
    if base_model is None:  # There is nothing to freeze, so only the classes' shares are known.
        sizes = np.bincount(task.targets(train), minlength=task.outputs)
        return np.tile(sizes / sizes.sum(), (len(pool), 1))
    logger.info("The trusted rows correct the teacher's labels.")
    with quiet():
        spec = Spec.of(task, _PRIOR_LIMITS, single_text=train.text_b is None)
        scorer = NetworkScorer.frozen(Checkpoint.find(base_model).model, spec, hardware)
        head = fit_head(task, scorer.features(train), task.targets(train))
        parts = np.array_split(np.arange(len(pool)), len(pool) // _ROWS_AT_ONCE + 1)
        outputs = np.vstack([head(scorer.features(pool.take(rows))) for rows in parts])
    return task.probabilities(outputs)
