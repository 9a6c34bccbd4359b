"""`pairtune export`: a folder to deploy or share, checked against the checkpoint."""

import math
import shutil
import tempfile
import time
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal

import humanize
import numpy as np

from pairtune.config import Scoring
from pairtune.data.pairs import Pairs
from pairtune.data.read.reader import read_pairs
from pairtune.data.read.settings import Reading
from pairtune.data.splits import read_splits
from pairtune.models.format import WEIGHTS
from pairtune.models.spec import Spec
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.stored_data import read_inputs
from pairtune.tasks.base import Task
from pairtune.utils.console import table
from pairtune.utils.errors import PairtuneError, require
from pairtune.utils.files import expand
from pairtune.utils.log import logger, quiet
from pairtune.utils.outputs import OutputFolder
from pairtune.utils.result import Result
from pairtune.utils.settings import settings

_RECORD, _MODEL = "export.json", "model.onnx"
_MOST_PAIRS, _PAIRS_FOR_ONE_LOGIT = 1000, 32
# The most that an fp32 export may differ on any pair, as a share of the outputs' size.
_ROUNDING = 1e-3
# For int8, the mean difference as a share of the outputs' spread: try harder, and refuse.
_CLOSE, _FAULTY = 0.05, 0.25


@settings
class Settings(Reading):
    """Write a checkpoint as ONNX or for transformers, check it, and share it."""

    checkpoint: str | Path
    """A run folder, its best/, or any transformers classifier."""
    output: str | Path | None = None
    """The folder to write. --push_to_hub needs none."""
    format: Literal["onnx", "transformers"] | None = None
    """Default: onnx, but transformers with --one_logit or --push_to_hub."""
    one_logit: bool = False
    """Turn two classes into one output with the same probability, as rerankers want."""
    push_to_hub: str | None = None
    """Upload the model and its card to this OWNER/NAME on the Hugging Face Hub, privately."""
    public: bool = False
    """With --push_to_hub, let everyone see it."""
    int8: bool = False
    """Quantize the weights to 8 bits."""
    data_dir: str | Path | None = None
    """Check on this data set. Default: the data that the run trained on, else the sample."""
    file: str | Path | None = None
    """Check on this one file instead."""
    overwrite: bool = False
    """Replace an earlier export."""


def export(
    checkpoint: str | PathLike[str], output: str | PathLike[str] | None = None, **settings: Any
) -> "Exported | Shared":
    """Write `checkpoint` to the folder `output`, with its tokenizer and labels."""
    named = None if output is None else fspath(output)
    options = Settings(checkpoint=fspath(checkpoint), output=named, **settings)
    onnx, located = _wants_onnx(options), Checkpoint.find(options.checkpoint)
    if Path(located.model, _MODEL).exists():
        raise PairtuneError(f"{checkpoint} is an export. Name the run that it was made from.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as spare:
        place = expand(options.output or Path(spare, "model"))
        folder = OutputFolder(place, _RECORD, "export", options.overwrite)
        return (_as_onnx if onnx else _as_transformers)(options, located, folder)


def _wants_onnx(options: Settings) -> bool:
    sharing = [f"--{name}" for name in ("one_logit", "push_to_hub") if getattr(options, name)]
    onnx = options.format == "onnx" or not (options.format or sharing)
    if onnx and sharing:
        raise PairtuneError(f"{sharing[0]} goes with --format transformers, not onnx.")
    if options.int8 and not onnx:
        raise PairtuneError("--int8 goes with --format onnx, not transformers.")
    if options.public and not options.push_to_hub:
        raise PairtuneError("--public needs --push_to_hub OWNER/NAME.")
    if not (options.output or options.push_to_hub):
        raise PairtuneError("Name the folder to write, with --output.")
    return onnx


def _as_transformers(options: Settings, located: Checkpoint, folder: OutputFolder) -> "Shared":
    from pairtune.models.sharing import write_shared
    from pairtune.models.upload import push, require_repository
    from pairtune.runs.report.card import write_shared_card

    if options.push_to_hub:
        require_repository(options.push_to_hub)
    with folder.scratch() as made:
        spec = write_shared(made, located.open(options.single_text), options.one_logit)
        write_shared_card(made, Path(located.model), spec, options.one_logit)
        if options.one_logit:
            pairs = _check_pairs(options, spec, located)
            pairs = pairs.first(_PAIRS_FOR_ONE_LOGIT)
            before, margin = _trial(located.model, pairs), spec.as_task.as_score(located.model)
            wanted = replace(
                before, outputs=before.outputs @ margin, extremes=before.extremes @ margin
            )
            _require_same(wanted, _trial(made, pairs))
        facts = {"format": "transformers", "one_logit": options.one_logit}
        files = folder.publish(made, facts, WEIGHTS)
    url = options.push_to_hub and push(folder.folder, files, options.push_to_hub, options.public)
    return Shared({"output": options.output and str(folder.folder), **facts, "url": url})


def _as_onnx(options: Settings, located: Checkpoint, folder: OutputFolder) -> "Exported":
    for package in ("onnx", "onnxruntime", "onnxscript"):
        require(package, "export", "Export")
    from pairtune.inference.onnx_backend import HEAD
    from pairtune.inference.onnx_export import write_onnx
    from pairtune.models.saving import write_all_but_weights

    opened = located.open(options.single_text)
    model, spec, tokenizer = opened.module, opened.spec, opened.tokenizer
    del opened
    spec.as_task.require_rows("An ONNX export")
    task, pairs = spec.as_task, _check_pairs(options, spec, located)
    logger.info(
        f"Exporting {located.model}, and checking it on {len(pairs):,} rows of {pairs.source}."
    )
    before = _trial(located.model, pairs)

    with folder.scratch() as scratch:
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
        weights = [file for file in made.iterdir() if not any(file.name == c.name for c in common)]
        facts = {
            "int8": options.int8,
            "rows": len(pairs),
            "checkpoint": {"bytes": size, **before.facts(task, pairs)},
            "export": {
                "bytes": sum(file.stat().st_size for file in weights),
                **after.facts(task, pairs),
            },
            **task.differences(before.outputs, after.outputs),
        }
        folder.publish(made, facts, _MODEL)
    result = Exported({"output": str(folder.folder), **facts}, task.metric_names[0])
    if (change := result._change()) is not None and change < -0.01:
        logger.warning(
            f"The export loses {-change:.4f} of {result._metric}. Consider leaving out --int8."
        )
    return result


def _check_pairs(options: Settings, spec: Spec, located: Checkpoint) -> Pairs:
    """Dev where there is one, since the result may decide which model is used."""
    named = options.file is not None or options.data_dir is not None
    try:
        scored = read_inputs(options.data_dir, options.file, options, spec, located.record).scored
        pairs = next(iter(scored.values()))
    except PairtuneError:
        if options.data_dir is not None:
            raise
        if not named:
            logger.info(
                "The checkpoint's own data is not at hand. --data_dir or --file can name some."
            )
        found = (
            read_pairs(options.file, options, remembered=spec.reading)
            if named
            else _sample(options)
        )
        assert found is not None
        text_b = None if spec.single_text else found.text_b
        pairs = Pairs(found.source, found.text_a, text_b, [None] * len(found), found.lines)
    if len(pairs) <= (options.max_rows or 0):
        return pairs
    return pairs.take(spec.as_task.sample(pairs, _MOST_PAIRS))


def _sample(options: Settings) -> Pairs | None:
    with quiet():
        return read_splits(None, Reading(max_rows=options.max_rows)).dev


@dataclass(frozen=True)
class _Trial:
    outputs: np.ndarray
    extremes: np.ndarray
    """For a short pair on its own, and for one of the greatest length."""
    seconds: float
    threshold: float | None

    def facts(self, task: Task, pairs: Pairs) -> dict[str, float]:
        facts = {"pairs_per_second": len(pairs) / self.seconds}
        try:
            score = task.metrics(self.outputs, pairs, self.threshold)[task.metric_names[0]]
        except PairtuneError:  # The rows have no labels, or not this model's.
            return facts
        return facts if math.isnan(score) else facts | {task.metric_names[0]: score}


def _trial(checkpoint: str | Path, pairs: Pairs) -> _Trial:
    options = Scoring(device="cpu", precision="fp32", single_text=pairs.text_b is None)
    with quiet():
        predictor = Checkpoint.find(checkpoint).predictor(options)
    extremes = []
    for text in (
        "a",
        " ".join(f"{pairs.text_a[0][:50]} a" for _ in range(predictor.spec.max_length)),
    ):
        text_b = None if pairs.text_b is None else [text]
        extremes.append(
            predictor.outputs(Pairs(pairs.source, [text], text_b, [None], np.ones(1)), check=False)
        )
    started = time.perf_counter()
    outputs = predictor.outputs(pairs, check=False)
    seconds, threshold = (
        time.perf_counter() - started,
        predictor.calibration.threshold,
    )
    return _Trial(outputs, np.concatenate(extremes), seconds, threshold)


def _require_same(before: _Trial, after: _Trial) -> None:
    wanted, got = (np.concatenate([each.outputs, each.extremes]) for each in (before, after))
    gap = np.abs(wanted - got).max()
    if not gap <= _ROUNDING * max(1, np.abs(wanted).max()):
        raise PairtuneError(
            f"The export is faulty: its outputs differ from the checkpoint's by up to {gap:.3g}. "
            "Nothing was written. Use the checkpoint as it is, or upgrade torch and onnxruntime."
        )


def _quantized(source: Path, target: Path, pairs: Pairs, before: _Trial) -> _Trial:
    from pairtune.inference.onnx_export import quantize

    # The floor keeps a model that gives every row much the same output from failing on noise.
    spread = max(float(before.outputs.std(axis=0).mean()), 0.2)
    for careful in (False, True):
        quantize(source / _MODEL, target / _MODEL, careful)
        after = _trial(target, pairs)
        gap = np.abs(after.outputs - before.outputs).mean() / spread
        if gap <= (_FAULTY if careful else _CLOSE):
            return after
        if not careful:
            logger.info("The quickest int8 kernels stray from this model, so finer ones are tried.")
    raise PairtuneError(
        f"The int8 export is faulty: its outputs are off by {gap:.0%} of their spread. "
        "Nothing was written. Export without --int8."
    )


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


class Shared(Result):
    """What `export` returns for the transformers format."""

    def __init__(self, facts: dict[str, Any]) -> None:
        self._facts = facts

    def to_dict(self) -> dict[str, Any]:
        return self._facts

    def __str__(self) -> str:
        done = {"Wrote": self._facts["output"], "Uploaded to": self._facts["url"]}
        return "\n".join(f"{what} {where}" for what, where in done.items() if where)
