"""Every setting of a training run. A setting left at None is chosen for you, and printed."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from pairtune.utils._settings import settings

__all__ = ["Config"]

_Count = Annotated[int, Field(ge=1)]
_Share = Annotated[float, Field(ge=0, lt=1)]


def _known_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise ValueError("it should be auto, cpu, mps, cuda or cuda:N")
    return name


@settings
class _Reading:
    """How files are read. Every command takes these."""

    text_a_column: str | None = None
    """The first text's column: a name, or a position counted from 1."""
    text_b_column: str | None = None
    """The second text's column."""
    label_column: str | None = None
    """The label's column; `none` if the file has no labels."""
    query_column: str | None = None
    """For ranking, the column that groups rows by query. Default: a query id, else text_a."""
    single_text: bool = False
    """Each row has one text, not a pair."""
    encoding: str | None = None
    """The files' encoding, such as utf-8, cp1252 or gbk."""
    separator: str | None = None
    """The character between columns; `tab` for a tab."""
    quotes: Literal["auto", "quoting", "text"] = "auto"
    """Whether double quotes wrap cells, or are part of the text."""
    header: Literal["auto", "yes", "no"] = "auto"
    """Whether the first row names the columns."""
    sheet: str | None = None
    """The sheet of an xlsx file."""
    minus_one: Literal["auto", "class", "unlabelled"] = "auto"
    """Whether the label -1 is a class, or marks a row with no label."""
    max_rows: _Count | None = None
    """Take only the first N rows of each split."""
    demo: bool = False
    """Read train_demo.csv and its siblings."""


@settings
class _Hardware:
    """Where and how a model runs."""

    device: Annotated[str, AfterValidator(_known_device)] = "auto"
    """cuda, cuda:N, mps or cpu. auto takes the first of these that is present."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """auto is bf16 where the hardware has it, fp16 on an older GPU, and otherwise fp32."""
    packed: bool = True
    """Run supported models without padding."""
    graphs: bool = True
    """Replay steps as CUDA graphs."""
    kernels: bool = True
    """Use flash attention and fused Triton kernels where the GPU has them."""


@settings
class Config(_Hardware, _Reading):
    """Fine-tune a model on sentence pairs."""

    data_dir: str | Path | None = None
    """A folder of train, dev and test files, one file, or hf:OWNER/NAME. Default: the sample."""
    output_dir: str | Path | None = None
    """The run's folder. Default: a new one under models/."""
    resume: bool = False
    """Continue the run in the output folder, or start it if there is none."""
    overwrite: bool = False
    """Replace the run in the output folder."""

    model: str | None = None
    """A Hugging Face model's name, or a folder. Default: chosen by language and device."""
    preset: Literal["fast", "base", "best"] | None = None
    """Choose the model by aim: a small one, BERT-base, or the most accurate."""
    task: Literal["auto", "classification", "regression", "ranking"] = "auto"
    """What the labels mean. auto is regression for real-valued labels, else classification."""
    encoder: Literal["cross", "bi"] = "cross"
    """cross reads both texts together; bi encodes them apart, so that vectors can be reused."""
    max_length: Annotated[int, Field(ge=4)] | None = None
    """The most tokens in a pair, special ones included. Default: from the data's lengths."""
    max_length_a: _Count | None = None
    """The most tokens of the first text, special ones not counted."""
    max_length_b: _Count | None = None
    """The most tokens of the second text, special ones not counted."""

    epochs: _Count | None = None
    """Passes over the training set. Default: 3, and more for a small set."""
    batch_size: _Count = 32
    """Pairs in a batch, summed over all processes."""
    gradient_accumulation: _Count = 1
    """Batches in one update."""
    learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
    """The head's peak rate. Default: the model's recipe. Given alone, it holds for all layers."""
    layer_decay: Annotated[float, Field(gt=0, le=1)] | None = None
    """Multiplies the rate once for each layer down from the head."""
    warmup: _Share = 0.1
    """The share of steps over which the rate rises, before it falls linearly to zero."""
    weight_decay: Annotated[float, Field(ge=0, le=1)] = 0.01
    """AdamW's weight decay. Biases and norms get none."""
    max_grad_norm: Annotated[float, Field(ge=0)] = 1.0
    """Clip the gradient to this norm; 0 turns clipping off."""
    dropout: _Share | None = None
    """Set every dropout rate of the model. Default: the model's own."""
    freeze_layers: Annotated[int, Field(ge=0)] = 0
    """Leave the embeddings and the lowest N layers untrained."""
    class_weights: Literal["none", "balanced"] = "none"
    """balanced weights the loss so that every class counts alike."""
    metric: str | None = None
    """The dev metric that picks the best epoch. Default: accuracy, spearman or map, by task."""
    patience: _Count | None = None
    """Stop after this many epochs without a better dev score."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 42
    """Seeds the new head, the order of rows and dropout."""
    seeds: Annotated[int, Field(ge=1, le=1000)] = 1
    """Train this many runs, with seeds counted up from --seed, and report mean and spread."""
    search: Annotated[float, Field(gt=0)] | None = None
    """First spend this many minutes tuning rate, layer decay and epochs on dev."""

    save_steps: _Count | None = None
    """Save the state to resume from every N steps. Default: every few minutes, and each epoch."""
    rebuild_cache: bool = False
    """Tokenize again, even if the tokens are cached."""
    tensorboard: bool = False
    """Also log to the run's tensorboard/ folder."""
