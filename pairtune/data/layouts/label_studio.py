"""Label Studio's exports.

JSON has a record for each task, with its `data` and a list of `annotations`. JSON-MIN and CSV have
a flat row for each annotation, in which only the values tell a question from a field.
"""

from typing import Any

from pairtune.data.columns import Columns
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
from pairtune.data.names import names_bookkeeping, names_id, names_label, names_trait
from pairtune.data.profile import Profile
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
    if "annotation_id" in titles and len(titles & {"annotator", "lead_time", "id"}) > 1:
        return _flat_layout(columns)
    return None


def _task(record: dict[str, Any]) -> Item:
    """A task of the JSON export. Its predictions and drafts are no answers."""
    annotations = record.get("annotations") or record.get("completions") or []
    kept = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    answers = []
    for annotation in kept:
        results: dict[str, list[Any]] = {}
        for result in annotation.get("result") or []:
            if "from_name" in result:  # A relation between two spans has none.
                results.setdefault(result["from_name"], []).append(result["value"])
        answers.append(answered({name: _value(values) for name, values in results.items()}))
    return Item({"id": record.get("id"), **record["data"]}, answers)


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
    questions = _flat_questions(columns, records(columns))

    def item(record: dict[str, Any]) -> Item:
        fields = {name: cell for name, cell in record.items() if name not in questions}
        answers = answered({name: _value(parsed(record.get(name))) for name in questions})
        is_annotated = answers or cell_text(record.get("annotation_id"))
        # Exports of two projects may be joined, so an id alone does not make two rows one task.
        key = tuple(cell_text(fields[name]) for name in fields if name not in _OWN - {"id"})
        return Item(fields, [answers] if is_annotated else [], key)

    return export_layout(columns, Export(_NAME, item, aside=_OWN.__contains__))


def _flat_questions(columns: Columns, rows: list[dict[str, Any]]) -> list[str]:
    """The columns that hold answers: those that show it, or else all that could."""
    names = [name for name in columns.titles if name and name not in _OWN]
    holds = {name: Profile([[row.get(name)] for row in rows], 0) for name in names}
    unannotated = [row for row in rows if not cell_text(row.get("annotation_id"))]

    def holds_results(name: str) -> bool:
        cells = (parsed(cell) for cell in holds[name].cells)
        return any(_value(cell) and _value(cell) is not cell or as_spans(cell) for cell in cells)

    def differs_within_a_task(name: str) -> bool:
        first: dict[str, str] = {}
        by_task = zip((cell_text(row.get("id")) for row in rows), holds[name].texts, strict=True)
        return any(first.setdefault(task, text) != text for task, text in by_task if task)

    def comes_with_annotations(name: str) -> bool:
        is_blank = not any(cell_text(row.get(name)) for row in unannotated)
        return bool(unannotated) and is_blank and any(holds[name].texts)

    def could_be_a_label(name: str) -> bool:
        is_other = names_id(name) or (names_bookkeeping(name) and not names_label(name))
        repeats = len(holds[name].keys) <= len(holds[name].values) / 5
        is_narrow = holds[name].classes or (holds[name].numeric and not holds[name].serial)
        return not is_other and bool(holds[name].values) and (is_narrow or repeats)

    shown = [name for name in names if holds_results(name)]
    # If the texts differ too, the ids are not those of tasks.
    differing = list(filter(differs_within_a_task, names))
    if not all(name in differing for name in names if holds[name].prose):
        shown += differing
    shown += filter(comes_with_annotations, names)
    if shown:
        return list(dict.fromkeys(shown))
    possible = list(filter(could_be_a_label, names))
    named = list(filter(names_label, possible))
    # A column with the same values as the label may be a model's suggestion, or the answer.
    alike = [
        name for name in possible if any(holds[name].keys & holds[each].keys for each in named)
    ]
    alike = [name for name in alike if name in named or not holds[name].numeric]
    return alike or [name for name in possible if not names_trait(name)] or possible
