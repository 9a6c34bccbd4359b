"""Taking words and their tags out of a table's rows."""

import ast
import re
from contextlib import suppress
from typing import Any

from pairtune.data.columns import Columns
from pairtune.data.table import Row, cell_text, is_nested
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import count

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,]++""", re.DOTALL)
_BRACKETED = re.compile(r"""\[\s*(['"].*['"]|[-\d\s,]*)\s*\]""", re.DOTALL)
_HIDDEN = {"", "_", "-1"}
"""What a test set has in place of its tags."""


def items_of(cell: Any) -> list[str]:
    """A list as it is, or as Python, JSON or NumPy print it; any other text, cut at its spaces."""
    if is_nested(cell) and not isinstance(cell, dict):
        return [cell_text(item) for item in cell]
    text = cell_text(cell)
    if not _BRACKETED.fullmatch(text):
        return text.split()
    return [_unquoted(item) for item in _QUOTED.findall(text[1:-1])]


def is_list(cell: Any) -> bool:
    """Whether a cell is a list, or is written as one."""
    return is_nested(cell) or bool(_BRACKETED.fullmatch(cell_text(cell)))


def _unquoted(item: str) -> str:
    if len(item) < 2 or item[0] not in "'\"":
        return item
    if "\\" in item:
        # JSON may escape a slash, and writes an emoji in two halves.
        with suppress(ValueError, SyntaxError):
            text = ast.literal_eval(re.sub(r"(?<!\\)((?:\\\\)*)\\/", r"\1/", item))
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()
    return item[1:-1].strip()


def read_tagged(columns: Columns, rows: list[Row]) -> dict[str, Any]:
    """These rows' texts, words, tags and labels, as `Pairs` names them."""
    first, second = columns.roles["text_a"][0], columns.at("text_b")
    words = [items_of(cells[first if second is None else second]) for _, cells in rows]
    tags = _read_tags(columns, rows, words)
    texts = [" ".join(sentence) for sentence in words]
    read: dict[str, Any] = {"text_a": texts, "text_b": None}
    if second is not None:
        cells = [row[first] for _, row in rows]
        firsts = [" ".join(items_of(c)) if is_list(c) else cell_text(c) for c in cells]
        read = {"text_a": firsts, "text_b": texts}
    return read | {"words": words, "tags": tags, "labels": [" ".join(row) or None for row in tags]}


def _read_tags(columns: Columns, rows: list[Row], words: list[list[str]]) -> list[list[str]]:
    """A tag for each word of each row; [] for a row without tags."""
    at = columns.at("label")
    if at is None or not columns.request.needs_labels:
        return [[] for _ in rows]
    classes = columns.table.class_names.get(columns.titles[at], [])
    spelling = {str(number): name for number, name in enumerate(classes)}
    found = []
    for (line, cells), sentence in zip(rows, words, strict=True):
        # setdefault also makes equal tags one string, which saves memory.
        tags = [spelling.setdefault(tag, tag) for tag in items_of(cells[at])]
        if _HIDDEN.issuperset(tags):
            tags = []
        elif len(tags) != len(sentence) or "" in tags:
            raise PairtuneError(
                f"{columns.table.where(line)}: it has {count(len(sentence), 'word')} and "
                f"{count(sum(map(bool, tags)), 'tag')}. Give each word one tag."
            )
        found.append(tags)
    return found
