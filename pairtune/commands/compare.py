"""`pairtune compare`: whether one checkpoint beats another on the same pairs."""

from collections.abc import Sequence
from dataclasses import replace
from os import fspath
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.commands.usage import Usage
from pairtune.config import Scoring, Spending
from pairtune.data.labels import value_key
from pairtune.data.ledger import using_column
from pairtune.data.pairs import Pairs
from pairtune.data.repeats import pair_keys
from pairtune.data.settings import Reading
from pairtune.evaluation.comparison import FEWEST_ROWS, Comparison, Evidence, Side, Trial
from pairtune.evaluation.contenders import Contender, ModelOutputs, answered_rows
from pairtune.evaluation.scores import CROSS_VALIDATION
from pairtune.evaluation.searches import is_a_search, tally_of
from pairtune.evaluation.slices import SliceComparison, compare_slices
from pairtune.evaluation.subgroups import rows_by
from pairtune.inference.llm.store import RequestBudget
from pairtune.inference.predictor import Predictor
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.report.summary import estimates
from pairtune.runs.stored_data import read_inputs, same_rows, trained_keys
from pairtune.tasks import TaskFlag
from pairtune.tasks.base import Task
from pairtune.tasks.checks import choose_metric, is_binary
from pairtune.tasks.sampling import independent_rows
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger
from pairtune.utils.result import Summary
from pairtune.utils.settings import settings


@settings
class Settings(Scoring, Reading, Spending):
    """Test whether checkpoints differ on the same pairs."""

    checkpoints: tuple[str, ...] = ()
    """Two or more runs, checkpoints or LLMs. For ranking, also a TREC run, bm25, or column:NAME."""
    data_dir: str | Path | None = None
    """Compare on this data set's test split, or on dev if test has no labels."""
    file: str | Path | None = None
    """Compare on this one file instead."""
    task: TaskFlag = "auto"
    """What the labels mean. Default: the checkpoint's own task."""
    positive_label: str | None = None
    """Of two labels, the one that means yes. Default: the checkpoint's own."""
    metric: str | None = None
    """Default: accuracy, spearman or map, by task. For two classes, also precision or recall."""
    by: str | None = None
    """Also test each value of this column, and name those on which the second is clearly worse."""
    fail_if_worse: bool = False
    """Exit with 1 if the second is clearly worse than the first, overall or on a value of --by."""


USAGE = Usage(
    "pairtune compare models/old models/new --file labelled.csv",
    {
        "Models and data": ("checkpoints", "file", "data_dir", "metric", "max_requests"),
        "As a release gate": ("fail_if_worse", "by"),
        "If the columns are not found": ("text_a_column", "text_b_column", "label_column"),
        "Speed": ("device", "precision", "batch_size"),
    },
    positional="checkpoints",
)


def compare(*checkpoints: str | Path, **settings: Any) -> Summary:
    """Test whether checkpoints differ on the same pairs: `file`, or `data_dir`'s test split.

    `result["difference"]` is the second checkpoint's score minus the first's. With
    `fail_if_worse`, `result["failed"]` says whether it failed the gate; nothing is raised.
    """
    data, file = settings.pop("data_dir", None), settings.pop("file", None)
    names = [fspath(each) for each in checkpoints or settings.pop("checkpoints", ())]
    options = Settings(**settings)
    if len(names) < 2:
        raise PairtuneError("Name two or more checkpoints: pairtune compare RUN_A RUN_B.")
    budget = RequestBudget(options.max_requests)
    found = [Checkpoint.find(name, budget) for name in names if not is_a_search(name)]
    if not found:
        raise PairtuneError("Name a checkpoint too, which says how the labels are to be read.")
    if (options.by or options.fail_if_worse) and len(names) > 2:
        raise PairtuneError("--by and --fail_if_worse take two checkpoints: the old, then the new.")
    if options.by and len(found) < len(names):
        raise PairtuneError("--by compares two checkpoints, and not a search. Leave the flag out.")
    by_seeds = len(found) == len(names) and _compares_seeds(found, options)

    # A run leads, since it knows its data, its held-out rows and its labels.
    lead = max(found, key=_knowledge)
    if data is None and file is None:
        _require_held_out_rows(lead, found, options)
    first = _open(lead, options)
    with using_column(options.by):
        inputs = read_inputs(data, file, options, first.spec, lead)
    split, pairs = list(inputs.scored.items())[-1]
    task = first.for_labels(options.task, options.positive_label, [pairs]).task
    metric = _choose_metric(task, options.metric, pairs)
    if split == "dev":
        logger.info(
            "Comparing on dev, since there is no labelled test split. Dev also chose the epochs."
        )

    def rows_of(predictor: Predictor) -> Pairs:
        """The same rows and labels, with the texts that this model was trained to read."""
        if predictor.spec.foreign or predictor.spec.reading == first.spec.reading:
            return pairs
        theirs = same_rows(pairs, data, file, options, predictor.spec, lead)
        if not _same_labels(theirs, pairs):
            raise PairtuneError(
                f"{predictor.name} and {first.name} take their labels from "
                f"different columns of {pairs.source}. Choose one with --label_column."
            )
        return replace(pairs, text_a=theirs.text_a, text_b=theirs.text_b)

    slices = rows_by(pairs, options.by) if options.by else {}
    contenders, seen, kept = [], np.zeros(len(pairs), bool), np.arange(len(pairs))
    for checkpoint in found:
        models = map(Checkpoint.find, checkpoint.seeds) if by_seeds else [checkpoint]
        answers: list[ModelOutputs] = []
        rows = pairs
        # One at a time, so that the seeds need not fit in memory together.
        for model in models:
            predictor = (first if model is lead else _open(model, options)).for_task(task)
            if not answers:
                rows = rows_of(predictor)
            answers.append(ModelOutputs.of(predictor, rows))
        if predictor.scorer.may_abstain:
            kept = np.intersect1d(kept, answered_rows(predictor.name, answers[0].outputs, pairs))
        seen |= _trained_on(checkpoint, rows)
        note = "" if by_seeds or options.threshold is not None else str(predictor.decision)
        contenders.append(Contender(checkpoint.name, answers, note))
    if unanswered := len(pairs) - len(kept):
        contenders = [contender.among(kept) for contender in contenders]
        pairs, seen = pairs.take(kept), seen[kept]
        slices = rows_by(pairs, options.by) if options.by else {}
    sides = [contender.side(metric) for contender in contenders]

    fresh = independent_rows(task, pairs.take(np.flatnonzero(~seen)))
    if fresh < FEWEST_ROWS:
        sides = [
            replace(side, note=f"{side.note} {_cross_validated(checkpoint, metric)}".strip())
            for side, checkpoint in zip(sides, found, strict=True)
        ]
    for at, name in enumerate(names):
        if is_a_search(name):
            sides.insert(at, Side(name, [Trial(tally_of(name, task, pairs, metric), None, {})]))
    evidence = Evidence(pairs.source, len(pairs), fresh, task.unit.name)
    comparison = Comparison(sides, metric, evidence)
    by_slice = compare_slices(options.by, slices, contenders, metric) if options.by else None
    return _as_result(comparison, by_slice, unanswered, is_gate=options.fail_if_worse)


def _as_result(
    comparison: Comparison, by_slice: SliceComparison | None, unanswered: int, *, is_gate: bool
) -> Summary:
    facts, text = comparison.facts(), str(comparison)
    if unanswered:
        facts["unanswered"] = unanswered
    if by_slice:
        facts, text = facts | by_slice.facts(), f"{text}\n\n{by_slice}"
    if not is_gate:
        return Summary(facts, text)
    if not comparison.has_enough_rows:  # A gate that cannot see must not let a model through.
        raise PairtuneError(f"--fail_if_worse cannot decide. {facts['verdict']}")
    failed = comparison.winner == 0 or bool(by_slice and by_slice.worse)
    text += f"\n\nThe gate has {'failed' if failed else 'passed'}."
    return Summary(facts | {"failed": failed}, text, exit_status=int(failed))


def _compares_seeds(found: Sequence[Checkpoint], options: Settings) -> bool:
    """Whether every seed of each run is scored, and not just its best model or its ensemble."""
    some_have_seeds = any(checkpoint.seeds for checkpoint in found)
    if options.ensemble and not some_have_seeds:
        raise PairtuneError("--ensemble needs a run trained with --seeds or --folds. Leave it out.")
    if options.ensemble:
        return False
    if all(len(checkpoint.seeds) > 1 for checkpoint in found):
        return True
    if some_have_seeds:
        logger.info("Not every side has several seeds, so each run's best/ is compared.")
    return False


def _knowledge(checkpoint: Checkpoint) -> int:
    """0 for a bare model, 1 for a run that held no rows out, and 2 for one that did."""
    if checkpoint.record is None:
        return 0
    return 2 if set(checkpoint.record.data) - {"train"} else 1


def _require_held_out_rows(
    lead: Checkpoint, found: Sequence[Checkpoint], options: Settings
) -> None:
    """Refuse runs that trained on all their rows, and give their own estimates instead."""
    if lead.record is None or _knowledge(lead) == 2 or options.dev_file or options.test_file:
        return
    metric = options.metric or lead.record.metric
    own = [f"{each.name}: {line}" for each in found if (line := _cross_validated(each, metric))]
    problem = (
        "These runs trained on all their labelled rows, so none are left to rank them on. Label "
        f"at least {FEWEST_ROWS} more, and pass them as --file."
    )
    raise PairtuneError("\n".join([problem, *own]))


def _cross_validated(checkpoint: Checkpoint, metric: str) -> str:
    """A sentence with the run's own cross-validated score; empty if it has none."""
    for estimate in estimates(checkpoint.record) if checkpoint.record else []:
        if estimate.name == CROSS_VALIDATION and metric in estimate.scores:
            return estimate.sentence(metric)
    return ""


def _choose_metric(task: Task, given: str | None, pairs: Pairs) -> str:
    if given not in ("precision", "recall") or given in task.metric_names:
        return choose_metric(task, given, pairs)
    if not is_binary(task):
        raise PairtuneError(
            f"--metric {given} is about the positive one of two classes. For these models, choose "
            f"one of {', '.join(task.metric_names)}."
        )
    return given


def _open(checkpoint: Checkpoint, options: Settings) -> Predictor:
    ensemble = options.ensemble and bool(checkpoint.seeds)
    return checkpoint.predictor(replace(options, ensemble=ensemble))


def _same_labels(one: Pairs, other: Pairs) -> bool:
    """Whether `one` has the labels of `other`, or none at all."""

    def keys(pairs: Pairs) -> list[str]:
        return [value_key(label or "") for label in pairs.labels]

    return not any(one.labels) or keys(one) == keys(other)


def _trained_on(checkpoint: Checkpoint, pairs: Pairs) -> np.ndarray:
    """(rows,) bool: the rows that this run is known to have trained on. It warns of any."""
    keys = trained_keys(checkpoint)
    if keys is None:
        return np.zeros(len(pairs), bool)
    seen = np.isin(pair_keys(pairs, either_order=True), keys)
    if seen.any():
        logger.warning(
            f"{checkpoint.name} trained on {seen.sum():,} of these {len(pairs):,} rows, which "
            "flatters it."
        )
    return seen
