"""Tables that are not one pair to a row: nested fields, triples, and ids beside their tables."""

import ast
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from pairtune.data.folder import is_data, list_folder, split_named, table_side
from pairtune.data.read import names as known
from pairtune.data.read.columns import TEXTS, Aim, Columns
from pairtune.data.read.header import Body
from pairtune.data.read.names import name_key, name_words, names_id, side_of
from pairtune.data.read.profile import profiles
from pairtune.data.read.table import ABSENT, Row, cell_text, is_nested
from pairtune.utils.errors import PairtuneError

_POSITIVE = re.compile(r"(pos|positives?|chosen)( \d+| (text|passage|ctx|doc|document)s?)?")
_NEGATIVE = re.compile(
    r"(hard )?(negs?|negatives?|rejected)( ?\d+| (text|passage|ctx|doc|document)s?)?"
)
_ROW_IDS = {"id", "idx", "index", "pairid", "rowid", "guid", "uid", "unnamed0", "no", "row"}


@dataclass(frozen=True)
class Reshaped:
    """A table as its columns are chosen from, and how to turn the file's rows into its rows."""

    body: Body
    convert: Callable[[Iterable[Row]], Iterator[Row]]
    width: int
    """How many of its columns are given back to the user."""


def _reshape(body: Body, names: list[str], rows_of: Callable, width: int) -> Reshaped:
    def convert(rows: Iterable[Row]) -> Iterator[Row]:
        for line, cells in rows:
            for made in rows_of([*cells, *[""] * (body.width - len(cells))][: body.width]):
                yield line, made

    sample = list(convert(body.sample))
    return Reshaped(Body(names, len(names), sample, iter(())), convert, width)


def triples(body: Body, aim: Aim) -> Reshaped | None:
    """A row for each positive and each negative of a query, if the table has columns of both."""
    words = [name_words(name) for name in body.names or ()]
    right = [at for at, name in enumerate(words) if _POSITIVE.fullmatch(name) or name == "sent1"]
    wrong = [at for at, name in enumerate(words) if _NEGATIVE.fullmatch(name)]
    options, memory = aim.options, aim.memory
    if not (body.names and right and wrong) or aim.released or options.single_text:
        return None
    holds = profiles([cells for _, cells in body.sample], body.width)
    kept = [at for at in range(body.width) if at not in right + wrong]
    trained_on = memory.text_b.columns if memory and memory.text_b else ()
    if (
        options.text_b_column
        or options.label_column
        or {"label", "text b"} & {*words}
        or any(column.name in body.names for column in trained_on)
        or any(holds[at].numeric or holds[at].label_words for at in right + wrong)
        or not any(holds[at].values and not holds[at].numeric for at in kept)
    ):
        return None

    def rows_of(cells: list[Any]) -> Iterator[list[Any]]:
        for at in right + wrong:
            for text in _candidates(cells[at]):
                yield [*(cells[each] for each in kept), text, "1" if at in right else "0"]

    names = [*(body.names[at] for at in kept), "text_b", "label"]
    return _reshape(body, names, rows_of, len(names))


def _candidates(cell: Any) -> list[Any]:
    if isinstance(cell, str) and re.match(r"""\s*\[(['"{]|\]\s*$)""", cell):
        # pandas saves a list to CSV as Python would print it.
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            cell = ast.literal_eval(cell.strip())
    items = list(cell) if is_nested(cell) and not isinstance(cell, dict) else [cell]
    items = [item.get("text", item) if isinstance(item, dict) else item for item in items]
    return [item for item in items if cell_text(item)]


def nested(body: Body) -> Reshaped | None:
    """The table with one more column for each field, such as labels.label or texts.0."""

    def paths(cell: Any, path: tuple) -> Iterator[tuple]:
        two_texts = (
            isinstance(cell, list) and len(cell) <= 2 and not {int, float} & {*map(type, cell)}
        )
        if len(path) < 5 and (isinstance(cell, dict) or two_texts):
            for key, inner in cell.items() if isinstance(cell, dict) else enumerate(cell):
                yield from paths(inner, (*path, key))
        elif len(path) > 1 and not is_nested(cell):
            yield path

    def field(cell: Any, path: tuple) -> Any:
        for key in path:
            try:
                cell = cell[key] if is_nested(cell) else ABSENT
            except (LookupError, TypeError):
                return ABSENT
        return cell

    cells = (each for _, row in body.sample[:100] for each in enumerate(row[: body.width]))
    inner = chain.from_iterable(paths(c, (at,)) for at, c in cells if isinstance(c, dict | list))
    if not body.names or not (found := list(dict.fromkeys(inner))[:1000]):
        return None
    names = body.names + [".".join(map(str, [body.names[at], *path])) for at, *path in found]
    made = _reshape(body, names, lambda row: [row + [field(row, p) for p in found]], body.width)
    # A field answers to its own name too, where no other column has that name.
    short = [name_key(name) for name in body.names + [str(path[-1]) for path in found]]
    keys = [k if short.count(k) == 1 else name_key(n) for k, n in zip(short, names, strict=True)]
    return replace(made, body=replace(made.body, keys=keys))


def link_tables(columns: Columns, source: Any) -> dict[str, Any]:
    """Give text roles to the columns of ids whose tables can be found, and return those tables."""
    options, titles = columns.options, columns.titles
    path = Path(os.path.expanduser(source)) if isinstance(source, str | os.PathLike) else None  # noqa: PTH111
    beside: list[Path] = []
    if path:
        files = [path.parent / file for file in sorted(list_folder(path.parent)) if is_data(file)]
        beside = [file for file in files if file != path and file.parent == path.parent]
    given: list[Any] = [options.table_a, options.table_b]
    sided = [[file for file in beside if table_side(file.name) == side] for side in (0, 1)]
    spare = [at for at in columns.free() if columns.keys[at] not in known.CLASSES + known.SCORES]
    ids = [at for at in spare if names_id(titles[at]) and columns.keys[at] not in _ROW_IDS]
    if not ids and (any(given) or all(sided)):
        ids = [at for at in spare if not columns.holds[at].prose][
            : 1 if sum(map(bool, given)) == 1 else 2
        ]
    twins = [at for at in ids if side_of(titles[at])]
    if len(twins) == 2:
        ids = sorted(twins, key=lambda at: (side_of(titles[at]) or "...")[2])
    if len(ids) == 1:
        first = given[0] or (not given[1] and columns.keys[ids[0]] in known.QUERY_IDS)
        ids = [ids[0], -1] if first else [-1, ids[0]]

    def table_for(at: int, side: int) -> Path | None:
        stem = re.sub(r"\bid\b|[\d ]", "", name_words(titles[at]))
        others = [file for file in beside if table_side(file.name) is None]
        named = [
            file for file in others if len(stem) > 2 and stem.rstrip("y") in name_key(file.stem)
        ]
        own = [file for file in named if path and split_named(file.name) == split_named(path.name)]
        shared = [file for file in named or others if not split_named(file.name)]
        found = sided[side] or own or (shared if named or len(twins) == 2 else [])
        return found[0] if len(found) == 1 else None

    tables = {}
    for side, role in enumerate(TEXTS):
        flag = getattr(options, f"{role}_column")
        named = columns.find(flag, f"--{role}_column") if flag else []
        at = named[0] if named else ids[side] if len(ids) == 2 else -1
        if at >= 0 and (table := given[side] or (at in ids and table_for(at, side))):
            columns.give(role, [at], "flag" if named else "name")
            tables[role] = (table, None if named else flag)
        elif given[side]:
            raise PairtuneError(
                f"{columns.source}: nothing says which column holds the ids of {given[side]}. It "
                f"has {columns.listed(range(columns.width))}. Name it with --{role}_column."
            )
    return tables
