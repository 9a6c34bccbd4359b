"""TEMPORARY: the names that linking imports, until it has moved to pairtune.data.records."""

from dataclasses import replace
from typing import Any

from pairtune.data import records
from pairtune.data.records import Records
from pairtune.data.schema import Schema

Records.by_id = property(lambda self: dict(zip(self.ids, self.texts, strict=True)))  # type: ignore


def read_records(  # TEMPORARY
    source: Any, options: Any, notes: Any, wanted: Any, then: Any, **how: Any
) -> Records:
    options = replace(options, text_a_column=wanted, text_b_column=None)
    return records.read_records(source, options, Schema(text_a=then), keep_rows=how["keep_rows"])
