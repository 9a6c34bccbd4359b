"""report.html: one page, with no outside files, that says how a run went."""

from pathlib import Path
from typing import Any

import humanize
import jinja2
import numpy as np

from pairtune.evaluation import summary as summaries
from pairtune.evaluation.assess import Assessment
from pairtune.evaluation.report import charts as geometry
from pairtune.evaluation.report.figures import error_charts, training_charts
from pairtune.evaluation.report.mistakes import worst_mistakes
from pairtune.evaluation.scored import Scored
from pairtune.evaluation.summary import figure
from pairtune.utils.console import clock
from pairtune.utils.files import write_text

_HERE = Path(__file__).parent


def write_report(
    path: Path, record: dict[str, Any], assessment: Assessment, findings: list[str]
) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    split, metric = assessment.last, assessment.metric
    page = environment.get_template("report.html").render(
        name=path.resolve().parent.name,
        record=record,
        assessment=assessment,
        split=split,
        summary=summaries,
        frame=geometry,
        tiles=_tiles(record, split, metric),
        seeds=_seed_rows(record.get("seeds") or [], metric),
        training=training_charts(record, metric),
        epochs=_epoch_rows(record, metric),
        errors=error_charts(split, assessment.temperature) if split.finite else [],
        matrix=_matrix(split),
        mistakes=worst_mistakes(split) if split.finite else None,
        findings=findings,
        settings=_settings(record),
    )
    # JSON input can hold half a surrogate pair, which UTF-8 cannot.
    write_text(path, page.encode("utf-8", "replace").decode("utf-8"))


def _tiles(record: dict[str, Any], split: Scored, metric: str) -> list[tuple[str, str, str]]:
    """(title, value, detail)."""
    interval = split.scores.get(f"{metric}_interval")
    detail = (
        f"95%: {summaries.span(metric, interval)}" if interval else "too few rows for an interval"
    )
    tiles = [(f"{split.name} {metric}", figure(metric, split.scores[metric]), detail)]
    if epochs := record.get("epochs"):
        speed = np.median([each["pairs_per_second"] for each in epochs])
        seconds = sum(each["seconds"] for each in epochs)
        chosen_by = f"by dev {record.get('metric', metric)}"
        tiles.append(("best epoch", f"{record['best_epoch']} of {len(epochs)}", chosen_by))
        tiles.append(("training time", clock(seconds), f"{speed:,.0f} rows a second"))
    if sizes := record.get("parameters"):
        total, trained = (humanize.metric(sizes[key]) for key in ("total", "trainable"))
        tiles.append(
            ("parameters", total, "all trained" if trained == total else f"{trained} trained")
        )
    return tiles


def _epoch_rows(record: dict[str, Any], metric: str) -> list[list[str]]:
    def memory(size: int | None) -> str:
        return humanize.naturalsize(size, binary=True) if size else "-"

    columns = {
        "epoch": lambda row: str(row["epoch"]) + " (kept)" * (row["epoch"] == record["best_epoch"]),
        "train loss": lambda row: figure("loss", row["train_loss"]),
        "dev loss": lambda row: figure("loss", row["dev"].get("loss")),
        f"dev {metric}": lambda row: figure(metric, row["dev"].get(metric)),
        "time": lambda row: (
            clock(row["seconds"]) if row["seconds"] >= 60 else f"{row['seconds']:.1f} s"
        ),
        "rows a second": lambda row: f"{row['pairs_per_second']:,.0f}",
        "RAM": lambda row: memory(row.get("ram_bytes")),
        "GPU memory": lambda row: memory(row.get("gpu_peak_bytes")),
    }
    rows = [[cell(row) for cell in columns.values()] for row in record.get("epochs") or []]
    return [list(columns), *rows] if rows else []


def _seed_rows(seeds: list[dict[str, Any]], metric: str) -> list[list[str]]:
    if len(seeds) < 2:
        return []
    splits = [name for name in ("dev", "test") if all(seed.get(name) for seed in seeds)]
    values = np.array([[seed[name].get(metric) for name in splits] for seed in seeds], dtype=float)
    titles = [(seed["seed"], seed.get("best_epoch", "")) for seed in seeds]
    titles += [("mean", ""), ("standard deviation", "")]
    rows = [*values, values.mean(axis=0), values.std(axis=0, ddof=1)]
    return [["seed", "best epoch", *(f"{name} {metric}" for name in splits)]] + [
        [*map(str, title), *(figure(metric, value) for value in row)]
        for title, row in zip(titles, rows, strict=True)
    ]


def _matrix(split: Scored) -> list[list[tuple[int, float]]]:
    """(rows, their share of the true class) for each cell; empty if there is no matrix to draw."""
    if split.task.name != "classification" or split.task.outputs > summaries.MOST_IN_MATRIX:
        return []
    return [[(cell, cell / (sum(row) or 1)) for cell in row] for row in split.confusion().tolist()]


def _settings(record: dict[str, Any]) -> dict[str, dict[str, Any]]:
    def shown(values: dict[str, Any]) -> dict[str, Any]:
        return {
            name: f"{value:.4g}" if isinstance(value, float) else value
            for name, value in sorted(values.items())
            if value is not None
        }

    titles = {
        "config": "Run",
        "engine": "Engine",
        "calibration": "Fitted on dev",
        "versions": "Versions",
    }
    groups = {title: shown(record.get(key) or {}) for key, title in titles.items()}
    return {title: values for title, values in groups.items() if values}
