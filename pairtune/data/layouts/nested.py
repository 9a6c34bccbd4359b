"""JSON whose texts or labels are nested fields, such as labels.label or texts.0."""

from collections.abc import Iterable, Iterator
from typing import Any

from pairtune.data.columns import Columns
from pairtune.data.layouts.base import Layout, columns_of, reshaped_body, sample_rows
from pairtune.data.names import HALVES, LABELS, SINGLE, name_key
from pairtune.data.profile import mostly
from pairtune.data.table import ABSENT, Row, is_nested

_DEEPEST, _MOST_FIELDS = 5, 1000


def recognise(columns: Columns) -> Layout | None:
    """The table with one more column for each nested field, if its own columns are not enough."""
    found: dict[tuple, None] = {}
    for _, cells in columns.body.sample if columns.names else ():
        for at, cell in enumerate(cells[: columns.width]):
            if isinstance(cell, dict | list):
                found |= dict.fromkeys(_paths(cell, (at,)))
    own = columns.titles
    fields = {path: ".".join(map(str, [own[path[0]], *path[1:]])) for path in found}
    # The first items of a list that is longer elsewhere are not all of it, so they must be named.
    told = " ".join([*map(str, columns.options.given().values()), *columns.known.names()])
    paths = [
        path
        for path, name in fields.items()
        if len(path) > 1 and (path[:-1] not in found or isinstance(path[-1], str) or name in told)
    ][:_MOST_FIELDS]
    short = [name_key(name) for name in own + [str(path[-1]) for path in paths]]
    if not paths or _has_enough(columns, short[len(own) :]):
        return None

    def convert(rows: Iterable[Row]) -> Iterator[Row]:
        return ((line, cells + [_field(cells, path) for path in paths]) for line, cells in rows)

    names = own + [fields[path] for path in paths]
    body = reshaped_body(columns, names, convert(sample_rows(columns)))
    # A field answers to its own name too, where no other column has that name.
    body.keys = [
        key if short.count(key) == 1 else name_key(name)
        for key, name in zip(short, names, strict=True)
    ]
    body.consumed = {path[0] for path in paths if path[:1] not in found}
    flat = columns_of(body, columns)
    for at in body.consumed:
        if not flat.holds[at].lists:
            flat.reasons[at] = "its fields are read in its place"
    return Layout(flat, convert=convert, shown_width=columns.width)


def _has_enough(columns: Columns, field_keys: list[str]) -> bool:
    """Whether the table's own columns have the texts, the label, and all that is asked for."""
    holds, keys, every = columns.holds, columns.keys, range(columns.width)
    given = columns.options.given()
    flags = [value for flag, value in given.items() if flag.endswith("_column") and value != "none"]
    stored = [name for name in columns.known.names() if name_key(name.split(".")[-1]) in field_keys]
    if not all(columns.find(name, "--text_a_column") for name in [*flags, *stored]):
        return False

    plain = [at for at in every if mostly([isinstance(cell, str) for cell in holds[at].cells], 0.5)]
    prose = [at for at in columns.spare_texts() if not columns.is_aside(at)]
    texts = [at for at in every if at in prose or (at in plain and keys[at] in HALVES)]
    texts += filter(columns.is_text_in_parts, every)
    is_single = columns.options.single_text or any(keys[at] in SINGLE for at in texts)
    has_texts = columns.has_told_texts and not columns.known.text_a or len(texts) > 1
    has_label = any(
        key in LABELS and (holds[at].lists or not holds[at].nested) for at, key in enumerate(keys)
    )
    has_label = has_label or "label_column" in given or LABELS.isdisjoint(field_keys)
    return bool(has_texts or (texts and is_single)) and has_label


def _paths(cell: Any, path: tuple) -> Iterator[tuple]:
    """The ways down to the fields of a cell. A list of one or two texts or records has fields."""
    is_pair = isinstance(cell, list) and len(cell) <= 2 and not {int, float} & set(map(type, cell))
    if len(path) < _DEEPEST and isinstance(cell, dict):
        for key, inner in cell.items():
            yield from _paths(inner, (*path, key))
    elif len(path) < _DEEPEST and is_pair:
        for at, inner in enumerate(cell):
            yield from _paths(inner, (*path, at))
    elif len(path) > 1 or is_nested(cell):
        yield path


def _field(cell: Any, path: tuple) -> Any:
    for key in path:
        try:
            cell = cell[key] if is_nested(cell) else ABSENT
        except (LookupError, TypeError):
            return ABSENT
    return cell
