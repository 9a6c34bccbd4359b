"""JSON lines and JSON arrays, read a record at a time."""

import json
import re
from collections.abc import Generator, Iterator
from itertools import chain, islice
from typing import Any

from pairtune.data.limits import MAX_JSON_DEPTH, MAX_JSON_OBJECT_CHARS, check_columns
from pairtune.data.read.names import is_known
from pairtune.data.read.table import ABSENT, Habits, Row, Table, is_nested, shown
from pairtune.data.read.text import File
from pairtune.utils.errors import PairtuneError

_START = re.compile(r"""\s*((\[\s*)*+\{\s*(["'][^\n]*:|\})|\[\s*\[\s*["\d\[-]|\[\s*\]?\s*\Z)""")
# Between records there may be commas, comments and the fence that a chat window adds.
_GAP = re.compile(r"(?:[\s,\ufeff]++|(?://|#|```)[^\n]*+)*+")
_ARRAY_OF_ROWS = re.compile(r"\[\s*[\[\]{]")
_BLOCK = 2**18


def _is_json(head: str) -> bool:
    head = _GAP.sub("", head, count=1)
    try:
        return bool(_START.match(head)) or isinstance(json.loads(head.split("\n")[0]), list | dict)
    except (ValueError, RecursionError):
        return False


def json_table(file: File) -> Table | None:
    if file.options.separator is not None or not _is_json(file.head):
        return None
    source, each = file.source, _values(file, strict=True)
    first = list(islice(each, 2))
    wrapped = _unwrap(source, first[0][1]) if len(first) == 1 else None
    # An array on one line is no place to look for "line 1".
    by_line = wrapped is None and len({line for line, _ in first}) == len(first)
    unit = "line" if by_line else "row"

    def numbered(found: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        if wrapped is not None:
            return enumerate(wrapped, 1)
        return found if by_line else enumerate((record for _, record in found), 1)

    # Any record may bring a new key, so they are all read once before the first is given out.
    lists = isinstance((wrapped or [first[0][1] if first else None])[0], list)
    keys: dict[str, None] = {}
    for line, record in islice(numbered(chain(first, each)), file.options.max_rows):
        if not isinstance(record, list if lists else dict):
            raise PairtuneError(
                f"{source}, {unit} {line}: {shown(str(record))} is not a record. Each pair must be "
                'an object such as {"text_a": "...", "text_b": "...", "label": 1}.'
            )
        if isinstance(record, dict) and not record.keys() <= keys.keys():
            keys |= dict.fromkeys(record)
            check_columns(f"{source}, {unit} {line}", len(keys))
    each.close()

    def rows() -> Generator[Row, None, None]:
        for line, record in numbered(_values(file, strict=False)):
            yield line, record if lists else [record.get(key, ABSENT) for key in keys]

    names, habits = None if lists else list(keys), Habits(file.encoding)
    return Table(source, f"JSON, {file.encoding}", rows(), names, unit, habits=habits)


def _unwrap(source: str, value: Any) -> list[Any] | None:
    """The records in a file that is one object, in any of the layouts that pandas writes."""
    if not isinstance(value, dict) or not value:
        return None
    columns, data, parts = value.get("columns"), value.get("data"), list(value.values())
    if isinstance(columns, list) and isinstance(data, list):
        return [columns, *data] if all(isinstance(row, list) for row in data) else None
    if sum(is_known(key) and not is_nested(cell) for key, cell in value.items()) > 1:
        return None
    tables = {
        key: part
        for key, part in value.items()
        if isinstance(part, list) and part and isinstance(part[0], dict | list)
    }
    if len(tables) > 1:
        raise PairtuneError(
            f"{source} holds several lists of records ({', '.join(map(shown, list(tables)[:5]))}). "
            "Save each in its own file, such as train.json and test.json."
        )
    if tables:
        return next(iter(tables.values()))
    if all(isinstance(part, list) for part in parts):
        if len(set(map(len, parts))) > 1:
            raise PairtuneError(f"{source}: its columns differ in length. Give each row all cells.")
        return [dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True)]
    if not all(isinstance(part, dict) for part in parts):
        return None
    if not any(map(is_known, value)) and not all(key.isdigit() for key in parts[0]):
        return parts
    index = dict.fromkeys(chain.from_iterable(parts))
    check_columns(source, len(value))
    return [{name: part[key] for name, part in value.items() if key in part} for key in index]


def _check_depth(value: Any, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_JSON_DEPTH:
            raise RecursionError
        for part in value.values() if isinstance(value, dict) else value:
            _check_depth(part, depth + 1)


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(items)
    if len(record) < len(items):
        for key, cell in items:
            if record[key] != cell and is_known(key):
                raise ValueError(f"the key {shown(key)} has two values")
    return record


def _values(file: File, strict: bool) -> Generator[tuple[int, Any], None, None]:
    """Each value in the file, or in the array that it is, with its line, holding one at a time.

    `strict` also looks for repeated keys and deep nesting, which a second pass need not. The
    streaming parsers, such as ijson, count no lines and refuse the NaN that `json.dump` writes.
    """
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_without_repeats if strict else None)
    text, at, line, inside, more, short = "", 0, 1, False, "...", False
    with file.text(newline=None) as stream:
        try:
            while more or at < len(text):
                if more and (short or len(text) - at < 1000):
                    if len(text) - at > MAX_JSON_OBJECT_CHARS:
                        raise PairtuneError(
                            f"{file.source}, line {line}: one JSON value is longer than the limit "
                            f"of {MAX_JSON_OBJECT_CHARS:,} characters. Write one pair on each line."
                        )
                    # Doubling keeps the time linear when one value spans many blocks.
                    more = stream.read(max(_BLOCK, len(text) - at)) + stream.readline(_BLOCK)
                    text, at, short = text[at:] + more, 0, False
                    continue
                if (gap := _GAP.match(text, at)) and gap.end() > at:
                    end = gap.end()
                elif text[at] == "]" if inside else _ARRAY_OF_ROWS.match(text, at):
                    inside, end = not inside, at + 1
                else:
                    try:
                        value, end = decoder.raw_decode(text, at)
                    except json.JSONDecodeError as error:
                        short = "Unterminated" in error.msg or error.pos > len(text) - 20
                        if short and more:
                            continue
                        last = line + text[at : error.pos].rstrip().count("\n")
                        what = re.sub("( starting)? at$", "", error.msg[0].lower() + error.msg[1:])
                        raise ValueError(what + f", on line {last}" * (last > line)) from None
                    if (
                        strict
                        and text.count("[", at, end) + text.count("{", at, end) > MAX_JSON_DEPTH
                    ):
                        _check_depth(value)
                    yield line, value
                line, at = line + text.count("\n", at, end), end
            if inside:
                raise ValueError("the array is never closed")
        except RecursionError:
            raise PairtuneError(
                f"{file.source}, line {line}: the JSON is nested more deeply than the limit of "
                f"{MAX_JSON_DEPTH} levels. Each pair should be one flat object."
            ) from None
        except PairtuneError:
            raise
        except ValueError as error:
            raise PairtuneError(
                f"{file.source}, line {line}: this is not valid JSON ({str(error)[:100]}). Mend "
                "the record, or save the file again if it was cut short."
            ) from None
