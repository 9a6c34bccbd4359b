"""One text, and a short column that says what it is judged on: an aspect, or a stance's topic."""

import re

from pairtune.data import names
from pairtune.data.columns import Columns
from pairtune.data.labels import label_words
from pairtune.data.profile import mostly
from pairtune.data.sole import label_candidates

_STANCE = re.compile(
    r"\b(for|against|favou?r|pro|con|contra|anti|support(s|ing)?|oppos(es?|ed|ing)|(dis)?agrees?)\b"
)


def give_roles(columns: Columns) -> None:
    """Give the second text a short column, if the labels depend on it."""
    texts = [*columns.roles.get("text_a", ()), *columns.spare_texts()]
    if "text_b" in columns.roles or len(texts) != 1 or not columns.request.needs_labels:
        return
    text = texts[0]
    others = [at for at in columns.candidates() if at != text]
    labels = columns.roles.get("label")
    if labels is None:
        labels = label_candidates(columns, others)
    readings = [
        (second, label)
        for second in others
        for label in labels
        if second != label and _could_be_aspect(columns, second)
        if _is_stance(columns, second, label) or _explains_labels(columns, text, second, label)
    ]
    if not readings:
        return
    # The evidence is the same either way round, but labels are fewer than aspects.
    fewest = min(len(columns.holds[label].keys) for _, label in readings)
    readings = [each for each in readings if len(columns.holds[each[1]].keys) == fewest]
    second, label = readings[0]
    columns.give("text_a", [text], "content")
    columns.give("text_b", [second], "content")
    columns.give("label", [label], "content")
    if len(readings) > 1:
        _ask(columns, text, readings)
    columns.notes.append(
        f"{columns.listed([second])} is the second text, since a text's label depends on it. "
        "To leave it out: --single_text"
    )


def _could_be_aspect(columns: Columns, at: int) -> bool:
    """Whether a column could say what is judged. Who judged it, and when, are no part of it."""
    holds = columns.holds[at]
    is_label = columns.keys[at] in {*names.LABELS, *names.OPINIONS}
    if is_label or names.names_bookkeeping(columns.titles[at]) or holds.splits:
        return False
    return columns.could_be_text(at) and (holds.classes or not holds.codes)


def _is_stance(columns: Columns, second: int, label: int) -> bool:
    """Whether the labels are for or against, and the column has their topics."""
    topics = [at for at in columns.candidates() if names.names_topic(columns.titles[at])]
    could_be_one = columns.holds[second].classes and not names.names_trait(columns.titles[second])
    if not (second in topics if topics else could_be_one and columns.names):
        return False
    takes_sides = [_STANCE.search(label_words(key)) for key in columns.holds[label].keys]
    is_stance = "stance" in names.name_words(columns.titles[label]).split()
    return is_stance or mostly(takes_sides, 0.5)


def _explains_labels(columns: Columns, text: int, second: int, label: int) -> bool:
    """Whether texts have several labels, and hardly any has two under one value of `second`."""
    labels: dict[str, dict[str, set[str]]] = {}
    cells = (columns.holds[at].texts for at in (text, second, label))
    for each, aspect, answer in zip(*cells, strict=True):
        if each and answer:
            labels.setdefault(each, {}).setdefault(aspect, set()).add(answer.casefold())
    mixed = [sets for sets in labels.values() if len(set().union(*sets.values())) > 1]
    explained = sum(all(len(each) == 1 for each in sets.values()) for sets in mixed)
    # A few such texts in a large file are copies that were labelled differently.
    return explained >= max(1, 0.02 * len(labels), 0.8 * len(mixed))


def _ask(columns: Columns, text: int, readings: list[tuple[int, int]]) -> None:
    flag = columns.as_flag
    choices = [
        f"--text_a_column {flag(text)} --text_b_column {flag(second)} --label_column {flag(label)}"
        for second, label in readings[:4]
    ]
    columns.questions.append(
        f"{columns.source}: a text's label depends on another column, and more than one could be "
        f"it. Choose with {', or '.join(choices)}, or --single_text."
    )
