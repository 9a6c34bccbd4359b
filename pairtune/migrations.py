"""Turning what earlier releases stored into what this one would have stored.

Each function takes and returns plain dicts, so that no other module needs to know an old format.
How earlier releases read and split data files is in the data package.
"""

from collections.abc import Mapping
from typing import Any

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


def migrate_record(content: Mapping[str, Any]) -> dict[str, Any]:
    """The contents of run.json, or the copy of them in a saved state."""
    content = dict(content)
    if content["format_version"] == 1:
        content["format_version"] = 2
        content["config"] = migrate_settings(content["config"])
        if content.get("status") != "complete":  # Its steps so far were on truncated texts.
            content["config"]["long_text"] = "truncate"
        content["given"] = migrate_settings(content.get("given", {}))
        warnings = content.get("warnings", [])
        content["training_warnings"] = [line for line in warnings if not line.startswith(_VERDICTS)]
        if ensemble := content.get("ensemble"):
            decision = with_what_it_reached(ensemble.get("decision"), ensemble["dev"])
            content["ensemble"] = ensemble | {"decision": decision}
    # Formats 1 and 2 kept a copy of the model's decision here, and the ensemble's in three parts.
    content.pop("decision", None)
    content.pop("calibration", None)
    if "calibration" in (content.get("ensemble") or {}):
        ensemble = dict(content["ensemble"])
        content["ensemble"] = migrate_spec(ensemble.pop("calibration") | ensemble)
    return content


def migrate_spec(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The "pairtune" entry of a model's config.json.

    Formats 1 and 2 kept what was fitted on dev beside the decision, and not in it.
    """
    spec = dict(stored)
    decision = dict(spec.get("decision") or {})
    if fitted := {name: spec.pop(name) for name in ("temperature", "threshold") if name in spec}:
        decision["calibration"] = fitted
    if "thresholds" in spec:
        decision["label_thresholds"] = spec.pop("thresholds")
    return spec | {"decision": decision}


def with_what_it_reached(decision: dict | None, dev: dict | None) -> dict | None:
    """Format 1 kept a threshold's goal alone. Dev's scores say what it reached, unless stale."""
    if not (decision and dev) or dev.get("threshold") != decision["threshold"]:
        return decision
    return decision | {"dev_precision": dev.get("precision"), "dev_recall": dev.get("recall")}
