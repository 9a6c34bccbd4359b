"""Linear models on fixed features, for the word baselines and for a head on a frozen encoder.

Throughout, `freedom` is the inverse of the L2 penalty, and `weights` has one for each row.
scikit-learn is imported on first use, since that takes about a second.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np

_ABSENT_LOGIT = -10.0
_NEGLIGIBLE = 1e-3


class Linear(NamedTuple):
    """A fitted linear layer."""

    weight: np.ndarray
    """(outputs, features)."""
    bias: np.ndarray

    def __call__(self, features: Any) -> np.ndarray:
        return features @ self.weight.T + self.bias


def fit_softmax(
    features: Any, classes: np.ndarray, count: int, freedom: float, weights: np.ndarray | None
) -> Linear:
    """Logistic regression with an output for each of `count` classes, even absent ones.

    Rows of any further class, such as a tag that the model lacks, are left out.
    """
    from sklearn.linear_model import LogisticRegression

    known = classes < count
    if not known.all():
        features, classes = features[known], classes[known]
        weights = None if weights is None else weights[known]
    fitted = Linear(np.zeros((count, features.shape[1])), np.full(count, _ABSENT_LOGIT))
    present = np.unique(classes).tolist()
    fitted.bias[present] = 0
    if len(present) > 1:
        # Stopping short of convergence does no harm, and scikit-learn 1.6 warns of newer SciPys.
        with warnings.catch_warnings(action="ignore"):
            model = LogisticRegression(C=freedom).fit(features, classes, weights)
        # For two classes scikit-learn fits one logit, which is shared out between both.
        shares = np.array([-0.5, 0.5]) if len(present) == 2 else np.ones(len(present))
        fitted.weight[present] = shares[:, None] * model.coef_
        fitted.bias[present] = shares * model.intercept_
    return fitted


def fit_soft_labels(
    features: Any, probabilities: np.ndarray, freedom: float, weights: np.ndarray | None
) -> Linear:
    """Logistic regression on (rows, classes) probabilities: a row counts in part for each class."""
    rows, classes = np.nonzero(probabilities >= _NEGLIGIBLE)
    parts = probabilities[rows, classes] * (1 if weights is None else weights[rows])
    return fit_softmax(features[rows], classes, probabilities.shape[1], freedom, parts)


def fit_sigmoids(
    features: Any, targets: np.ndarray, freedom: float, weights: np.ndarray | None
) -> Linear:
    """A logistic regression for each column of `targets`, in which anything above 0 is a yes."""
    rows, biases = [], []
    for column in targets.reshape(len(targets), -1).T:
        both = fit_softmax(features, (column > 0).astype(np.int64), 2, freedom, weights)
        rows.append(both.weight[1] - both.weight[0])
        biases.append(both.bias[1] - both.bias[0])
    return Linear(np.array(rows), np.array(biases))


def fit_ridge(
    features: Any, targets: np.ndarray, freedom: float, weights: np.ndarray | None
) -> Linear:
    """Ridge regression, for targets that are numbers."""
    from sklearn.linear_model import Ridge

    model = Ridge(alpha=1 / freedom).fit(features, targets, weights)
    return Linear(np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_))
