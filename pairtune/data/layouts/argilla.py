"""Argilla's exports.

Version 2 writes a record flat, with a column `QUESTION.responses`, or nested, with `fields` and
`responses`. Version 1 has a list of responses under the question's own name or, in its oldest kind
of data set, one `annotation` beside a model's `prediction`.
"""

import re
from collections.abc import Iterator
from typing import Any

from pairtune.data.columns import Columns
from pairtune.data.layouts.annotations import (
    Answer,
    Export,
    Item,
    answered,
    export_layout,
    has_objects,
)
from pairtune.data.layouts.base import Layout
from pairtune.data.table import cell_text, parsed

_NAME = "an Argilla export"
_OWN = re.compile(
    r"id|_server_id|external_id|status|inserted_at|updated_at|metadata(\..*)?|vectors"
    r"|.+[.-]suggestion([.-].+)?|prediction|prediction_agent|annotation_agent|multi_label"
    r"|explanation|event_timestamp|metrics"
)
_RESPONSES = re.compile(r"(.+)\.responses(\.users|\.status)?")

_Response = tuple[Any, str, Any, Any]
"""Who answered, which question, with what value, and the response's status."""


def recognise(columns: Columns) -> Layout | None:
    """The table's layout, if it has the columns of any of Argilla's exports."""
    titles = columns.titles
    # Before anyone has answered, a flat export has only suggestions.
    suggested = [
        name.removesuffix(".suggestion") for name in titles if name.endswith(".suggestion")
    ]
    is_unanswered = "status" in titles and suggested and not set(suggested) & set(titles)
    if "responses" in titles and has_objects(columns, "fields"):
        item = _nested
    elif is_unanswered or any(name.endswith(".responses") for name in titles):
        item = _flat
    elif any(name.endswith("-suggestion-metadata") for name in titles):
        item = _version_1
    elif {"inputs", "prediction", "annotation", "annotation_agent"} <= set(titles):
        item = _classification
    else:
        return None
    paths = ["fields.{}", "inputs.{}", "{}.responses"]
    return export_layout(
        columns, Export(_NAME, item, lambda name: bool(_OWN.fullmatch(name)), paths)
    )


def _by_person(responses: Iterator[_Response]) -> list[dict[str, Answer]]:
    """Each person's submitted answers. A draft is not final, and a discarded record is skipped."""
    people: list[tuple[Any, dict[str, Any]]] = []
    for user, question, value, status in responses:
        if cell_text(status) not in ("draft", "discarded"):
            own = next((v for who, v in people if who == user and question not in v), None)
            if own is None:
                people.append((user, own := {}))
            own[question] = value
    return [answered(values) for _, values in people]


def _listed(cell: Any) -> list[Any]:
    """A cell's list, which a CSV has as text."""
    value = parsed(cell)
    if isinstance(value, list):
        return [parsed(item) if hasattr(item, "tolist") else item for item in value]
    return [value] if cell_text(value) else []


def _flat(record: dict[str, Any]) -> Item:
    def responses() -> Iterator[_Response]:
        for name in record:
            if name.endswith(".responses"):
                users, states = (_listed(record.get(f"{name}.{of}")) for of in ("users", "status"))
                for at, value in enumerate(_listed(record[name])):
                    user, status = (of[at] if at < len(of) else None for of in (users, states))
                    yield user, name.removesuffix(".responses"), value, status

    fields = {name: cell for name, cell in record.items() if not _RESPONSES.fullmatch(name)}
    return Item(fields, _by_person(responses()))


def _nested(record: dict[str, Any]) -> Item:
    responses = (
        (each.get("user_id"), question, each["value"], each.get("status"))
        for question, given in (parsed(record["responses"]) or {}).items()
        for each in _listed(given)
    )
    fields = {"id": record.get("id"), **parsed(record["fields"])}
    for name, cell in (parsed(record.get("metadata")) or {}).items():
        fields[f"metadata.{name}"] = cell
    return Item(fields, _by_person(responses))


def _version_1(record: dict[str, Any]) -> Item:
    questions = [name for name in record if f"{name}-suggestion-metadata" in record]
    responses = (
        (each.get("user_id"), question, each["value"], each.get("status"))
        for question in questions
        for each in _listed(record[question])
    )
    fields = {name: cell for name, cell in record.items() if name not in questions}
    return Item(fields, _by_person(responses))


def _classification(record: dict[str, Any]) -> Item:
    """A record of version 1's text classification, whose `text` only repeats its `inputs`."""
    inputs = parsed(record["inputs"])
    own = {name: cell for name, cell in record.items() if _OWN.fullmatch(name)}
    answers = answered({"annotation": parsed(record["annotation"])})
    is_final = answers and record.get("status") not in ("Discarded", "Edited")
    return Item(inputs | own, [answers] if is_final else [])
