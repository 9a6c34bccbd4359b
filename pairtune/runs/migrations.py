"""Filling in what earlier releases, and other people's models, did not store."""

from dataclasses import asdict

from pairtune.data.labels import label_key
from pairtune.data.read.settings import Remembered
from pairtune.models.spec import Spec
from pairtune.runs.record import Record


def with_reading(spec: Spec, record: Record | None, single_text: bool) -> Spec:
    """The spec with its `reading` filled in, for a checkpoint that did not store one."""
    if spec.reading is not None:
        return spec
    # Someone else's classifier does not record whether it reads one text or two.
    single = spec.single_text or (single_text and spec.foreign and spec.encoder == "cross")
    flags = asdict(record.config) if record else {}
    if "-1" in map(label_key, spec.as_task.classes):
        flags["minus_one"] = "class"
    reading = Remembered.from_flags(flags | {"single_text": single})
    reading = reading.model_copy(
        update={"released": not spec.foreign, "per_word": spec.limits.per_word}
    )
    return spec.but(single_text=single, reading=reading)
