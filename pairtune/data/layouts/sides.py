"""Tables with a record on each side, such as left_name, left_price, right_name, right_price."""

from pairtune.data.columns import Columns
from pairtune.data.names import (
    is_no_field,
    name_words,
    names_bookkeeping,
    names_field,
    names_id,
    names_query,
    side_of,
)
from pairtune.data.profile import mostly

Twins = list[tuple[int, int]]
"""For each field that both records have, its column on the first side and on the second."""
Sides = tuple[list[int], list[int]]


def give_texts(columns: Columns) -> None:
    """Give each text the fields of its side, if both are open and the table has two sides."""
    if columns.names and len(columns.open_texts()) == 2 and (sides := _record_sides(columns)):
        columns.give("text_a", sides[0], "name")
        columns.give("text_b", sides[1], "name")
        _ask_if_one_record(columns)


def _ask_if_one_record(columns: Columns) -> None:
    """Among several other fields, address_1 and address_2 may as well be parts of one record."""
    texts = columns.text_columns()
    side = side_of(columns.titles[texts[0]])
    others = [
        at
        for at in columns.spare()
        if not (columns.holds[at].classes or side_of(columns.titles[at]))
    ]
    is_numbered = len(texts) == 2 and side is not None and side.marks == "1"
    if is_numbered and len(others) > 1 and not (columns.usual_pair() or columns.known.text_a):
        first, second = map(columns.as_flag, texts)
        has_query = any(names_query(columns.titles[at]) for at in others)
        as_negatives = " If they are wrong answers, rename them negative_1, negative_2 and so on."
        columns.questions.append(
            f"{columns.source}: {columns.listed(texts, ' and ')} may be fields of one record, as "
            f"{columns.listed(others)} are. If they are the pair: --text_a_column {first} "
            f"--text_b_column {second}.{as_negatives if has_query else ''}"
        )


def _twin_fields(columns: Columns) -> Twins:
    """The columns whose names differ only as 1 does from 2, if they make up the two texts."""
    titles, holds, usual = columns.titles, columns.holds, columns.usual_pair()
    sided = {side: at for at in columns.candidates() if (side := side_of(titles[at]))}
    twins = []
    for side, at in sided.items():
        other = sided.get(side._replace(side=1))
        is_field = not (is_no_field(side.field) or names_id(titles[at]) or holds[at].nested)
        if side.side == 0 and other is not None and is_field:
            twins.append((at, other))
    texts = [twin for twin in twins if all(map(columns.could_be_text, twin))]
    prose = [(a, b) for a, b in texts if holds[a].prose and not names_bookkeeping(titles[a])]

    if usual and "title" not in usual[0]:
        # Beside sentence1, only a usual field such as a title is part of the text.
        keys, stem = columns.keys, usual[0][:-1]
        fields = {
            at for side, at in sided.items() if names_field(side.field) and stem not in keys[at]
        }
        twins = [
            (a, b)
            for a, b in prose
            if keys[a] == usual[0] or (a in fields and mostly(holds[a].texts, 0.5))
        ]
    elif not usual:
        for twin in [twin for twin in prose[1:] if _is_spare(columns, twin)]:
            columns.reasons |= dict.fromkeys(twin, "mostly empty; to read it: the text flags")
            twins.remove(twin)
            prose.remove(twin)
    if len(twins) > 1:
        if usual and usual[0] not in {columns.keys[a] for a, _ in twins}:
            return []
        paired = {at for twin in twins for at in twin}
        if prose or (texts and paired.issuperset(columns.spare_texts())):
            return twins
    return prose if len(prose) == 1 and not usual else []


def _is_spare(columns: Columns, twin: tuple[int, int]) -> bool:
    """Whether numbered twins, such as rewording_1, are mostly empty and no usual field."""
    side = side_of(columns.titles[twin[0]])
    is_numbered = side is not None and side.marks == "1" and not names_field(side.field)
    return is_numbered and not any(mostly(columns.holds[at].texts, 0.5) for at in twin)


def _record_sides(columns: Columns) -> Sides | None:
    """All the fields of each side, also those that the other side lacks."""
    titles = columns.titles
    if {"id_a", "id_b"} <= set(titles):
        # As `match --questions` writes them: every column of a side is a field.
        marked = _by_mark(columns, "a")
        first, second = (
            [at for at in side if titles[at] not in ("id_a", "id_b")] for side in marked
        )
        if any(map(columns.could_be_text, first)) and any(map(columns.could_be_text, second)):
            return first, second

    twins = _twin_fields(columns)
    first, second = [a for a, _ in twins], [b for _, b in twins]
    if columns.usual_pair():
        return (first, second) if twins else None
    if twins:
        side = side_of(titles[first[0]])
        assert side is not None
        more_first, more_second = _fields(columns, _by_mark(columns, side.marks))
        if len(twins) > 1:
            first += [at for at in more_first if at not in first]
            second += [at for at in more_second if at not in second]
            return first, second

    # Two tables may share few fields or none, or be told apart by other marks.
    marked_sides = [_by_mark(columns, marks) for marks in ("left", "ltable", "l", "a")]
    for sides in (*marked_sides, _by_own_marks(columns)):
        left, right = _fields(columns, sides)
        has_texts = any(map(columns.could_be_text, left)) and any(map(columns.could_be_text, right))
        if has_texts and len(left + right) > 2 and {*left, *right} >= {*columns.spare_texts()}:
            return left, right
    return (first, second) if twins else None


def _by_mark(columns: Columns, marks: str) -> Sides:
    """The free columns of each side, for one pair of marks such as left and right."""
    sides: Sides = ([], [])
    for at in columns.candidates():
        side = side_of(columns.titles[at])
        if side and side.marks == marks and not columns.holds[at].nested:
            sides[side.side].append(at)
    return sides


def _by_own_marks(columns: Columns) -> Sides:
    """Columns such as abt.name and buy.name, or name_x and name_y: two marks that share fields."""
    flat = [at for at in columns.candidates() if not columns.holds[at].nested]
    words = {at: name_words(columns.titles[at]) for at in flat}
    cuts = [
        {at: columns.titles[at].rpartition(".")[::2] for at in flat},
        {at: words[at].partition(" ")[::2] for at in flat},
        {at: words[at].rpartition(" ")[::-2] for at in flat},
    ]
    for cut in cuts:
        by_mark: dict[str, dict[str, int]] = {}
        for at, (mark, field) in cut.items():
            if mark and field and not is_no_field(field):
                by_mark.setdefault(mark, {})[field] = at
        records = [fields for fields in by_mark.values() if len(fields) > 1]
        if len(records) == 2 and records[0].keys() == records[1].keys():
            first, second = records
            # In name_x, name_y, price_x, price_y, the names would pass for marks as well.
            if _are_alike(columns, [(first[field], second[field]) for field in first]):
                return list(first.values()), [second[field] for field in first]
    return [], []


def _are_alike(columns: Columns, twins: Twins) -> bool:
    """Whether the twins are the same fields, going by their kinds and the lengths of the marks."""
    holds = columns.holds
    if any(holds[a].numeric != holds[b].numeric for a, b in twins):
        return False
    marks = {name_words(columns.titles[a]).rpartition(" ")[2] for a, _ in twins}
    return marks not in ({"x", "y"}, {"a", "b"}, {"l", "r"}, {"1", "2"}, {"left", "right"})


def _fields(columns: Columns, sides: Sides) -> Sides:
    """The sides without their ids, and without the columns that are only about them."""

    def is_field(at: int) -> bool:
        side = side_of(columns.titles[at])
        return not names_id(columns.titles[at]) and not (side and is_no_field(side.field))

    return list(filter(is_field, sides[0])), list(filter(is_field, sides[1]))
