"""`pairtune encode`: our reading and tokenizing, for a training loop of your own."""

from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from pairtune.commands.usage import Usage
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits
from pairtune.tasks import TaskFlag, choose_task, kind_of
from pairtune.utils.console import table
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import logger
from pairtune.utils.outputs import OutputFolder
from pairtune.utils.result import Result
from pairtune.utils.settings import Count, settings


@settings
class Settings(Reading):
    """Write each split's token ids and labels as Parquet."""

    output: str | Path
    """The folder to write."""
    data_dir: str | Path | None = None
    """A folder of train, dev and test files, one file, or hf:OWNER/NAME. Default: the sample."""
    model: str = "google-bert/bert-base-uncased"
    """The model, or the run, whose tokenizer is used."""
    task: TaskFlag = "auto"
    """What the labels mean."""
    positive_label: str | None = None
    """For ranking by two labels, the one that means yes."""
    max_length: Annotated[int, Field(ge=4)] | None = None
    """The most tokens in a pair, special ones included. Default: from the data's lengths."""
    max_length_a: Count | None = None
    """The most tokens of the first text, special ones not counted."""
    max_length_b: Count | None = None
    """The most tokens of the second text, special ones not counted."""
    overwrite: bool = False
    """Replace an earlier encoding."""


USAGE = Usage(
    "pairtune encode --data_dir my_data --output encoded",
    {
        "Data": ("data_dir", "output", "overwrite", "task"),
        "If the columns are not found": ("text_a_column", "text_b_column", "label_column"),
        "Tokens": ("model", "max_length"),
    },
)


def encode(
    data_dir: Any = None, output: str | PathLike[str] | None = None, **settings: Any
) -> "Encoded":
    """Read, split and tokenize a data set as `train` would, and write it to the folder `output`."""
    if output is None:
        raise PairtuneError("Name the folder to write, with output=.")
    options = Settings(output=fspath(output), **settings)
    folder = OutputFolder(expand(output), "encoding.json", "encoding", options.overwrite)
    splits = read_splits(data_dir, options, kind=kind_of(options.task))
    task = choose_task(options.task, splits, options.positive_label)

    from pairtune.data.tokens.cache import cached_tokens
    from pairtune.data.tokens.lengths import choose_limits
    from pairtune.data.tokens.warnings import token_warnings
    from pairtune.models.datasets import write_split
    from pairtune.models.model import Model
    from pairtune.runs.checkpoint import Checkpoint

    model = Model(Checkpoint.find(options.model).model)
    tokenizer = model.tokenizer
    _, first_split = splits.items()[0]
    limits = choose_limits(
        first_split,
        tokenizer,
        model.length_limit,
        max_length=options.max_length,
        max_length_a=options.max_length_a,
        max_length_b=options.max_length_b,
    )
    limits = task.unit.limits(limits)
    facts = {
        "model": options.model,
        "task": task.name,
        "labels": list(task.labels),
        "max_length": limits.max_length,
        "pad_token_id": tokenizer.pad_token_id or 0,
        "rows": {split: len(pairs) for split, pairs in splits.items()},
    }
    with folder.scratch() as made:
        for split, pairs in splits.items():
            tokens = cached_tokens(pairs, tokenizer, limits)
            if split == "train":
                for line in token_warnings(tokens, limits, options.model):
                    logger.warning(line)
            write_split(made / f"{split}.parquet", pairs, tokens, task)
        folder.publish(made, facts, "train.parquet")
    return Encoded(folder.folder, facts)


class Encoded(Result):
    """What `encode` returns. `labels` names the numbers in the label column."""

    def __init__(self, folder: Path, facts: dict[str, Any]) -> None:
        self._folder = folder.resolve()
        self._facts = facts
        self.labels = facts["labels"]

    def to_torch(self, split: str) -> Any:
        """A torch Dataset of dicts of tensors. Its `collate` pads a batch, for a DataLoader."""
        from pairtune.models.datasets import TorchSplit

        return TorchSplit(self._file(split), self._facts["pad_token_id"])

    def to_tf(self, split: str, batch_size: int | None = None) -> Any:
        """A tf.data.Dataset of (features, label): padded batches if given a size, else rows."""
        from pairtune.models.datasets import tensorflow_split

        return tensorflow_split(self._file(split), self._facts["pad_token_id"], batch_size)

    def _file(self, split: str) -> Path:
        if split not in self._facts["rows"]:
            raise PairtuneError(f"There is no {split!r}, only {', '.join(self._facts['rows'])}.")
        return self._folder / f"{split}.parquet"

    def to_dict(self) -> dict[str, Any]:
        return {"output": str(self._folder), **self._facts}

    def __str__(self) -> str:
        rows = [[f"{split}.parquet", f"{size:,}"] for split, size in self._facts["rows"].items()]
        return f"{table([['file', 'rows'], *rows])}\nWrote {self._folder}."
