"""`FieldScorer`: scores pairs by their fields alone, with or without labels.

It is a linear model over the `Signals`, which learns in three steps:
1. It starts from weights that suit tables in general.
2. It estimates how many records have a partner, and grows stricter if few do. Then it fits its
   weights, those of each column too, to the pairs that it is sure of.
3. It moves the weights as far as the labelled pairs demand.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel

from pairtune.linking.labelled import LabelledPairs
from pairtune.linking.logistic import fit_logistic, logit, sigmoid
from pairtune.linking.signals import Signals, signal_names
from pairtune.utils.blocks import in_blocks

# `python utils/linking/fit_weights.py` fits these two.
ONE_PARTNER = {
    "bias": -4.9,
    "trigrams": 3.0,
    "agreement": 1.8,
    "evidence": 2.4,
    "ample_evidence": 1.4,
    "rival_words": -2.6,
    "rival_values": -1.1,
    "shared_code": 3.6,
    "rival_codes": -1.8,
    "rival_numbers": -1.3,
    "least_lead": 2.6,
    "most_lead": 1.0,
}
"""The starting weights where a record's candidates are rivals."""
MANY_PARTNERS = {
    "bias": -5.5,
    "trigrams": 2.6,
    "agreement": 4.4,
    "evidence": 3.2,
    "ample_evidence": 3.0,
    "rival_words": -4.2,
    "rival_values": -1.8,
    "shared_code": 3.7,
    "rival_codes": -5.9,
    "rival_numbers": -2.6,
    "gap": 0.8,
}
"""The starting weights where a record may match several, as within one table."""
_MEANING = 2.0

_USUAL_SHARE = 0.4
"""The share of records with a partner at which the starting weights are right as they are."""
_STRICTEST, _LAXEST = -3.0, 1.5
_ROUNDS = 3
_GUESSED_MATCHES = 300
"""However many pairs it is sure of, they weigh no more than this many matches."""
_MOST_FITTED = 100_000
_ANSWER_REGULARISATION = 0.2
_SLIPS = 0.02
"""The share of answers that are expected to be wrong."""
_ANSWERED = 8.0
"""The log-odds with which an answered match pushes its rivals aside."""


class FieldWeights(BaseModel, frozen=True):
    """All that a `FieldScorer` has learnt."""

    weights: dict[str, float]
    """By the name of the signal."""
    one_partner: tuple[bool, bool]
    """For each table, whether its records' candidates are rivals."""
    matched_share: float
    """The share of records that had a partner."""


class FieldScorer:
    """Scores the candidates of some `Signals`."""

    def __init__(
        self, signals: Signals, one_to_one: bool = False, saved: FieldWeights | None = None
    ) -> None:
        self.signals, self.tables, self.pairs = signals, signals.tables, signals.candidates
        self._names = signal_names(len(signals.columns))
        self._features = signals.of(self.pairs)
        self.one_partner = saved.one_partner if saved else self._find_rivalry(one_to_one)
        self._unlabelled = self._learn_unlabelled()
        self.start = self._adapt(saved) if saved else self._unlabelled
        """The weights before any labels."""

    def learn(self, labelled: LabelledPairs) -> np.ndarray:
        """The weights after these labels."""
        if not len(labelled):
            return self.start
        rows = _sample(len(labelled))
        features, truth = self.signals.of(labelled.pairs[rows]), labelled.is_match[rows]
        # A handful of answers, of which one may be a slip, must not overturn the rest.
        regularisation = _ANSWER_REGULARISATION + 15 / len(rows)
        weights = fit_logistic(features, truth, self.start, regularisation)
        logits = features @ weights
        fits = sigmoid(np.where(truth, logits, -logits))
        meant = fits * (1 - _SLIPS) / (fits * (1 - _SLIPS) + (1 - fits) * _SLIPS)
        return fit_logistic(features, truth, self.start, regularisation, meant)

    def likely_matches(self) -> np.ndarray:
        """The candidates that match by these tables alone, whatever was answered or saved."""
        return self.pairs[self.after_rivals(self.logits(self._unlabelled)) > 0]

    def logits(self, weights: np.ndarray) -> np.ndarray:
        """Each candidate's log-odds, whatever its rivals'."""
        logits = np.empty(len(self.pairs))
        for rows in in_blocks(len(logits), _MOST_FITTED):
            block = slice(rows.start, rows.stop)
            logits[block] = self._features[block].astype(np.float64) @ weights
        return logits

    def after_rivals(self, logits: np.ndarray, answers: np.ndarray | None = None) -> np.ndarray:
        """The log-odds, less twice what a pair lags behind a rival that is a match.

        `answers` has 1, 0 or -1 for each candidate, as from `LabelledPairs.answers_for`.
        """
        if answers is not None:
            logits = np.select([answers == 1, answers == 0], [_ANSWERED, -_ANSWERED], logits)
        rival = self._best_rival(logits)
        return logits - 2 * np.where(rival > 0, np.maximum(rival - logits, 0), 0)

    def stored(self, weights: np.ndarray) -> FieldWeights:
        """The weights as they are saved."""
        return FieldWeights(
            weights=dict(zip(self._names, weights.tolist(), strict=True)),
            one_partner=self.one_partner,
            matched_share=self._matched_share(self._best_of_records(self.logits(weights))),
        )

    def column_effects(self, weights: np.ndarray, links: np.ndarray) -> list[dict[str, Any]]:
        """For each column: how often the links agree in it, and the log-odds that they owe it."""
        links = links[_sample(len(links), 1000)]
        logits = self.signals.of(links) @ weights
        effects = []
        for comparison in self.signals.columns:
            effect: dict[str, Any] = comparison.column.model_dump() | {
                "agree": None,
                "weight": None,
            }
            agreement = self.signals.agreement(comparison, links)
            if agreement.present.any():
                lost = logits - self.signals.of(links, differing=comparison) @ weights
                effect["agree"] = float(np.mean(agreement.similarity[agreement.present] > 0.7))
                effect["weight"] = float(lost.mean())
            effects.append(effect)
        return effects

    def _vector(self, weights: dict[str, float]) -> np.ndarray:
        return np.array([weights.get(name, 0.0) for name in self._names])

    def _find_rivalry(self, one_to_one: bool) -> tuple[bool, bool]:
        """A table's records have one partner each, unless many of them plainly have several."""
        if self.tables.single or one_to_one:
            return one_to_one, one_to_one
        plain = self.pairs[self.logits(self._vector(MANY_PARTNERS)) > 1]
        left, right = (np.unique(records, return_counts=True)[1] for records in plain.T)
        return bool((left > 1).sum() <= len(left) / 4), bool((right > 1).sum() <= len(right) / 4)

    def _learn_unlabelled(self) -> np.ndarray:
        """The starting weights, shifted for these tables and fitted to their own sure guesses."""
        start = ONE_PARTNER if all(self.one_partner) else MANY_PARTNERS
        prior = self._vector(start | {"meaning": _MEANING})
        prior[0] += self._shift(self.logits(prior), _USUAL_SHARE, _LAXEST)
        regularisation = np.append(0.1, np.ones(len(prior) - 1))
        weights = prior
        for _ in range(_ROUNDS):
            matches, non_matches = self._guess(self.logits(weights))
            if matches.sum() < 10:  # Too few to learn from; they would only confirm themselves.
                return prior
            rows = np.flatnonzero(matches | non_matches)
            rows = rows[_sample(len(rows))]
            share = min(1.0, _GUESSED_MATCHES / max(matches[rows].sum(), 1))
            weights = fit_logistic(
                self._features[rows], matches[rows], prior, regularisation, share
            )
        return weights

    def _adapt(self, saved: FieldWeights) -> np.ndarray:
        """Saved weights stay as they are, unless these tables have under half as many partners."""
        weights = self._vector(saved.weights)
        weights[0] += self._shift(self.logits(weights), saved.matched_share / 2, 0)
        return weights

    def _guess(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two masks: the candidates that are surely matches, and those that are surely not."""
        if not any(self.one_partner):
            return logits > 1, logits < -1
        matches = (logits > 0) & (logits > self._best_rival(logits) + 1)
        beaten = logits < -1
        for side in np.flatnonzero(self.one_partner):
            beaten |= np.isin(self.pairs[:, side], self.pairs[matches, side])
        return matches, beaten & ~matches

    def _shift(self, logits: np.ndarray, usual_share: float, laxest: float) -> float:
        """What to add to the log-odds for the share of records that these tables seem to match.

        Even tables with nothing in common have nearest pairs, and this is what rejects them. The
        share and the shift depend on each other, so they are estimated in turn.
        """
        best, shift = self._best_of_records(logits), 0.0
        for _ in range(10):
            share = self._matched_share([each + shift for each in best])
            shift = float(np.clip(logit(share) - logit(usual_share), _STRICTEST, laxest))
        return shift

    def _best_of_records(self, logits: np.ndarray) -> list[np.ndarray]:
        """For each table, the log-odds of each record's best candidate."""
        left, right = np.full(len(self.tables.left), -30.0), np.full(len(self.tables.right), -30.0)
        np.maximum.at(left, self.pairs[:, 0], logits)
        np.maximum.at(right, self.pairs[:, 1], logits)
        return [np.maximum(left, right)] if self.tables.single else [left, right]

    @staticmethod
    def _matched_share(best: Sequence[np.ndarray]) -> float:
        # Ten imagined records that are nearly all alone keep a very small table strict.
        return max(float(sigmoid(each).sum() + 0.2) / (len(each) + 10) for each in best)

    def _best_rival(self, logits: np.ndarray) -> np.ndarray:
        """For each candidate, the highest log-odds of another that claims one of its records."""
        rival = np.full(len(logits), -np.inf)
        for side in np.flatnonzero(self.one_partner):
            order = np.lexsort((-logits, self.pairs[:, side]))
            records, ranked = self.pairs[order, side], logits[order]
            best = np.searchsorted(records, records)
            has_next = np.append(records[1:], -1) == records
            runner_up = np.where(has_next, np.roll(ranked, -1), -np.inf)
            others = np.where(best == np.arange(len(order)), runner_up, ranked[best])
            rival[order] = np.maximum(rival[order], others)
        return rival


def _sample(size: int, most: int = _MOST_FITTED) -> np.ndarray:
    """All the places below `size`, or `most` of them at random, the same ones every time."""
    if size <= most:
        return np.arange(size)
    return np.sort(np.random.RandomState(0).permutation(size)[:most])
