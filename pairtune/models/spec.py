"""What a saved model expects and returns, beyond what transformers records."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from pairtune.data.labels import label_key
from pairtune.data.read.settings import Remembered
from pairtune.data.tokens.sequences import Limits
from pairtune.tasks import restore_task
from pairtune.tasks.base import Calibration, Task
from pairtune.tasks.decisions import Decision
from pairtune.utils.errors import PairtuneError


class Spec(BaseModel, frozen=True):
    """Stored in a checkpoint's config.json under "pairtune"; inferred for other classifiers.

    A new field needs a default that describes the checkpoints which lack it.
    """

    task: str
    labels: tuple[str, ...]
    """Classes in the order of the outputs; for ranking, grades from worst to best; else empty."""
    max_length: int
    max_length_a: int | None = None
    max_length_b: int | None = None
    encoder: Literal["cross", "bi"] = "cross"
    single_text: bool = False
    temperature: float | None = None
    threshold: float | None = None
    decision: Decision | None = None
    symmetric: bool = False
    positive: str | None = None
    reading: Remembered | None = None
    """Which columns the training file's texts and labels were in."""
    foreign: bool = False
    """Whether all this was inferred, for a model that pairtune did not train."""

    @staticmethod
    def of(task: Task, limits: Limits, **others: object) -> "Spec":
        names = {"task": task.name, "labels": task.labels, "positive": task.positive}
        encoder = "bi" if limits.apart else "cross"
        return Spec.model_validate(names | vars(limits) | {"encoder": encoder} | others)

    def but(self, **changes: object) -> "Spec":
        return Spec.model_validate(self.model_dump() | changes)

    @property
    def as_task(self) -> Task:
        """The task that `task` names."""
        return restore_task(self.task, self.labels, self.positive)

    @property
    def limits(self) -> Limits:
        lengths = self.max_length, self.max_length_a, self.max_length_b
        return Limits(*lengths, self.encoder == "bi", self.symmetric, self.as_task.kind.per_word)

    @property
    def calibration(self) -> Calibration:
        return Calibration(self.temperature, self.threshold)


def stored_spec(config: Any, name: str | Path) -> Spec | None:
    """`config` is a transformers config, or has the same attributes."""
    if (stored := getattr(config, "pairtune", None)) is None:
        return None
    try:
        spec = Spec.model_validate(stored)
    except ValueError as error:
        raise PairtuneError(
            f'The "pairtune" entry in the config.json of {name} is damaged. Copy the model again.'
        ) from error
    if not spec.as_task.classes or (names := class_names(config)) == spec.labels:
        return spec
    # transformers' own entry wins, since other tools may have renamed the classes since.
    renamed = dict(zip(spec.labels, names, strict=False))
    same = {label_key(name): name for name in names}.get(label_key(spec.as_task.positive or ""))
    positive = same or renamed.get(spec.as_task.positive or "")
    return spec.but(labels=names, positive=positive if len(names) == 2 else None)


def class_names(config: Any) -> tuple[str, ...]:
    return tuple(str(config.id2label[number]) for number in range(config.num_labels))


def head_suffix(per_token: bool) -> str:
    """How the names of transformers' classes with such a head end."""
    return "ForTokenClassification" if per_token else "ForSequenceClassification"


def is_classifier(config: Any, per_token: bool = False) -> bool:
    """Whether the checkpoint was saved with a head, of the kind that `per_token` names."""
    suffix = head_suffix(per_token)
    return any(name.endswith(suffix) for name in config.architectures or ())
