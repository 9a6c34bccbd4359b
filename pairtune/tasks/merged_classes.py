"""A classifier of two classes that `export --one_logit` has turned into a ranker."""

from functools import cached_property

import numpy as np

from pairtune.tasks.classification import Classification
from pairtune.tasks.ranking import Ranking


class MergedClasses(Ranking):
    """Judges a long row's windows as the classifier did, so that the two give the same score."""

    @property
    def is_one_way(self) -> bool:
        return self._classifier.is_one_way

    def window_strength(self, outputs: np.ndarray, overlap: np.ndarray) -> np.ndarray:
        # The one logit is the positive class's, against a logit of 0.
        logits = outputs * [label == self._classifier.positive for label in self.labels]
        return self._classifier.window_strength(logits, overlap)

    @cached_property
    def _classifier(self) -> Classification:
        return Classification(self.labels, self.labels[-1])
