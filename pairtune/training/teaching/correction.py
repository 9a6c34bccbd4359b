"""Correcting a teacher's labels by what trusted rows show of its errors."""

import numpy as np

from pairtune.inference.scorer import is_answered

_FEWEST_COMPARED = 30
"""With fewer trusted rows that the teacher has labelled too, its errors are inferred."""
_ROUNDS = 20


def corrected(
    on_pool: np.ndarray, prior: np.ndarray, on_trusted: np.ndarray, truth: np.ndarray
) -> np.ndarray:
    """(pool, classes): how likely each class is, given a row's texts and the teacher's answer.

    This is Bayes' rule. So a teacher that is seldom wrong decides, and one that guesses is ignored.

    on_pool:    (pool, classes), the teacher's probabilities
    prior:      (pool, classes), those of a model that knows only the trusted rows
    on_trusted: (trusted, classes), the teacher's; NaN where it has none
    truth:      (trusted,), their class numbers
    """
    known, classes = is_answered(on_trusted), on_pool.shape[1]
    answers, meanings = _kinds_of_answer(np.vstack([on_pool, on_trusted[known]]))
    of_pool, of_trusted = answers[: len(on_pool)], answers[len(on_pool) :]
    # (kinds of answer, true classes). It starts as if each kind had been right about once.
    counts = (meanings[:, None] == np.arange(classes)) + 0.25 / classes
    np.add.at(counts, (of_trusted, truth[known]), 1)

    def posterior(counts: np.ndarray) -> np.ndarray:
        joint = prior * (counts / counts.sum(axis=0))[of_pool]
        return joint / joint.sum(axis=1, keepdims=True)

    found = posterior(counts)
    for _ in range(_ROUNDS if known.sum() < _FEWEST_COMPARED else 0):  # Expectation-maximisation.
        expected = counts.copy()
        np.add.at(expected, of_pool, found)
        found = posterior(expected)
    return found


def _kinds_of_answer(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's kind of answer, and each kind's class. A class is given surely, or less so."""
    named, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    is_less_sure = np.zeros(len(named), bool)
    for each in np.unique(named):
        rows = named == each
        is_less_sure[rows] = confidence[rows] < np.median(confidence[rows])
    kinds, of_row = np.unique(2 * named + is_less_sure, return_inverse=True)
    return of_row, kinds // 2
