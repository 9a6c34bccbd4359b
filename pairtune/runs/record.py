"""A run's record: what run.json holds."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, PlainSerializer, PlainValidator

from pairtune.config import Plan
from pairtune.models.format import FORMAT_VERSION, WEIGHTS, too_new
from pairtune.tasks.base import Calibration
from pairtune.tasks.decisions import Decision
from pairtune.tasks.metrics import Scores
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import to_json, write_json
from pairtune.utils.settings import narrow

RECORD = "run.json"
BEST = "best"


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
    raise too_new(version, path)


def has_model(run_folder: Path) -> bool:
    """best/ itself may be there for files of the user's own."""
    return any((run_folder / BEST / name).exists() for name in ("config.json", WEIGHTS))


def seed_folder(run_folder: Path, seed: int) -> Path:
    return run_folder / f"seed-{seed}"
