"""A data set's train, dev and test splits."""

from collections.abc import Collection
from pathlib import Path

from pairtune.config import _Reading
from pairtune.data._holdout import cut
from pairtune.data._pairs import Splits
from pairtune.data._read import Source, read_pairs


def read_splits(
    source: Source,
    options: _Reading,
    *,
    task: str = "auto",
    hold_out: bool = True,
    only: Collection[str] | None = None,
) -> Splits:
    if source is None:
        from pairtune.data._sample import sample_folder

        source = sample_folder()
    single = False
    if isinstance(source, str | Path) and Path(source).is_dir():
        source = {path.stem: path for path in Path(source).glob("*.csv")}
    elif not isinstance(source, dict):
        source, single = {"train": source}, True
    train, dev, test = (
        None if source.get(name) is None else read_pairs(source[name], options)
        for name in ("train", "dev", "test")
    )
    if hold_out and train and single:
        (train, dev, test), _ = cut(train, 2, task)
    elif hold_out and train and dev is None:
        (train, dev), _ = cut(train, 1, task)
    return Splits(train, dev, test)
