"""Saving a model for other libraries, in a folder that holds nothing of the data."""

from pathlib import Path
from typing import Any

import torch

from pairtune.models.format import LSTM_FAMILY
from pairtune.models.model import Model
from pairtune.models.parts import last_linear
from pairtune.models.spec import Spec
from pairtune.tasks.checks import require_two_classes
from pairtune.tasks.conversion import score_weights
from pairtune.utils.errors import PairtuneError


def write_shared(folder: Path, model: Model, one_logit: bool) -> Spec:
    """Save the model for other libraries, and return the checkpoint's own spec."""
    module, spec = model.module, model.spec
    if module.config.model_type == LSTM_FAMILY:
        raise PairtuneError("Only pairtune opens its LSTM. To share it, copy the run's best/.")
    if one_logit:
        model = model.but(_to_one_logit(module, spec, model.name))
    model.save(folder)
    return spec


@torch.no_grad()
def _to_one_logit(model: Any, spec: Spec, name: str) -> Spec:
    """Turn a head of two classes into one of one output, in place. Returns the new spec.

    The probability stays the same: the softmax of two logits is the sigmoid of their difference.
    """
    task = spec.as_task
    require_two_classes(task, "--one_logit")
    if spec.encoder == "bi" or spec.single_text:
        raise PairtuneError(
            f"--one_logit makes a reranker, but {name} is no cross-encoder of pairs."
        )
    margin = torch.from_numpy(score_weights(task, name)).T
    for parameter in last_linear(model).parameters():
        parameter.data = (margin @ parameter.double()).float()
    grades = sorted(task.labels, key=lambda label: label == task.positive)
    ranker = spec.but(task="ranking", labels=grades, decision={}, was_classifier=True)
    (output,) = ranker.as_task.head.names
    model.config.id2label = {0: output}
    model.config.label2id = {output: 0}
    return ranker
