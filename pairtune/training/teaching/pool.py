"""With no trusted rows, the pool is the run's data, and its scores are agreement."""

from dataclasses import replace

import numpy as np

from pairtune.config import Config
from pairtune.data.ledger import tell
from pairtune.data.model_labels import ModelLabels
from pairtune.data.pairs import Splits
from pairtune.data.repeats import first_rows, pair_keys
from pairtune.data.schema import Schema
from pairtune.inference.scorer import is_answered
from pairtune.runs.record import Teacher, Teaching
from pairtune.splits.loading import load_splits
from pairtune.splits.splitter import Splitter, for_training
from pairtune.tasks import Classification, kind_of
from pairtune.tasks.base import Task
from pairtune.tasks.targets import listed
from pairtune.training.distributed import World
from pairtune.training.teaching.teachers import Llm, Source, require_labels
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger
from pairtune.utils.wording import count

_LOPSIDED = 0.8
"""From this share of one class on, a student gives the others far less often than its teacher."""


class _DevOnly(Splitter):
    """A test split would cost labels, and show no more than dev of how true they are."""

    def held_out_splits(self, splits: Splits) -> tuple[str, ...]:
        return ("dev",)


def pool_as_data(config: Config, source: Source, world: World) -> tuple[Splits, Teacher]:
    """The pool's splits under the teacher's labels, and what the record says of that teacher."""
    kind, schema = kind_of(config.task), Schema(context_on_both=config.symmetric)
    reading = replace(config, label_column="none") if isinstance(source, Llm) else config
    splits = load_splits(config.unlabelled, reading, kind=kind, hold_out=True, schema=schema)
    tell(splits.notes, splits.warnings, splits.unused)
    splits = replace(splits, notes=[], warnings=[], unused=[])
    pool, unanswered = splits.items()[0][1], 0
    if isinstance(source, Llm):
        rows = np.unique(first_rows(pair_keys(pool.first(config.max_rows))))
        opinions = world.lead(lambda: source.opinions(source.task, pool.take(rows), {}))
        given, unanswered = is_answered(opinions.on_pool), opinions.unanswered
        labels = ModelLabels.of(pool, rows[given], source.task.labels, opinions.on_pool[given])
        pool = labels.given_to(pool)
        splits = replace(splits, train=pool, model_labels=labels.to_arrays())
        tell_of_labels(config, len(pool), unanswered)
        if len(set(pool.labels)) == 1:
            raise PairtuneError(
                f"--teacher {config.teacher} answered {listed([str(pool.labels[0])])} for every "
                "row, which teaches nothing. Try a larger model, or another question."
            )
    labelled = len(require_labels(pool).labelled())
    splits = for_training(splits, config, kind, place=pool.source, splitter=_DevOnly())
    tell(splits.notes, splits.warnings, splits.unused)
    teaching = Teaching(model=source.model, unanswered=unanswered)
    teacher = Teacher(
        unlabelled_rows=labelled, digest=pool.text_digest, scores={}, teaching=teaching
    )
    return splits.as_model_labelled(), teacher


def has_rare_class(task: Task, splits: Splits) -> bool:
    """Whether the teacher gives one class to most of dev."""
    if not (isinstance(task, Classification) and splits.dev):
        return False
    given = task.targets(splits.dev.labelled())
    return np.bincount(given).max() >= _LOPSIDED * len(given)


def tell_of_labels(config: Config, rows: int, unanswered: int) -> None:
    """Say how much of the pool has a label, or stop if none has."""
    if unanswered:
        logger.warning(
            f"--teacher {config.teacher} named no class for {count(unanswered, 'row')}, which stay "
            "unlabelled."
        )
    if not rows:
        raise PairtuneError(
            "The teacher has labelled no row of the pool that is not also a trusted row. Give more "
            "rows as --unlabelled, or for an LLM raise --max_requests or try a larger model."
        )
    logger.info(f"The teacher has labelled {count(rows, 'row')} of the pool.")
