"""Distilling: a teacher's outputs as targets, on the training rows and on unlabelled ones."""

import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from pairtune.config import Config, Running, Scoring
from pairtune.data.pairs import Pairs, Splits, join
from pairtune.data.read import read_pairs
from pairtune.data.repeats import pair_keys
from pairtune.data.schema import Role
from pairtune.data.settings import Reading
from pairtune.inference.predictor import Predictor
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.layout import TEACHER_OUTPUTS
from pairtune.runs.record import Record, Teacher
from pairtune.tasks.base import Task
from pairtune.tasks.checks import require_row_labels
from pairtune.tasks.outputs import as_soft_targets, soft_targets
from pairtune.training.distributed import World
from pairtune.training.lists import task_to_train
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger
from pairtune.utils.settings import narrow
from pairtune.utils.wording import count

_LABEL_SHARE = 0.5
"""Of a labelled row's target. The rest is the teacher's."""


@dataclass(frozen=True, eq=False)
class Distillation:
    """The rows that a student learns from, with a teacher's outputs as their targets."""

    pairs: Pairs
    """The labelled training rows, and then the unlabelled ones."""
    targets: np.ndarray
    teacher: Teacher
    held_out_outputs: dict[str, np.ndarray]
    """The teacher's, for the labelled rows of dev and test."""

    @staticmethod
    def of(
        config: Config,
        task: Task,
        splits: Splits,
        world: World,
        earlier: Record | None,
        folder: Path,
    ) -> "Distillation":
        """Ask the teacher, unless the run that is being resumed has kept its answers."""
        require_row_labels(task, "--teacher")
        assert splits.train
        train = splits.train.labelled()
        more = None if config.unlabelled is None else read_unlabelled(config, train)
        pairs = with_unlabelled(task, splits, train, more)
        if earlier and earlier.teacher:
            if earlier.teacher.digest != pairs.text_digest:
                raise PairtuneError(
                    f"Cannot resume with other data: {config.unlabelled} has changed. Go back to "
                    "the earlier file, or start over with --overwrite in place of --resume."
                )
            if stored := world.lead(lambda: stored_teacher_outputs(folder)):
                return Distillation(pairs, stored.pop("targets"), earlier.teacher, stored)
        return _ask_teacher(config, task, splits, pairs, world)

    def arrays(self) -> dict[str, np.ndarray]:
        """What a run keeps, so that resuming it need not ask the teacher again."""
        return {"targets": self.targets, **self.held_out_outputs}


def _ask_teacher(
    config: Config, task: Task, splits: Splits, pairs: Pairs, world: World
) -> Distillation:
    """Have the teacher score the training pairs, and dev and test for comparison."""
    assert splits.train and config.teacher
    train = splits.train.labelled()
    running = asdict(narrow(Running, asdict(config)))
    options = Scoring(**running, single_text=train.text_b is None)
    predictor = Checkpoint.find(config.teacher).predictor(options)
    _require_fit(predictor, task, train)
    predictor = predictor.for_task(task)

    def ask(rows: Pairs) -> np.ndarray:
        mine = rows.take(world.share(np.arange(len(rows))))
        return world.join_shares(predictor.outputs(mine, check=False))

    logger.info(f"The teacher, {config.teacher}, scores {count(len(pairs), 'row')}.")
    taught = ask(pairs)
    if not np.isfinite(taught).all():
        raise PairtuneError(f"The outputs of --teacher {config.teacher} are not all finite.")
    if task_to_train(config, task, pairs).list_size > 1:
        targets = taught[:, 0]  # A loss over lists takes the teacher's margins from its logits.
    else:
        targets = soft_targets(task, taught, predictor.spec.decision.calibration.temperature)
        labelled = targets[: len(train)]
        labelled += _LABEL_SHARE * (as_soft_targets(task, task.training_targets(train)) - labelled)

    held_out = {name: each.labelled() for name, each in splits.items()[1:] if any(each.labels)}
    started = time.perf_counter()
    outputs = {name: ask(rows) for name, rows in held_out.items()}
    teacher = Teacher(
        unlabelled_rows=len(pairs) - len(train),
        digest=pairs.text_digest,
        pairs_per_second=sum(map(len, held_out.values())) / (time.perf_counter() - started),
        scores={name: task.metrics(outputs[name], rows) for name, rows in held_out.items()},
    )
    return Distillation(pairs, targets, teacher, outputs)


def _require_fit(predictor: Predictor, task: Task, train: Pairs) -> None:
    """Refuse a teacher of another task or of other columns, which would teach nonsense."""
    teacher, theirs, ours = f"--teacher {predictor.name}", predictor.spec.reading, train.schema
    task.check_teacher(predictor.task, teacher)
    if not (theirs and ours):
        return
    if theirs.context and not ours.context:
        raise PairtuneError(
            f"{teacher} reads a third text, {','.join(theirs.context.titles)}, and this run none. "
            "Name its column with --context_column."
        )
    if theirs.context and theirs.context_on_both != ours.context_on_both:
        fix = "Pass" if theirs.context_on_both else "Leave out"
        raise PairtuneError(f"{teacher} joins its third text in another way. {fix} --symmetric.")
    for side in ("text_a", "text_b"):
        then, now = (_names(getattr(schema, side)) for schema in (theirs, ours))
        if then and then != now and {*then} <= {*ours.names(), *ours.passed_over}:
            raise PairtuneError(
                f"{teacher} reads {side} from {','.join(then)}, and this run from "
                f"{','.join(now) or 'no column'}. Pass --{side}_column {','.join(then)}."
            )


def _names(role: Role | None) -> list[str]:
    return role.names if role else []


def pool_reading(config: Config) -> Reading:
    """The flags that also apply to --unlabelled."""
    flags = ("encoding", "separator", "quotes", "header", "table_a", "table_b")
    return Reading(**{flag: getattr(config, flag) for flag in flags})


def read_unlabelled(config: Config, train: Pairs) -> Pairs:
    """The pairs of --unlabelled, read with the columns of train."""
    reading = replace(pool_reading(config), label_column="none")
    return read_pairs(config.unlabelled, reading, schema=train.schema)


def with_unlabelled(task: Task, splits: Splits, train: Pairs, more: Pairs | None) -> Pairs:
    """Train's labelled rows, then all unlabelled ones that are new and are not held out."""
    assert splits.train
    parts = [train, splits.train] if more is None else [train, splits.train, more]
    pool = join([replace(part, queries=None, group_ids=None) for part in parts])
    keys = pair_keys(pool, either_order=True)
    held = [pair_keys(pairs, either_order=True) for _, pairs in splits.items()[1:]]
    groups = {each for _, pairs in splits.items()[1:] for each in task.unit.held_out_groups(pairs)}
    groups.discard(None)
    in_group = [each in groups for part in parts for each in task.unit.held_out_groups(part)]
    leaks = np.isin(keys, np.concatenate(held)) | in_group
    new = np.zeros(len(pool), bool)
    new[np.unique(pair_keys(pool), return_index=True)[1]] = True
    extra = np.arange(len(pool)) >= len(train)
    if more is not None:
        in_file = np.arange(len(pool)) >= len(train) + len(splits.train)
        logger.info(
            f"Unlabelled: {count(int((in_file & new & ~leaks).sum()), 'row')}. Left out: "
            f"{(in_file & leaks).sum():,} that are in dev or test or their groups, and "
            f"{(in_file & ~new & ~leaks).sum():,} that repeat a row."
        )
    return pool.take(np.flatnonzero(~extra | (new & ~leaks)))


def stored_teacher_outputs(folder: Path) -> dict[str, np.ndarray] | None:
    """What `arrays` gave, if the run's copy is there and whole."""
    with (
        suppress(Exception),
        np.load(folder / TEACHER_OUTPUTS) as stored,
    ):  # The zip has a checksum.
        return dict(stored)
    return None
