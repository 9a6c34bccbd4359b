"""report.html: one page, with no outside files, that says how a run went."""

from pathlib import Path
from typing import Any

import humanize
import jinja2
import numpy as np

from pairtune.evaluation import summary
from pairtune.evaluation.assess import Assessment
from pairtune.runs.record import Epoch, Record, Seed
from pairtune.runs.report import summary as about_run
from pairtune.runs.report.charts import slice_charts, training_charts
from pairtune.tasks.base import Scored
from pairtune.tasks.metrics import figure
from pairtune.utils import charts, memory
from pairtune.utils.console import clock
from pairtune.utils.files import write_text
from pairtune.utils.wording import visible


def write_report(path: Path, record: Record, assessment: Assessment, findings: list[str]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    split, metric, task = assessment.last, assessment.metric, assessment.task
    cells = [_epoch_cells(epoch, record, metric) for epoch in record.epochs]
    parts: dict[str, Any] = {}
    if split.finite:
        parts["errors"] = task.charts(split, assessment.calibration) + slice_charts(split)
        parts |= {"tables": task.tables(split), "mistakes": task.mistakes(split)}
    page = environment.get_template("report.html").render(
        name=path.resolve().parent.name,
        record=record,
        assessment=assessment,
        split=split,
        summary=summary,
        about_run=about_run,
        frame=charts,
        tiles=_tiles(record, split, metric),
        seeds=_seed_rows(record.seeds or [], metric),
        training=training_charts(record, metric),
        epochs=[list(cells[0]), *(list(row.values()) for row in cells)] if cells else [],
        findings=findings,
        settings=_settings(record),
        **parts,
    )
    write_text(path, visible(page))


def _tiles(record: Record, split: Scored, metric: str) -> list[tuple[str, str, str]]:
    """(title, value, detail)."""
    interval = split.scores.get(f"{metric}_interval")
    detail = (
        f"95%: {summary.span(metric, interval)}" if interval else "too few rows for an interval"
    )
    tiles = [(f"{split.name} {metric}", figure(metric, split.scores[metric]), detail)]
    if epochs := record.epochs:
        speed = np.median([each.pairs_per_second for each in epochs])
        seconds = sum(each.seconds for each in epochs)
        by = "cross-validation" if record.start.cross_validation else f"dev {record.metric}"
        tiles.append(("best epoch", f"{record.best_epoch} of {len(epochs)}", f"by {by}"))
        tiles.append(("training time", clock(seconds), f"{speed:,.0f} rows a second"))
    total, trained = (humanize.metric(record.parameters[key]) for key in ("total", "trainable"))
    return [*tiles, ("parameters", total, f"{'all' if trained == total else trained} trained")]


def _epoch_cells(epoch: Epoch, record: Record, metric: str) -> dict[str, str]:
    return {
        "epoch": str(epoch.epoch) + " (kept)" * (epoch.epoch == record.best_epoch),
        "train loss": figure("loss", epoch.train_loss),
        "dev loss": figure("loss", epoch.dev.get("loss")),
        f"dev {metric}": figure(metric, epoch.dev.get(metric)),
        "time": clock(epoch.seconds) if epoch.seconds >= 60 else f"{epoch.seconds:.1f} s",
        "rows a second": f"{epoch.pairs_per_second:,.0f}",
        "RAM": memory.size(epoch.ram_bytes),
        "GPU memory": memory.size(epoch.gpu_peak_bytes),
    }


def _seed_rows(seeds: list[Seed], metric: str) -> list[list[str]]:
    if len(seeds) < 2:
        return []
    splits = ["dev", "test"] if seeds[0].test else ["dev"]
    values = np.array([[getattr(seed, s).get(metric) for s in splits] for seed in seeds], float)
    titles = [(str(seed.seed), str(seed.best_epoch)) for seed in seeds]
    titles += [("mean", ""), ("standard deviation", "")]
    rows = [*values, values.mean(axis=0), values.std(axis=0, ddof=1)]
    return [["seed", "best epoch", *(f"{name} {metric}" for name in splits)]] + [
        [*title, *(figure(metric, value) for value in row)]
        for title, row in zip(titles, rows, strict=True)
    ]


def _settings(record: Record) -> dict[str, dict[str, Any]]:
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
    stored = record.to_dict()
    groups = {title: shown(stored.get(key) or {}) for key, title in titles.items()}
    return {title: values for title, values in groups.items() if values}
