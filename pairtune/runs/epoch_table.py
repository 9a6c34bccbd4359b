"""The table with a row for each epoch, as the terminal and a notebook show it."""

import math

from pairtune.runs.record import Epoch, Record
from pairtune.tasks import TASKS
from pairtune.utils.console import clock
from pairtune.utils.memory import size

_SHORT_NAMES = {"accuracy": "acc", "f1": "F1", "macro_f1": "macro F1", "map": "MAP", "mrr": "MRR"}
_PERCENTAGES = ("accuracy", "f1", "macro_f1")


def epoch_cells(epoch: Epoch, record: Record) -> dict[str, str]:
    """An entry of run.json's `epochs` as text, by column."""
    task = TASKS[record.task]
    short = _SHORT_NAMES | {"accuracy": "agreement"} if record.scores_agreement else _SHORT_NAMES
    cells = {"epoch": str(epoch.epoch), "train loss": _number(epoch.train_loss, ".4f")}
    if task.has_accuracy():
        cells[f"train {short['accuracy']}"] = _number(epoch.train_accuracy, ".2%")
    judged_by = "dev" if "dev" in record.data else "CV"
    for name in dict.fromkeys(("loss", *task.epoch_metrics, record.metric)):
        style = ".2%" if name in _PERCENTAGES else ".4f"
        cells[f"{judged_by} {short.get(name, name)}"] = _number(epoch.dev[name], style)
    cells["elapsed"] = clock(epoch.elapsed)
    cells["pairs/s"] = _number(epoch.pairs_per_second, ",.0f")
    if epoch.gpu_peak_bytes is not None:
        cells["GPU peak"] = size(epoch.gpu_peak_bytes)
        cells["GPU used"] = size(epoch.gpu_used_bytes)
        cells["GPU total"] = size(epoch.gpu_total_bytes)
    cells["RAM used"] = size(epoch.ram_bytes)
    cells["RAM free"] = size(epoch.ram_free_bytes)
    return cells


def epoch_lines(cells: dict[str, str]) -> tuple[str, str]:
    """The header and the row, in widths that hold from one epoch to the next."""
    header, row = [], []
    for name, cell in cells.items():
        header.append(name.rjust(_width(name)))
        row.append(cell.rjust(_width(name)))
    return "  ".join(header), "  ".join(row)


def _width(column: str) -> int:
    if column == "epoch":
        return len(column)
    return max(len(column), 10 if column.startswith(("RAM", "GPU")) else 7)


def _number(value: float | None, style: str) -> str:
    return "-" if value is None or math.isnan(value) else format(value, style)
