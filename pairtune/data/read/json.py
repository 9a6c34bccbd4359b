"""JSON lines and JSON arrays, read a record at a time."""

import json
import re
from collections.abc import Generator, Iterator
from itertools import chain, islice
from typing import Any, TextIO

from pairtune.data.limits import MAX_JSON_DEPTH, MAX_JSON_OBJECT_CHARS, check_columns
from pairtune.data.read.names import is_known
from pairtune.data.read.table import ABSENT, Habits, Row, Table, is_nested, shown
from pairtune.data.read.text import Text
from pairtune.utils.errors import PairtuneError

_START = re.compile(r"""\s*((\[\s*)*+\{\s*(["'][^\n]*:|\})|\[\s*\[\s*["\d\[-]|\[\s*\]?\s*\Z)""")
# Between records there may be commas, comments and the fence that a chat window adds.
_GAP = re.compile(r"(?:[\s,\ufeff]++|(?://|#|```)[^\n]*+)*+")
_ARRAY_OF_ROWS = re.compile(r"\[\s*[\[\]{]")
_BLOCK = 2**18


def _gap_end(text: str, start: int) -> int:
    gap = _GAP.match(text, start)
    return gap.end() if gap else start


def is_json(head: str) -> bool:
    head = head[_gap_end(head, 0) :]
    if _START.match(head):
        return True
    try:
        return isinstance(json.loads(head.partition("\n")[0]), list | dict)
    except (ValueError, RecursionError):
        return False


def json_table(text: Text, max_rows: int | None) -> Table:
    source = text.file.source

    def records(strict: bool) -> Generator[tuple[int, Any], None, None]:
        with text.open(newline=None) as stream:
            yield from _Scanner(stream, source, strict).values()

    each = records(strict=True)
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
    for line, record in islice(numbered(chain(first, each)), max_rows):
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
        for line, record in numbered(records(strict=False)):
            yield line, record if lists else [record.get(key, ABSENT) for key in keys]

    names = None if lists else list(keys)
    return Table(
        source, f"JSON, {text.encoding}", rows(), names, unit, habits=Habits(text.encoding)
    )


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


def _too_deep(where: str) -> PairtuneError:
    return PairtuneError(
        f"{where}: the JSON is nested more deeply than the limit of {MAX_JSON_DEPTH} levels. "
        "Each pair should be one flat object."
    )


def _check_depth(where: str, value: Any) -> None:
    level = [value]
    for _ in range(MAX_JSON_DEPTH + 1):
        level = [each for each in level if isinstance(each, dict | list)]
        if not level:
            return
        level = [*chain.from_iterable(e.values() if isinstance(e, dict) else e for e in level)]
    raise _too_deep(where)


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(items)
    if len(record) < len(items):
        for key, cell in items:
            if record[key] != cell and is_known(key):
                raise ValueError(f"the key {shown(key)} has two values")
    return record


class _Scanner:
    """Yields the values in a file, or in the array that it is, holding one at a time."""

    def __init__(self, stream: TextIO, source: str, strict: bool) -> None:
        """`strict` also looks for repeated keys and deep nesting, which a second pass need not."""
        self.stream, self.source, self.strict = stream, source, strict
        self.buffer, self.at, self.line = "", 0, 1
        hook = _without_repeats if strict else None
        self.decode = json.JSONDecoder(strict=False, object_pairs_hook=hook).raw_decode

    def values(self) -> Iterator[tuple[int, Any]]:
        inside = False
        while self._skip_gap():
            if inside and self.buffer[self.at] == "]":
                inside, self.at = False, self.at + 1
            elif not inside and _ARRAY_OF_ROWS.match(self.buffer, self.at):
                inside, self.at = True, self.at + 1
            else:
                yield self.line, self._value()
        if inside:
            raise self._invalid(self.line, "the array is never closed")

    def _fill(self) -> bool:
        # Doubling keeps the time linear when one value spans many blocks.
        more = self.stream.read(max(_BLOCK, len(self.buffer) - self.at))
        more += self.stream.readline(_BLOCK)
        if more:
            self.buffer, self.at = self.buffer[self.at :] + more, 0
        return bool(more)

    def _move(self, to: int) -> None:
        self.line += self.buffer.count("\n", self.at, to)
        self.at = to

    def _skip_gap(self) -> bool:
        while True:
            self._move(_gap_end(self.buffer, self.at))
            if len(self.buffer) - self.at > 1000 or not self._fill():
                return self.at < len(self.buffer)

    def _value(self) -> Any:
        while True:
            try:
                value, end = self.decode(self.buffer, self.at)
            except json.JSONDecodeError as error:
                unfinished = "Unterminated" in error.msg or error.pos > len(self.buffer) - 20
                if unfinished and len(self.buffer) - self.at > MAX_JSON_OBJECT_CHARS:
                    raise PairtuneError(
                        f"{self.source}, line {self.line}: one JSON value is longer than the limit "
                        f"of {MAX_JSON_OBJECT_CHARS:,} characters. Write one pair on each line."
                    ) from None
                if not (unfinished and self._fill()):
                    raise self._syntax(error) from None
            except RecursionError:
                raise _too_deep(f"{self.source}, line {self.line}") from None
            except ValueError as error:
                raise self._invalid(self.line, str(error)[:100]) from None
            else:
                if self.strict and self._brackets(end) > MAX_JSON_DEPTH:
                    _check_depth(f"{self.source}, line {self.line}", value)
                self._move(end)
                return value

    def _brackets(self, end: int) -> int:
        return self.buffer.count("[", self.at, end) + self.buffer.count("{", self.at, end)

    def _syntax(self, error: json.JSONDecodeError) -> PairtuneError:
        lines = self.buffer[self.at : error.pos].rstrip().count("\n")
        what = error.msg.removesuffix(" at").removesuffix(" starting")
        what = what[0].lower() + what[1:] + (f", on line {self.line + lines}" if lines else "")
        return self._invalid(self.line, what)

    def _invalid(self, line: int, what: str) -> PairtuneError:
        return PairtuneError(
            f"{self.source}, line {line}: this is not valid JSON ({what}). Mend the record, or "
            "save the file again if it was cut short."
        )
