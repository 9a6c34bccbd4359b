"""The `LabelMap`: which of a model's classes each of the user's labels stands for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pairtune.data.labels import label_key
from pairtune.data.pairs import Pairs
from pairtune.tasks.base import Task
from pairtune.tasks.classification import Classification
from pairtune.tasks.targets import class_key, listed, named_positive
from pairtune.utils.errors import PairtuneError

_EXAMPLE = "supported=entailment,unsupported=neutral+contradiction"


@dataclass(frozen=True, eq=False)
class LabelMap:
    """The classes on which a model is scored under --label_map, named as the user names them.

    Several labels may share one class of the model's, and one label may join several.
    """

    task: Classification
    matrix: np.ndarray
    """(the model's classes, the task's): 1 where the first counts as the second."""
    classes: dict[str, str]
    """The task's class for the `label_key` of each label, be it the user's or the model's."""

    @staticmethod
    def parse(text: str, own: Task, positive: str | None) -> "LabelMap":
        """The map that --label_map gives for a model of the task `own`.

        A class that it leaves out stays as it is, so that no answer of the model's is ignored.
        """
        if not isinstance(own, Classification):
            raise PairtuneError(
                f"--label_map is for a model of classes, and this one is for {own.name}."
            )
        entries = list(_entries(text, own.labels))
        groups: dict[tuple[int, ...], list[str]] = {}
        for label, places in entries:
            groups.setdefault(places, []).append(label)
        mapped = [at for places in groups for at in places]
        groups |= {(at,): [name] for at, name in enumerate(own.labels) if at not in mapped}
        keys = [label_key(label) for labels in groups.values() for label in labels]
        if len(set(mapped)) < len(mapped) or len(set(keys)) < len(keys) or len(groups) < 2:
            raise PairtuneError(
                "--label_map must part the model's classes into two or more groups that share no "
                f"class and no name. Those classes are {listed(own.labels)}."
            )

        names = {places: "+".join(labels) for places, labels in groups.items()}
        classes = {label_key(own.labels[at]): names[places] for places in names for at in places}
        classes |= {label_key(label): names[places] for label, places in entries}
        labels = tuple(names.values())
        if positive is None and own.positive is not None:
            positive = names[(own.labels.index(own.positive),)]
        elif positive is not None:
            positive = named_positive(labels, classes.get(label_key(positive), positive))
        matrix = np.array([[at in places for places in names] for at in range(own.outputs)], float)
        return LabelMap(Classification(labels, positive), matrix, classes)

    def relabelled(self, pairs: Pairs) -> Pairs:
        """The rows with the task's classes as their labels. Other labels stay, to be refused."""
        new = {old: old and self.classes.get(label_key(old), old) for old in set(pairs.labels)}
        return replace(pairs, labels=[new[old] for old in pairs.labels])

    def converted(self, logits: np.ndarray) -> np.ndarray:
        """The task's logits from the model's: joined classes add up their probabilities."""
        columns = [np.logaddexp.reduce(logits[:, joined > 0], axis=1) for joined in self.matrix.T]
        return np.column_stack(columns)


def _entries(text: str, classes: tuple[str, ...]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each of the user's labels, with the places of its classes among the model's."""
    places = {class_key(name): at for at, name in enumerate(classes)}
    for entry in text.split(","):
        label, _, theirs = entry.partition("=")
        keys = [class_key(theirs)]
        if keys[0] not in places:
            keys = list(map(class_key, theirs.split("+")))
        if not label.strip() or not places.keys() >= {*keys}:
            raise PairtuneError(
                f"--label_map has {entry.strip()!r}, but needs your label, `=` and one of the "
                f"model's: {listed(classes)}. For example: {_EXAMPLE}"
            )
        yield label.strip(), tuple(sorted({places[key] for key in keys}))
