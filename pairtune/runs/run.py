"""The `Run`: a run folder, and the only code that writes to it."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from pairtune import compat
from pairtune.config import Scoring
from pairtune.data.findings import find
from pairtune.data.pairs import Splits
from pairtune.evaluation.assess import Assessment
from pairtune.evaluation.verdict import Verdict
from pairtune.models.format import WEIGHTS
from pairtune.models.model import Model
from pairtune.models.spec import Spec, read_spec, update_spec
from pairtune.runs import cleanup, layout
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.epoch_table import epoch_cells
from pairtune.runs.outputs import OUT_OF_FOLD, Outputs
from pairtune.runs.record import Record, read_record
from pairtune.runs.report.card import write_card
from pairtune.runs.report.page import write_report
from pairtune.runs.report.summary import closing_line
from pairtune.runs.results import Results
from pairtune.runs.row_keys import RowKeys
from pairtune.runs.selection import selection_key
from pairtune.tasks.decisions import Decision
from pairtune.utils.console import show, table
from pairtune.utils.files import replacing, write_json
from pairtune.utils.log import logger, quiet
from pairtune.utils.result import Result
from pairtune.utils.settings import write_settings

if TYPE_CHECKING:
    import pandas as pd

    from pairtune.runs.writer import BackgroundWriter

_EDITED_CARD = "README.before.md"


class Run(Result):
    """A training run. It can be passed wherever a checkpoint's path is wanted.

    Its state is the record, the best model, and that model's outputs on dev and test. `publish`
    derives the scores, the report, the card and the prediction files from that state.
    """

    def __init__(self, output_dir: Path, record: Record) -> None:
        self.output_dir = output_dir
        self.record = record

    @staticmethod
    def read(folder: Path) -> "Run":
        """The run that a folder holds."""
        return Run(folder, read_record(folder))

    # What users read

    @property
    def epochs(self) -> list[dict[str, Any]]:
        """Each epoch's loss, dev scores, time and memory."""
        return self.record.to_dict()["epochs"]

    @property
    def best_epoch(self) -> int | None:
        """The epoch in best/, counted from 1; 0 if a reranker's base model was not beaten."""
        return self.record.best_epoch

    @property
    def dev(self) -> dict[str, Any]:
        """The best epoch's scores on dev; cross-validated ones, if there is no dev."""
        return self.record.to_dict()["dev"]

    @property
    def test(self) -> dict[str, Any] | None:
        """Its scores on test, if there is a test split with labels."""
        return self.record.to_dict()["test"]

    def to_dict(self) -> dict[str, Any]:
        """The contents of run.json, with `output_dir`, and the `decision` of the model in best/."""
        facts = self.record.to_dict() | {"output_dir": str(self.output_dir)}
        best = self.output_dir / layout.BEST
        if (best / "config.json").is_file():
            decision = read_spec(best).decision.model_dump(mode="json")
            facts["decision"] = compat.with_what_it_reached(decision, self.record.dev)
        return facts

    def to_frame(self) -> "pd.DataFrame":
        """A row for each epoch, as run.json has them."""
        import pandas as pd

        return pd.json_normalize(self.epochs, sep="_").set_index("epoch")

    def __fspath__(self) -> str:
        return str(self.output_dir)

    # While it trains

    def begin(self, keys: RowKeys, *, resumed: bool, needed_bytes: int) -> bool:
        """Make the folder ready for training. Returns whether an earlier run was removed."""
        cleanup.require_space(self.output_dir, needed_bytes)
        removed = cleanup.tidy(self.output_dir, remove_run=not resumed)
        if not resumed or not (self.output_dir / layout.RECORD).exists():
            self.save_record()
        keys.write(self.output_dir)
        settings = self.output_dir / layout.SETTINGS
        if not os.path.lexists(settings):  # One that is there is this run's, or the user's own.
            write_settings(settings, layout.SETTINGS_COMMENT, self.record.settings_to_repeat())
        return removed

    def update(self, **changes: Any) -> None:
        """Change the record in memory."""
        self.record = self.record.but(**changes)

    def save_record(self) -> None:
        """Replace run.json."""
        write_json(self.output_dir / layout.RECORD, self.record.to_dict())

    def writer(self, model: Model) -> "BackgroundWriter":
        """For the record, the best model and the states, which must not hold training up."""
        from pairtune.runs.writer import BackgroundWriter  # It needs torch.

        return BackgroundWriter(self.output_dir, model)

    def save_outputs(self, outputs: Outputs) -> None:
        """Keep what the best model gave on the held-out rows."""
        outputs.write(self.output_dir)

    def save_teacher_outputs(self, arrays: Mapping[str, Any]) -> None:
        """Keep what the teacher said, so that a resumed run need not ask it again."""
        path = self.output_dir / layout.TEACHER_OUTPUTS
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)

    def save_trials(self, trials: Mapping[str, Any]) -> None:
        """Keep a search's trials so far."""
        write_json(self.output_dir / layout.TRIALS, trials)

    def save_winner(self, comment: str, settings: Mapping[str, Any]) -> None:
        """Keep a search's best settings, as a file for --config."""
        write_settings(self.output_dir / layout.WINNER, comment, settings)

    # Its members: the models of several seeds or folds, which make an ensemble

    def members_to_train(self) -> list["Run"]:
        """A run for each seed or fold, in a folder of its own; none for a run of one model."""
        plan, members = self.record.config, []
        for number, folder in enumerate(layout.member_folders(self.output_dir, plan)):
            seed, fold = (plan.seed, number + 1) if plan.folds else (plan.seed + number, None)
            alone = replace(plan, seed=seed, seeds=1, folds=None)
            members.append(Run(folder, self.record.but(config=alone, fold=fold)))
        return members

    def finished_members(self) -> list["Run"]:
        """Those that the record lists, as their folders hold them."""
        folders = layout.member_folders(self.output_dir, self.record.config)
        return [Run.read(folder) for folder in folders[: len(self.record.members)]]

    def take_best_of(self, finished: list["Run"], splits: Splits) -> None:
        """List these members in the record, and make the best on dev this run's model."""
        best = max(finished, key=lambda run: _standing(run.record))
        if best is finished[-1]:
            self._copy_model_of(best)
        self.record = best.record.but(
            status="running",
            config=self.record.config,
            best_seed=None if best.record.fold else best.record.config.seed,
        ).with_members([run.results(splits).as_member() for run in finished])
        self.save_record()

    def outputs_of_members(self, splits: Splits) -> Outputs:
        """Those of the best member, with the out-of-fold outputs of all if they are folds."""
        members = [run.results(splits) for run in self.finished_members()]
        outputs = max(members, key=lambda each: _standing(each.record)).outputs
        if self.record.folds:
            del outputs.model["train"]
            outputs.model[OUT_OF_FOLD] = Results.ensemble(members).outputs.model[OUT_OF_FOLD]
        return outputs

    # Results

    def results(self, splits: Splits) -> Results:
        """The run's outputs beside its data, ready to be scored."""
        outputs = Outputs.read(self.output_dir) or self._score_again(splits)
        familiarity = read_spec(self.output_dir / layout.BEST).familiarity
        return Results(self.record, splits, outputs, familiarity)

    def publish(
        self, splits: Splits, decision: Decision, ensemble_decision: Decision | None = None
    ) -> Assessment:
        """Write all that follows from the run's state under this threshold, and mark it complete.

        A run of several members also sums up their folders, which must be published first.
        """
        results, folder = self.results(splits), self.output_dir
        assessment = results.assess(decision)
        record = results.scored_record(assessment)
        if members := [run.results(splits) for run in self.finished_members()]:
            record = Results.summed_up(record, members, ensemble_decision or Decision())
            if rows := results.out_of_fold_predictions(members, decision):
                rows.write(folder / layout.OUT_OF_FOLD_PREDICTIONS)
        for name, predictions in results.predictions(decision):
            predictions.write(folder / layout.PREDICTIONS[name])
        spec = update_spec(
            folder / layout.BEST, decision=assessment.decision, window_rule=record.window_rule
        )
        findings = record.findings
        if findings is None:
            findings = find(splits, results.task.kind).lines()
        write_report(folder / layout.REPORT, record, assessment, findings)
        card_digest = self._write_card(record, spec, assessment.verdict)
        self.record = record.but(status="complete", card_digest=card_digest)
        self.save_record()
        cleanup.remove_scaffolding(folder)
        return assessment

    def _score_again(self, splits: Splits) -> Outputs:
        """The outputs of a run that did not keep them."""
        with quiet():
            predictor = Checkpoint.find(self.output_dir / layout.BEST).predictor(Scoring())
        held_out = {name: pairs for name, pairs in splits.items() if name != "train"}
        outputs = Outputs.of({name: predictor.answers(pairs) for name, pairs in held_out.items()})
        self.save_outputs(outputs)
        return outputs

    def _write_card(self, record: Record, spec: Spec, verdict: Verdict) -> str:
        """Write the model card, and return its digest. One that may be edited is kept beside it."""
        card = self.output_dir / layout.BEST / layout.CARD
        was_published = self.record.status == "complete" and card.is_file()
        if was_published and _digest(card) != self.record.card_digest:
            with replacing(self.output_dir / _EDITED_CARD) as copy:
                shutil.copyfile(card, copy)
            logger.info(f"The earlier model card is kept as {self.output_dir / _EDITED_CARD}.")
        write_card(card.parent, record, spec, verdict)
        return _digest(card)

    def _copy_model_of(self, member: "Run") -> None:
        source = member.output_dir / layout.BEST
        with layout.updating_best(self.output_dir) as place:
            for file in filter(Path.is_file, layout.model_files(member.output_dir)):
                with replacing(place / file.relative_to(source)) as copy:
                    if file.name == WEIGHTS:
                        # It is replaced and never edited, so two folders can share it.
                        with suppress(OSError):
                            copy.hardlink_to(file)
                    if not copy.exists():
                        shutil.copyfile(file, copy)

    # How it is shown

    def __str__(self) -> str:
        cells = self._epoch_cells()
        rows = [[row.get(name, "-") for name in cells[0]] for row in cells]
        return f"{table([list(cells[0]), *rows])}\n{self._footer()}"

    def _shown_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._epoch_cells()).set_index("epoch")

    def _print(self, as_json: bool) -> None:
        if as_json:
            super()._print(as_json)
        else:  # The epochs were printed as they came.
            show(self._footer())

    def _epoch_cells(self) -> list[dict[str, str]]:
        return [epoch_cells(epoch, self.record) for epoch in self.record.epochs]

    def _footer(self) -> str:
        return (
            f"{closing_line(self.record)}\n"
            f"Model: {self.output_dir / layout.BEST}\n"
            f"Report: {self.output_dir / layout.REPORT}"
        )


def _standing(record: Record) -> tuple[float, float]:
    """A sort key by which the member that did better on dev is higher."""
    return selection_key(record.dev or {}, record.metric)


def _digest(file: Path) -> str:
    return xxhash.xxh3_128_hexdigest(file.read_bytes())
