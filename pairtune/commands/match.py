"""`pairtune match`: the records of two tables that are the same thing."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from pairtune.batch.job import Job
from pairtune.commands.usage import Usage
from pairtune.linking.matcher import Matcher
from pairtune.linking.matches import Matches
from pairtune.linking.report import Report
from pairtune.linking.settings import Destinations, Linking, by_name
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger
from pairtune.utils.result import Result
from pairtune.utils.settings import settings

_MOST_MATCHES = 20_000_000
_CHUNK_ROWS = 10_000


@settings
class Settings(Linking):
    """Find the records of two tables that match."""

    table_a: str | None = None
    """The records to find partners for."""
    table_b: str | None = None
    """The records among which to look."""
    text_b_column: str | None = None
    """Table B's columns to compare, as in a,b."""
    one_to_one: bool = False
    """Give each record one partner at most."""


USAGE = Usage(
    "pairtune match --table_a ours.csv --table_b theirs.csv --output matches.csv",
    {
        "Tables": ("table_a", "table_b", "output", "one_to_one", "overwrite"),
        "Columns": ("id_column", "text_a_column", "text_b_column", "may_differ", "must_agree"),
        "Getting it right": ("questions", "top", "labels", "threshold", "checkpoint", "save"),
    },
)


def match(*arguments: Any, **settings: Any) -> Result:
    """A row for each match: `id_a`, `id_b`, `score` and the texts. A table may be a DataFrame.

    Call it as `match(table_a, table_b)`, or with a model as `match(checkpoint, table_a, table_b)`.
    """
    settings = by_name(arguments, settings, "table_a", "table_b")
    table_a, table_b = settings.pop("table_a", None), settings.pop("table_b", None)
    options = Settings(**settings)
    if table_a is None or table_b is None:
        raise PairtuneError(
            "Name both tables, with --table_a and --table_b. For one, use `dedupe`."
        )
    places = Destinations.of(options, [table_a, table_b])
    with Job.for_file(options, places.output) as job:
        return _deliver(Matcher(options, [table_a, table_b], options.one_to_one, job), places)


def _deliver(matcher: Matcher, places: Destinations) -> Result:
    matches = matcher.matches()
    if len(matches) > _MOST_MATCHES:
        raise PairtuneError(
            f"So many rows are copies that they make {len(matches):,} matches, and the limit is "
            f"{_MOST_MATCHES:,}. Run `dedupe` first, read more columns, or pass --one_to_one."
        )
    left, right = matcher.tables.left.rows, matcher.tables.right.rows
    if matches.partners is not None and _repeats_a_row(matches):
        logger.warning("--labels gives some records several partners, and overrules --one_to_one.")
    headline = (
        f"Matches: {len(matches):,} of {len(matcher.candidates):,} candidates, at the threshold "
        f"{matches.threshold:.4g}. Of the {len(left):,} records of table A, "
        f"{matches.matched_rows():,} have one."
    )
    report = Report(matcher, matches, headline)
    report.facts["rows"] = len(matches)

    # An id that repeats cannot name a row, so rows go by number and it is given beside them.
    columns = ["id_a", "id_b", "score", "text_a", "text_b"]
    repeated = []
    for side, table in enumerate((left, right)):
        if table.repeated_id:
            name = f"{table.repeated_id}_{'ab'[side]}"
            columns.append(f"own_{name}" if name in columns else name)
            repeated.append((side, table.fields[table.repeated_id]))

    def chunks() -> Iterator[list[list[Any]]]:
        rows = (
            [left.ids[a], right.ids[b], score, left.texts[a], right.texts[b]]
            + [cells[(a, b)[side]] for side, cells in repeated]
            for a, b, score in matches.rows()
        )
        while chunk := list(islice(rows, _CHUNK_ROWS)):
            yield chunk

    return report.deliver(places, columns, chunks)


def _repeats_a_row(matches: Matches) -> bool:
    rows = [(a, b) for a, b, _ in matches.rows()]
    return any(len(set(side)) < len(rows) for side in zip(*rows, strict=True))
