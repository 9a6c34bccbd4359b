"""What `train` returns."""

import html
from pathlib import Path
from typing import Any

from pairtune.models.record import BEST
from pairtune.training.monitor import epoch_cells
from pairtune.training.run_folder import REPORT
from pairtune.utils.console import show, table
from pairtune.utils.result import Result


class Run(Result):
    """A finished run. It can be passed wherever a checkpoint's path is wanted."""

    def __init__(self, output_dir: Path, record: dict[str, Any]) -> None:
        self.output_dir = output_dir
        self.epochs: list[dict[str, Any]] = record["epochs"]
        self.best_epoch: int = record["best_epoch"]
        self.dev: dict[str, Any] = record["dev"]
        self.test: dict[str, Any] | None = record["test"]
        self._record = record

    def to_dict(self) -> dict[str, Any]:
        """The contents of run.json, and `output_dir`."""
        return {**self._record, "output_dir": str(self.output_dir)}

    def __fspath__(self) -> str:
        return str(self.output_dir)

    def __str__(self) -> str:
        return f"{table(self._rows())}\n{self._closing()}"

    def _repr_html_(self) -> str:
        header, *rows = self._rows()
        lines = ["".join(f"<th>{html.escape(cell)}</th>" for cell in header)]
        lines += ["".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in rows]
        body = "".join(f"<tr>{line}</tr>" for line in lines)
        return f"<table>{body}</table><pre>{html.escape(self._closing())}</pre>"

    def _print(self, as_json: bool) -> None:
        if as_json:
            super()._print(as_json)
        else:  # The rows were printed as they came.
            show(self._closing())

    def _rows(self) -> list[list[str]]:
        cells = [epoch_cells(e, self._record["task"], self._record["metric"]) for e in self.epochs]
        return [list(cells[0]), *([row.get(name, "-") for name in cells[0]] for row in cells)]

    def _closing(self) -> str:
        metric, splits = self._record["metric"], {"dev": self.dev, "test": self.test or {}}
        scores = ", ".join(
            f"{split} {metric} {scores[metric]:.4f}"
            for split, scores in splits.items()
            if scores.get(metric) is not None
        )
        seed = f" of seed {self._record['best_seed']}" if "best_seed" in self._record else ""
        return (
            f"Best: epoch {self.best_epoch}{seed}{scores and f' ({scores})'}.\n"
            f"Model: {self.output_dir / BEST}\nReport: {self.output_dir / REPORT}"
        )
