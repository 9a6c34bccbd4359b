"""Logistic regression that starts from given weights, and leaves them only as the data demands."""

import numpy as np


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Probabilities from log-odds."""
    return np.exp(-np.logaddexp(0, -logits))


def logit(probabilities: np.ndarray | float, margin: float = 1e-6) -> np.ndarray:
    """Log-odds from probabilities, which are kept `margin` away from 0 and 1."""
    clipped = np.clip(np.asarray(probabilities, np.float64), margin, 1 - margin)
    return np.log(clipped / (1 - clipped))


def fit_logistic(
    features: np.ndarray,
    truth: np.ndarray,
    start: np.ndarray,
    regularisation: np.ndarray | float,
    row_weights: np.ndarray | float = 1.0,
) -> np.ndarray:
    """The likeliest weights under a Gaussian prior around `start`, by Newton's method.

    scikit-learn's penalty pulls towards zero, so that ten answers would undo all that is known.

    features:       (rows, weights)
    truth:          (rows,) bool
    regularisation: the prior's inverse variance, for each weight or for all
    """
    features = features.astype(np.float64)
    regularisation = np.broadcast_to(regularisation, start.shape)

    def loss(weights: np.ndarray) -> float:
        logits = features @ weights
        misfit = np.sum(row_weights * (np.logaddexp(0, logits) - truth * logits))
        return float(misfit + np.sum(regularisation * (weights - start) ** 2) / 2)

    weights = start.astype(np.float64)
    for _ in range(50):
        chances = sigmoid(features @ weights)
        slope = features.T @ (row_weights * (chances - truth)) + regularisation * (weights - start)
        curvature = (features.T * (row_weights * chances * (1 - chances))) @ features
        step = np.linalg.solve(curvature + np.diag(regularisation), slope)
        before = loss(weights)
        while loss(weights - step) > before + 1e-9:
            step /= 2
        weights = weights - step
        if np.abs(step).max() < 1e-3:
            break
    return weights
