"""`pairtune export`: an ONNX folder, kept only if it answers as the checkpoint does."""

import json
import math
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import humanize
import numpy as np

from pairtune._commands import Export
from pairtune.data.pairs import Pairs
from pairtune.data.read.reader import read_pairs
from pairtune.data.read.settings import Reading
from pairtune.data.splits import read_splits
from pairtune.evaluation.checkpoint import open_checkpoint
from pairtune.evaluation.inputs import read_inputs
from pairtune.models.loading import load_trained
from pairtune.models.onnx import HEAD, MODEL, quantize, write_onnx
from pairtune.models.record import Located, locate
from pairtune.models.saving import write_all_but_weights
from pairtune.models.settings import Scoring
from pairtune.models.spec import Spec
from pairtune.tasks.base import Task, task_of
from pairtune.utils.console import note, silence, table, warn
from pairtune.utils.errors import PairtuneError, require
from pairtune.utils.files import PARTIAL, flush_to_disk, write_json, writing
from pairtune.utils.result import Result

_RECORD = "export.json"
_MOST_PAIRS = 1000
# The most that an fp32 export may differ on any pair, as a share of the outputs' size.
_ROUNDING = 1e-3
# For int8, the mean difference as a share of the outputs' spread: try harder, and refuse.
_CLOSE, _FAULTY = 0.05, 0.25


def export(
    checkpoint: str | PathLike[str], output: str | PathLike[str], **settings: Any
) -> "Exported":
    """Write `checkpoint` to the folder `output` as ONNX, with its tokenizer and labels."""
    options = Export(checkpoint=fspath(checkpoint), output=fspath(output), **settings)
    for package in ("onnx", "onnxruntime", "onnxscript"):
        require(package, "export", "Export")
    located, folder = locate(options.checkpoint), Path(output).expanduser()
    if Path(located.model, MODEL).exists():
        raise PairtuneError(f"{checkpoint} is an export. Name the run that it was made from.")
    earlier = _earlier_files(folder, options.overwrite)
    model, spec, tokenizer = load_trained(located.model)
    if options.single_text and located.record is None and spec.encoder == "cross":
        spec = replace(spec, single_text=True)
    task, pairs = task_of(spec), _check_pairs(options, spec, located)
    note(f"Exporting {located.model}, and checking it on {len(pairs):,} rows of {pairs.source}.")
    before = _trial(options.checkpoint, pairs)

    with writing(folder):
        parent = folder.resolve().parent
        parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL, ".export", parent, True) as scratch:
            made = Path(scratch, "fp32")
            made.mkdir()
            write_all_but_weights(made, getattr(model, "base", model), tokenizer, spec)
            common = list(made.iterdir())
            write_onnx(made, model, tokenizer)
            size = sum(each.numel() * each.element_size() for each in model.parameters())
            del model
            after = _trial(made, pairs)
            _require_same(before, after)
            if options.int8:
                source, made = made, Path(scratch, "int8")
                made.mkdir()
                for file in [*common, *source.glob(HEAD)]:
                    shutil.copy(file, made)
                after = _quantized(source, made, pairs, before)
            weights = [
                file for file in made.iterdir() if not any(file.name == c.name for c in common)
            ]
            facts = {
                "int8": options.int8,
                "rows": len(pairs),
                "checkpoint": {"bytes": size, **before.facts(task, pairs)},
                "export": {
                    "bytes": sum(file.stat().st_size for file in weights),
                    **after.facts(task, pairs),
                },
                **_differences(task, before.outputs, after.outputs),
            }
            _publish(made, folder, earlier, facts)
    result = Exported({"output": str(folder), **facts}, task.default_metric)
    if (change := result._change()) is not None and change < -0.01:
        warn(
            f"The export loses {-change:.4f} of {task.default_metric}. Consider leaving out --int8."
        )
    return result


def _earlier_files(folder: Path, overwrite: bool) -> list[Path]:
    """The files of the export that is to be replaced. No other file is ever removed."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return []
    try:
        names = set(json.loads((folder / _RECORD).read_text(encoding="utf-8"))["files"])
    except (OSError, ValueError, KeyError, TypeError):
        raise PairtuneError(
            f"{folder} exists, and is not an earlier export. Choose a new or empty --output."
        ) from None
    if not overwrite:
        raise PairtuneError(f"{folder} holds an export. Choose another --output, or --overwrite.")
    return [file for file in folder.iterdir() if file.name in names and file.is_file()]


def _publish(made: Path, folder: Path, earlier: list[Path], facts: dict[str, Any]) -> None:
    """model.onnx goes first and comes last, so that a half-replaced export cannot be opened."""
    files = sorted(made.iterdir(), key=lambda file: file.name == MODEL)
    for file in files:
        flush_to_disk(file)
    for file in sorted(earlier, key=lambda file: file.name != MODEL):
        file.unlink()
    write_json(folder / _RECORD, facts | {"files": [file.name for file in files]})
    for file in files:
        shutil.move(file, folder / file.name)


def _check_pairs(options: Export, spec: Spec, located: Located) -> Pairs:
    """Dev where there is one, since the result may decide which model is used."""
    named = options.file is not None or options.data_dir is not None
    try:
        scored = read_inputs(options.data_dir, options.file, options, spec, located.record).scored
        pairs = next(iter(scored.values()))
    except PairtuneError:
        if options.data_dir is not None:
            raise
        if not named:
            note("The checkpoint's own data is not at hand. --data_dir or --file can name some.")
        found = read_pairs(options.file, options) if named else _sample(options)
        assert found is not None
        text_b = None if spec.single_text else found.text_b
        pairs = Pairs(found.source, found.text_a, text_b, [None] * len(found), found.lines)
    if len(pairs) <= (options.max_rows or _MOST_PAIRS):
        return pairs
    # A ranking is scored on whole queries.
    units = pairs.groups if spec.task == "ranking" else np.arange(len(pairs))
    places = np.random.default_rng(0).permutation(units.max() + 1)[units]
    return pairs.take(np.flatnonzero(places <= np.sort(places)[_MOST_PAIRS - 1]))


def _sample(options: Export) -> Pairs | None:
    with silence():
        return read_splits(None, Reading(max_rows=options.max_rows)).dev


@dataclass(frozen=True)
class _Trial:
    outputs: np.ndarray
    extremes: np.ndarray
    """For a short pair on its own, and for one of the greatest length."""
    seconds: float

    def facts(self, task: Task, pairs: Pairs) -> dict[str, float]:
        facts = {"pairs_per_second": len(pairs) / self.seconds}
        try:
            score = task.metrics(self.outputs, pairs)[task.default_metric]
        except PairtuneError:  # The rows have no labels, or not this model's.
            return facts
        return facts if math.isnan(score) else facts | {task.default_metric: score}


def _trial(checkpoint: str | Path, pairs: Pairs) -> _Trial:
    options = Scoring(device="cpu", precision="fp32", single_text=pairs.text_b is None)
    scorer = open_checkpoint(checkpoint, options, ensemble=False)
    extremes = []
    for text in ("a", " ".join(f"{pairs.text_a[0][:50]} a" for _ in range(scorer.spec.max_length))):
        text_b = None if pairs.text_b is None else [text]
        extremes.append(scorer.outputs(Pairs(pairs.source, [text], text_b, [None], np.ones(1))))
    started = time.perf_counter()
    outputs = scorer.outputs(pairs)
    return _Trial(outputs, np.concatenate(extremes), time.perf_counter() - started)


def _require_same(before: _Trial, after: _Trial) -> None:
    wanted, got = (np.concatenate([each.outputs, each.extremes]) for each in (before, after))
    gap = np.abs(wanted - got).max()
    if not gap <= _ROUNDING * max(1, np.abs(wanted).max()):
        raise PairtuneError(
            f"The export is faulty: its outputs differ from the checkpoint's by up to {gap:.3g}. "
            "Nothing was written. Use the checkpoint as it is, or upgrade torch and onnxruntime."
        )


def _quantized(source: Path, target: Path, pairs: Pairs, before: _Trial) -> _Trial:
    # The floor keeps a model that gives every row much the same output from failing on noise.
    spread = max(float(before.outputs.std(axis=0).mean()), 0.2)
    for careful in (False, True):
        quantize(source / MODEL, target / MODEL, careful)
        after = _trial(target, pairs)
        gap = np.abs(after.outputs - before.outputs).mean() / spread
        if gap <= (_FAULTY if careful else _CLOSE):
            return after
        if not careful:
            note("The quickest int8 kernels stray from this model, so finer ones are tried.")
    raise PairtuneError(
        f"The int8 export is faulty: its outputs are off by {gap:.0%} of their spread. "
        "Nothing was written. Export without --int8."
    )


def _differences(task: Task, before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    if task.name != "classification":
        gaps = np.subtract(task.predictions(before), task.predictions(after))
        return {"largest_difference": float(np.abs(gaps).max())}
    gaps = task.probabilities(before) - task.probabilities(after)
    return {
        "largest_difference": float(np.abs(gaps).max()),
        "agreement": float((before.argmax(axis=1) == after.argmax(axis=1)).mean()),
    }


class Exported(Result):
    """What `export` returns: size, speed and score, for "checkpoint" and for "export"."""

    def __init__(self, facts: dict[str, Any], metric: str) -> None:
        self._facts, self._metric = facts, metric

    def to_dict(self) -> dict[str, Any]:
        return self._facts | {"metric": self._metric, "change": self._change()}

    def _change(self) -> float | None:
        before, after = (self._facts[side].get(self._metric) for side in ("checkpoint", "export"))
        return None if before is None or after is None else after - before

    def __str__(self) -> str:
        facts, change = self._facts, self._change()
        sides = [facts["checkpoint"], facts["export"]]
        sizes, speeds = ([side[key] for side in sides] for key in ("bytes", "pairs_per_second"))
        rows = [
            ["", "checkpoint", "ONNX int8" if facts["int8"] else "ONNX", "change"],
            ["size", *map(humanize.naturalsize, sizes), f"{sizes[1] / sizes[0]:.2f}x"],
            ["speed, pairs/s", *(f"{s:,.0f}" for s in speeds), f"{speeds[1] / speeds[0]:.2f}x"],
        ]
        if change is not None:
            scores = (f"{side[self._metric]:.4f}" for side in sides)
            rows.append([self._metric, *scores, f"{change:+.4f}"])
        gap = f"differ by at most {facts['largest_difference']:.2g}"
        found = f"scores {gap}"
        if "agreement" in facts:
            found = f"{facts['agreement']:.1%} of predictions agree, and probabilities {gap}"
        lines = [table(rows), f"On {facts['rows']:,} rows, on the CPU, {found}."]
        if change is None:
            lines.append(f"For the change in {self._metric}, name labelled rows with --file.")
        return "\n".join([*lines, f"Wrote {facts['output']}."])
