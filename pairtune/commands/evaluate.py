"""`pairtune evaluate`: how good a checkpoint is, how sure that is, and against what."""

import operator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pairtune.commands.usage import Usage
from pairtune.config import Goal, Scoring, Spending
from pairtune.data.ledger import using_column
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.settings import Reading
from pairtune.evaluation.analysis import analyse
from pairtune.evaluation.assess import Assessment, assess
from pairtune.evaluation.contenders import answered_rows
from pairtune.evaluation.deciding import decide, require_decidable, require_task_for
from pairtune.evaluation.subgroups import group_rows, rows_by, scores_by
from pairtune.evaluation.summary import calibration_line, summary
from pairtune.inference.llm.store import RequestBudget
from pairtune.inference.predictor import Predictor
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.folder import newest_run
from pairtune.runs.outputs import OUT_OF_FOLD, Outputs, scored_rows
from pairtune.runs.run import Run
from pairtune.runs.selection import models_tried
from pairtune.runs.stored_data import Inputs, count_seen, own_splits, read_inputs
from pairtune.runs.thresholds import store_threshold
from pairtune.tasks import TaskFlag
from pairtune.tasks.base import Calibration, Task
from pairtune.tasks.label_map import LabelMap
from pairtune.tasks.metrics import Scores
from pairtune.tasks.outputs import disagreement
from pairtune.utils.console import table
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger
from pairtune.utils.result import Summary
from pairtune.utils.settings import in_force, settings

if TYPE_CHECKING:
    import pandas as pd


@settings
class Settings(Goal, Scoring, Reading, Spending):
    """Score a checkpoint on labelled pairs."""

    checkpoint: str | Path | None = None
    """A run, an export, any classifier, or an LLM's .toml. Default: the newest in models/."""
    data_dir: str | Path | None = None
    """Score this data set's dev and test splits. Default: the data that the run trained on."""
    file: str | Path | None = None
    """Score this one file instead."""
    task: TaskFlag = "auto"
    """What the labels mean. Default: the checkpoint's own task."""
    positive_label: str | None = None
    """Of two labels, the one that means yes. Default: the checkpoint's own."""
    by: str | None = None
    """Also score the rows of each value in this column."""
    label_map: str | None = None
    """Your labels as the model's classes: yes=entailment,no=neutral+contradiction."""

    def __post_init__(self) -> None:
        if self.label_map and (self.task != "auto" or self.flag() not in (None, "--threshold")):
            other = "--task" if self.task != "auto" else self.flag()
            raise ValueError(f"{other} cannot go with --label_map. Leave one of them out.")


USAGE = Usage(
    "pairtune evaluate --checkpoint models/mine --file labelled.csv",
    {
        "Model and data": ("checkpoint", "file", "data_dir", "by", "label_map", "max_requests"),
        "If the columns are not found": ("text_a_column", "text_b_column", "label_column"),
        "The threshold": (
            "min_precision",
            "min_recall",
            "min_accuracy",
            "threshold",
            "positive_label",
            "calibrated",
        ),
        "Speed": ("device", "precision", "batch_size"),
    },
)


def evaluate(
    checkpoint: str | Path | None = None, data_dir: Any = None, *, file: Any = None, **settings: Any
) -> Summary:
    """Score a checkpoint on the dev and test splits of `data_dir`, or on all of `file`.

    Either may be a path or a DataFrame. With neither, a run is scored on its own data.
    With no checkpoint, that is the newest in models/.
    The result reads as `result["test"]["accuracy"]`.
    """
    options = Settings(checkpoint=checkpoint, **settings)
    named = newest_run() if checkpoint is None else checkpoint
    found = Checkpoint.find(named, RequestBudget(options.max_requests))
    predictor, record = found.predictor(options), found.record
    with using_column(options.by):
        inputs, outputs = _read(found, predictor, data_dir, file, options)
    predictor, inputs = _on_same_labels(predictor, inputs, options)
    task, decision = predictor.task, predictor.decision
    if options.calibrated and not (task.classes and "dev" in inputs.scored):
        predictor.require_fitted_calibration()
    groups = {name: rows_by(p, options.by) for name, p in inputs.scored.items() if options.by}
    has_goal = options.flag() not in (None, "--threshold")
    if has_goal and predictor.scorer.may_abstain:
        raise PairtuneError(f"{options.flag()} is stored with a model, which an LLM's file is not.")
    if has_goal:
        inputs, outputs = _with_dev(inputs, outputs, found, predictor, options)
    is_cross_validated = "dev" in outputs

    unanswered: dict[str, int] = {}
    if predictor.scorer.may_abstain:
        inputs, unanswered = _answered_rows(predictor, inputs)
        groups = {name: rows_by(inputs.scored[name], options.by or "") for name in groups}
    for name, pairs in inputs.scored.items():
        if name not in outputs:
            outputs[name] = predictor.outputs(pairs, check=False)
    if has_goal:
        dev = inputs.scored["dev"]
        chosen = decide(
            options,
            task,
            outputs["dev"],
            dev,
            cross_validated=is_cross_validated,
            models_tried=models_tried(record),
        )
        decision = decision.with_threshold_of(chosen)
    train = _usable(inputs.train, task)
    assessment = assess(
        task,
        Splits(train, None if is_cross_validated else inputs.scored.get("dev"), None),
        outputs,
        record.metric if record else None,
        calibrated=options.calibrated,
        decision=decision,
        threshold=options.threshold,
        familiarity=predictor.spec.familiarity,
        scored={
            name: pairs
            for name, pairs in inputs.scored.items()
            if not (name == "dev" and is_cross_validated)
        },
    )
    for name, number in unanswered.items():
        assessment.splits[name].scores["unanswered"] = number
    for name, rows in groups.items():
        assessment.splits[name].scores["by"] = scores_by(assessment.splits[name], rows)
    if options.precision == "int8":
        exact = found.predictor(replace(options, precision="fp32", device="cpu"))
        _count_changes(assessment, outputs, replace(predictor, scorer=exact.scorer), options)
    if has_goal:
        store_threshold(found, chosen, inputs.scored["dev"], options, data_dir)
        if isinstance(checkpoint, Run):
            checkpoint.record = Run.read(checkpoint.output_dir).record
    _warn_of_seen_rows(assessment, found, skip_dev=is_cross_validated)
    with in_force(record and record.config):
        for line in assessment.warnings:
            logger.warning(line)
    return _as_result(assessment, options)


def _read(
    found: Checkpoint, predictor: Predictor, data: Any, file: Any, options: Settings
) -> tuple[Inputs, dict[str, np.ndarray]]:
    """The rows to score, and the outputs that are already known for some of them."""
    if file is None and (own := _cross_validation(found, data, options)):
        return own
    return read_inputs(data, file, options, predictor.spec, found), {}


def _on_same_labels(
    predictor: Predictor, inputs: Inputs, options: Settings
) -> tuple[Predictor, Inputs]:
    """The model and the rows, once they agree on the task and on what each label means."""
    positive = options.positive_label
    if not options.label_map:
        return predictor.for_labels(options.task, positive, inputs.scored.values()), inputs
    label_map = LabelMap.parse(options.label_map, predictor.task, positive)
    scored = {name: label_map.relabelled(pairs) for name, pairs in inputs.scored.items()}
    for pairs in scored.values():
        label_map.task.check_scoring(pairs)
    label_map.task.tell_positive()
    train = inputs.train and label_map.relabelled(inputs.train)
    return predictor.for_label_map(label_map), Inputs(scored, train)


def _answered_rows(predictor: Predictor, inputs: Inputs) -> tuple[Inputs, dict[str, int]]:
    """The rows for which an LLM names a class, and for each split how many others there are."""
    predictor.scorer.prepare(inputs.scored.values())
    scored, unanswered = {}, {}
    for name, pairs in inputs.scored.items():
        scored[name] = pairs.take(answered_rows(predictor.name, predictor.outputs(pairs), pairs))
        unanswered[name] = len(pairs) - len(scored[name])
    return Inputs(scored, inputs.train), unanswered


def _cross_validation(
    found: Checkpoint, data: Any, options: Settings
) -> tuple[Inputs, dict[str, np.ndarray]] | None:
    """For a run that has no dev, its training rows as dev, with their out-of-fold outputs.

    None if the run has a dev, or if it is being scored on other data or as another task.
    """
    record = found.record
    if not (record and found.run_folder) or "dev" in record.data:
        return None
    if options.task not in ("auto", record.task) or options.label_map:
        return None
    stored, splits = Outputs.read(found.run_folder), own_splits(found, data, or_home=False)
    if not (stored and splits and splits.train):
        return None
    train, outputs = scored_rows(splits.train, stored.model[OUT_OF_FOLD])
    scored = {"dev": train}
    if splits.test and any(splits.test.labels):
        scored["test"] = splits.test.labelled()
    return Inputs(scored, train), {"dev": outputs}


def _with_dev(
    inputs: Inputs,
    outputs: dict[str, np.ndarray],
    found: Checkpoint,
    predictor: Predictor,
    options: Settings,
) -> tuple[Inputs, dict[str, np.ndarray]]:
    """Add the rows on which to choose a threshold. Beside a --file, they are the run's own dev."""
    flag = str(options.flag())
    require_task_for(flag, predictor.task)
    if predictor.is_reversed:
        raise PairtuneError(
            f"{flag} is about the model's positive label, {predictor.spec.as_task.positive!r}. "
            "Leave out --positive_label, or train with it."
        )
    if "dev" not in inputs.scored and found.record and found.record.data_dir:
        own, outputs = _read(found, predictor, None, None, Settings(checkpoint=found.name))
        if "dev" in own.scored:
            inputs = Inputs({"dev": own.scored["dev"]} | inputs.scored, inputs.train)
    if "dev" not in inputs.scored:
        raise PairtuneError(
            f"{flag} chooses the threshold on dev, and there is none. Give a --data_dir that has a "
            "dev split."
        )
    require_decidable(options, predictor.task, inputs.scored["dev"])
    return inputs, outputs


def _warn_of_seen_rows(assessment: Assessment, found: Checkpoint, *, skip_dev: bool) -> None:
    """The run's training file may have changed since, or an earlier run may have seen the rows."""
    keys = found.row_keys()
    for name, split in assessment.splits.items():
        if keys is None or (name == "dev" and skip_dev):
            continue
        seen = count_seen(keys.trained, split.pairs)
        if seen > split.scores.get("leaked_rows", 0):
            logger.warning(
                f"The model has trained on {seen:,} rows of {split.title}, which flatters it."
            )


def _count_changes(
    found: Assessment, outputs: dict[str, np.ndarray], exact: Predictor, options: Settings
) -> None:
    """Score the rows again with the float32 model, and note how far 8 bits stray from that."""
    task = found.task
    temperature = found.decision.in_force(calibrated=options.calibrated).temperature
    for name, split in found.splits.items():
        sides = exact.outputs(split.pairs, check=False), outputs[name]
        applied = Calibration(temperature, split.threshold)
        before = task.metrics(sides[0] / (temperature or 1), split.pairs, split.threshold)
        split.baselines["fp32"] = before
        if task.head.link == "softmax":
            answers = (task.predictions(each, applied) for each in sides)
            split.scores["labels_changed"] = sum(map(operator.ne, *answers))
        split.scores["largest_difference"] = disagreement(task, *sides)["largest_difference"]


def _usable(train: Pairs | None, task: Task) -> Pairs | None:
    """The training rows, if baselines can learn from them."""
    reason = "There are no training rows at hand"
    if train:
        try:
            task.targets(train)
        except PairtuneError:
            reason = f"The labels of {train.source} do not fit this task"
        else:
            logger.info(f"Baselines learn from {train.source}, and leaks are looked for there.")
            return train
    logger.info(
        f"{reason}, so baselines are cross-validated on the scored rows, and leaks go unchecked."
    )
    return None


def _as_result(assessment: Assessment, options: Settings) -> Summary:
    """{split: {metric: value}}, with each baseline's score beside the model's."""
    metric, facts = assessment.metric, {}
    for name, split in assessment.splits.items():
        rivals = {f"{rival}_{metric}": values[metric] for rival, values in split.baselines.items()}
        facts[name] = split.scores | rivals
    footer = "\n".join(dict.fromkeys([*assessment.verdict.lines, *assessment.warnings]))
    text = _as_text(assessment, options)
    return Summary(facts, text, frame=lambda: _as_frame(assessment, options.by), footer=footer)


def _as_text(assessment: Assessment, options: Settings) -> str:
    """For each split, its scores, the task's tables and any subgroups; then the verdict."""
    parts, task = [], assessment.task
    for split in assessment.splits.values():
        parts.append(summary(split))
        if split.finite:
            parts += [table(each.rows) for each in analyse(split).tables()]
            parts.append(
                calibration_line(split, assessment.decision.calibration, options.calibrated)
            )
        if groups := split.scores.get("by"):
            metrics = list(dict.fromkeys([assessment.metric, *task.epoch_metrics]))
            parts.append(table(group_rows(groups, options.by or "", metrics)))
    ending = "\n".join([*assessment.verdict.lines, str(assessment.decision)]).strip()
    return "\n\n".join(filter(None, [*parts, ending]))


def _as_frame(assessment: Assessment, by: str | None) -> "pd.DataFrame":
    """A row for each split and metric: the model's score, its interval and the baselines.

    Each value of `by` follows its split, under a name such as "test, source=web".
    """
    import pandas as pd

    rows = {}
    for name, split in assessment.splits.items():
        for metric in split.task.metric_names:
            rivals = {rival: values[metric] for rival, values in split.baselines.items()}
            rows[name, metric] = _with_interval(split.scores, metric) | rivals
        for value, scores in split.scores.get("by", {}).items():
            for metric in split.task.metric_names:
                rows[f"{name}, {by}={value}", metric] = _with_interval(scores, metric)
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["split", "metric"])


def _with_interval(scores: Scores, metric: str) -> dict[str, float]:
    row = {"model": scores[metric]}
    if interval := scores.get(f"{metric}_interval"):
        row["low"], row["high"] = interval
    return row
