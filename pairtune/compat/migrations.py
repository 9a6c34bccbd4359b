"""Turning the JSON that earlier releases stored into what this one would have stored."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pairtune.compat.positive_label import first_positive_label
from pairtune.compat.schemas import migrate_schema, schema_of_run

# Format 1 kept the verdict's warnings in one list with those from training.
_VERDICTS = (
    "The model ",
    "The model's ",
    "The words of ",
    "Training did not beat",
    "No threshold reaches",
    "Dev is too small",
    "Accuracy may mislead",
    "There is only one class",
    "Every row of ",
)


def migrate_settings(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings from a TOML file, from run.json, or from a pickled estimator."""
    values = dict(values)
    if values.pop("tensorboard", False) and not values.get("report_to"):
        values["report_to"] = "tensorboard"
    if "preset" in values and values["preset"] is None:
        values["preset"] = "auto"
    return values


def migrate_record(content: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The contents of run.json, or the copy of them in a saved state. `folder` is the run's."""
    record = dict(content)
    if record["format_version"] == 1:
        _from_format_1(record)
    if record["format_version"] == 2:
        _from_format_2(record, folder)
    return record


def _from_format_1(record: dict[str, Any]) -> None:
    record["format_version"] = 2
    record["config"] = migrate_settings(record["config"])
    if record.get("status") != "complete":  # Its steps so far were on truncated texts.
        record["config"]["long_text"] = "truncate"
    record["given"] = migrate_settings(record.get("given", {}))
    warnings = record.get("warnings", [])
    record["training_warnings"] = [line for line in warnings if not line.startswith(_VERDICTS)]
    if ensemble := record.get("ensemble"):
        decision = with_what_it_reached(ensemble.get("decision"), ensemble["dev"])
        record["ensemble"] = ensemble | {"decision": decision}


def _from_format_2(record: dict[str, Any], folder: Path) -> None:
    """Release 0.2.0 also wrote runs of format 1 again in this format, under their own `reader`."""
    record["format_version"] = 3
    if record.setdefault("reader", 1) < 3:  # Those rules knew of no search.
        record["config"] = record["config"] | {"corpus": "none", "score_column": "none"}
    schema = record.get("data_schema")
    record["data_schema"] = migrate_schema(schema) if schema else schema_of_run(record, folder)
    record["positive_label"] = record.get("positive_label") or _guessed_positive(record)
    is_single = bool(record["data_schema"].get("single_text"))
    usual_rule = _usual_window_rule(record["config"]["max_length"], is_single)
    record["start"] = record.get("start", {}) | {"usual_rule": usual_rule}
    # It kept a copy of the model's decision here, and the ensemble's in three parts.
    record.pop("decision", None)
    record.pop("calibration", None)
    if "calibration" in (record.get("ensemble") or {}):
        ensemble = dict(record["ensemble"])
        record["ensemble"] = _with_one_decision(ensemble.pop("calibration") | ensemble)


def migrate_spec(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The "pairtune" entry of a model's config.json."""
    spec = _with_one_decision(stored)
    spec["positive"] = spec.get("positive") or _guessed_positive(spec)
    if spec.get("reading"):
        spec["reading"] = migrate_schema(spec["reading"])
    if "usual_rule" not in spec and "max_length" in spec:
        spec["usual_rule"] = _usual_window_rule(spec["max_length"], spec.get("single_text", False))
    return spec


def _usual_window_rule(max_length: int, single_text: bool) -> str | None:
    """The rule that 0.2.0 read long rows by, for a model that may have learnt from such rows.

    It fitted max_length to the training rows, from 128 up to at most 512. A model in between has
    learnt from rows that fit, so it takes today's rule, as someone else's model does.
    """
    if 128 <= max_length < 512:
        return None
    return "mean" if single_text else "best"


def migrate_pickled_predictor(state: Mapping[str, Any], make_scorer: type) -> dict[str, Any]:
    """The fields of a pickled `Predictor`, which once held those of its scorer itself."""
    if "scorer" in state:
        return dict(state)
    options = state["options"]
    parts = {name: state[name] for name in ("name", "tokenizer", "backends", "folders")}
    spec = state["spec"].reading_long_texts(options.long_text)
    scorer = make_scorer(spec=spec, options=options, **parts)
    return {"scorer": scorer, "options": options, "other_task": state["other_task"]}


def migrate_pickled_spec(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a pickled `Spec`. The objects among them have the fields of their own time."""
    return migrate_spec({name: _as_plain(value) for name, value in fields.items()})


def _as_plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return {name: _as_plain(each) for name, each in vars(value).items()}
    return tuple(map(_as_plain, value)) if type(value) is tuple else value


def _guessed_positive(stored: Mapping[str, Any]) -> str | None:
    """The first release stored no positive class."""
    has_two_classes = stored.get("task") == "classification" and len(stored.get("labels", ())) == 2
    return first_positive_label(stored["labels"]) if has_two_classes else None


def _with_one_decision(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Formats 1 and 2 kept what was fitted on dev beside the decision, and not in it."""
    spec = dict(stored)
    decision = dict(spec.get("decision") or {})
    if fitted := {name: spec.pop(name) for name in ("temperature", "threshold") if name in spec}:
        decision["calibration"] = fitted
    if "thresholds" in spec:
        decision["label_thresholds"] = spec.pop("thresholds")
    return spec | {"decision": decision}


def with_what_it_reached(decision: dict | None, dev: dict | None) -> dict | None:
    """Format 1 kept a threshold's goal alone. Dev's scores say what it reached, unless stale."""
    if not (decision and dev) or decision.get("dev_recall") is not None:
        return decision
    has_goal = decision.get("min_precision") or decision.get("min_recall")
    if not has_goal or dev.get("threshold") != decision["threshold"]:
        return decision
    return decision | {"dev_precision": dev.get("precision"), "dev_recall": dev.get("recall")}
