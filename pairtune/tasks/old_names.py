"""TEMPORARY: methods of `Task` that are now functions."""

from importlib import import_module
from typing import Any


def _moved(module: str, name: str) -> Any:
    return lambda *args: getattr(import_module(f"pairtune.{module}"), name)(*args)


class OldNames:
    sample = _moved("tasks.sampling", "sample_rows")
    head_order = _moved("tasks.conversion", "output_order")
    from_outputs_of = _moved("tasks.conversion", "conversion_matrix")
    as_score = _moved("tasks.conversion", "score_weights")
    require_rows = _moved("tasks.checks", "require_row_labels")
    require_two_classes = _moved("tasks.checks", "require_two_classes")
    choose_metric = _moved("tasks.checks", "choose_metric")
    soft_targets = _moved("tasks.outputs", "soft_targets")
    softened = _moved("tasks.outputs", "as_soft_targets")
    average = _moved("tasks.outputs", "average_outputs")
    doubts = _moved("tasks.outputs", "label_doubts")
    uncertainty = _moved("tasks.outputs", "uncertainty")
    differences = _moved("tasks.outputs", "disagreement")
    calibrate = _moved("tasks.calibration", "fit_calibration")
    facts = _moved("evaluation.scores", "extra_scores")

    def scale(self: Any, targets: Any) -> tuple[float, float]:
        return self.target_scale(targets)[:2]

    def tables(self, split: Any) -> Any:
        return _moved("evaluation.analysis", "analyse")(split).tables()

    def calibration_line(self, split: Any, fitted: Any, applied: bool) -> str:
        return _moved("evaluation.summary", "calibration_line")(split, fitted, applied)
