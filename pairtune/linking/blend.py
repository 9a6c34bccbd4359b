"""`Blend`: a model's second opinion on the candidates that the fields leave in doubt."""

import numpy as np

from pairtune.linking.labelled import LabelledPairs
from pairtune.linking.logistic import fit_logistic, logit
from pairtune.linking.model_scorer import ModelScorer
from pairtune.linking.tables import Tables

BlendWeights = tuple[float, float, float]
"""Of the fields' log-odds, of the model's, and a bias."""

_DOUBT = 5.0
"""The fields are sure of a pair whose log-odds are further from zero than this."""
_SHARE = 0.1
"""The most of the candidates that the model reads."""
_FEWEST = 100
_SURE = 2.0
_EXAMPLES = 50


class Blend:
    """Joins a model's log-odds to those of the fields. It remembers what the model has read."""

    def __init__(self, model: ModelScorer, tables: Tables, candidates: np.ndarray) -> None:
        self._model, self._tables, self._pairs = model, tables, candidates
        self._model_logits = np.full(len(candidates), np.nan)

    def fit(self, logits: np.ndarray, ranked: np.ndarray, held_out: LabelledPairs) -> BlendWeights:
        """How much to trust the model, which may be weak or biased on these tables.

        A first guess comes from how well it tells apart pairs that the fields are sure of. The
        labelled pairs that the model did not learn from then correct that.

        logits: each candidate's log-odds by its fields
        ranked: the same, after its rivals
        """
        by_doubt = np.argsort(np.abs(ranked), kind="stable")
        matches = by_doubt[ranked[by_doubt] > _SURE][:_EXAMPLES]
        if len(matches) < _EXAMPLES:
            matches = by_doubt[ranked[by_doubt] > 0][-_EXAMPLES:]
        others = by_doubt[ranked[by_doubt] < -_SURE][: len(matches)]
        matches = matches[: len(others)]
        if len(matches) < 10:
            return 1.0, 1.0, 0.0  # Nothing to check the model by, so it is taken at its word.
        examples = np.concatenate([matches, others])
        sample = self._read(examples)
        centre, spread = sample.mean(), max(sample.std(), 1e-3)
        features = np.column_stack([(sample - centre) / spread, np.ones(len(sample))])
        slope, bias = fit_logistic(features, ranked[examples] > 0, np.zeros(2), 0.3)
        # Much of what the model sees, the fields have counted already, so it gets half a say.
        weights = np.array([1.0, max(slope, 0) / 2, bias / 2])

        doubtful = self._doubtful(ranked)
        answers = held_out.answers_for(self._pairs[doubtful])
        known = doubtful[answers >= 0]
        if len(known):
            opinions = (self._read(known) - centre) / spread
            features = np.column_stack([logits[known], opinions, np.ones(len(known))])
            weights = fit_logistic(features, answers[answers >= 0], weights, np.array([10, 1, 1]))
        of_fields, of_model, bias = weights.tolist()
        return of_fields, float(of_model / spread), float(bias - of_model * centre / spread)

    def apply(self, logits: np.ndarray, ranked: np.ndarray, weights: BlendWeights) -> np.ndarray:
        """The log-odds, with the model's joined in where the fields are in doubt."""
        doubtful, (of_fields, of_model, bias) = self._doubtful(ranked), weights
        blended = logits.copy()
        blended[doubtful] = of_fields * logits[doubtful] + of_model * self._read(doubtful) + bias
        return blended

    def _doubtful(self, ranked: np.ndarray) -> np.ndarray:
        most = max(_FEWEST, int(_SHARE * len(ranked)))
        by_doubt = np.argsort(np.abs(ranked), kind="stable")[:most]
        return by_doubt[np.abs(ranked[by_doubt]) < _DOUBT]

    def _read(self, places: np.ndarray) -> np.ndarray:
        """The model's log-odds for these candidates."""
        new = places[np.isnan(self._model_logits[places])]
        self._model_logits[new] = logit(self._model.score(self._tables, self._pairs[new]))
        return self._model_logits[places]
