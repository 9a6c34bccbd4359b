"""report.html: one page, with no outside files, that says how a run went."""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import humanize
import jinja2
import numpy as np

from pairtune.evaluation import summary
from pairtune.evaluation.analysis import analyse
from pairtune.evaluation.assess import Assessment
from pairtune.evaluation.scores import Scored
from pairtune.runs.record import Epoch, Record
from pairtune.runs.report.charts import slice_charts, training_charts
from pairtune.runs.report.ending import notes
from pairtune.runs.report.glossary import explain_columns, explain_metrics
from pairtune.runs.report.next_step import next_step
from pairtune.runs.report.summary import how_order_matters, teacher_rows
from pairtune.tasks.decisions import Decision
from pairtune.tasks.metrics import figure
from pairtune.utils import charts, memory
from pairtune.utils.console import clock
from pairtune.utils.files import write_text
from pairtune.utils.wording import visible

_SETTING_GROUPS = {
    "config": "Run",
    "engine": "Engine",
    "calibration": "Fitted on dev",
    "versions": "Versions",
}


class _Tile(NamedTuple):
    """One large figure at the top of the page."""

    title: str
    value: str
    detail: str


class _ScoreCard(NamedTuple):
    """One split's table of scores, with the words around it."""

    heading: str
    size: str
    rows: list[list[str]]
    remarks: list[str]


def write_report(path: Path, record: Record, assessment: Assessment, findings: list[str]) -> None:
    """Write the report of a finished run. `findings` are those of `pairtune check`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    split, metric = assessment.headline, assessment.metric
    verdict = assessment.verdict
    others = [each for each in reversed(assessment.splits.values()) if each is not split]
    score_cards = [_score_card(each) for each in (split, *others)]
    dev_name = assessment.splits["dev"].heading
    page = environment.get_template("report.html").render(
        name=path.resolve().parent.name,
        record=record,
        task=assessment.task,
        split=split,
        verdict=verdict,
        notes=[*notes(record, assessment), *how_order_matters(record)],
        step=next_step(record, assessment, path.parent),
        warnings=[line for line in record.warnings if line != verdict.conclusion],
        tiles=_tiles(record, split, metric),
        score_cards=score_cards,
        metric_meanings=explain_metrics(assessment.task),
        column_meanings=explain_columns(score_cards[0].rows[0]),
        teacher=teacher_rows(record),
        findings=findings,
        training=training_charts(record, metric, dev_name),
        epochs=_epoch_rows(record, metric, dev_name),
        seeds=_member_rows(record, metric),
        settings=_settings(record, assessment.decision),
        frame=charts,
        **_error_analysis(assessment),
    )
    write_text(path, visible(page))


def _tiles(record: Record, split: Scored, metric: str) -> list[_Tile]:
    """The score to trust, and what it cost to train."""
    interval = split.scores.get(f"{metric}_interval")
    detail = "too few rows for an interval"
    if interval:
        detail = f"95%: {summary.span(metric, interval)}"
    title = split.worded(f"{split.heading} {metric}")
    tiles = [_Tile(title, figure(metric, split.scores.get(metric)), detail)]
    if epochs := record.epochs:
        speed = np.median([each.pairs_per_second for each in epochs])
        seconds = sum(each.seconds for each in epochs)
        by = "cross-validation" if record.start.cross_validation else f"dev {record.metric}"
        why = "the last" if record.fold and "dev" not in record.data else record.worded(f"by {by}")
        tiles.append(_Tile("best epoch", f"{record.best_epoch} of {len(epochs)}", why))
        tiles.append(_Tile("training time", clock(seconds), f"{speed:,.0f} rows a second"))
    total, trained = (humanize.metric(record.parameters[key]) for key in ("total", "trainable"))
    tiles.append(_Tile("parameters", total, f"{'all' if trained == total else trained} trained"))
    return tiles


def _score_card(split: Scored) -> _ScoreCard:
    remarks = summary.remarks(split)
    if split.cross_validated:
        remarks.append("Each training row is scored by a model that was fitted without it.")
    elif split.name == "dev":
        remarks.append("Dev guided the training, so its scores lean high.")
    return _ScoreCard(split.heading, summary.size(split), summary.score_rows(split), remarks)


def _error_analysis(assessment: Assessment) -> dict[str, Any]:
    """The parts of the page on where the model goes wrong; none if its outputs are broken."""
    split = assessment.headline
    if not split.finite:
        return {}
    analysis = analyse(split)
    return {
        "tables": analysis.tables(),
        "error_charts": [
            *analysis.charts(assessment.decision.calibration),
            *slice_charts(analysis),
        ],
        "mistakes": analysis.mistakes(),
    }


def _epoch_rows(record: Record, metric: str, dev_name: str) -> list[list[str]]:
    """The table of epochs, with its header; nothing for a run that has none."""

    def cells(epoch: Epoch) -> list[str]:
        kept = epoch.epoch == record.best_epoch
        return [
            f"{epoch.epoch} (kept)" if kept else str(epoch.epoch),
            figure("loss", epoch.train_loss),
            figure("loss", epoch.dev.get("loss")),
            figure(metric, epoch.dev.get(metric)),
            clock(epoch.seconds) if epoch.seconds >= 60 else f"{epoch.seconds:.1f} s",
            f"{epoch.pairs_per_second:,.0f}",
            memory.size(epoch.ram_bytes),
            memory.size(epoch.gpu_peak_bytes),
        ]

    if not record.epochs:
        return []
    header = ["epoch", "train loss", f"{dev_name} loss", record.worded(f"{dev_name} {metric}")]
    header += ["time", "rows a second", "RAM", "GPU memory"]
    return [header, *map(cells, record.epochs)]


def _member_rows(record: Record, metric: str) -> list[list[str]]:
    """The table of seeds or folds, with its header; nothing for a run of one model."""
    members, splits = record.members, list(record.mean or ())
    if len(members) < 2:
        return []
    values = np.array([[getattr(each, s).get(metric) for s in splits] for each in members], float)
    titles = [f"{split.replace('_', '-')} {metric}" for split in splits]

    def row(title: object, epoch: object, scores: np.ndarray) -> list[str]:
        return [str(title), str(epoch), *(figure(metric, score) for score in scores)]

    return [
        ["fold" if record.folds else "seed", "best epoch", *titles],
        *(row(m.fold or m.seed, m.best_epoch, own) for m, own in zip(members, values, strict=True)),
        row("mean", "", values.mean(axis=0)),
        row("standard deviation", "", values.std(axis=0, ddof=1)),
    ]


def _settings(record: Record, decision: Decision) -> dict[str, dict[str, Any]]:
    """For each group of settings, those that have a value."""
    stored, groups = record.to_dict(), {}
    stored["config"] |= decision.flags  # `evaluate` may have changed them since training.
    stored["calibration"] = asdict(decision.calibration)
    for key, title in _SETTING_GROUPS.items():
        values = {
            name: f"{value:.4g}" if isinstance(value, float) else value
            for name, value in sorted((stored.get(key) or {}).items())
            if value is not None
        }
        if values:
            groups[title] = values
    return groups
