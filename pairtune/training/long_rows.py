"""Training on rows that do not fit: which window is learnt from, and which rule scores them."""

from typing import get_args

import numpy as np

from pairtune.inference.network_scorer import NetworkScorer
from pairtune.inference.scorer import Answers
from pairtune.inference.windows import Windows
from pairtune.models.spec import Spec, WindowRule
from pairtune.runs.selection import selection_key
from pairtune.training.data import TrainingData
from pairtune.training.engine import Engine, Examples
from pairtune.training.linear_probe import is_better
from pairtune.utils.log import logger
from pairtune.utils.wording import count

_FEWEST_LONG_ROWS = 20
"""With fewer in dev, the usual rule stands."""
_P_VALUE = 0.1
_FAR_BEHIND = 0.25
"""A window whose overlap is this much lower than its row's typical one's is not learnt from."""
_RULES = {
    "first": "their start",
    "best": "their best window",
    "mean": "the mean of their windows",
    "aligned": "their closest parts",
}


def pick_windows(
    windows: Windows, examples: Examples, engine: Engine, rule: WindowRule, seed: int
) -> np.ndarray:
    """For each row in training, the one window that is given the row's label.

    That is the one which the model now ranks best, since the others may say nothing about the
    label. Where every window counts, as in a mean or between two long texts, one is drawn by lot.
    """
    owners, overlap = windows.owners, windows.overlap
    rows, are_both_long = owners[examples.rows], windows.are_both_long[owners]
    is_near = are_both_long | (overlap >= overlap[windows.typical][owners] - _FAR_BEHIND)
    has_rivals = np.bincount(owners, is_near)[owners] > 1
    is_rival = np.isin(owners, rows) & is_near & has_rivals
    is_drawn = (rule == "mean") | (are_both_long & (rule == "aligned"))
    drawn, ranked = np.flatnonzero(is_rival & is_drawn), np.flatnonzero(is_rival & ~is_drawn)
    strength = np.where(is_near, 0, -np.inf)
    strength[drawn] = np.random.default_rng(seed).random(len(drawn))
    if len(ranked):
        outputs = engine.predict(examples.tokens, ranked)
        strength[ranked] = engine.task.window_strength(outputs, overlap[ranked])
    return windows.highest(strength)[rows]


def choose_rule(
    spec: Spec, scorer: NetworkScorer, data: TrainingData, metric: str
) -> tuple[WindowRule | None, Answers]:
    """The rule that suits dev, and dev's answers under it. None if dev has too few long rows.

    To overrule the usual one, a rule must lead by more than chance.
    """
    task, dev, tokens, usual = data.task, data.labelled["dev"], data.tokens["dev"], spec.rule
    if len(scorer.long_rows(dev, tokens)) < _FEWEST_LONG_ROWS:
        return None, scorer.score_tokens(dev, tokens)
    answers = scorer.under_rules(dev, tokens, get_args(WindowRule))
    outputs = {rule: data.to_users_scale(each.outputs) for rule, each in answers.items()}

    def score(rule: WindowRule) -> tuple[float, float]:
        return selection_key(task.tuned(outputs[rule], dev).metrics(outputs[rule], dev), metric)

    rule = max(outputs, key=score)
    if rule != usual and not is_better(task, dev, outputs[rule], outputs[usual], metric, _P_VALUE):
        rule = usual
    return rule, answers[rule]


def tell_of_windows(data: TrainingData, spec: Spec) -> None:
    """Say how many of the training rows are read in windows, if any are."""
    counts = np.bincount(data.owners)
    long = counts[counts > 1]
    if len(long):
        logger.info(
            f"Long texts: train has {count(len(long), 'row')} past {spec.max_length} tokens, read "
            f"in about {long.mean():.0f} windows each. --long_text truncate reads only their start."
        )


def tell_of_rule(rule: WindowRule) -> None:
    """Say which rule dev has chosen."""
    logger.info(f"Long rows are scored by {_RULES[rule]}: no other way did clearly better on dev.")
