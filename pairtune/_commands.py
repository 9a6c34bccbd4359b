"""The settings of each command but `train`, apart from the commands so that --help is quick."""

from dataclasses import field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field
from tyro.conf import Positional

from pairtune.config import Config
from pairtune.data.read.settings import Reading
from pairtune.models.settings import Scoring
from pairtune.utils.settings import Count, settings


@settings
class Evaluate(Scoring):
    """Score a checkpoint on labelled pairs."""

    checkpoint: str | Path
    """A run folder, its best/, an exported folder, or any transformers classifier."""
    data_dir: str | Path | None = None
    """Score this data set's dev and test splits. Default: the data that the run trained on."""
    file: str | Path | None = None
    """Score this one file instead."""
    task: Literal["auto", "classification", "regression", "ranking"] = "auto"
    """What the labels mean. Default: the checkpoint's own task."""


@settings
class Compare(Scoring):
    """Test whether checkpoints differ on the same pairs."""

    checkpoints: Positional[tuple[str, ...]] = field(default=())
    """Two or more runs or checkpoints."""
    data_dir: str | Path | None = None
    """Compare on this data set's test split, or on dev if test has no labels."""
    file: str | Path | None = None
    """Compare on this one file instead."""
    task: Literal["auto", "classification", "regression", "ranking"] = "auto"
    """What the labels mean. Default: the checkpoint's own task."""
    metric: str | None = None
    """Default: accuracy, spearman or map, by task."""


@settings
class Predict(Scoring):
    """Label a file of any size, or one pair."""

    checkpoint: str | Path
    """A run folder, its best/, an exported folder, or any transformers classifier."""
    file: str | Path | None = None
    """The pairs to label."""
    output: str | Path | None = None
    """A .csv, .tsv, .jsonl or .xlsx file. Default: CSV on stdout."""
    text_a: str | None = None
    """The first text of one pair, in place of --file."""
    text_b: str | None = None
    """Its second text."""
    overwrite: bool = False
    """Replace the output if it exists."""


@settings
class Export(Reading):
    """Write a checkpoint as ONNX, and check it."""

    checkpoint: str | Path
    """A run folder, its best/, or any transformers classifier."""
    output: str | Path
    """The folder to write."""
    int8: bool = False
    """Quantize the weights to 8 bits."""
    data_dir: str | Path | None = None
    """Check on this data set. Default: the data that the run trained on, else the sample."""
    file: str | Path | None = None
    """Check on this one file instead."""
    overwrite: bool = False
    """Replace an earlier export."""


@settings
class Suspects(Config):
    """Rank the training rows whose labels are most likely wrong."""

    folds: Annotated[int, Field(ge=2, le=20)] = 4
    """Models to train; each judges the rows that it did not see."""
    top: Count = 20
    """Rows to print."""
    output: str | Path | None = None
    """Also write every row, most suspect first, to this .csv, .tsv, .jsonl or .xlsx file."""
