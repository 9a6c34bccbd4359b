"""`pairtune compare`: whether one checkpoint beats another on the same pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from os import fspath
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from tyro.conf import Positional

from pairtune.config import Scoring
from pairtune.data.labels import value_key
from pairtune.data.pairs import Pairs
from pairtune.evaluation import paired
from pairtune.evaluation.intervals import BLOCKS
from pairtune.inference.predictor import Predictor
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.stored_data import count_seen, read_inputs, same_rows, trained_keys
from pairtune.tasks import TaskFlag
from pairtune.tasks.metrics import Tally, figure
from pairtune.utils.console import table
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger
from pairtune.utils.result import Result
from pairtune.utils.settings import settings
from pairtune.utils.wording import count

_ALPHA = 0.05


@settings
class Settings(Scoring):
    """Test whether checkpoints differ on the same pairs."""

    checkpoints: Positional[tuple[str, ...]] = field(default=())
    """Two or more runs or checkpoints."""
    data_dir: str | Path | None = None
    """Compare on this data set's test split, or on dev if test has no labels."""
    file: str | Path | None = None
    """Compare on this one file instead."""
    task: TaskFlag = "auto"
    """What the labels mean. Default: the checkpoint's own task."""
    positive_label: str | None = None
    """Of two labels, the one that means yes. Default: the checkpoint's own."""
    metric: str | None = None
    """Default: accuracy, spearman or map, by task."""


@dataclass(frozen=True, eq=False)
class _Side:
    name: str
    tallies: list[Tally]
    """One for each seed."""
    scores: list[float]
    hits: np.ndarray | None
    """For accuracy, whether the first seed is right on each row."""


def compare(*checkpoints: str | Path, **settings: Any) -> "Comparison":
    """Test whether checkpoints differ on the same pairs: `file`, or `data_dir`'s test split.

    `result["difference"]` is the second checkpoint's score minus the first's.
    """
    data, file = settings.pop("data_dir", None), settings.pop("file", None)
    names = [fspath(each) for each in checkpoints or settings.pop("checkpoints", ())]
    options = Settings(**settings)
    if len(names) < 2:
        raise PairtuneError("Name two or more checkpoints: pairtune compare RUN_A RUN_B.")
    places = [Checkpoint.find(name) for name in names]
    # A run leads, since it knows its data, its held-out rows and its labels.
    lead = next((at for at, place in enumerate(places) if place.record), 0)
    first, record = _open(names[lead], options, places[lead]), places[lead].record
    split, pairs = list(read_inputs(data, file, options, first.spec, record).scored.items())[-1]
    task = first.for_labels(options.task, options.positive_label, [pairs]).task
    metric = task.choose_metric(options.metric)
    if options.ensemble and not any(place.seeds for place in places):
        raise PairtuneError("--ensemble needs a run trained with --seeds. Leave the flag out.")
    seeded = not options.ensemble and all(len(place.seeds) > 1 for place in places)
    if not seeded and not options.ensemble and any(place.seeds for place in places):
        logger.info("Not every side has several seeds, so each run's best/ is compared.")
    if split == "dev":
        logger.info(
            "Comparing on dev, since there is no labelled test split. Dev also chose the epochs."
        )

    def rows_of(predictor: Predictor) -> Pairs:
        """The same rows and labels, with the texts that this model was trained to read."""
        if predictor.spec.foreign or predictor.spec.reading == first.spec.reading:
            return pairs
        theirs = same_rows(pairs, data, file, options, predictor.spec, record)
        if not _same_labels(theirs, pairs):
            raise PairtuneError(
                f"{predictor.name} and {first.name} take their labels from "
                f"different columns of {pairs.source}. Choose one with --label_column."
            )
        return replace(pairs, text_a=theirs.text_a, text_b=theirs.text_b)

    sides = []
    for name, place in zip(names, places, strict=True):
        scored, rows = [], None
        # One at a time, so that the seeds need not fit in memory together.
        for model in map(str, place.seeds) if seeded else [name]:
            predictor = first if model == names[lead] else _open(model, options, place)
            rows = rows or rows_of(predictor)
            scored.append(_score(predictor.for_task(task), rows, metric))
        if rows and (keys := trained_keys(place)) is not None and (leaks := count_seen(keys, rows)):
            logger.warning(
                f"{name} trained on {leaks:,} of these {len(pairs):,} rows, which flatters it."
            )
        tallies = [tally for tally, _ in scored]
        scores = [each.values()[metric] for each in tallies]
        sides.append(_Side(name, tallies, scores, scored[0][1]))
    return Comparison(sides, metric, pairs)


def _same_labels(one: Pairs, other: Pairs) -> bool:
    keys = ([value_key(label or "") for label in each.labels] for each in (one, other))
    return not any(one.labels) or next(keys) == next(keys)


def _open(model: str, options: Settings, place: Checkpoint) -> Predictor:
    return Checkpoint.find(model).predictor(
        replace(options, ensemble=options.ensemble and bool(place.seeds))
    )


def _score(predictor: Predictor, pairs: Pairs, metric: str) -> tuple[Tally, np.ndarray | None]:
    task, calibration = predictor.task, predictor.calibration
    outputs = predictor.outputs(pairs, check=False) / (calibration.temperature or 1)
    if np.isnan(task.metrics(outputs, pairs)[metric]):
        raise PairtuneError(
            f"{predictor.name} has no {metric} on {pairs.source}: the labels or its outputs "
            "do not vary enough to define one. Choose another --metric, or other rows."
        )
    tallies = task.tallies(outputs, pairs, BLOCKS, calibration.threshold)
    hits = task.right(outputs, pairs, calibration.threshold) if metric == "accuracy" else None
    return next(each for each in tallies if metric in each.values()), hits


def _test(first: _Side, second: _Side, metric: str, alpha: float) -> tuple[str, paired.Difference]:
    if len(first.tallies) > 1:
        found = paired.over_seeds(first.tallies, second.tallies, metric, alpha)
        return "Welch's test over seeds and rows", found
    if first.hits is not None and second.hits is not None:
        return "McNemar's exact test", paired.mcnemar(first.hits, second.hits, alpha)
    found = paired.permutation(first.tallies[0], second.tallies[0], metric, alpha)
    return "paired permutation test", found


class Comparison(Result):
    """What `compare` returns. Every difference is the later checkpoint minus the earlier."""

    def __init__(self, sides: Sequence[_Side], metric: str, pairs: Pairs) -> None:
        self._names, self._scores = [side.name for side in sides], [side.scores for side in sides]
        self._metric, self._rows, self._source = metric, len(pairs), pairs.source
        twos = list(combinations(range(len(sides)), 2))
        tests = [_test(sides[a], sides[b], metric, _ALPHA / len(twos)) for a, b in twos]
        self._method = tests[0][0]
        raised = paired.holm([found.p_value for _, found in tests])
        self._found = {
            two: found._replace(p_value=p_value)
            for two, (_, found), p_value in zip(twos, tests, raised, strict=True)
        }

    def to_dict(self) -> dict[str, Any]:
        return self._found[0, 1]._asdict() | {
            "metric": self._metric,
            "rows": self._rows,
            "test": self._method,
            "checkpoints": [
                {"checkpoint": name, "score": fmean(scores), "seeds": len(scores)}
                for name, scores in zip(self._names, self._scores, strict=True)
            ],
            "comparisons": [
                {"first": self._names[a], "second": self._names[b]} | found._asdict()
                for (a, b), found in self._found.items()
            ],
            "caveat": self._caveat(),
            "verdict": self._verdict(),
        }

    def __str__(self) -> str:
        metric, seeded = self._metric, len(self._scores[0]) > 1
        scores = [["checkpoint", metric, *["seeds", "standard deviation"] * seeded]]
        for number, (name, each) in enumerate(zip(self._names, self._scores, strict=True), 1):
            spread = [str(len(each)), figure(metric, stdev(each))] if seeded else []
            scores.append([f"{number}  {name}", figure(metric, fmean(each)), *spread])
        differences = [["", "difference", "95% interval", "p"]] + [
            [
                f"{b + 1} minus {a + 1}",
                _signed(found.difference),
                " to ".join(map(_signed, found.interval)),
                f"{found.p_value:.3f}" if found.p_value >= 0.001 else "< 0.001",
            ]
            for (a, b), found in self._found.items()
        ]
        method = self._method
        if len(self._found) > 1:
            method += f", corrected for {len(self._found)} comparisons"
        return "\n\n".join(
            [
                f"{self._source}: {count(self._rows, 'row')}; {method}.",
                table(scores),
                table(differences),
                f"{self._caveat()}\n{self._verdict()}",
            ]
        )

    def _caveat(self) -> str:
        if len(self._scores[0]) > 1:
            return "Scores are means over seeds; the test counts the luck of seeds and of rows."
        return (
            "One seed a side cannot separate the recipe from luck: this is about these models "
            "only. To compare recipes, train each with --seeds 5."
        )

    def _verdict(self) -> str:
        means, metric = np.array([np.mean(each) for each in self._scores]), self._metric
        best = int(means.argmin() if metric == "loss" else means.argmax())
        others = [at for at in range(len(means)) if at != best]
        beaten = [at for at in others if self._found[min(at, best), max(at, best)].p_value < _ALPHA]
        name, gap = self._names[best], figure(metric, np.abs(means[others] - means[best]).min())
        if len(beaten) == len(others):
            by = f"{'at least ' * (len(others) > 1)}{gap} in {metric}"
            return f"{name} is better than {self._list(beaten)}, by {by}, which is more than noise."
        if beaten:
            rest = self._list([at for at in others if at not in beaten])
            return (
                f"{name} is better than {self._list(beaten)} in {metric}, but these rows cannot "
                f"tell it from {rest}."
            )
        if len(others) > 1:
            return f"There is no clear winner: the lead of {name} in {metric} is within noise."
        return (
            f"There is no clear difference between {self._list([0, 1])}: the gap of {gap} in "
            f"{metric} is within noise."
        )

    def _list(self, which: list[int]) -> str:
        names = [self._names[at] for at in which]
        return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _signed(value: float) -> str:
    return f"{value:+.4f}" if abs(value) < 100 else f"{value:+.4g}"
