"""`pairtune train`: from files to a finished run folder."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pairtune.config import Config, settle
from pairtune.runs.record import BEST, Record
from pairtune.utils.console import show, table
from pairtune.utils.errors import PairtuneError
from pairtune.utils.result import Result

if TYPE_CHECKING:
    import pandas as pd

Settings = Config


def train(
    data_dir: Any = None,
    dev: Any = None,
    test: Any = None,
    *,
    train: Any = None,
    config: Config | str | PathLike[str] | None = None,
    on_epoch: Callable[[dict[str, Any]], object] | None = None,
    **settings: Any,
) -> "Run":
    """Fine-tune a model, keep its best epoch on dev, and score test with it.

    The data is a folder, a file or "hf:OWNER/NAME"; or `train`, `dev` and `test`, each a
    DataFrame, a Dataset or a file. `settings` are Config's fields. They override `config`, which
    is a Config or a TOML file. `on_epoch` is given each epoch's figures, and returns True to stop.
    """
    if on_epoch is not None and not callable(on_epoch):
        raise PairtuneError(f"on_epoch is {on_epoch!r:.80}, but should be a function.")
    if isinstance(data_dir, Config):
        data_dir, config = None, data_dir
    if data_dir is not None and train is not None:
        raise PairtuneError("Pass the training data once: as the first argument, or as train=.")
    source = data_dir if train is None else train
    if dev is not None or test is not None:
        named = {"train": source, "dev": dev, "test": test}
        source = {name: each for name, each in named.items() if each is not None}
    config, data = settle(Config, source, config, settings)

    from pairtune.training.device import on_device
    from pairtune.training.run import train_run

    return Run(*on_device(partial(train_run, on_epoch=on_epoch), config, data))


class Run(Result):
    """A finished run. It can be passed wherever a checkpoint's path is wanted."""

    def __init__(self, output_dir: Path, record: Record) -> None:
        self._record, stored = record, record.to_dict()
        self.output_dir = output_dir
        self.epochs: list[dict[str, Any]] = stored["epochs"]
        self.best_epoch: int = stored["best_epoch"]
        self.dev: dict[str, Any] = stored["dev"]
        self.test: dict[str, Any] | None = stored["test"]

    def to_dict(self) -> dict[str, Any]:
        """The contents of run.json, and `output_dir`."""
        return {**self._record.to_dict(), "output_dir": str(self.output_dir)}

    def to_frame(self) -> "pd.DataFrame":
        """A row for each epoch, as run.json has them."""
        import pandas as pd

        return pd.json_normalize(self.epochs, sep="_").set_index("epoch")

    def __fspath__(self) -> str:
        return str(self.output_dir)

    def __str__(self) -> str:
        cells = self._cells()
        rows = [[row.get(name, "-") for name in cells[0]] for row in cells]
        return f"{table([list(cells[0]), *rows])}\n{self._footer()}"

    def _shown_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._cells()).set_index("epoch")

    def _print(self, as_json: bool) -> None:
        if as_json:
            super()._print(as_json)
        else:  # The rows were printed as they came.
            show(self._footer())

    def _cells(self) -> list[dict[str, str]]:
        from pairtune.training.monitor import epoch_cells

        return [epoch_cells(epoch, self._record) for epoch in self._record.epochs]

    def _footer(self) -> str:
        from pairtune.runs.folder import REPORT

        record, metric = self._record, self._record.metric
        scores = ", ".join(
            f"{split} {metric} {scores[metric]:.4f}"
            for split, scores in {"dev": self.dev, "test": self.test or {}}.items()
            if scores.get(metric) is not None
        )
        seed = "" if record.best_seed is None else f" of seed {record.best_seed}"
        best = "the frozen start" if record.start.head_only else f"epoch {self.best_epoch}{seed}"
        return (
            f"Best: {best}{scores and f' ({scores})'}.\n"
            f"Model: {self.output_dir / BEST}\nReport: {self.output_dir / REPORT}"
        )
