"""A run's record, run.json, and finding it and the model behind what a user names."""

import json
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, PlainSerializer, PlainValidator

from pairtune.config import Plan
from pairtune.data.read.reader import with_tables
from pairtune.data.read.settings import Reading
from pairtune.tasks.base import Calibration
from pairtune.tasks.decisions import Decision
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand, replacing, to_json, write_json
from pairtune.utils.settings import narrow

FORMAT_VERSION = 1
RECORD = "run.json"
BEST = "best"
WEIGHTS = "model.safetensors"
KEYS = "row_keys.npz"

Scores = dict[str, Any]
"""Metrics by name, with their intervals. One that is undefined is NaN, or None once stored."""


class Epoch(BaseModel):
    epoch: int
    train_loss: float | None
    train_accuracy: float | None
    dev: Scores
    learning_rate: float
    seconds: float
    elapsed: float
    pairs_per_second: float
    ram_bytes: int | None = None
    ram_free_bytes: int | None = None
    gpu_peak_bytes: int | None = None
    gpu_used_bytes: int | None = None
    gpu_total_bytes: int | None = None


class Point(BaseModel):
    step: int
    loss: float | None
    learning_rate: float


class SplitFacts(BaseModel):
    source: str
    rows: int
    digest: str


class Start(BaseModel):
    """How training begins. The defaults are the classic way, which was 0.1.0's only one."""

    fitted_head: bool = False
    """The head starts from a linear fit on the frozen model's outputs."""
    frozen_words: bool = False
    """The word embeddings are not trained."""
    head_only: bool = False
    """There is no fine-tuning, since it lost in cross-validation."""
    cross_validation: Scores | None = None
    """With few rows, the out-of-fold scores of the way that won."""


class Teacher(BaseModel):
    unlabelled_rows: int
    digest: str
    """Of the rows that it scored."""
    scores: dict[str, Scores]
    pairs_per_second: float
    student_pairs_per_second: float | None = None


class Search(BaseModel):
    tuned: list[str]
    trials: int | None = None
    winner: dict[str, Any] | None = None


class Seed(BaseModel):
    seed: int
    dev: Scores
    test: Scores | None
    best_epoch: int
    collapsed: bool


class Ensemble(BaseModel):
    dev: Scores
    test: Scores | None
    calibration: Calibration
    decision: Decision | None = None


class Swapped(BaseModel):
    """What swapping the two texts does to dev's labels."""

    rows: int
    flipped: int


class Record(BaseModel, extra="allow"):
    """A new field needs a default that describes the runs which lack it."""

    format_version: int = FORMAT_VERSION
    status: Literal["running", "complete"] = "running"
    config: Annotated[
        Plan,
        PlainValidator(lambda plan: narrow(Plan, plan) if isinstance(plan, dict) else plan),
        PlainSerializer(asdict),
    ]
    given: dict[str, Any] = {}
    model_digest: str
    task: str
    metric: str
    labels: tuple[str, ...]
    positive_label: str | None = None
    data_dir: str | None
    """Where the data can be found again: None for data in memory, "sample" for the sample."""
    data: dict[str, SplitFacts]
    reader: int = 1
    """Which rules read and cut the data. 1 is those of 0.1.0."""
    versions: dict[str, str]
    engine: dict[str, Any]
    parameters: dict[str, int]
    start: Start = Start()
    search: Search | None = None
    epochs: list[Epoch] = []
    best_epoch: int | None = None
    steps: int = 0
    curve: list[Point] = []
    dev: Scores | None = None
    test: Scores | None = None
    gpu_peak_bytes: int | None = None
    warnings: list[str] = []
    # These keys are left out of the file until they have a value.
    baselines: dict[str, dict[str, Scores]] | None = None
    calibration: Calibration | None = None
    decision: Decision | None = None
    swapped: Swapped | None = None
    teacher: Teacher | None = None
    seeds: list[Seed] | None = None
    best_seed: int | None = None
    mean: dict[str, Scores] | None = None
    spread: dict[str, Scores] | None = None
    ensemble: Ensemble | None = None

    @property
    def released(self) -> bool:
        return self.reader == 1

    @property
    def source(self) -> str | None:
        """The --data_dir that finds the data again: None for the sample, or if flags name files."""
        by_flags = self.config.data_dir is None and self.config.train_file
        return None if by_flags or self.data_dir == "sample" else self.data_dir

    def but(self, **changes: Any) -> "Record":
        return self.model_copy(update=changes)

    def to_dict(self) -> dict[str, Any]:
        names = list(Record.model_fields)
        unset = {name for name in names[names.index("baselines") :] if getattr(self, name) is None}
        return json.loads(to_json(self.model_dump(exclude=unset)))

    def write(self, folder: Path) -> None:
        write_json(folder / RECORD, self.to_dict())


class DamagedRecord(PairtuneError):
    """run.json is there, but cannot be read."""


def read_record(folder: Path) -> Record:
    path = folder / RECORD
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        if (version := content["format_version"]) <= FORMAT_VERSION:
            return Record.model_validate(content)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedRecord(
            f"{path} is damaged, or is not a pairtune record. Move it away to use the model in "
            f"{folder / BEST} without it; `train --resume` rebuilds it for an unfinished run."
        ) from error
    raise _too_new(version, path)


def require_known_format(version: int, where: object) -> None:
    if version > FORMAT_VERSION:
        raise _too_new(version, where)


def _too_new(version: int, where: object) -> PairtuneError:
    return PairtuneError(
        f"{where} has format version {version}, from a newer pairtune; this one reads up to "
        f"version {FORMAT_VERSION}. Upgrade pairtune to open it."
    )


def write_keys(folder: Path, trained: np.ndarray, held_out: np.ndarray) -> None:
    """Hashes of the run's pairs, which still tell what it has seen once its data has changed."""
    with replacing(folder / KEYS) as partial, partial.open("wb") as file:
        np.savez(file, trained=np.unique(trained), held_out=np.unique(held_out))


@dataclass(frozen=True)
class Located:
    model: str
    """A folder, or a name on the Hub."""
    run_folder: Path | None = None
    record: Record | None = None
    seeds: list[Path] = field(default_factory=list)
    """Each seed's best/, when the checkpoint names a whole run of several seeds."""

    def inputs(self, file: object, options: Reading, output: str | PathLike[str]) -> list[object]:
        """What `output` may not replace: the file being scored, and what the run trained on."""
        if not expand(output).exists():
            return []
        found = with_tables([file], options)
        if not self.record or not (home := self.record.data_dir):
            return found
        plan, splits = self.record.config, self.record.data.values()
        files = [Path(home, Path(split.source).name) for split in splits]
        return found + with_tables(files if Path(home).is_dir() else [home], plan)

    def keys(self, which: Literal["trained", "held_out"]) -> np.ndarray | None:
        """What `write_keys` wrote, if it is there and whole."""
        try:
            with np.load(Path(self.run_folder or self.model, KEYS)) as stored:
                return stored[which]
        except Exception:  # numpy and zipfile have no one error for a damaged file.
            return None


def locate(checkpoint: str | Path) -> Located:
    path = expand(checkpoint)
    if path.is_file():
        raise PairtuneError(f"{path} is a file. Name the model's folder instead: {path.parent}")
    if (path / RECORD).exists():
        record = read_record(path)
        if not has_model(path):
            first = seed_folder(path, record.config.seed)
            if record.config.seeds > 1 and has_model(first):  # The first seed is not done.
                return locate(first / BEST)
            raise PairtuneError(
                f"{path} holds no trained model yet. Finish the run with "
                f"`pairtune train --resume --output_dir {path}` and its earlier flags."
            )
        seeds = [seed_folder(path, each.seed) / BEST for each in record.seeds or []]
        return Located(str(path / BEST), path, record, seeds)
    if not path.is_dir():
        return Located(str(checkpoint))
    parent = path.parent if path.name == BEST else path.resolve().parent
    if path.resolve().name == BEST and (parent / RECORD).exists():
        return Located(str(path), parent, read_record(parent))
    if not (path / "config.json").exists() and (path / BEST).is_dir():
        return Located(str(path / BEST))
    return Located(str(path))


def has_model(run_folder: Path) -> bool:
    """best/ itself may be there for files of the user's own."""
    return any((run_folder / BEST / name).exists() for name in ("config.json", WEIGHTS))


def seed_folder(run_folder: Path, seed: int) -> Path:
    return run_folder / f"seed-{seed}"
