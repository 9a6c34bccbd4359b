"""Settings. One that is left at None is chosen for you, and printed.

Each class is a group of flags. A command's `Settings` inherits the groups that it uses.
"""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, field, fields, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from pairtune import compat
from pairtune.data.settings import Reading, RowTexts
from pairtune.tasks import TaskFlag
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import logger
from pairtune.utils.settings import Count, narrow, settings

__all__ = ["Config"]

USUAL_BATCH_SIZE = 32

_Share = Annotated[float, Field(ge=0, lt=1)]


def _known_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise ValueError("it should be auto, cpu, mps, cuda or cuda:N")
    return name


@settings
class Running:
    """Where and how a model runs."""

    device: Annotated[str, AfterValidator(_known_device)] = "auto"
    """cuda, cuda:N, mps or cpu. auto takes the first of these that is present."""
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    """auto is bf16 where it is fast, fp16 on an older GPU, else fp32. int8 is fastest on a CPU."""
    packed: bool = True
    """Run supported models without padding."""
    kernels: bool = True
    """Use flash attention and Triton on a GPU, and ONNX Runtime for scoring on a CPU."""


@settings
class Goal:
    """What a classifier's threshold is chosen for, on dev."""

    min_precision: Annotated[float, Field(gt=0, le=1)] | None = None
    """Store the threshold that finds the most at this precision, with 95% confidence."""
    min_recall: Annotated[float, Field(gt=0, le=1)] | None = None
    """Store the most precise threshold that has this recall, with 95% confidence."""
    min_accuracy: Annotated[float, Field(gt=0, le=1)] | None = None
    """Mark doubtful answers for review, so that the others are this accurate."""

    def flag(self) -> str | None:
        """The one of these and --threshold that is given."""
        names = ("min_precision", "min_recall", "min_accuracy", "threshold")
        given = [f"--{name}" for name in names if getattr(self, name, None) is not None]
        if len(given) > 1:
            raise PairtuneError(f"{' and '.join(given)} each set the threshold. Give only one.")
        return next(iter(given), None)


@settings
class Spending:
    """What an LLM may be asked."""

    max_requests: Annotated[int, Field(ge=0)] = 2000
    """The most requests to an LLM, earlier attempts at the same command included."""


@settings
class Cascading(Spending):
    """Who answers the rows that a model marks for review."""

    fallback: str | None = None
    """An LLM's .toml file or a larger checkpoint, to answer the rows marked for review."""


def names_an_llm(name: object) -> bool:
    """Whether a --checkpoint, --teacher or --fallback is the .toml file that describes an LLM."""
    return str(name).lower().endswith(".toml")


@settings
class Inference(Running):
    """How a saved model computes its outputs."""

    batch_size: Count | None = None
    """The most pairs scored at once. Default: by their lengths and the device."""
    long_text: Literal["windows", "truncate"] | None = None
    """Read a text that does not fit in windows, or only its start. Default: as trained."""
    ensemble: bool = False
    """Average all the models of a run that was trained with --seeds or --folds."""

    @property
    def is_local(self) -> bool:
        """Whether the model runs in this very process."""
        return True


@settings
class Scoring(Inference, RowTexts):
    """How outputs become answers. With its bases, it is all that a `Predictor` needs."""

    calibrated: bool = False
    """Apply the temperature and the threshold that were fitted on dev."""
    threshold: float | None = None
    """The positive label's least probability. Default: the one stored with the model, or 0.5."""


@settings
class Workers(Inference):
    """How very many pairs are scored."""

    workers: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Score in this many processes, which share the cores or take a GPU each."""
    scheduler: str | None = None
    """Score on the Dask cluster at this address."""
    resume: bool = False
    """Use what an interrupted attempt at this --output has scored."""

    def __post_init__(self) -> None:
        if self.workers and self.scheduler:
            raise ValueError("--workers starts a cluster and --scheduler joins one. Give only one.")

    @property
    def is_local(self) -> bool:
        return not (self.workers or self.scheduler)


@settings
class BatchScoring(Workers, Scoring):
    """`Scoring` that may be shared out among `Workers`."""


@settings
class Training(Running, Reading):
    """How one model is trained."""

    data_dir: str | Path | None = None
    """A folder of train, dev and test files, one file, or hf:OWNER/NAME. Default: the sample."""
    model: str | None = None
    """A Hugging Face model's name, a folder, or lstm (no download). Default: by --preset."""
    preset: Literal["auto", "fast", "base", "best"] = "auto"
    """auto suits the model to the data and the device; or a small one, BERT-base, or the best."""
    task: TaskFlag = "auto"
    """What the labels mean. auto is regression for real-valued labels, else classification."""
    positive_label: str | None = None
    """Of two labels, the one that means yes: for F1, the threshold and ranking."""
    symmetric: bool = False
    """The texts have no order: learn from both orders, and give both the same score."""
    encoder: Literal["cross", "bi"] = "cross"
    """cross reads both texts together; bi encodes them apart, so that vectors can be reused."""
    max_length: Annotated[int, Field(ge=4)] | None = None
    """The most tokens in a pair, special ones included. Default: from the data's lengths."""
    max_length_a: Count | None = None
    """The most tokens of the first text, special ones not counted."""
    max_length_b: Count | None = None
    """The most tokens of the second text, special ones not counted."""
    long_text: Literal["windows", "truncate"] = "windows"
    """Read a text that is past --max_length in windows, or only its start."""
    memory_tokens: Annotated[int, Field(ge=0, le=256)] = 0
    """Put this many copies of a new, learned token after [CLS]. They count towards the length."""

    epochs: Count | None = None
    """Passes over the training set. Default: 3, and more for a small set."""
    max_steps: Count | None = None
    """End within an epoch, after this many updates. The rate has fallen to zero by then."""
    batch_size: Count | None = None
    """Pairs in a batch, summed over all processes. Default: 32, and fewer for a small set."""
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
    dropout_scale: Annotated[float, Field(ge=0)] | None = None
    """Multiply every dropout rate of the model."""
    freeze_layers: Annotated[int, Field(ge=0)] = 0
    """Leave the embeddings and the lowest N layers untrained."""
    loss: Literal["auto", "softmax", "pointwise"] = "auto"
    """For ranking: on each row, or over each query's list. auto: the list, only with --teacher."""
    class_weights: Literal["none", "balanced"] = "none"
    """balanced weights the loss so that every class counts alike."""
    metric: str | None = None
    """The dev metric that picks the best epoch. Default: accuracy, spearman or map, by task."""
    patience: Count | None = None
    """Stop after this many epochs without a better dev score."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 42
    """Seeds the new head, the order of rows and dropout."""

    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """auto is bf16 where it is fast, fp16 on an older GPU, and otherwise fp32."""
    graphs: bool = True
    """Replay steps as CUDA graphs."""
    rebuild_cache: bool = False
    """Tokenize again, even if the tokens are cached."""

    @property
    def tries_frozen(self) -> bool:
        """Whether the frozen base model is tried on the rows, to choose how they are read."""
        return self.preset in ("auto", "best")

    @property
    def leaves_recipe_open(self) -> bool:
        """Whether pairtune may choose how the head starts, and which weights are trained."""
        return self.tries_frozen and self.learning_rate is None


@settings
class Config(Goal, Training, Spending):
    """Fine-tune a model on sentence pairs."""

    output_dir: str | Path | None = None
    """The run's folder. Default: a new one under models/."""
    resume: bool = False
    """Continue the run in the output folder, or start it if there is none."""
    overwrite: bool = False
    """Replace the run in the output folder."""
    earlier_rows: Annotated[int, Field(ge=0)] | None = None
    """Mix in so many rows that --model trained on. Default: 4 for each new one. 0: a new task."""
    teacher: str | None = None
    """Also learn from this run or checkpoint, or from the LLM that a .toml file describes."""
    unlabelled: str | Path | None = None
    """A pool of pairs: for --teacher to label, with a model's labels, or for --model lstm."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """Store with the model the positive label's least probability."""
    seeds: Annotated[int, Field(ge=1, le=1000)] = 1
    """Train this many runs, with seeds counted up from --seed, and report mean and spread."""
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    """Train this many models, each without one fold of train, and write out_of_fold.csv."""
    minutes: Annotated[float, Field(gt=0, le=7 * 24 * 60)] | None = None
    """Make the best model that this machine can in this time, from start to end."""
    search: Annotated[float, Field(gt=0)] | None = None
    """First spend this many minutes tuning rate, layer decay and epochs on dev."""
    save_steps: Count | None = None
    """Save the state to resume from every N steps. Default: every few minutes, and each epoch."""
    report_to: Literal["wandb", "mlflow", "tensorboard"] | None = None
    """Also log to this tracker."""

    @property
    def members(self) -> int:
        """How many models are trained: one for each fold, or for each seed."""
        return self.folds or self.seeds

    @property
    def leaves_few_rows_open(self) -> bool:
        """Whether few rows are cross-validated. Whoever says how to fine-tune gets fine-tuning."""
        how = ("epochs", "learning_rate", "layer_decay", "patience", "search", "teacher")
        left_open = all(getattr(self, name) is None for name in how)
        return left_open and self.members == 1 and self.preset != "base"


@settings
class Plan(Config):
    """The settings with nothing left to choose."""

    model: str = field()
    metric: str = field()
    max_length: int = field()
    epochs: int = field()
    batch_size: int = USUAL_BATCH_SIZE
    learning_rate: float = field()
    layer_decay: float = field()


def with_file(base: Any, path: Path) -> Any:
    """`base`, a settings object, overridden by the file's settings."""
    try:
        values = tomllib.loads(expand(path).read_text(encoding="utf-8-sig"))
        values = {name.replace("-", "_"): value for name, value in values.items()}
        values = compat.migrate_settings(values)
        # A file that was written for `train` also serves a command that takes less of it.
        for each in fields(Config):
            if not hasattr(base, each.name):
                values.pop(each.name, None)
        # Such a file may come from a run, which must not decide where texts are sent.
        if names_an_llm(teacher := values.get("teacher")):
            del values["teacher"]
            logger.info(f"An LLM teaches only if the command itself names it: --teacher {teacher}")
        return replace(base, **values)
    except OSError as error:
        raise PairtuneError(f"Could not read --config {path}: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise PairtuneError(
            f"{path} is not TOML in UTF-8: {error}. Write one setting a line, as in "
            '`epochs = 3` or `model = "NAME"`.'
        ) from error
    except PairtuneError as error:
        raise PairtuneError(f"{path}: {error}") from error


def starting_from(kind: type[Training], config: Config | None) -> Any:
    """The settings of this kind, with what `config` sets of them."""
    values = asdict(config or Config())
    return narrow(kind, {name: value for name, value in values.items() if value is not None})


def settle(kind: type[Training], source: Any, base: Any, values: dict[str, Any]) -> tuple[Any, Any]:
    """The validated settings, and the data if it is in memory; a path goes to `data_dir`.

    `values` override `base`, which is a Config, a mapping, a TOML file or None.
    """
    if base is None or isinstance(base, Config):
        start = starting_from(kind, base)
    elif isinstance(base, Mapping):
        start = kind(**base)
    else:
        start = with_file(kind(), Path(base))
    if isinstance(source, str | PathLike):
        values, source = values | {"data_dir": fspath(source)}, None
    elif source is not None:
        values = values | {"data_dir": None}
    return replace(start, **values), source
