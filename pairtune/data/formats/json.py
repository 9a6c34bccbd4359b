"""JSON lines and JSON arrays, read a record at a time."""

import json
import re
from collections.abc import Generator, Iterator
from itertools import chain, islice
from typing import Any, TextIO

from pairtune.data.formats.text import File
from pairtune.data.limits import MAX_JSON_DEPTH, MAX_JSON_OBJECT_CHARS, check_columns
from pairtune.data.names import PAIRS, is_known, name_key
from pairtune.data.table import ABSENT, Row, Table, is_nested, shown
from pairtune.utils.errors import PairtuneError

_START = re.compile(r"""\s*((\[\s*)*+\{\s*(["'][^\n]*:|\})|\[\s*\[\s*["\d\[-]|\[\s*\]?\s*\Z)""")
# Between records there may be commas, comments and the fence that a chat window adds.
_GAP = re.compile(r"(?:[\s,\ufeff]++|(?://|#|```)[^\n]*+)*+")
_ARRAY_OF_ROWS = re.compile(r"\[\s*[\[\]{]")
_BLOCK_CHARS = 2**18

_Numbered = Iterator[tuple[int, Any]]


def json_table(file: File) -> Table | None:
    """The file as a table with a column for each key, or None if it is not JSON."""
    head = _GAP.sub("", re.sub(r"\r\n?", "\n", file.head), count=1)
    if file.options.separator is not None or not _is_json(head):
        return None
    source, lines_are_rows = file.source, _lines_are_rows(head)
    values = _values(file, lines_are_rows, strict=True)
    first = list(islice(values, 2))
    wrapped = _unwrap(file, first[0][1]) if len(first) == 1 else None
    # An array on one line is no place to look for "line 1".
    by_line = wrapped is None and len({line for line, _ in first}) == len(first)
    unit = "line" if by_line else "row"
    first_records = wrapped or [value for _, value in first]
    are_lists = bool(first_records) and isinstance(first_records[0], list)
    has_records = are_lists and _is_record_pair(first_records[0])

    def numbered(found: _Numbered) -> _Numbered:
        if wrapped is not None:
            found = enumerate(wrapped, 1)
        elif not by_line:
            found = enumerate((record for _, record in found), 1)
        return ((line, _by_side(row)) for line, row in found) if has_records else found

    # Any record may bring a new key, so they are all read once before the first is given out.
    has_keys = has_records or not are_lists
    keys: dict[str, None] = {}
    for line, record in islice(numbered(chain(first, values)), file.options.max_rows):
        if not isinstance(record, dict if has_keys else list):
            raise PairtuneError(
                f"{source}, {unit} {line}: {shown(str(record))} is not a record. Each pair must be "
                'an object such as {"text_a": "...", "text_b": "...", "label": 1}.'
            )
        if isinstance(record, dict) and not record.keys() <= keys.keys():
            keys |= dict.fromkeys(record)
            check_columns(f"{source}, {unit} {line}", len(keys))
    values.close()

    def rows() -> Generator[Row, None, None]:
        for line, record in numbered(_values(file, lines_are_rows, strict=False)):
            if has_keys and isinstance(record, dict):
                yield line, [record.get(key, ABSENT) for key in keys]
            else:
                yield line, record if isinstance(record, list) else [record]

    names = list(keys) if has_keys else None
    return Table(source, f"JSON, {file.encoding}", rows(), names, unit, encoding=file.encoding)


def _is_json(head: str) -> bool:
    return bool(_START.match(head)) or isinstance(_first_line(head), list | dict)


def _first_line(head: str) -> Any:
    """The value on the first line, or None if that is not a whole one."""
    try:
        return json.loads(head.partition("\n")[0])
    except (ValueError, RecursionError):
        return None


def _lines_are_rows(head: str) -> bool:
    """Whether a line such as [record, record] is one row, and not an array of rows."""
    row = _first_line(head)
    if not isinstance(row, list):
        return False
    if not _is_record_pair(row):
        return not all(map(is_nested, row))
    keys = {name_key(key) for record in row if isinstance(record, dict) for key in record}
    are_pairs = "label" in keys or any(keys.issuperset(pair) for pair in PAIRS)
    has_more_lines = head.partition("\n")[2].lstrip().startswith("[")
    return not are_pairs and (len(row) > 2 or has_more_lines)


def _is_record_pair(row: list[Any]) -> bool:
    return sum(isinstance(item, dict) for item in row) == 2


def _by_side(row: Any) -> Any:
    """[record, record, 1] as an object with the keys left, right and column_3."""
    if not isinstance(row, list) or not _is_record_pair(row):
        return row
    sides = iter(("left", "right"))
    return {
        next(sides) if isinstance(item, dict) else f"column_{at + 1}": item
        for at, item in enumerate(row)
    }


def _unwrap(file: File, value: Any) -> list[Any] | None:
    """The records in a file that is one object, in any of the layouts that pandas writes."""
    if not isinstance(value, dict) or not value:
        return None
    source, parts = file.source, list(value.values())
    columns, data = value.get("columns"), value.get("data")
    if isinstance(columns, list) and isinstance(data, list):
        return [columns, *data] if all(isinstance(row, list) for row in data) else None
    is_one_record = sum(is_known(key) and not is_nested(cell) for key, cell in value.items()) > 1
    if is_one_record:
        return None

    tables = [
        key
        for key, part in value.items()
        if isinstance(part, list) and part and isinstance(part[0], dict | list)
    ]
    if len(tables) > 1:
        raise PairtuneError(
            f"{source} holds several lists of records ({', '.join(map(shown, tables[:5]))}). "
            "Save each in its own file, such as train.json and test.json."
        )
    if tables:
        for key in value:
            if key != tables[0]:
                file.ledger.skip("column", key, f"outside the list of records in {source}")
        return value[tables[0]]

    if all(isinstance(part, list) for part in parts):  # {column: [cell, ...]}
        if len(set(map(len, parts))) > 1:
            raise PairtuneError(f"{source}: its columns differ in length. Give each row all cells.")
        return [dict(zip(value, cells, strict=True)) for cells in zip(*parts, strict=True)]
    if not all(isinstance(part, dict) for part in parts):
        return None
    if not any(map(is_known, value)) and not all(key.isdigit() for key in parts[0]):
        return parts  # {index: {column: cell}}
    check_columns(source, len(value))  # {column: {index: cell}}
    index = dict.fromkeys(chain.from_iterable(parts))
    return [{name: part[key] for name, part in value.items() if key in part} for key in index]


def _values(
    file: File, lines_are_rows: bool, strict: bool
) -> Generator[tuple[int, Any], None, None]:
    """Each value in the file, or in the array that it is, with its line.

    `strict` also looks for repeated keys and deep nesting, which a second pass need not.
    """
    with file.text(newline=None) as stream:
        scanner = _Scanner(stream, strict, opens_arrays=not lines_are_rows)
        try:
            yield from scanner.values()
        except RecursionError:
            raise PairtuneError(
                f"{file.source}, line {scanner.line}: the JSON is nested more deeply than the "
                f"limit of {MAX_JSON_DEPTH} levels. Each pair should be one flat object."
            ) from None
        except OverflowError:
            raise PairtuneError(
                f"{file.source}, line {scanner.line}: one JSON value is longer than the limit of "
                f"{MAX_JSON_OBJECT_CHARS:,} characters. Write one pair on each line."
            ) from None
        except PairtuneError:
            raise
        except ValueError as error:
            raise PairtuneError(
                f"{file.source}, line {scanner.line}: this is not valid JSON ({str(error)[:100]}). "
                "Mend the record, or save the file again if it was cut short."
            ) from None


class _Scanner:
    """Goes through a stream of JSON values, holding one block of its text at a time.

    The streaming parsers, such as ijson, count no lines and refuse the NaN that `json.dump` writes.
    """

    def __init__(self, stream: TextIO, strict: bool, opens_arrays: bool) -> None:
        self._stream, self._strict, self._opens_arrays = stream, strict, opens_arrays
        hook = _without_repeats if strict else None
        self._decoder = json.JSONDecoder(strict=False, object_pairs_hook=hook)
        self._text, self._at, self._has_more = "", 0, True
        self.line = 1

    def values(self) -> _Numbered:
        """Each value with its line. An array of rows gives its rows, one by one."""
        in_array = False
        while self._has_more or self._at < len(self._text):
            text, at = self._text, self._at
            if self._has_more and len(text) - at < 1000:
                self._read_more()
                continue
            gap = _GAP.match(text, at)
            if gap and gap.end() > at:
                end = gap.end()
            elif in_array and text[at] == "]":
                in_array, end = False, at + 1
            elif not in_array and self._opens_arrays and _ARRAY_OF_ROWS.match(text, at):
                in_array, end = True, at + 1
            elif decoded := self._decode():
                value, end = decoded
                yield self.line, value
            else:
                self._read_more()
                continue
            self.line += text.count("\n", at, end)
            self._at = end
        if in_array:
            raise ValueError("the array is never closed")

    def _read_more(self) -> None:
        rest = self._text[self._at :]
        if len(rest) > MAX_JSON_OBJECT_CHARS:
            raise OverflowError
        # Doubling keeps the time linear when one value spans many blocks.
        more = self._stream.read(max(_BLOCK_CHARS, len(rest))) + self._stream.readline(_BLOCK_CHARS)
        self._text, self._at, self._has_more = rest + more, 0, bool(more)

    def _decode(self) -> tuple[Any, int] | None:
        """The next value and where it ends; None if it runs past the block."""
        text, at = self._text, self._at
        try:
            value, end = self._decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            if self._has_more and ("Unterminated" in error.msg or error.pos > len(text) - 20):
                return None
            problem = re.sub("( starting)? at$", "", error.msg[0].lower() + error.msg[1:])
            if later := text[at : error.pos].rstrip().count("\n"):
                problem += f", on line {self.line + later}"
            raise ValueError(problem) from None
        if self._strict and text.count("[", at, end) + text.count("{", at, end) > MAX_JSON_DEPTH:
            _check_depth(value)
        return value, end


def _check_depth(value: Any, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_JSON_DEPTH:
            raise RecursionError
        for part in value.values() if isinstance(value, dict) else value:
            _check_depth(part, depth + 1)


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    """An object's keys and values, unless a key that matters has two."""
    record = dict(items)
    if len(record) < len(items):
        for key, cell in items:
            if record[key] != cell and is_known(key):
                raise ValueError(f"the key {shown(key)} has two values")
    return record
