"""`pairtune dedupe`: a table's rows, each with its cluster of duplicates."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pairtune.batch.job import Job
from pairtune.commands.usage import Usage
from pairtune.inference.predictions import beside
from pairtune.linking.clusters import Clusters
from pairtune.linking.matcher import Matcher
from pairtune.linking.report import Report
from pairtune.linking.settings import Destinations, Linking, by_name
from pairtune.linking.tables import DistinctRecords
from pairtune.utils.blocks import in_blocks
from pairtune.utils.errors import PairtuneError
from pairtune.utils.result import Result
from pairtune.utils.settings import settings


@settings
class Settings(Linking):
    """Group the duplicates in one table."""

    file: str | Path | None = None
    """The table, with a record in each row."""


USAGE = Usage(
    "pairtune dedupe --file customers.csv --output clusters.csv",
    {
        "Table": ("file", "output", "overwrite"),
        "Columns": ("id_column", "text_a_column", "may_differ", "must_agree"),
        "Getting it right": ("questions", "top", "labels", "threshold", "checkpoint", "save"),
    },
)


def dedupe(*arguments: Any, **settings: Any) -> Result:
    """Every row of `file`, a path or a DataFrame, with `cluster`, `keep` and `score` beside it.

    Call it as `dedupe(file)`, or with a model as `dedupe(checkpoint, file)`.
    Clusters are numbered from 1, and the first row of each is the one to keep.
    """
    settings = by_name(arguments, settings, "file")
    file = settings.pop("file", None)
    options = Settings(**settings)
    if file is None:
        raise PairtuneError("Name the table with --file.")
    places = Destinations.of(options, [file])
    with Job.for_file(options, places.output) as job:
        return _deliver(Matcher(options, [file], job=job), places)


def _deliver(matcher: Matcher, places: Destinations) -> Result:
    clusters, table = matcher.clusters(), matcher.tables.left
    verdicts = _verdicts(table, clusters)
    kept = sum(keep for _, keep, _ in verdicts)
    headline = (
        f"Duplicates: {len(verdicts) - kept:,} of {len(verdicts):,} rows, at the threshold "
        f"{clusters.threshold:.4g}. Clusters: {kept:,}."
    )
    report = Report(matcher, clusters, headline)
    report.facts |= {"rows": len(verdicts), "clusters": kept}

    def chunks() -> Iterator[list[list[Any]]]:
        for rows in in_blocks(len(verdicts)):
            yield [[*table.rows.rows[row], *verdicts[row]] for row in rows]

    names = table.rows.names
    return report.deliver(places, [*names, *beside(names, ["cluster", "keep", "score"])], chunks)


def _verdicts(table: DistinctRecords, clusters: Clusters) -> list[tuple[int, bool, float]]:
    """For each row: its cluster, whether it is that cluster's first, and its score."""
    homes, scores = clusters.home.tolist(), clusters.record_scores().tolist()
    alone_but_copied = (table.copies > 1) & clusters.is_alone()
    vague = set(clusters.scores.vague.tolist())
    numbers: dict[int, int] = {}
    verdicts = []
    for row, record in enumerate(table.record_of.tolist()):
        # An empty row is no duplicate, nor is one that says too little, unless it was answered.
        if record < 0 or (record in vague and row not in table.answered):
            home, score = -1 - row, 0.0
        elif row != table.first_rows[record] or alone_but_copied[record]:
            home, score = homes[record], clusters.scores.certain
        else:
            home, score = homes[record], scores[record]
        is_first = home not in numbers
        verdicts.append((numbers.setdefault(home, len(numbers) + 1), is_first, score))
    return verdicts
