"""A saved model, ready to score pairs."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.config import Running, Scoring
from pairtune.data.labels import label_key
from pairtune.data.pairs import Pairs
from pairtune.data.read.reader import Chunk, stream_rows
from pairtune.data.read.settings import Reading, Remembered
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.sequences import Tokens
from pairtune.models.opening import Opened, open_checkpoint, open_export
from pairtune.models.record import RECORD, Located, locate
from pairtune.models.spec import Spec
from pairtune.tasks import task_to_score, tell_positive
from pairtune.tasks.base import UNCALIBRATED, Calibration, Task
from pairtune.tasks.decisions import Decision, overruled
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import quiet
from pairtune.utils.ragged import join_rows
from pairtune.utils.settings import narrow

_BLOCK_ROWS = 16384


@dataclass(frozen=True)
class Scorer:
    spec: Spec
    tokenizer: Any
    located: Located
    members: list[Opened]

    @cached_property
    def task(self) -> Task:
        return self.spec.as_task

    def outputs(self, pairs: Pairs, task: Task | None = None) -> np.ndarray:
        """(rows, outputs), in the order of the rows; as `task` reads them, if one is given."""
        if (pairs.text_b is None) != self.spec.single_text:
            wanted, found = ("single texts", "pairs")[:: 1 if self.spec.single_text else -1]
            raise PairtuneError(
                f"{self.located.model} was trained on {wanted}, but {pairs.source} was read as "
                f"{found}. Name its columns with --text_a_column, and --text_b_column or "
                "--single_text."
            )
        if self.spec.symmetric and pairs.text_b:
            # Both orders of a pair get one score, which their places in a batch cannot round apart.
            firsts: dict[frozenset[str], int] = {}
            texts = map(frozenset, zip(pairs.text_a, pairs.text_b, strict=True))
            leads = [firsts.setdefault(both, row) for row, both in enumerate(texts)]
            rows, which = np.unique(leads, return_inverse=True)
            result = self._outputs(pairs.take(rows))[which]
        else:
            result = self._outputs(pairs)
        return result if task is None else result.astype(np.float64) @ self.columns_for(task)

    def _outputs(self, pairs: Pairs) -> np.ndarray:
        if not len(pairs):
            return np.empty((0, self.task.outputs), np.float32)
        every = range(len(pairs))
        blocks = [every[at : at + _BLOCK_ROWS] for at in every[::_BLOCK_ROWS]]

        def tokenize(rows: range) -> Tokens:
            return encode(pairs.take(rows), self.tokenizer, self.spec.limits)

        def score(tokens: Tokens) -> np.ndarray:
            each = [member.outputs(tokens) for member in self.members]
            mean = self.task.average(np.stack(each)) if len(each) > 1 else each[0]
            return tokens.by_word(mean.astype(np.float32, copy=False))

        parts, tokens = [], tokenize(blocks[0])
        # The next block is tokenized while the device scores this one.
        with ThreadPoolExecutor(1) as pool:
            for rows in blocks[1:]:
                ahead = pool.submit(tokenize, rows)
                parts.append(score(tokens))
                tokens = ahead.result()
        return join_rows([*parts, score(tokens)])

    def answers(self, pairs: Pairs) -> np.ndarray:
        """`outputs`, which must all be finite."""
        outputs = self.outputs(pairs)
        if not (finite := np.isfinite(outputs).all(axis=1)).all():
            raise PairtuneError(
                f"{pairs.where(int(finite.argmin()))}: the model's output is not a number. Unless "
                "--precision fp32 mends that, the checkpoint's weights are damaged."
            )
        return outputs

    def stream(self, file: Any, options: Reading) -> Iterator[tuple[Chunk, np.ndarray]]:
        """A file's rows a chunk at a time, each with its answers."""
        with Progress("Predicting", None, unit="row") as progress:
            for chunk in stream_rows(file, options, remembered=self.spec.reading):
                with quiet():  # One bar for the file, not one for each chunk.
                    outputs = self.answers(chunk.pairs)
                progress.advance(len(outputs))
                yield chunk, outputs

    def columns_for(self, task: Task) -> np.ndarray:
        if not task.kind.per_word:
            self.task.require_rows(f"Scoring {self.located.model} as {task.name}")
        return task.from_outputs_of(self.task, self.located.model)

    def task_for(self, requested: str, positive: str | None, scored: Iterable[Pairs]) -> Task:
        """The task on which to score these splits. Every label is checked against it."""
        splits = list(scored)
        largest = max(splits, key=len)
        task = task_to_score(self.task, requested, largest, positive, foreign=self.spec.foreign)
        self.columns_for(task)
        for pairs in splits:
            task.targets(pairs)
        task.check_scoring(largest)
        tell_positive(task)
        return task

    def calibration_for(self, task: Task) -> Calibration | None:
        """What was fitted on dev, if anything."""
        if self.spec.temperature is None or not task.classes:
            return None
        threshold = self.spec.threshold
        if threshold is not None and self.is_reversed(task):
            threshold = 1 - threshold
        return Calibration(self.spec.temperature, threshold)

    def is_reversed(self, task: Task) -> bool:
        """Whether its positive class is the model's negative one."""
        if not (task.positive and self.task.positive):
            return False
        theirs, ours = (each.labels.index(str(each.positive)) for each in (self.task, task))
        return not self.columns_for(task)[theirs, ours]

    def decision_for(self, task: Task, options: Scoring) -> Decision | None:
        """The stored one, unless --threshold overrides it."""
        if options.threshold is not None:
            task.require_two_classes("--threshold")
            if not 0 <= options.threshold <= 1:
                raise PairtuneError(
                    f"--threshold is {options.threshold:g}, but a probability is from 0 to 1."
                )
            return None
        if not ((stored := self.spec.decision) and task.classes):
            return None
        return Decision(threshold=1 - stored.threshold) if self.is_reversed(task) else stored

    def applied(self, task: Task, options: Scoring) -> Calibration:
        """How outputs become labels and probabilities, under these flags."""
        decision = self.decision_for(task, options)
        fitted = self.require_calibration(task) if options.calibrated else UNCALIBRATED
        return overruled(fitted, decision, options.threshold)

    def require_calibration(self, task: Task) -> Calibration:
        if found := self.calibration_for(task):
            return found
        why = f"{self.located.model} has no temperature fitted on dev"
        raise PairtuneError(
            "--calibrated mends a classifier's probabilities, but "
            f"{why if task.classes else f'this task is {task.name}'}. Leave the flag out."
        )


def open_scorer(checkpoint: str | Path, options: Scoring) -> Scorer:
    located = locate(checkpoint)
    record, overrides = located.record, {}
    if options.ensemble:
        if not (record and record.ensemble and located.seeds):
            raise _no_ensemble(checkpoint, located)
        overrides = asdict(record.ensemble.calibration) | {"decision": record.ensemble.decision}
    if Path(located.model, "model.onnx").is_file():
        if options.precision == "int8":
            raise PairtuneError(
                f"{checkpoint} is an export, whose precision is fixed. Leave out --precision int8."
            )
        members = [open_export(Path(located.model))]
    else:
        from pairtune.models.devices import choose_hardware

        wanted = narrow(Running, vars(options))
        hardware = choose_hardware(wanted)
        if record and record.engine.get("device") == hardware.name:
            hardware = choose_hardware(_as_trained(wanted, record.engine))
        folders = located.seeds if options.ensemble else [located.model]
        members = [open_checkpoint(folder, hardware, options.batch_size) for folder in folders]
    spec = with_reading(members[-1].spec.but(**overrides), located, options.single_text)
    return Scorer(spec, members[-1].tokenizer, located, members)


def with_reading(spec: Spec, located: Located, single_text: bool) -> Spec:
    """The spec with its `reading` filled in, for a checkpoint that did not store one."""
    if spec.reading is not None:
        return spec
    # Someone else's classifier does not record whether it reads one text or two.
    single = spec.single_text or (single_text and spec.foreign and spec.encoder == "cross")
    flags = asdict(located.record.config) if located.record else {}
    if "-1" in map(label_key, spec.as_task.classes):
        flags["minus_one"] = "class"
    reading = Remembered.from_flags(flags | {"single_text": single})
    reading = reading.model_copy(
        update={"released": not spec.foreign, "per_word": spec.limits.per_word}
    )
    return spec.but(single_text=single, reading=reading)


def _no_ensemble(checkpoint: str | Path, located: Located) -> PairtuneError:
    folder = expand(checkpoint)
    if (folder / RECORD).is_file() and (located.seeds or folder != located.run_folder):
        return PairtuneError(
            f"--ensemble needs all the seeds of {checkpoint}, but that run is not finished. Finish "
            f"it with `pairtune train --resume --output_dir {checkpoint}`, or leave the flag out."
        )
    return PairtuneError(
        f"--ensemble needs the folder of a run trained with --seeds, and {checkpoint} is not "
        "one. Leave the flag out, or train with --seeds 5."
    )


def _as_trained(wanted: Running, engine: dict[str, Any]) -> Running:
    """On the kind of device that trained it, a run is scored with the same arithmetic."""
    precision = engine["precision"] if wanted.precision == "auto" else wanted.precision
    packed = wanted.packed and (engine["model"] == "packed" or precision == "int8")
    return replace(wanted, precision=precision, packed=packed)
