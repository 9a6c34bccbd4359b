"""Every setting of a training run. A setting left at None is chosen for you, and printed."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from pairtune.data.read.settings import Reading
from pairtune.models.settings import Running
from pairtune.utils.settings import Count, settings

__all__ = ["Config"]

_Share = Annotated[float, Field(ge=0, lt=1)]


@settings
class Config(Running, Reading):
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
    max_length_a: Count | None = None
    """The most tokens of the first text, special ones not counted."""
    max_length_b: Count | None = None
    """The most tokens of the second text, special ones not counted."""

    epochs: Count | None = None
    """Passes over the training set. Default: 3, and more for a small set."""
    batch_size: Count = 32
    """Pairs in a batch, summed over all processes."""
    gradient_accumulation: Count = 1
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
    patience: Count | None = None
    """Stop after this many epochs without a better dev score."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 42
    """Seeds the new head, the order of rows and dropout."""
    seeds: Annotated[int, Field(ge=1, le=1000)] = 1
    """Train this many runs, with seeds counted up from --seed, and report mean and spread."""
    search: Annotated[float, Field(gt=0)] | None = None
    """First spend this many minutes tuning rate, layer decay and epochs on dev."""

    save_steps: Count | None = None
    """Save the state to resume from every N steps. Default: every few minutes, and each epoch."""
    rebuild_cache: bool = False
    """Tokenize again, even if the tokens are cached."""
    tensorboard: bool = False
    """Also log to the run's tensorboard/ folder."""
