"""Matchers that 0.2.0 saved. They name a record by one hash of all its fields, in their order."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, permutations
from typing import Any

import xxhash

from pairtune.data.escaping import escaped
from pairtune.data.records import Records

OldAnswer = tuple[str, str, bool]
"""Two records' hashes, and whether they match."""

_MOST_HASHES = 3_000_000
_MOST_COPIES = 4


def migrate_matcher(stored: Any) -> Any:
    """The content of a matcher.json, in today's format."""
    if not isinstance(stored, dict) or stored.get("format_version", 1) != 1:
        return stored
    if weights := (stored.get("fields") or {}).get("weights"):
        # This signal went by the columns' headers. Its successor goes by their cells.
        weights["rival_words"] = weights.pop("rival_names", 0.0)
    return stored | {"format_version": 2, "answers": [], "old_answers": stored.get("answers", [])}


def find_old_answers(
    answers: Sequence[OldAnswer], left: Records, right: Records, compared: list[tuple[str, str]]
) -> tuple[list[tuple[int, int, bool]], tuple[OldAnswer, ...]]:
    """The answers whose records are in these tables, by their rows; and the others as they are.

    `compared` are the matcher's columns, each by its name in both tables.
    """
    if not answers:
        return [], ()
    hashes = [each for a, b, _ in answers for each in (a, b)]
    firsts = seconds = _find_records(left, [a for a, _ in compared], hashes)
    if right is not left:
        seconds = _find_records(right, [b for _, b in compared], hashes)
    found, rest = [], []
    for a, b, same in answers:
        if a in firsts and b in seconds:
            found.append((firsts[a], seconds[b], same))
        else:
            rest.append((a, b, same))
    return found, tuple(rest)


def _find_records(table: Records, compared: list[str], hashes: Sequence[str]) -> dict[str, int]:
    """The row of each hash that is found. `compared` are the columns that the matcher compares.

    The matcher does not list the fields that were hashed, so the likely lists are tried in turn.
    """
    tries = max(4, min(1000, _MOST_HASHES // max(len(table), 1)))
    # 0.2.0 took the apostrophe that guards a spreadsheet for a part of the text.
    guarded = {name: list(map(escaped, cells)) for name, cells in table.fields.items()}
    readings = [table.fields] if guarded == table.fields else [guarded, table.fields]
    for columns in islice(_likely_fields(list(table.fields), compared), tries):
        rows: dict[int, list[int]] = {}
        for fields in readings:
            rows |= _rows_by_hash([fields[name] for name in columns])
        # Copies that the answers kept apart had their record's hash plus 1, 2 and so on.
        found = {
            each: copies[min(copy, len(copies) - 1)]
            for each in hashes
            for copy in range(_MOST_COPIES)
            if (copies := rows.get(int(each, 16) - copy))
        }
        if found:
            return found
    return {}


def _rows_by_hash(columns: list[list[str]]) -> dict[int, list[int]]:
    rows: dict[int, list[int]] = {}
    for row, cells in enumerate(zip(*columns, strict=True)):
        folded = " ".join("\0".join(cells).casefold().split())
        key = xxhash.xxh3_64_intdigest(folded.encode("utf-8", "surrogatepass"))
        rows.setdefault(key, []).append(row)
    return rows


def _likely_fields(fields: list[str], compared: list[str]) -> Iterator[Sequence[str]]:
    """The table's fields as they are, and then as they were if some have been added or moved."""
    compared = [name for name in compared if name in fields]
    others = [name for name in fields if name not in compared]
    lists = chain(
        [fields, compared, [name for name in fields if name in compared]],
        ([name for name in fields if name != added] for added in others or fields),
        (
            [*compared[:at], other, *compared[at:]]
            for other in others
            for at in reversed(range(len(compared) + 1))
        ),
        permutations(compared),
        permutations(fields) if others else [],
    )
    return filter(None, lists)
