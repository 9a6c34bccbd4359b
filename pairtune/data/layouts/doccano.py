"""doccano's exports: a row for each text, with its `id`, its `label` and its `Comments`.

Several labels are a list in JSON, and joined by # in a CSV. A span is [start, end, label] or, in a
project with relations, an object under `entities`. Other programs write spans in the same ways.
"""

import re
from typing import Any

from pairtune.data.columns import Columns
from pairtune.data.layouts.annotations import Export, Item, answered, export_layout
from pairtune.data.layouts.base import Layout
from pairtune.data.layouts.spans import as_spans
from pairtune.data.names import names_label
from pairtune.data.sole import label_candidates
from pairtune.data.table import parsed

_TEXTS = ("text", "data")
_QUESTIONS = ("label", "labels", "entities", "spans", "cats")
_OWN = ("id", "Comments", "relations")
_JOINED = re.compile(r"[^#]+(#[^#]+)+")
"""Labels with # between them. C# is one label."""


def recognise(columns: Columns) -> Layout | None:
    """The table's layout, if it has doccano's columns, or a text with spans."""
    titles = columns.titles
    text = next((name for name in _TEXTS if name in titles), None)
    is_doccanos = text is not None and {"id", "Comments"} <= set(titles)
    cells = {
        name: holds.cells
        for name, holds in zip(titles, columns.holds, strict=True)
        if name in _QUESTIONS or (names_label(name) and not is_doccanos)
    }
    if not cells and not columns.options.label_column:
        cells = _unnamed_spans(columns)
    with_spans = [name for name in cells if any(as_spans(parsed(cell)) for cell in cells[name])]
    # Beside a label for the whole row, or beside ready-made words, spans are only an aside.
    has_only_spans = with_spans == list(cells) and "tokens" not in titles
    if not cells or not (is_doccanos or has_only_spans):
        return None

    def item(record: dict[str, Any]) -> Item:
        answers = answered({name: _value(record.get(name)) for name in cells})
        fields = {name: cell for name, cell in record.items() if name not in cells}
        # The export does not tell a text with no span from one that nobody has looked at.
        return Item(fields, [answers] if answers or with_spans else [])

    name = (
        "a doccano export"
        if text and "id" in titles
        else "texts with spans, as doccano exports them"
    )
    return export_layout(columns, Export(name, item, _OWN.__contains__, span_field=text))


def _unnamed_spans(columns: Columns) -> dict[str, list[Any]]:
    """The columns of spans, under any name, unless another column could be the label."""
    if columns.known.text_a and not columns.known.per_word:
        return {}
    free = columns.candidates()
    found = [
        at
        for at in free
        if columns.titles[at] and any(as_spans(parsed(cell)) for cell in columns.holds[at].cells)
    ]
    if not found or label_candidates(columns, [at for at in free if at not in found]):
        return {}
    return {columns.titles[at]: columns.holds[at].cells for at in found}


def _value(cell: Any) -> Any:
    value = parsed(cell)
    return value.split("#") if isinstance(value, str) and _JOINED.fullmatch(value) else value
