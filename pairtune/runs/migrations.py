"""The schemas that earlier releases, and other people's models, did not store."""

from dataclasses import asdict

from pairtune.data import legacy
from pairtune.data.labels import label_key
from pairtune.data.schema import VERSION, Schema
from pairtune.migrations import with_what_it_reached
from pairtune.models.spec import Spec
from pairtune.runs.record import Record


def run_schema(record: Record) -> Schema:
    """The schema with which a run finds its own rows again."""
    if record.data_schema is not None:
        return record.data_schema
    sources = {name: split.source for name, split in record.data.items()}
    return legacy.schema_of_run(record.reader, sources)


def with_goal_outcome(spec: Spec, record: Record | None) -> Spec:
    """The spec with what its threshold reached on dev, for a checkpoint that did not store it."""
    if record is None or spec.decision.goal is None or spec.decision.dev_recall is not None:
        return spec
    return spec.but(decision=with_what_it_reached(spec.decision.model_dump(), record.dev))


def with_reading(spec: Spec, record: Record | None, single_text: bool) -> Spec:
    """The spec with its schema filled in, for a checkpoint that did not store one."""
    if spec.reading is not None:
        return spec
    # Someone else's classifier does not record whether it reads one text or two.
    single = spec.single_text or (single_text and spec.foreign and spec.encoder == "cross")
    flags = asdict(record.config) if record else {}
    flags["single_text"] = single
    if "-1" in map(label_key, spec.as_task.classes):
        flags["minus_one"] = "class"
    schema = legacy.schema_of_flags(flags, VERSION if spec.foreign else 1)
    kind = spec.as_task.kind
    schema = schema.but(per_word=kind.per_word, ranking=kind.by_query)
    if kind.several:  # As with a column for each label, a file's own form decides.
        schema = schema.but(label_lists="columns")
    return spec.but(single_text=single, reading=schema)
