"""The errors of a model that gives each row several labels, label by label."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pairtune.evaluation.analysis.base import Analysis
from pairtune.evaluation.analysis.parts import (
    MOST_TABLE_ROWS,
    ClassCounts,
    Mistake,
    Mistakes,
    RowScores,
    TitledTable,
    out_of,
    worst,
)
from pairtune.evaluation.baselines import Baseline, logit_of_share
from pairtune.tasks import MultiLabel


class MultiLabelAnalysis(Analysis[MultiLabel]):
    """The analysis of a model that says yes or no to each label."""

    titles = Analysis.titles | {"always_positive": "always giving every label"}

    @cached_property
    def _guess(self) -> np.ndarray:
        return self.task.decide(self.split.outputs)

    @cached_property
    def _counts(self) -> ClassCounts:
        truth = self.split.truth > 0
        return ClassCounts(*(each.sum(0) for each in (truth & self._guess, truth, self._guess)))

    def fixed_baselines(self) -> dict[str, Baseline]:
        """Most labels are rare, so f1 is higher for always giving them than for never."""
        yes_to_all = replace(self.task, thresholds=(0.0,) * self.task.outputs)
        always = self._always(logit_of_share(self.split.truth))
        return {"always_positive": replace(always, task=yes_to_all)}

    def in_plain_words(self) -> str:
        right, actual, guessed = (each.sum() for each in self._counts)
        if not guessed:
            return "It gives no label to any row."
        found = out_of(right, actual, "labels that apply")
        return f"It finds {found}, and is right on {out_of(right, guessed, 'that it gives')}."

    def tables(self) -> list[TitledTable]:
        counts, shown, heading = self._counts, list(range(self.task.outputs)), "label"
        if len(shown) > MOST_TABLE_ROWS:
            shown = np.argsort(counts.f1, kind="stable")[:MOST_TABLE_ROWS].tolist()
            heading = f"the {len(shown)} weakest labels"
        thresholds = self.task.thresholds or (0.5,) * self.task.outputs
        rows = [[heading, "rows", "precision", "recall", "f1", "threshold"]]
        for at, cells in zip(shown, counts.rows(self.task.labels, shown), strict=True):
            rows.append([*cells, f"{thresholds[at]:.3f}"])
        return [TitledTable("By label", rows)]

    def row_scores(self) -> RowScores:
        right = self._guess == (self.split.truth > 0)
        return RowScores("Share of right answers", np.arange(len(right)), right.mean(axis=1), 1)

    def mistakes(self) -> Mistakes:
        split, truth, guess = self.split, self.split.truth > 0, self._guess
        errors = np.abs(self.task.probabilities(split.outputs) - truth) * (truth != guess)
        what = f"Rows of {split.title} with a label missed or wrongly given"
        wrong, caption = worst(np.flatnonzero((truth != guess).any(axis=1)), errors.sum(1), what)
        rows = []
        for row in wrong:
            facts = {
                "missed": self._names(truth[row] & ~guess[row]),
                "wrong": self._names(guess[row] & ~truth[row]),
                "right": self._names(guess[row] & truth[row]),
            }
            rows.append(Mistake.of(split.pairs, row)._replace(facts=facts))
        return Mistakes("Largest mistakes", caption, rows)

    def _names(self, chosen: np.ndarray) -> str:
        return ", ".join(self.task.labels[at] for at in np.flatnonzero(chosen)) or "(none)"
