"""The schemas that earlier releases stored in another form, or did not store.

Those releases numbered their reading rules: 1 and 2 wrote format 1, and 3 wrote format 2.
"""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pairtune.data.schema import Column, Role, Schema


def migrate_schema(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A schema with the facts that the number of its rules stood for, in place of that number."""
    schema = dict(stored)
    if "version" in schema:
        return _facts_of(schema.pop("version")) | schema
    if "released" in schema:  # The number's forerunner: True for the first rules.
        return _facts_of(1 if schema.pop("released") else 2) | {"labels_by_value": False} | schema
    return schema


def schema_of_run(record: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The schema of a run of format 1: its files by its record, and its columns by its model."""
    sources = {name: split["source"] for name, split in record["data"].items()}
    files: dict[str, tuple[str, ...]] = {"dev": ()}
    for split, source in sources.items():
        was_held_out = split != "train" and source == sources["train"]
        file = re.sub(r" and [\d,]+ more parts?$", "", source).replace("\\", "/")
        files[split] = () if was_held_out else (file,)
    return _columns_of_model(folder) | _facts_of(record["reader"]) | {"files": files}


def schema_of_flags(flags: Mapping[str, Any]) -> Schema:
    """The schema of a model of the first rules, which stored none, from the flags of its run."""
    roles = {}
    for role in ("text_a", "text_b", "label", "query"):
        if flag := flags.get(f"{role}_column"):
            column = Column(position=int(flag)) if flag.isdecimal() else Column(name=flag)
            roles[role] = Role(columns=(column,))
    facts = _facts_of(1) | {"labels_by_value": False, "minus_one": flags.get("minus_one") or "auto"}
    return Schema.model_validate(facts | roles)


def _facts_of(rules: int) -> dict[str, Any]:
    """How the reading of these rules differs from today's."""
    return {
        "keeps_apostrophes": True,
        "cells_as_written": rules < 3,
        "labels_by_value": rules < 2,
        "by_names_alone": rules < 2,
    }


def _columns_of_model(run_folder: Path) -> dict[str, Any]:
    """The columns of the texts and the label, if the run's model is there and stored them."""
    for config in (run_folder / "best/config.json", *run_folder.glob("seed-*/best/config.json")):
        with suppress(OSError, ValueError, KeyError, TypeError):
            schema = json.loads(config.read_bytes())["pairtune"]["reading"]
            return {role: schema[role] for role in ("text_a", "text_b", "label")}
    return {}
