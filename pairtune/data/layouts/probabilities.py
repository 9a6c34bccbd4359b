"""Soft labels, as a column of probabilities for each class.

They are known by names such as probability_yes and probability_no, or as the fractions that sum
to 1 in each row. A column of plain labels beside them is the label, unless a flag says otherwise.
"""

from collections import defaultdict
from contextlib import suppress

from pairtune.data import names, sole
from pairtune.data.columns import Columns
from pairtune.data.labels import GUESSED, ONE_CLASS, is_label_word, label_key
from pairtune.data.layouts import usual_names
from pairtune.data.profile import mostly
from pairtune.data.soft_labels import class_names, mark_and_class, probability_in, soft_label
from pairtune.utils.errors import PairtuneError

_ROWS_LOOKED_AT = 200


def prefer_plain_label(columns: Columns) -> None:
    """Where train had soft labels and no column such as `label`, read one that this table has.

    So dev may have plain labels, and a file of predictions is not scored against itself.
    """
    known, request = columns.known, columns.request
    is_open = request.is_other_split or not columns.options.label_column
    if known.soft_labels and request.schema_of != "run" and is_open:
        had = {*map(names.name_key, [*known.names(), *known.passed_over])}
        new = [key for key in names.CLASSES if key not in had or not _has_all(columns)]
        usual_names.take(columns, "label", new)


def set_aside(columns: Columns) -> list[int]:
    """The columns of class probabilities, which are kept from other roles; [] if there are none."""
    if not (columns.names and columns.request.needs_labels):
        return []
    found = [each for each in _marked(columns) if _sum_to_one(columns, each)]
    for group in (found := found or _named_for_classes(columns)):
        why = f"class probabilities; to learn from them: --label_column {columns.as_flags(group)}"
        columns.reasons |= dict.fromkeys(group, why)
    if len(found) > 1:
        choices = " or ".join(f"--label_column {columns.as_flags(group)}" for group in found)
        _ask_unless_labelled(columns, f"has several sets of class probabilities. Choose {choices}")
    return found[0] if len(found) == 1 else []


def give_label(columns: Columns, found: list[int]) -> None:
    """Give the label the columns that `set_aside` found, unless another column is the label."""
    known, request = columns.known, columns.request
    if "label" in columns.roles or not request.needs_labels:
        return
    if request.kind not in (GUESSED, ONE_CLASS):
        return
    if known.label and not known.soft_labels:
        # Probabilities that training passed over, or that a model has just added, are no truth.
        if "prediction" in columns.keys or {*known.passed_over} & {*_titles(columns, found)}:
            return
    elif not found and not known.label:
        # Their names say what they are, so the first row that does not sum to 1 is an error.
        found = next((each for each in _marked(columns) if not _is_bare_p(columns, each)), [])
    if not found:
        return
    others = [at for at in sole.unassigned(columns) if at not in found]
    rivals = sole.likely_labels(columns, others)
    classes = {*map(label_key, class_names(_titles(columns, found)))}
    for at in rivals:
        if names.names_label(columns.titles[at]) or columns.holds[at].keys <= classes:
            return
    if rivals:
        _ask_between(columns, found, rivals[0])
    else:
        columns.give("label", found, "name")


def are_soft_labels(columns: Columns) -> bool:
    """Whether the label's columns hold class probabilities, and not each a yes or a no."""
    group, kind = columns.roles["label"], columns.request.kind
    if len(group) < 2 or kind.several or columns.known.label_lists:
        return False
    is_marked = all(mark_and_class(title)[0] for title in _titles(columns, group))
    are_ticks = all(sole.is_yes_or_no(columns, at) for at in group)
    if not (columns.known.soft_labels or (is_marked and not are_ticks)):
        with_fractions = _rows_with_fractions(columns, group)
        is_meant = any(with_fractions) or is_marked or kind == ONE_CLASS
        if not (mostly(with_fractions, 0.5) or (is_meant and _sum_to_one(columns, group))):
            return False
    if kind not in (GUESSED, ONE_CLASS):
        raise PairtuneError(
            f"{columns.source}: {columns.listed(group)} are class probabilities, which are for "
            "--task classification. For another task, name one column with --label_column."
        )
    return True


def _marked(columns: Columns) -> list[list[int]]:
    """Each set of two or more columns of numbers that are named like prob_yes and prob_no."""
    groups: dict[str, list[int]] = defaultdict(list)
    for at in columns.candidates():
        mark, _ = mark_and_class(columns.titles[at])
        if mark and _holds_numbers(columns, at, most=100):
            groups[mark].append(at)
    return [group for group in groups.values() if len(group) > 1]


def _named_for_classes(columns: Columns) -> list[list[int]]:
    """The columns of fractions, if they sum to 1. Columns of only 0 and 1 are several labels."""
    titles = columns.titles
    shares = [at for at in columns.candidates() if _holds_numbers(columns, at, most=1)]
    plain = [at for at in shares if not names.is_known(titles[at])]
    plain = [at for at in plain if not names.names_bookkeeping(titles[at])]
    for group in (shares, plain):
        if len(group) < 2 or not _sum_to_one(columns, group):
            continue
        if columns.request.kind != ONE_CLASS and not any(_rows_with_fractions(columns, group)):
            continue
        usual = [at for at in group if columns.keys[at] in names.LABELS]
        usual = usual or [at for at in group if names.names_label(titles[at])]
        if len(usual) != 1:
            return [group]
        # A similarity beside its distance is a score, but `duplicate` may as well be a class.
        if is_label_word(titles[usual[0]]) and columns.request.kind == GUESSED:
            _ask_between(columns, group, usual[0])
        elif columns.request.kind == ONE_CLASS:
            return [group]
    return []


def _holds_numbers(columns: Columns, at: int, most: int) -> bool:
    """Whether nearly all of a column's cells are numbers from 0 to `most`."""
    cells = columns.holds[at].values[:_ROWS_LOOKED_AT]
    if all(probability_in(cell) is None for cell in cells[:5]):
        return False
    values = map(probability_in, cells)
    return mostly([value is not None and 0 <= value <= most for value in values], 0.6)


def _rows(columns: Columns, group: list[int]) -> list[tuple[str, ...]]:
    """These columns' cells, in the first rows that have any."""
    rows = zip(*(columns.holds[at].texts for at in group), strict=True)
    return [row for row in rows if any(row)]


def _rows_with_fractions(columns: Columns, group: list[int]) -> list[bool]:
    rows = _rows(columns, group)
    fractions = {cell for cell in set().union(*rows) if (probability_in(cell) or 0) % 1}
    return [not fractions.isdisjoint(row) for row in rows]


def _sum_to_one(columns: Columns, group: list[int]) -> bool:
    """Whether most rows do. The others are then refused, each with its line."""
    rows, titles, fitting = _rows(columns, group)[:_ROWS_LOOKED_AT], _titles(columns, group), 0
    for row in rows:
        with suppress(ValueError):
            fitting += soft_label(row, titles) is not None
    return fitting > len(rows) / 2


def _titles(columns: Columns, group: list[int]) -> list[str]:
    return [columns.titles[at] for at in group]


def _is_bare_p(columns: Columns, group: list[int]) -> bool:
    """Whether they are named like p_value, which need not be a class's probability."""
    return mark_and_class(columns.titles[group[0]])[0] == "p"


def _has_all(columns: Columns) -> bool:
    """Whether the table has the columns of soft labels that were trained on."""
    return bool(columns.known.label and all(map(columns.named, columns.known.label.names)))


def _ask_between(columns: Columns, group: list[int], rival: int) -> None:
    _ask_unless_labelled(
        columns,
        f"may have class probabilities in {columns.listed(group)}, or its label in "
        f"{columns.listed([rival])} alone. Choose --label_column {columns.as_flags(group)} or "
        f"--label_column {columns.as_flag(rival)}",
        ignoring=group,
    )


def _ask_unless_labelled(
    columns: Columns, question: str, ignoring: list[int] | None = None
) -> None:
    """Leave the label to the user, unless a flag or another column's name settles it."""
    others = [at for at in columns.candidates() if at not in (ignoring or ())]
    is_named = any(columns.keys[at] in names.LABELS for at in others)
    if "label" not in columns.roles and not is_named:
        columns.questions.append(f"{columns.source} {question}.")
        columns.give("label", [], "content")
