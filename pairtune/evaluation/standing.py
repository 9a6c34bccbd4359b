"""Where a model stands against each baseline: clearly above it, within noise, or clearly below."""

import math
from typing import Literal

from pairtune.evaluation.baselines import CONSTANT, ONE_SIDE
from pairtune.evaluation.first_stage import FIRST_STAGE
from pairtune.evaluation.scores import Scored
from pairtune.tasks.base import Task

START, TEACHER = "start", "teacher"

Standing = Literal["clearly above", "within noise of", "clearly below"]

_TITLES = {
    "commonest_label": "always giving the commonest label",
    "always_positive": "always giving the positive label",
    "mean_score": "always giving the mean",
    "random_order": "a random order",
    "word_overlap": "a word-overlap model",
    "word_counts": "a word-count model",
    **{name: f"the words of {side} alone" for name, side in ONE_SIDE.items()},
    FIRST_STAGE: "the first stage alone",
    START: "the start before fine-tuning",
    TEACHER: "the teacher",
}


def baseline_title(name: str, task: Task) -> str:
    """A baseline's name in a sentence."""
    if name == "commonest_label" and task.kind.per_word:
        return "always giving the commonest tag"
    if name == "always_positive" and task.kind.several:
        return "always giving every label"
    return _TITLES.get(name, name)


def best_constant(split: Scored, metric: str) -> str:
    """The name of the baseline that does best in this metric without reading the texts."""
    names = [name for name in split.baselines if name in CONSTANT]
    return max(names, key=lambda name: split.baselines[name][metric])


def standing(split: Scored, metric: str, baseline: str) -> Standing | None:
    """The model against one baseline; None if there is no interval or no score to judge by."""
    if paired := split.baselines.get(baseline, {}).get(f"{metric}_gain_interval"):
        if paired[0] > 0:
            return "clearly above"
        return "clearly below" if paired[1] < 0 else "within noise of"
    interval = split.scores.get(f"{metric}_interval")
    theirs = split.baselines.get(baseline, {}).get(metric)
    if not interval or theirs is None or not math.isfinite(theirs):
        return None
    # A baseline's score is about as noisy as the model's, which widens the gap needed by sqrt(2).
    ours = split.scores[metric]
    low, high = (ours + (end - ours) * math.sqrt(2) for end in interval)
    if theirs < low:
        return "clearly above"
    return "clearly below" if theirs > high else "within noise of"
