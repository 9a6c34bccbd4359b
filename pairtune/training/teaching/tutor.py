"""The `Tutor`: a run's teacher, of whichever kind, as the pipeline sees it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pairtune.config import Config
from pairtune.data.pairs import Splits
from pairtune.models.devices import Hardware
from pairtune.runs.record import Record, Teacher
from pairtune.tasks.base import Task
from pairtune.training.distillation import Distillation
from pairtune.training.distributed import World
from pairtune.training.teaching.lesson import Lesson
from pairtune.training.teaching.pool import has_rare_class, pool_as_data
from pairtune.training.teaching.teachers import has_model_teacher, open_teacher


@dataclass(frozen=True, eq=False)
class Taught:
    """What a teacher adds to a run. With no teacher, it holds only the splits."""

    splits: Splits
    """The data as training sees it."""
    teacher: Teacher | None = None
    base_model: str | None = None
    """The student, if it has been chosen."""
    distillation: Distillation | None = None
    matches_dev_shares: bool = False
    """As in `Start`."""
    held_out_outputs: dict[str, np.ndarray] = field(default_factory=dict)
    """The teacher's."""
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """What the run keeps until it is finished, so that resuming asks the teacher nothing."""


class Tutor:
    """A checkpoint that is distilled, or a model's labels with or without trusted rows, or none."""

    def __init__(self, config: Config, earlier: Record | None, world: World) -> None:
        """`earlier` is the run that is being resumed, if any."""
        self._earlier, self._world = earlier, world
        self._source = open_teacher(config) if not earlier and has_model_teacher(config) else None
        self._teacher = earlier.teacher if earlier and earlier.teaching else None

    @property
    def gives_labels(self) -> bool:
        """Whether the training rows get a model's labels."""
        return bool(self._source or self._teacher)

    def pool_as_data(self, config: Config) -> Splits:
        """The splits of a new run whose only data is --unlabelled."""
        assert self._source
        splits, self._teacher = pool_as_data(config, self._source, self._world)
        return splits

    def teach(
        self,
        config: Config,
        task: Task,
        splits: Splits,
        choose_student: Callable[[Splits], str],
        hardware: Hardware,
    ) -> Taught:
        """Ask the teacher, or read what it said before the run was stopped."""
        source, teacher, earlier, world = self._source, self._teacher, self._earlier, self._world
        folder = Path(str(config.output_dir))
        if source and not teacher:
            return _of_lesson(
                Lesson.begin(config, source, task, splits, choose_student, hardware, world)
            )
        if teacher and earlier and not earlier.scores_agreement:
            return _of_lesson(Lesson.resume(config, task, splits, teacher, folder, world))
        if teacher:  # The pool is the data.
            student = None if earlier else choose_student(splits)
            return Taught(splits, teacher, student, matches_dev_shares=has_rare_class(task, splits))
        if not config.teacher:
            return Taught(splits)
        distillation = Distillation.of(config, task, splits, world, earlier, folder)
        return Taught(
            splits,
            distillation.teacher,
            distillation=distillation,
            held_out_outputs=distillation.held_out_outputs,
            arrays=distillation.arrays(),
        )


def _of_lesson(lesson: Lesson) -> Taught:
    return Taught(
        lesson.splits,
        lesson.teacher,
        lesson.base_model,
        matches_dev_shares=True,
        held_out_outputs=lesson.held_out_outputs,
        arrays=lesson.arrays(),
    )
