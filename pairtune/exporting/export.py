"""Writing a checkpoint for other runtimes: as ONNX, or as a folder for transformers."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pairtune.data.pairs import Pairs
from pairtune.exporting import graphs
from pairtune.exporting.check import TrialRun, require_same, try_export
from pairtune.inference.onnx_backend import HEAD, MODEL
from pairtune.models.bi_encoder import BiEncoder
from pairtune.models.format import WEIGHTS
from pairtune.models.saving import write_all_but_weights
from pairtune.models.sharing import write_shared
from pairtune.models.spec import Spec
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.report.card import write_shared_card
from pairtune.tasks.checks import require_row_labels
from pairtune.tasks.conversion import score_weights
from pairtune.tasks.outputs import disagreement
from pairtune.utils.log import logger
from pairtune.utils.outputs import OutputFolder

_ROWS_FOR_ONE_LOGIT = 32

RowsFor = Callable[[Spec], Pairs]
"""Reads the rows to check an export on, as a model of this spec takes them."""


def export_transformers(
    checkpoint: Checkpoint, folder: OutputFolder, rows_for: RowsFor, one_logit: bool, single: bool
) -> list[str]:
    """Write the weights, config, tokenizer and card. Returns the files' names."""
    with folder.scratch() as made:
        spec = write_shared(made, checkpoint.open(single), one_logit)
        write_shared_card(made, Path(checkpoint.model), spec, one_logit)
        if one_logit:
            pairs = rows_for(spec).first(_ROWS_FOR_ONE_LOGIT)
            margin = score_weights(spec.as_task, checkpoint.model)
            wanted = TrialRun.run(checkpoint.model, pairs).projected(margin)
            require_same(wanted, TrialRun.run(made, pairs))
        return folder.publish(made, {"format": "transformers", "one_logit": one_logit}, WEIGHTS)


def export_onnx(
    checkpoint: Checkpoint, folder: OutputFolder, rows_for: RowsFor, int8: bool, single: bool
) -> dict[str, Any]:
    """Write the graphs, tokenizer and config. Returns both models' size, speed and score."""
    model = checkpoint.open(single)
    task = model.spec.as_task
    require_row_labels(task, "An ONNX export")
    pairs = rows_for(model.spec)
    logger.info(
        f"Exporting {checkpoint.model}, and checking it on {len(pairs):,} rows of {pairs.source}."
    )
    before = TrialRun.run(checkpoint.model, pairs)
    bytes_before = sum(tensor.nbytes for tensor in model.module.parameters())

    with folder.scratch() as scratch:
        made = scratch / "fp32"
        encoder = model.module.base if isinstance(model.module, BiEncoder) else model.module
        write_all_but_weights(made, encoder, model.tokenizer, model.spec)
        small_files = {file.name for file in made.iterdir()}
        graphs.write_onnx(made, model.module, model.tokenizer)
        del model, encoder  # So that the weights are not in memory twice.
        after = try_export(made, pairs)
        require_same(before, after)
        if int8:
            source, made = made, scratch / "int8"
            made.mkdir()
            for file in source.iterdir():
                if file.name in small_files or file.name == HEAD:
                    shutil.copy(file, made)
            from pairtune.exporting.int8 import write_int8  # It needs the export extra.

            after = write_int8(source, made, before)
        weights = [file for file in made.iterdir() if file.name not in small_files]
        bytes_after = sum(file.stat().st_size for file in weights)
        facts = {
            "int8": int8,
            "rows": len(pairs),
            "checkpoint": {"bytes": bytes_before, **before.figures(task)},
            "export": {"bytes": bytes_after, **after.figures(task)},
            **disagreement(task, before.outputs, after.outputs),
        }
        folder.publish(made, facts, MODEL)
    return facts | {"metric": task.metric_names[0]}
