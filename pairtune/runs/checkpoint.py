"""The `Checkpoint`: the model behind what a user names, with its run if it has one."""

import shlex
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from pairtune import compat
from pairtune.config import Scoring, Spending, names_an_llm
from pairtune.data.labels import label_key
from pairtune.data.read import with_tables
from pairtune.data.schema import Schema
from pairtune.data.settings import PairReading, Reading
from pairtune.inference.fallback import Fallback
from pairtune.inference.llm.scorer import LlmScorer
from pairtune.inference.llm.store import RequestBudget
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.inference.onnx_backend import MODEL as ONNX_MODEL
from pairtune.inference.predictor import Predictor
from pairtune.inference.scorer import Scorer
from pairtune.models.model import Model
from pairtune.models.spec import Spec
from pairtune.runs.layout import BEST, RECORD, has_model, member_folders
from pairtune.runs.record import Record, read_record
from pairtune.runs.row_keys import RowKeys
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import logger
from pairtune.utils.settings import settings


@settings
class Loading(Scoring, PairReading, Spending):
    """The settings of `load`: how the model scores, and how the tables given to it are read."""


def load(checkpoint: str | PathLike[str], **settings: Any) -> Predictor:
    """Open a run folder, its best/, an exported folder, any transformers classifier or an LLM.

    `settings` are those of `predict`, such as device, calibrated, ensemble or text_a_column.
    """
    options = Loading(**settings)
    predictor = Checkpoint.find(checkpoint, RequestBudget(options.max_requests)).predictor(options)
    predictor.announce()
    return predictor


def open_fallback(first: Predictor, names: tuple[str, str], budget: RequestBudget) -> Fallback:
    """The cascade from `first`, whose name is the first of `names`, to the checkpoint after it."""
    shared = ("device", "batch_size", "packed", "kernels", "threshold")
    given = {name: getattr(first.options, name) for name in shared}
    if first.options.precision != "int8":
        given["precision"] = first.options.precision
    options = Scoring(**given, single_text=first.spec.single_text)
    second = Checkpoint.find(names[1], budget).predictor(options)
    return Fallback.of(first, second, names, budget)


@dataclass(frozen=True)
class Checkpoint:
    """What --checkpoint, --model or --teacher names: a run, its best/, or any other model."""

    name: str
    """As the user gave it."""
    model: str
    """The model's folder, or its name on the Hub."""
    run_folder: Path | None = None
    record: Record | None = None
    seeds: list[Path] = field(default_factory=list)
    """Each member's best/, when the name is that of a whole run of several seeds or folds."""
    budget: RequestBudget | None = None
    """For an LLM, whose `model` is its .toml file: what it may be asked."""

    @staticmethod
    def find(checkpoint: str | PathLike[str], budget: RequestBudget | None = None) -> "Checkpoint":
        """Look at what the name points to. No weights are read.

        Only with a `budget` may it be an LLM. So give one only for a name that the user typed.
        """
        name, path = fspath(checkpoint), expand(checkpoint)
        if names_an_llm(name) and not path.is_dir():
            if budget is None:
                raise PairtuneError(
                    f"{name} would describe an LLM, which serves only in evaluate, compare, "
                    "predict and serve, or as --teacher. Train a student, and name that here."
                )
            return Checkpoint(name, str(path), budget=budget)
        if path.is_file():
            raise PairtuneError(f"{path} is a file. Name the model's folder instead: {path.parent}")
        if (path / RECORD).exists():
            return Checkpoint._of_run(name, path)
        if not path.is_dir():
            return Checkpoint(name, name)
        parent = path.parent if path.name == BEST else path.resolve().parent
        if path.resolve().name == BEST and (parent / RECORD).exists():
            return Checkpoint(name, str(path), parent, read_record(parent))
        if not (path / "config.json").exists() and (path / BEST).is_dir():
            return Checkpoint(name, str(path / BEST))
        return Checkpoint(name, str(path))

    @staticmethod
    def _of_run(name: str, folder: Path) -> "Checkpoint":
        """The checkpoint that a run's own folder stands for."""
        record = read_record(folder)
        members = member_folders(folder, record.config)
        if has_model(folder):
            seeds = [member / BEST for member in members[: len(record.members)]]
            return Checkpoint(name, str(folder / BEST), folder, record, seeds)
        if members and has_model(members[0]):  # The first of them is not done.
            return replace(Checkpoint.find(members[0] / BEST), name=name)
        raise PairtuneError(
            f"{folder} holds no trained model yet. Finish the run with "
            f"`pairtune train --resume --output_dir {folder}` and its earlier flags."
        )

    @property
    def is_export(self) -> bool:
        """Whether it is an ONNX folder."""
        return Path(self.model, ONNX_MODEL).is_file()

    def open(self, single_text: bool = False) -> Model:
        """The trained model. `single_text` tells what someone else's classifier does not record."""
        self._warn_if_unfinished()
        model = Model(self.model)
        spec = self._with_reading(model.spec, single_text)
        if self.record:
            decision = compat.with_what_it_reached(spec.decision.model_dump(), self.record.dev)
            spec = spec.but(decision=decision)
        return model.but(spec)

    def predictor(self, options: Scoring) -> Predictor:
        """The trained model, or with --ensemble the mean of the run's seeds, ready to answer."""
        running = self._as_trained(options)
        return Predictor(self._scorer(running), running)

    def _scorer(self, options: Scoring) -> Scorer:
        """What runs the model. This is the one place where each kind of model is opened."""
        if self.budget:
            llm = LlmScorer.open(self.name, Path(self.model), options, self.budget)
            return replace(llm, spec=self._with_reading(llm.spec, options.single_text))
        if not options.ensemble:
            return NetworkScorer.open([self.open(options.single_text)], options)
        if not (self.record and self.record.ensemble and self.seeds):
            raise self._no_ensemble()
        ensemble = self.record.ensemble
        scorer = NetworkScorer.open([Model(folder) for folder in self.seeds], options)
        spec = scorer.spec.but(decision=ensemble.decision)
        spec = self._with_reading(spec, options.single_text)
        return replace(scorer, name=self.model, spec=spec)

    def row_keys(self) -> RowKeys | None:
        """Hashes of the pairs that the run has seen, if they are there and whole."""
        return RowKeys.read(Path(self.run_folder or self.model))

    def protected_inputs(
        self, file: object, options: PairReading, output: str | PathLike[str]
    ) -> list[object]:
        """What `output` may not replace: the file being scored, and what the run trained on."""
        if not expand(output).exists():
            return []
        found = with_tables([file], Reading.of(options))
        if not self.record or not self.record.data_dir:
            return found
        home = self.record.data_dir
        files = [Path(home, Path(split.source).name) for split in self.record.data.values()]
        return found + with_tables(files if Path(home).is_dir() else [home], self.record.config)

    def _with_reading(self, spec: Spec, single_text: bool) -> Spec:
        """The spec with a schema, which someone else's model does not store."""
        if spec.reading is not None:
            return spec
        schema, task = Schema(), spec.as_task
        if not spec.foreign:
            schema = compat.schema_of_flags(vars(self.record.config) if self.record else {})
        single = spec.single_text or (single_text and spec.foreign and spec.encoder == "cross")
        schema = task.unit.stated_in(schema.but(single_text=single))
        if "-1" in map(label_key, task.classes):
            schema = schema.but(minus_one="class")
        return spec.but(single_text=single, reading=schema)

    def _as_trained(self, options: Scoring) -> Scoring:
        """On the kind of device that trained it, a run is scored with the same arithmetic."""
        if self.record is None or self.is_export:
            return options
        if not options.is_local and options.device not in ("auto", "cpu"):
            return options  # That device may be on other machines only.
        from pairtune.models.devices import choose_hardware

        engine = self.record.engine
        if engine.get("device") != choose_hardware(options).name:
            return options
        precision = engine["precision"] if options.precision == "auto" else options.precision
        packed = options.packed and (engine["model"] == "packed" or precision == "int8")
        return replace(options, precision=precision, packed=packed)

    def _warn_if_unfinished(self) -> None:
        """Say so if the run was stopped part way, or is still training."""
        record = self.record
        if record is None or record.status == "complete":
            return
        named = expand(self.name)
        folder = named if (named / RECORD).is_file() else self.run_folder
        done = f"{len(record.epochs)} of {record.config.epochs} epochs"
        if record.members:
            kind = "folds" if record.folds else "seeds"
            done = f"{len(record.members)} of {record.config.members} {kind}"
        logger.warning(
            f"{self.name} is not finished: it has run {done}. This is its best model so far, "
            "with no calibration or threshold yet. To finish it: "
            f"pairtune train --resume --output_dir {shlex.quote(str(folder))}"
        )

    def _no_ensemble(self) -> PairtuneError:
        folder = expand(self.name)
        if (folder / RECORD).is_file() and (self.seeds or folder != self.run_folder):
            return PairtuneError(
                f"--ensemble needs all the models of {self.name}, but that run is not finished. "
                f"Finish it with `pairtune train --resume --output_dir {self.name}`, or leave the "
                "flag out."
            )
        return PairtuneError(
            f"--ensemble needs the folder of a run trained with --seeds or --folds, and "
            f"{self.name} is not one. Leave the flag out, or train with --seeds 5."
        )
