"""Label Studio's exports.

JSON has a record for each task, with its `data` and a list of `annotations`. JSON-MIN and CSV have
a flat row for each annotation, in which only the values tell a question from a field.
"""

from collections.abc import Collection
from typing import Any

from pairtune.data.columns import Columns
from pairtune.data.labels import label_number
from pairtune.data.layouts.annotations import (
    Export,
    Item,
    answered,
    export_layout,
    has_objects,
    records,
)
from pairtune.data.layouts.base import Layout
from pairtune.data.layouts.spans import as_spans
from pairtune.data.names import name_key, names_bookkeeping, names_id, names_label, names_trait
from pairtune.data.profile import Profile, mostly
from pairtune.data.table import cell_text, parsed

_NAME = "a Label Studio export"
_OWN = {
    *("id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time"),
    *("agreement", "history"),
}
"""The columns that a flat export adds."""
_VALUES = ("choices", "rating", "number", "selected", "taxonomy")
"""The keys under which a result holds a label for the whole task."""


def recognise(columns: Columns) -> Layout | None:
    """The table's layout, if it has the tasks of JSON, or the columns of JSON-MIN and CSV."""
    titles = set(columns.titles)
    if titles & {"annotations", "completions"} and has_objects(columns, "data"):
        export = Export(_NAME, _task, aside=lambda name: name == "id", paths=["data.{}"])
        return export_layout(columns, export)
    # A spreadsheet may have changed the case or the punctuation of a CSV's header.
    own = {name_key(name): name for name in _OWN}
    respelled = [own.get(name_key(title), title) for title in columns.titles]
    marks = {"annotation_id", "annotator", "lead_time", "id"} & {*respelled}
    has_marks = "annotation_id" in marks and len(marks) > 2
    if has_marks or any(map(_has_choices, columns.holds)):
        if len(set(respelled)) == len(titles):
            columns.titles = respelled
        return _flat_layout(columns)
    return None


def _has_choices(holds: Profile) -> bool:
    """Whether a column has several answers as only this tool writes them: {"choices": [...]}."""
    cells = (parsed(c) for c in holds.cells if isinstance(c, str | dict) and "choices" in c)
    return any(isinstance(cell, dict) and list(cell) == ["choices"] for cell in cells)


def _task(record: dict[str, Any]) -> Item:
    """A task of the JSON export. Its predictions and drafts are no answers."""
    annotations = parsed(record.get("annotations") or record.get("completions")) or []
    kept = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    answers = []
    for annotation in kept:
        results: dict[str, list[Any]] = {}
        for result in annotation.get("result") or []:
            if "from_name" in result:  # A relation between two spans has none.
                results.setdefault(result["from_name"], []).append(result["value"])
        answers.append(answered({name: _value(values) for name, values in results.items()}))
    return Item({"id": record.get("id"), **parsed(record["data"])}, answers)


def _value(results: Any) -> Any:
    """The labels or the spans in one question's results; None if they are of another kind."""
    results = [results] if isinstance(results, dict) else results
    if not _are_results(results):
        return results
    if as_spans(results):
        return results
    labels = []
    for result in results:
        kind = next((kind for kind in _VALUES if kind in result and "start" not in result), None)
        if kind == "taxonomy":
            labels += [" > ".join(path) for path in result[kind]]
        elif kind:
            labels += result[kind] if kind == "choices" else [result[kind]]
    return labels


def _are_results(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _flat_layout(columns: Columns) -> Layout:
    rows = records(columns)
    tasks: dict[str, list[dict[str, Any]]] = {}
    for number, row in enumerate(rows):
        tasks.setdefault(cell_text(row.get("id")) or f"row {number}", []).append(row)
    questions = _flat_questions(columns, [task[0] for task in tasks.values()])
    others = [name for name in columns.titles if name not in _OWN and name not in questions]
    shown = [name for name in others if _is_data(name, tasks.values())] or others

    def item(record: dict[str, Any]) -> Item:
        fields = {name: cell for name, cell in record.items() if name not in questions}
        answers = answered({name: _value(parsed(record.get(name))) for name in questions})
        is_annotated = answers or cell_text(record.get("annotation_id"))
        # Exports of two projects may be joined, so an id alone does not make two rows one task.
        key = tuple(cell_text(record.get(name)) for name in ("id", *shown))
        return Item(fields, [answers] if is_annotated else [], key)

    return export_layout(columns, Export(_NAME, item, aside=lambda name: name not in shown))


def _flat_questions(columns: Columns, rows: list[dict[str, Any]]) -> list[str]:
    """The columns that hold answers, or could. `rows` has each task once."""
    names = [name for name in _past_the_data(columns) if name and name not in _OWN]
    holds = {name: Profile([[row.get(name)] for row in rows], 0) for name in names}
    # A task that nobody has annotated has all its fields, and no answer.
    unannotated = [row for row in rows if not cell_text(row.get("annotation_id"))]
    if unannotated and "annotation_id" in columns.titles:
        blank = [name for name in names if not any(cell_text(row.get(name)) for row in unannotated)]
        if blank:
            return blank

    shown = [name for name in names if any(map(_is_result, holds[name].cells))]
    possible = [
        name for name in names if name not in shown and _could_be_a_label(name, holds[name])
    ]
    named = list(filter(names_label, shown + possible))
    if not named:
        others = [name for name in possible if not names_trait(name)]
        return shown + others or possible
    # A column with the label's own values may be a model's suggestion, or else the answer.
    values = {key for name in named for key in holds[name].keys if label_number(key) is None}
    return shown + [name for name in possible if name in named or holds[name].keys & values]


def _is_data(name: str, tasks: Collection[list[dict[str, Any]]]) -> bool:
    """Whether most tasks have a column, alike for all who annotated them, as no remark is."""
    values = [{cell_text(row.get(name)) for row in task} for task in tasks]
    return all(len(each) == 1 for each in values) and mostly([any(each) for each in values], 0.5)


def _past_the_data(columns: Columns) -> list[str]:
    """The columns that could be questions. JSON-MIN has a task's data, its id, and its answers."""
    titles = columns.titles
    if not columns.table.form.startswith("JSON") or "id" not in titles:
        return titles
    later = titles[titles.index("id") :]
    keeps_order = not _OWN & set(titles[: titles.index("id")])
    has_answers = any(map(_has_choices, columns.holds[: titles.index("id")]))
    return later if keeps_order and set(later) - _OWN and not has_answers else titles


def _is_result(cell: Any) -> bool:
    """Whether a cell has an answer in the tool's own form, such as [{"rating": 4}]."""
    value = parsed(cell)
    return _are_results([value] if isinstance(value, dict) else value) and bool(_value(value))


def _could_be_a_label(name: str, holds: Profile) -> bool:
    if names_id(name) or (names_bookkeeping(name) and not names_label(name)) or not holds.values:
        return False
    is_narrow = holds.classes or (holds.numeric and not holds.serial)
    return is_narrow or names_label(name) or len(holds.keys) <= len(holds.values) / 5
