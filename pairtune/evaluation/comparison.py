"""The `Comparison`: several models' scores on the same rows, and whether they really differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, stdev
from typing import Any

import numpy as np

from pairtune.evaluation import paired
from pairtune.evaluation.summary import in_a_row
from pairtune.tasks.metrics import Scores, Tally, figure
from pairtune.utils.console import table
from pairtune.utils.wording import count

FEWEST_ROWS = 30
"""On fewer rows or queries than this, one or two of them decide, and no winner is named."""
ALPHA = 0.05
"""A difference is clear if its two-sided p is below this."""


@dataclass(frozen=True, eq=False)
class Trial:
    """One model's answers, as far as a comparison needs them."""

    tally: Tally
    """The sums behind the metric."""
    correct: np.ndarray | None
    """For a classifier's accuracy, whether each row is right."""
    operating_point: Scores
    """For two classes: its threshold, precision and recall."""


@dataclass(frozen=True, eq=False)
class Side:
    """One of the checkpoints that are compared."""

    name: str
    trials: list[Trial]
    """One for each seed."""
    note: str = ""
    """What else is known of it, such as the goal of its threshold."""

    def scores(self, metric: str) -> list[float]:
        """The metric's value for each seed."""
        return [trial.tally.values()[metric] for trial in self.trials]

    def mean(self, metric: str) -> float:
        """The metric's mean over the seeds."""
        return fmean(self.scores(metric))

    @property
    def operating_point(self) -> Scores:
        """For two classes, the mean threshold, precision and recall of its seeds."""
        points = [trial.operating_point for trial in self.trials]
        return {name: fmean(point[name] for point in points) for name in points[0]}


@dataclass(frozen=True)
class Evidence:
    """The rows that a comparison rests on."""

    source: str
    rows: int
    fresh: int
    """How many independent ones no side has trained on."""
    unit: str = "rows"
    """What `fresh` counts: rows, or for ranking queries."""


def paired_test(
    first: Side, second: Side, metric: str, alpha: float = ALPHA
) -> tuple[str, paired.Difference]:
    """The name of the test that suits these two sides, and its outcome."""
    if len(first.trials) > 1:
        tallies = [[trial.tally for trial in side.trials] for side in (first, second)]
        found = paired.over_seeds(tallies[0], tallies[1], metric, alpha)
        return "Welch's test over seeds and rows", found
    one, other = first.trials[0], second.trials[0]
    if one.correct is not None and other.correct is not None:
        return "McNemar's exact test", paired.mcnemar(one.correct, other.correct, alpha)
    return "paired permutation test", paired.permutation(one.tally, other.tally, metric, alpha)


class Comparison:
    """A paired test of every two sides. A difference is the later side minus the earlier."""

    def __init__(self, sides: Sequence[Side], metric: str, evidence: Evidence) -> None:
        self._sides, self._metric, self._evidence = sides, metric, evidence
        self._means = [side.mean(metric) for side in sides]
        couples = list(combinations(range(len(sides)), 2))
        alpha = ALPHA / len(couples)
        tests = [paired_test(sides[a], sides[b], metric, alpha) for a, b in couples]
        self._method = tests[0][0]
        p_values = paired.holm([found.p_value for _, found in tests])
        self._differences = {
            couple: found._replace(p_value=p_value)
            for couple, (_, found), p_value in zip(couples, tests, p_values, strict=True)
        }

    @property
    def winner(self) -> int | None:
        """The place of the side that is clearly better than all the others, if one is."""
        others = [at for at in range(len(self._sides)) if at != self._best]
        is_clear = self.has_enough_rows and all(self._differ(at, self._best) for at in others)
        return self._best if is_clear else None

    @property
    def _best(self) -> int:
        return int(np.argmin(self._means) if self._metric == "loss" else np.argmax(self._means))

    def facts(self) -> dict[str, Any]:
        """What --json prints. Its top level is about the first two sides."""
        sides = self._sides
        return self._differences[0, 1]._asdict() | {
            "metric": self._metric,
            "rows": self._evidence.rows,
            "enough_rows": self.has_enough_rows,
            "test": self._method,
            "checkpoints": [
                {"checkpoint": side.name, "score": mean, "seeds": len(side.trials)}
                | side.operating_point
                for side, mean in zip(sides, self._means, strict=True)
            ],
            "comparisons": [
                {"first": sides[a].name, "second": sides[b].name} | found._asdict()
                for (a, b), found in self._differences.items()
            ],
            "winner": None if self.winner is None else sides[self.winner].name,
            "caveat": self._caveat(),
            "verdict": self._verdict(),
        }

    def __str__(self) -> str:
        rows = f"{self._evidence.source}: {count(self._evidence.rows, 'row')}"
        notes = [f"{at}: {side.note}" for at, side in enumerate(self._sides, 1) if side.note]
        scores = "\n".join([table(self._score_rows()), *notes])
        if not self.has_enough_rows:
            return "\n\n".join([f"{rows}.", scores, self._verdict()])
        method = self._method
        if len(self._differences) > 1:
            method += f", corrected for {len(self._differences)} comparisons"
        ending = f"{self._caveat()}\n{self._verdict()}"
        return "\n\n".join([f"{rows}; {method}.", scores, table(self._difference_rows()), ending])

    @property
    def has_enough_rows(self) -> bool:
        """Whether the rows are enough to name a winner."""
        return self._evidence.fresh >= FEWEST_ROWS

    @property
    def _is_seeded(self) -> bool:
        return len(self._sides[0].trials) > 1

    def _score_rows(self) -> list[list[str]]:
        metric = self._metric
        beside = [name for name in self._sides[0].operating_point if name != metric]
        rows = [["checkpoint", metric, *beside]]
        if self._is_seeded:
            rows[0] += ["seeds", "standard deviation"]
        for number, (side, mean) in enumerate(zip(self._sides, self._means, strict=True), 1):
            point = [figure(name, side.operating_point[name]) for name in beside]
            rows.append([f"{number}  {side.name}", figure(metric, mean), *point])
            if self._is_seeded:
                rows[-1] += [str(len(side.trials)), figure(metric, stdev(side.scores(metric)))]
        return rows

    def _difference_rows(self) -> list[list[str]]:
        rows = [["", "difference", "95% interval", "p"]]
        for (a, b), found in self._differences.items():
            interval = " to ".join(map(signed, found.interval))
            p_value = shown_p_value(found.p_value)
            rows.append([f"{b + 1} minus {a + 1}", signed(found.difference), interval, p_value])
        return rows

    def _caveat(self) -> str:
        """What the test cannot tell."""
        if self._is_seeded:
            caveat = "Scores are means over seeds; the test counts the luck of seeds and of rows."
        else:
            caveat = (
                "One seed a side cannot separate the recipe from luck: this is about these models "
                "only. To compare recipes, train each with --seeds 5."
            )
        thresholds = {side.operating_point.get("threshold") for side in self._sides}
        if len(thresholds) == 1 or self._metric in ("auc", "loss"):
            return caveat
        return (
            "These models have different thresholds, and so trade false alarms against misses "
            "differently. Test that with --metric precision or recall, or leave the thresholds out "
            f"with --metric auc.\n{caveat}"
        )

    def _verdict(self) -> str:
        """Which side is better, if any clearly is."""
        if not self.has_enough_rows:
            return self._too_few()
        means, metric, best = np.array(self._means), self._metric, self._best
        others = [at for at in range(len(means)) if at != best]
        beaten = [at for at in others if self._differ(at, best)]
        name = self._sides[best].name
        gap = figure(metric, np.abs(means[others] - means[best]).min())
        if beaten == others:
            margin = gap if len(others) == 1 else f"at least {gap}"
            return (
                f"{name} is better than {self._names(beaten)}, by {margin} in {metric}, which is "
                "more than noise."
            )
        if beaten:
            rest = self._names([at for at in others if at not in beaten])
            return (
                f"{name} is better than {self._names(beaten)} in {metric}, but these rows cannot "
                f"tell it from {rest}."
            )
        if len(others) > 1:
            return f"There is no clear winner: the lead of {name} in {metric} is within noise."
        return (
            f"There is no clear difference between {self._names([0, 1])}: the gap of {gap} in "
            f"{metric} is within noise."
        )

    def _too_few(self) -> str:
        fresh, unit = self._evidence.fresh, self._evidence.unit
        return (
            f"Too few {unit} to rank these checkpoints: that takes at least {FEWEST_ROWS} which "
            f"none of them has trained on, and there are {fresh:,}. Label more, and pass them as "
            "--file."
        )

    def _differ(self, one: int, other: int) -> bool:
        return self._differences[min(one, other), max(one, other)].p_value < ALPHA

    def _names(self, places: list[int]) -> str:
        """The names of these sides, as in "a, b and c"."""
        return in_a_row([self._sides[at].name for at in places])


def shown_p_value(p_value: float) -> str:
    """A p-value as a table shows it."""
    return f"{p_value:.3f}" if p_value >= 0.001 else "< 0.001"


def signed(value: float) -> str:
    """A difference as a table shows it."""
    return f"{value:+.4f}" if abs(value) < 100 else f"{value:+.4g}"
