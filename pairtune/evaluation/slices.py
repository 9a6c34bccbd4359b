"""`SliceComparison`: on which values of a column a new model is clearly worse than an old one."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from pairtune.evaluation import paired
from pairtune.evaluation.comparison import ALPHA, Side, paired_test, shown_p_value, signed
from pairtune.evaluation.contenders import Contender, NoScore
from pairtune.tasks.metrics import figure
from pairtune.tasks.sampling import independent_rows
from pairtune.utils.console import table
from pairtune.utils.wording import count, excerpt

_FEWEST_IN_SLICE = 10
"""A slice of fewer rows or queries can hardly show a fall, and would only weaken the others."""


class SliceComparison:
    """A paired test on each slice of the rows, corrected for how many are tested."""

    def __init__(
        self,
        column: str,
        rows: Mapping[str, int],
        sides: Mapping[str, tuple[Side, Side]],
        metric: str,
    ) -> None:
        """`rows` counts every slice. `sides` has the old and the new model on those to test."""
        self._column, self._rows, self._sides, self._metric = column, rows, sides, metric
        tests = [paired_test(*both, metric, ALPHA / len(sides))[1] for both in sides.values()]
        p_values = paired.holm([found.p_value for found in tests])
        self._differences = {
            value: found._replace(p_value=p_value)
            for value, found, p_value in zip(sides, tests, p_values, strict=True)
        }

    @property
    def worse(self) -> list[str]:
        """The values on which the new model is clearly worse."""
        sign = -1 if self._metric == "loss" else 1
        return [
            value
            for value, found in self._differences.items()
            if found.p_value < ALPHA and sign * found.difference < 0
        ]

    def facts(self) -> dict[str, Any]:
        """What --json prints. A slice that was not tested has only its `rows`."""
        by: dict[str, Any] = {value: {"rows": rows} for value, rows in self._rows.items()}
        for value, found in self._differences.items():
            scores = [side.mean(self._metric) for side in self._sides[value]]
            by[value] |= {"scores": scores} | found._asdict()
        return {"by": by, "worse_slices": self.worse}

    def __str__(self) -> str:
        rows = [[self._column, "rows", "1", "2", "2 minus 1", "p"]]
        for value, found in self._differences.items():
            scores = [figure(self._metric, side.mean(self._metric)) for side in self._sides[value]]
            test = [signed(found.difference), shown_p_value(found.p_value)]
            rows.append([_name(value), f"{self._rows[value]:,}", *scores, *test])
        lines = [table(rows), self._verdict()] if self._sides else []
        if left_out := len(self._rows) - len(self._sides):
            lines.append(
                f"Not tested: {count(left_out, 'value')} of {self._column}, with too few rows or "
                f"no {self._metric}."
            )
        return "\n".join(lines)

    def _verdict(self) -> str:
        _, new = next(iter(self._sides.values()))
        allowing = f"Allowing for {count(len(self._sides), 'test')}, {new.name}"
        if not self.worse:
            return f"{allowing} is not clearly worse on any {self._column}."
        names = " or ".join(map(_name, self.worse))
        return f"{allowing} is clearly worse where {self._column} is {names}."


def compare_slices(
    column: str, slices: dict[str, list[int]], contenders: list[Contender], metric: str
) -> SliceComparison:
    """Test the slices that are large enough, and on which both models have a score."""
    tested = {}
    for value, rows in slices.items():
        old, new = (contender.among(np.array(rows)) for contender in contenders)
        if independent_rows(old.answers[0].task, old.answers[0].pairs) >= _FEWEST_IN_SLICE:
            with suppress(NoScore):
                tested[value] = old.side(metric), new.side(metric)
    sizes = {value: len(rows) for value, rows in slices.items()}
    return SliceComparison(column, sizes, tested, metric)


def _name(value: str) -> str:
    return excerpt(value, 40) or "(empty)"
