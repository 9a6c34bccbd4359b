"""What a saved model expects and returns, beyond what transformers records."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from pairtune import compat
from pairtune.data.familiarity import Familiarity
from pairtune.data.fingerprints import Fingerprints
from pairtune.data.labels import label_key
from pairtune.data.schema import Schema
from pairtune.data.tokens.sequences import Limits
from pairtune.models.format import FORMAT_VERSION
from pairtune.tasks import restore_task
from pairtune.tasks.base import Task
from pairtune.tasks.decisions import Decision
from pairtune.tasks.merged_classes import MergedClasses
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import write_json, writing

WindowRule = Literal["first", "best", "mean", "aligned"]
"""What a row that does not fit is scored by: its start, its best window, or its windows' mean.

`aligned` is as `best` for a short text beside a long one, of which it also reads the closest
sentences alone. Two long texts it compares part by part.
"""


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
    window_rule: WindowRule | None = None
    """None for the usual one. See `rule`."""
    usual_rule: WindowRule | None = None
    """The usual rule when the model was trained, if today's is another."""
    was_classifier: bool = False
    """Whether its one logit was made from those of two classes."""
    encoder: Literal["cross", "bi"] = "cross"
    single_text: bool = False
    decision: Decision = Decision()
    symmetric: bool = False
    positive: str | None = None
    reading: Schema | None = None
    """Which columns the training file's texts and labels were in."""
    label_range: tuple[float, float] | None = None
    """For regression, the lowest and the highest training label."""
    dev_fingerprints: Fingerprints | None = None
    """Hashes of dev's labelled pairs, by which `match` and `dedupe` check their threshold."""
    familiarity: Familiarity | None = None
    """What the training rows were like, if there were enough of them to say."""
    foreign: bool = False
    """Whether all this was inferred, for a model that pairtune did not train."""

    @staticmethod
    def of(task: Task, limits: Limits, **others: object) -> "Spec":
        """The spec of a model for this task, which reads its texts within these limits."""
        names = {"task": task.name, "labels": task.labels, "positive": task.positive}
        encoder = "bi" if limits.apart else "cross"
        return Spec.model_validate(names | vars(limits) | {"encoder": encoder} | others)

    def but(self, **changes: object) -> "Spec":
        """A copy with these fields changed."""
        return Spec.model_validate(self.model_dump() | changes)

    @property
    def as_task(self) -> Task:
        """The task that `task` names."""
        return restore_task(self.task, self.labels, self.positive, self.decision.label_thresholds)

    @property
    def limits(self) -> Limits:
        """How its texts become sequences."""
        lengths = self.max_length, self.max_length_a, self.max_length_b
        return self.as_task.unit.limits(Limits(*lengths, self.encoder == "bi", self.symmetric))

    @property
    def rule(self) -> WindowRule:
        """How long rows are read."""
        if rule := self.window_rule or self.usual_rule:
            return rule
        if self.as_task.head.has_several_answers:  # One passage is enough to earn a label.
            return "best"
        return "mean" if self.single_text else "aligned"

    @property
    def window_task(self) -> Task:
        """The task that judges a long row's windows."""
        return MergedClasses(self.labels) if self.was_classifier else self.as_task

    @property
    def is_one_way(self) -> bool:
        """Whether the model asks if one text is in the other, and not if the two are the same."""
        task = self.window_task
        if self.foreign and not self.was_classifier and task.outputs == 1:
            return False  # Someone else's one logit may as well score duplicates as answers.
        return task.is_one_way

    def reading_long_texts(self, long_text: Literal["windows", "truncate"] | None) -> "Spec":
        """The spec under --long_text."""
        if long_text == "truncate":
            return self.but(window_rule="first")
        if long_text == "windows" and self.rule == "first":
            return self.but(window_rule=None)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickled model holds its spec, which may be of an earlier release."""
        spec = Spec.model_validate(compat.migrate_pickled_spec(state["__dict__"]))
        super().__setstate__(spec.__getstate__())


def stored_spec(config: Any, name: str | Path) -> Spec | None:
    """The spec in a transformers config, or None if pairtune did not write that config."""
    stored = getattr(config, "pairtune", None)
    if stored is None:
        return None
    try:
        spec = Spec.model_validate(compat.migrate_spec(stored))
    except (ValueError, TypeError) as error:
        raise PairtuneError(
            f'The "pairtune" entry in the config.json of {name} is damaged. Copy the model again.'
        ) from error
    names = class_names(config) if spec.as_task.classes else spec.labels
    if names == spec.labels:
        return spec
    # transformers' own entry wins, since other tools may have renamed the classes since.
    renamed = dict(zip(spec.labels, names, strict=False))
    same = {label_key(name): name for name in names}.get(label_key(spec.as_task.positive or ""))
    positive = same or renamed.get(spec.as_task.positive or "")
    has_positive = len(names) == 2 and spec.as_task.head.picks_class
    return spec.but(labels=names, positive=positive if has_positive else None)


def read_spec(folder: Path) -> Spec:
    """The spec that is stored in a model's folder, read without transformers."""
    return Spec.model_validate(_read_config(folder)["pairtune"])


def update_spec(folder: Path, **changes: object) -> Spec:
    """Change fields of the spec that is stored in a model's folder, and return it."""
    config = _read_config(folder)
    spec = Spec.model_validate(config["pairtune"]).but(**changes)
    config["pairtune"] |= spec.model_dump(mode="json", include=set(changes))
    write_json(folder / "config.json", config)
    return spec


def _read_config(folder: Path) -> dict[str, Any]:
    """A model's config.json, with its spec in today's format."""
    path = folder / "config.json"
    with writing(path):
        config = json.loads(path.read_bytes())
    spec = compat.migrate_spec(config["pairtune"])
    config["pairtune"] = spec | {"format_version": FORMAT_VERSION}
    return config


def class_names(config: Any) -> tuple[str, ...]:
    """A transformers config's labels, in the order of the outputs."""
    return tuple(str(config.id2label[number]) for number in range(config.num_labels))


def head_suffix(per_token: bool) -> str:
    """How the names of transformers' classes with such a head end."""
    return "ForTokenClassification" if per_token else "ForSequenceClassification"


def is_classifier(config: Any, per_token: bool = False) -> bool:
    """Whether the checkpoint was saved with a head, of the kind that `per_token` names."""
    suffix = head_suffix(per_token)
    return any(name.endswith(suffix) for name in config.architectures or ())
