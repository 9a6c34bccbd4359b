"""`pairtune train`: from files to a finished run folder."""

import time
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

from pairtune.commands.usage import Usage
from pairtune.config import Config, settle
from pairtune.utils.errors import PairtuneError

if TYPE_CHECKING:
    from pairtune.runs.run import Run

Settings = Config


USAGE = Usage(
    "pairtune train --data_dir my_data",
    {
        "Data and run": ("data_dir", "output_dir", "resume", "overwrite"),
        "If the columns are not found": ("text_a_column", "text_b_column", "label_column"),
        "A third text": ("context_column",),
        "What the labels mean": ("task", "positive_label"),
        "What to promise": ("min_precision", "min_recall", "min_accuracy"),
        "The model": ("minutes", "preset", "model", "max_length"),
        "Training": ("epochs", "batch_size", "learning_rate", "seeds", "device"),
    },
)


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
    began = time.monotonic()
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

    from pairtune.training.on_device import on_device
    from pairtune.training.pipeline import train_run

    return on_device(partial(train_run, began=began, on_epoch=on_epoch), config, data)
