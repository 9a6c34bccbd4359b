"""The `Verdict`: how good a model is. The terminal, the report and the card all print this one."""

import math
from dataclasses import dataclass
from typing import Literal

from pairtune.evaluation.analysis import Analysis, analyse
from pairtune.evaluation.baselines import BASE_MODEL, CONSTANT, ONE_SIDE, TEACHER
from pairtune.evaluation.first_stage import CEILING
from pairtune.evaluation.scores import Scored
from pairtune.evaluation.standing import Standing, standing
from pairtune.evaluation.summary import in_a_row, span
from pairtune.tasks.decisions import Decision
from pairtune.tasks.metrics import figure

_FEWEST = 6
"""Even a model that wins on every row needs this many rows to show it at the 5% level."""
_WIDE_LEAD = 0.1
"""If a lead of this size is within noise, the fault is with the number of rows."""
_MOST_LEAKED = 0.05
"""With more than this share of its rows in train, a split is judged by the others."""

Outcome = Literal["better", "no better", "worse", "unknown"]
"""The model against its baselines. It is "unknown" where other rows are needed to tell."""


@dataclass(frozen=True)
class Verdict:
    """What one split shows of a model, in a few sentences."""

    outcome: Outcome
    conclusion: str
    """The one sentence to remember."""
    evidence: str = ""
    """The score, its interval, and where it stands against each baseline."""
    in_plain_words: str = ""
    """What that score means, for a reader who knows no metric."""
    baseline: str | None = None
    """The baseline that the conclusion is about."""
    has_learnt_nothing: bool = False
    """Whether the model fails even against an answer that ignores the texts."""

    @property
    def lines(self) -> list[str]:
        """Its sentences, in the order in which they are shown."""
        return [line for line in (self.conclusion, self.evidence, self.in_plain_words) if line]

    def __str__(self) -> str:
        return "\n".join(self.lines)


def is_leaky(split: Scored) -> bool:
    """Whether so many of the split's rows are also in train that they flatter its scores."""
    return split.scores.get("leaked_rows", 0) > _MOST_LEAKED * len(split.pairs)


def verdict_on(split: Scored, metric: str, decision: Decision) -> Verdict:
    """The verdict that this split supports."""
    if not split.finite:
        broken = f"The model is broken: its outputs {split.where} are not all finite."
        return Verdict("worse", broken, has_learnt_nothing=True)
    rows = split.title
    if is_leaky(split):
        if split.unseen is None:
            why = f"Every row of {split.title} is also in train"
            return Verdict("unknown", f"{why}, so its scores show only memory.")
        split, rows = split.unseen, f"{split.title} that train does not have"
    analysis = analyse(split)
    if obstacle := _obstacle(analysis):
        return Verdict("unknown", f"The model cannot be judged {split.where}: {obstacle}.")

    if decision.threshold is None:
        metric, reason = analysis.fair_metric(metric)
    else:  # A threshold gives up accuracy on purpose.
        metric, reason = "auc", "No threshold changes auc."
    if math.isnan(split.scores[metric]):
        constant = f"The model gives every row of {split.title} the same score."
        return Verdict("no better", constant, has_learnt_nothing=True)
    standings = _standings(split, metric)
    outcome, baseline, conclusion = _conclude(analysis, standings)
    evidence = (
        f"On {analysis.sample_size:,} {split.task.unit.name} of {rows}, {_score(split, metric)}: "
        f"{_places(analysis, standings)}. {reason}"
    )
    simplest = next(iter(standings.values()))
    return Verdict(
        outcome,
        conclusion,
        evidence.strip(),
        analysis.in_plain_words(),
        baseline,
        has_learnt_nothing=outcome != "unknown" and simplest.place != "clearly above",
    )


def _obstacle(analysis: Analysis) -> str:
    """Why these rows cannot tell a good model from a bad one; empty if they can."""
    truth = analysis.split.truth
    if analysis.sample_size < _FEWEST:
        needed = f"{_FEWEST} {analysis.task.unit.name}"
        return f"that takes at least {needed}, and it has {analysis.sample_size}"
    if (truth == truth[0]).all():
        return "its labels are all the same"
    return ""


def _standings(split: Scored, metric: str) -> dict[str, Standing]:
    """The model against the baselines that are worth naming, the simplest first.

    Of the constant answers, that is only the best. One that reads a single text is named only if
    it comes close.
    """
    constants = [name for name in split.rivals if name in CONSTANT]
    best = max(constants, key=lambda name: split.rivals[name].metrics()[metric])
    standings = {}
    for name, rival in split.rivals.items():
        if name == CEILING or (name in constants and name != best) or not len(rival.rows):
            continue
        found = standing(split, metric, name)
        if name not in ONE_SIDE or found.place != "clearly above":
            standings[name] = found
    return standings


def _conclude(analysis: Analysis, standings: dict[str, Standing]) -> tuple[Outcome, str, str]:
    """The outcome, the baseline that decides it, and the sentence that tells it.

    The worst news comes first. A student is not expected to beat its teacher.
    """
    titles = analysis.titles
    simple = {name: each for name, each in standings.items() if name not in (BASE_MODEL, TEACHER)}
    base = standings.get(BASE_MODEL)
    for name, found in simple.items():
        if found.place == "clearly below":
            return "worse", name, f"The model is clearly worse than {titles[name]}."
    if base and base.place == "clearly below":
        return "worse", BASE_MODEL, "Training made the base model clearly worse."

    unbeaten = [name for name, found in simple.items() if found.place == "within noise of"]
    for name in unbeaten:
        if simple[name].gain <= 0:
            return "no better", name, f"On these rows the model is no better than {titles[name]}."
        if simple[name].gain < _WIDE_LEAD:
            return "no better", name, f"The model is not clearly better than {titles[name]}."
    if unbeaten:
        name, rows = unbeaten[0], f"{analysis.sample_size:,} {analysis.task.unit.name}"
        doubt = f"{rows} are too few to rule out luck"
        return "unknown", name, f"The model is ahead of {titles[name]}, but {doubt}."

    best = max(simple, key=lambda name: simple[name].theirs)
    sentence = f"The model is clearly better than {titles[best]}"
    if base and base.place == "clearly above":
        sentence += ", and training clearly improved on the base model"
    elif base:
        sentence += ", but these rows cannot tell it from the base model"
    return "better", best, f"{sentence}."


def _score(split: Scored, metric: str) -> str:
    """Such as "accuracy is 0.8670 (95% interval 0.8502 to 0.8822)"."""
    text = f"{metric} is {figure(metric, split.scores[metric])}"
    if interval := split.scores.get(f"{metric}_interval"):
        text += f" (95% interval {span(metric, interval)})"
    return text


def _places(analysis: Analysis, standings: dict[str, Standing]) -> str:
    """Such as "clearly above this (0.5000) and that (0.6000); within noise of a third (0.8000)"."""
    by_place: dict[str, list[str]] = {}
    for name, found in standings.items():
        by_place.setdefault(found.place, []).append(f"{analysis.titles[name]} ({found.theirs:.4f})")
    return "; ".join(f"{place} {in_a_row(names)}" for place, names in by_place.items())
