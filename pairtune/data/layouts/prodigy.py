"""Prodigy's exports: a record for each time that someone answered accept, reject or ignore.

What is accepted depends on the interface: the options under `accept`, the `spans`, or else the
text itself, for the `label` that was asked about.
"""

from typing import Any

from pairtune.data.columns import Columns
from pairtune.data.layouts.annotations import Answer, Export, Item, as_answer, export_layout
from pairtune.data.layouts.base import Layout
from pairtune.data.layouts.spans import as_spans
from pairtune.data.table import cell_text, parsed

_ANSWERS = {"accept", "reject", "ignore"}
_TASK_KEYS = {"answer", "accept", "options", "spans", "tokens", "config", "versions", "sessions"}
"""The keys that hold the answer, or that steer the interface."""
_OWN = ("label", "html", "score", "priority", "flagged", "view_id", "default")


def recognise(columns: Columns) -> Layout | None:
    """The table's layout, if it has Prodigy's answers beside its hashes, `text` or `label`."""
    titles = columns.titles
    has_hashes = bool({"_input_hash", "_task_hash", "_view_id"} & set(titles))
    asked = columns.holds[titles.index("label")] if "label" in titles else None
    has_question = asked is not None and not (asked.numeric or asked.judgements)
    if "answer" not in titles or not (has_hashes or has_question or "text" in titles):
        return None
    answers = columns.holds[titles.index("answer")].keys
    if not answers or not answers <= _ANSWERS:
        return None
    asked_about = set()

    def item(record: dict[str, Any]) -> Item:
        found = _item(record)
        if any("answer" in person for person in found.answers):
            asked_about.add(cell_text(found.fields.get("label")))
        return found

    layout = export_layout(columns, Export("a Prodigy export", item, _is_own, span_field="text"))
    _give_label_as_text(layout.columns, varies=len(asked_about) > 1)
    return layout


def _is_own(name: str) -> bool:
    return name in _OWN or name.startswith(("_", "meta."))


def _item(record: dict[str, Any]) -> Item:
    fields = {name: cell for name, cell in record.items() if name not in _TASK_KEYS}
    meta = parsed(fields.pop("meta", None))
    if isinstance(meta, dict):
        fields |= {f"meta.{name}": cell for name, cell in meta.items()}
    verdict, view = cell_text(record.get("answer")), cell_text(record.get("_view_id"))
    spans, chosen = as_spans(parsed(record.get("spans"))), parsed(record.get("accept"))

    if view in ("ner", "spans") and spans:  # A model marked one span, and a person judged it.
        fields["label"] = "; ".join(f"{s.label}: {fields['text'][s.start : s.end]}" for s in spans)
    answers: dict[str, Answer] = {}
    has_marks = view.endswith("_manual") or (
        view in ("", "blocks", "review") and "label" not in fields
    )
    marks_spans = has_marks and ("spans" in record or "tokens" in record)
    if marks_spans:
        answers["spans"] = Answer(spans or ())
    if isinstance(chosen, list):
        answers["accept"] = as_answer(chosen) or Answer()
    if answers:
        people = [answers] if verdict == "accept" else []
    else:
        people = [{"answer": Answer([verdict])}] if verdict in ("accept", "reject") else []

    shown = [
        cell_text(cell) for name, cell in fields.items() if name == "label" or not _is_own(name)
    ]
    tokens = parsed(record.get("tokens")) if marks_spans else None
    words = [(each["start"], each["end"]) for each in tokens or () if each["text"].strip()]
    return Item(fields, people, (cell_text(record.get("_input_hash")), *shown), words)


def _give_label_as_text(columns: Columns, varies: bool) -> None:
    """What was asked about is the second text, unless it is always the same."""
    if "label" not in columns.titles:
        return
    label = columns.titles.index("label")
    columns.reasons[label] = "what every row was asked about"
    if not varies or columns.has_told_texts:
        return
    texts = columns.text_columns() or columns.spare_texts()
    if len(texts) == 1:
        columns.give("text_a", texts, "name")
        columns.roles["text_b"], columns.chosen_by["text_b"] = [label], "name"
    elif texts:
        first, rest = columns.as_flag(texts[0]), columns.as_flags([*texts[1:], label])
        columns.questions.append(
            f"{columns.source}: each answer is about the row's 'label', beside more than one text. "
            f"To read all of them: --text_a_column {first} --text_b_column {rest}"
        )
