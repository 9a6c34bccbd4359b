"""From scored candidates to matches: one partner each, and a threshold that suits candidates."""

import numpy as np

from pairtune.linking.judge import Judge
from pairtune.linking.known import Known
from pairtune.tasks.decisions import Curve, in_words, precision_and_recall
from pairtune.utils.log import logger

_FEWEST_MATCHES = 30
_LOWEST = 0.01


def one_to_one(pairs: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """A mask: from the best score down, each pair whose records are both still free."""
    kept, taken = np.zeros(len(pairs), bool), (set[int](), set[int]())
    order = np.argsort(-scores, kind="stable")
    for at, (a, b) in zip(order.tolist(), pairs[order].tolist(), strict=True):
        if a not in taken[0] and b not in taken[1]:
            kept[at] = True
            taken[0].add(a)
            taken[1].add(b)
    return kept


def threshold_for(judge: Judge, known: Known, pairs: np.ndarray, scores: np.ndarray) -> float:
    """Candidates are harder than most of dev's negatives, so the threshold is chosen again on them.

    Where dev names a record's match, its other candidates count as wrong. Test plays no part.
    """
    options, stored, dev = judge.options, judge.predictor.spec.decision, known.get("dev", {})
    if options.threshold is not None or (stored and not stored.goal):
        return judge.threshold
    if sum(dev.values()) < _FEWEST_MATCHES:
        logger.info(
            "Too few of dev's matches are among these records to check the threshold. Candidates "
            "are hard negatives, so read the lowest scores, and raise --threshold if need be."
        )
        return judge.threshold
    anchors, trained = {a for (a, _), same in dev.items() if same}, known.get("train", {})
    links = list(map(tuple, pairs.tolist()))
    judged = [each in dev or (each[0] in anchors and not trained.get(each)) for each in links]
    truth = np.array([dev.get(each, False) for each in links])[judged]
    if not truth.any():
        return judge.threshold
    scores, curve = scores[judged], Curve.of(scores[judged], truth)
    goal = stored.goal if stored else None
    chosen = max(_LOWEST, curve._replace(positives=sum(dev.values())).choose(goal))
    if stored:  # What the user stored is a promise, which may only be made stricter.
        chosen = max(chosen, judge.threshold)
    before, after = (precision_and_recall(scores >= at, truth) for at in (judge.threshold, chosen))
    logger.info(f"On dev's candidates, the threshold {judge.threshold:.4g} has {in_words(before)}.")
    if before != after:
        logger.info(
            f"Taking {chosen:.4g}, which has {in_words(after)}. To change that: --threshold"
        )
    return chosen if before != after else judge.threshold
