"""A run's record: what run.json holds."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, PlainSerializer, PlainValidator

from pairtune import compat
from pairtune.config import Plan
from pairtune.data.schema import Schema
from pairtune.evaluation.scores import as_agreement
from pairtune.models.format import FORMAT_VERSION, too_new
from pairtune.models.spec import WindowRule
from pairtune.runs.layout import BEST, RECORD
from pairtune.tasks.decisions import Decision
from pairtune.tasks.metrics import Scores, figure
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand, to_json
from pairtune.utils.settings import narrow
from pairtune.utils.wording import count

Order = Literal["given", "swapped", "both"]
"""In which order a model reads the two texts of a pair. With "both", it takes the mean."""


class Epoch(BaseModel):
    """One epoch's loss, dev scores, time and memory."""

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
    """A point of the training curve."""

    step: int
    loss: float | None
    learning_rate: float


class SplitFacts(BaseModel):
    """Where a split came from, and a checksum that shows whether it has changed."""

    source: str
    rows: int
    digest: str


class Start(BaseModel):
    """How training begins. The defaults are the classic way."""

    fitted_head: bool = False
    """The head starts from a linear fit on the frozen model's outputs."""
    distance: float | None = None
    """That fit's cross-validated loss, as a share of the loss of guessing blindly."""
    frozen_words: bool = False
    """The word embeddings are not trained."""
    order: Order = "given"
    usual_rule: WindowRule | None = None
    """As in `Spec`, so that a resumed run goes on reading long rows as it began."""
    matches_dev_shares: bool = False
    """After each epoch, the head's bias is moved to give each class as often as dev has it."""
    head_only: bool = False
    """There is no fine-tuning, since it lost in cross-validation."""
    cross_validation: Scores | None = None
    """With few rows, the out-of-fold scores of the way that won."""
    cross_validated_rows: int | None = None
    """The training rows that those scores are of. None stands for all."""


class Teaching(BaseModel):
    """Where a run's labels are an LLM's: whose, and what the trusted rows show of them."""

    model: str | None
    """None if the labels came with the pool."""
    unanswered: int = 0
    """The rows of the pool for which it named no class."""
    trusted_rows: int = 0
    on_trusted: Scores = {}
    """Its scores on those of them that it has labelled too."""

    def on_trusted_in_words(self) -> str:
        """A sentence with those scores; empty if there are none."""
        scores = self.on_trusted
        if not scores:
            return ""
        names = ("precision", "recall", "f1") if "recall" in scores else ("macro_f1",)
        figures = ", ".join(f"{name} {figure(name, scores[name])}" for name in ("accuracy", *names))
        return f"On {count(scores['rows'], 'trusted row')}, the teacher has {figures}."


class Teacher(BaseModel):
    """In distillation, what the teacher scored, and how well and how fast."""

    unlabelled_rows: int
    digest: str
    """Of the rows that it scored."""
    scores: dict[str, Scores]
    pairs_per_second: float | None = None
    student_pairs_per_second: float | None = None
    teaching: Teaching | None = None
    """Only for a teacher that is an LLM, or the pool's own labels."""


class Change(BaseModel):
    """How some rows were scored by an earlier run, and by the one that went on from it."""

    name: str
    rows: int
    metric: str
    before: float | None
    after: float | None
    """None where the model could not be scored, as when it lacks one of the rows' labels."""

    @property
    def fall(self) -> float | None:
        return None if self.before is None or self.after is None else self.before - self.after

    def __str__(self) -> str:
        before, after = (figure(self.metric, score) for score in (self.before, self.after))
        rows = count(self.rows, "row")
        return f"{self.metric} went from {before} to {after} on {self.name} ({rows})"


class Retrained(BaseModel):
    """What a run took from the earlier one that it went on from, and what it kept and gained."""

    run: str
    """The earlier run's folder."""
    earlier_rows: int
    digest: str
    """Of all the rows that were trained on, new and earlier."""
    old: list[Change] = []
    new: Change | None = None


class Search(BaseModel):
    """The settings that --search tunes, and once it is done, the best values."""

    tuned: list[str]
    trials: int | None = None
    winner: dict[str, Any] | None = None


class Member(BaseModel):
    """How one of a run's several models did: that of a seed, or of a fold."""

    seed: int
    fold: int | None = None
    out_of_fold: Scores | None = None
    dev: Scores
    test: Scores | None
    best_epoch: int
    collapsed: bool
    """Whether it gives every row of dev the same answer."""

    @property
    def name(self) -> str:
        return f"fold {self.fold}" if self.fold else f"seed {self.seed}"


class Ensemble(BaseModel):
    """How the mean of the members does, and how it decides."""

    out_of_fold: Scores | None = None
    dev: Scores
    test: Scores | None
    decision: Decision


class Swapped(BaseModel):
    """What swapping the two texts does to dev's labels."""

    rows: int
    flipped: int


class Record(BaseModel, extra="allow"):
    """A run's settings, progress and scores.

    A new field needs a default that describes the runs which lack it, or a step in `compat`.
    """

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
    data_schema: Schema = Schema()
    """How the data was read, so that it can be read alike again."""
    reader: int | None = None
    """For a run that stored no rows, as before format 3: which of `compat`'s rules chose them."""
    versions: dict[str, str]
    engine: dict[str, Any]
    parameters: dict[str, int]
    start: Start = Start()
    search: Search | None = None
    timed: dict[str, Any] = {}
    """The settings that --minutes chose."""
    epochs: list[Epoch] = []
    best_epoch: int | None = None
    steps: int = 0
    curve: list[Point] = []
    dev: Scores | None = None
    test: Scores | None = None
    gpu_peak_bytes: int | None = None
    warnings: list[str] = []
    training_warnings: list[str] = []
    """Those of `warnings` that came before the scores, and that no threshold changes."""
    findings: list[str] | None = None
    """What `check` would say of the data."""
    card_digest: str | None = None
    """Of the model card as we wrote it, which shows whether it has been edited since."""
    # These keys are left out of the file until they have a value.
    baselines: dict[str, dict[str, Scores]] | None = None
    verdict: str | None = None
    labels_note: str | None = None
    """That labels are model-labelled, and by which model."""
    window_rule: WindowRule | None = None
    swapped: Swapped | None = None
    teacher: Teacher | None = None
    retrained: Retrained | None = None
    seeds: list[Member] | None = None
    best_seed: int | None = None
    folds: list[Member] | None = None
    fold: int | None = None
    """The fold that the model in best/ did not learn from, counted from 1."""
    out_of_fold: Scores | None = None
    """With --folds, the scores of the training rows, each by the model that did not see it."""
    mean: dict[str, Scores] | None = None
    spread: dict[str, Scores] | None = None
    ensemble: Ensemble | None = None

    @property
    def source(self) -> str | None:
        """The --data_dir that finds the data again: None for the sample, or if flags name files."""
        by_flags = self.config.data_dir is None and self.config.train_file
        return None if by_flags or self.data_dir == "sample" else self.data_dir

    @property
    def teaching(self) -> Teaching | None:
        """What is known of the teacher, if the run learnt from a model-labelled pool."""
        return self.teacher.teaching if self.teacher else None

    @property
    def scores_agreement(self) -> bool:
        """Whether that pool is all its data, so that its scores are agreement with the teacher."""
        return self.teaching is not None and not self.teaching.trusted_rows

    def worded(self, text: str) -> str:
        """A sentence about its scores, in the words that suit whoever gave the labels."""
        return as_agreement(text) if self.scores_agreement else text

    @property
    def members(self) -> list[Member]:
        """The seeds or folds that are finished; none for a run of one model."""
        return self.folds or self.seeds or []

    @property
    def all_members(self) -> int:
        """How many models the whole run trains, also if this is the record of one of them."""
        whole = self.given | self.timed
        return max(self.config.members, whole.get("folds") or whole.get("seeds", 1))

    @property
    def is_member(self) -> bool:
        """Whether this is the record in a seed-K/ or fold-K/ folder."""
        return self.all_members > self.config.members

    def with_members(self, members: list[Member]) -> "Record":
        """A copy that lists these as its folds or its seeds."""
        return self.but(folds=members) if self.config.folds else self.but(seeds=members)

    def settings_to_repeat(self) -> dict[str, Any]:
        """The settings that were given, with the data and the base model, for any directory.

        What pairtune chose is left for it to choose again: a learning rate that is given, for
        one, changes the recipe. Only what the device has a say in is fixed: the base model, and
        what --minutes chose.
        """
        plan = self.config
        was_in_memory = self.data_dir is None and not plan.train_file
        values: dict[str, Any] = {
            "data_dir": "YOUR_DATA" if was_in_memory else self.source,
            "model": plan.model,
        }
        values |= self.given | self.timed | plan.files()
        values.pop("minutes", None)
        if self.scores_agreement:
            del values["data_dir"]  # It is the pool.
        if self.teaching and self.teaching.model:
            values["max_requests"] = plan.max_requests
        for name in ("model", "teacher", "unlabelled"):
            if (path := values.get(name)) and expand(path).exists():
                values[name] = str(expand(path).resolve())
        if plan.precision != "auto":
            values["precision"] = plan.precision
        return values

    def but(self, **changes: Any) -> "Record":
        """A copy with these fields changed."""
        return self.model_copy(update=changes)

    def to_dict(self) -> dict[str, Any]:
        """The contents of run.json."""
        names = list(Record.model_fields)
        unset = {name for name in names[names.index("baselines") :] if getattr(self, name) is None}
        return json.loads(to_json(self.model_dump(exclude=unset)))


class DamagedRecord(PairtuneError):
    """run.json is there, but cannot be read."""


def parse_record(content: dict[str, Any], folder: Path) -> Record:
    """The record of the run in `folder` from its stored form, in any format up to today's."""
    return Record.model_validate(compat.migrate_record(content, folder))


def read_record(folder: Path) -> Record:
    """The record of the run in this folder."""
    path = folder / RECORD
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
        version = content["format_version"]
        if version <= FORMAT_VERSION:
            return parse_record(content, folder)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedRecord(
            f"{path} is damaged, or is not a pairtune record. Move it away to use the model in "
            f"{folder / BEST} without it; `train --resume` rebuilds it for an unfinished run."
        ) from error
    raise too_new(version, path)
