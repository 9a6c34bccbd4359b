"""Writing a model as ONNX graphs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from pairtune.data.tokens.sequences import Tokens
from pairtune.inference.onnx_backend import HEAD, MODEL, pad
from pairtune.models.bi_encoder import BiEncoder
from pairtune.models.network import mean_pool
from pairtune.models.parts import takes_segments
from pairtune.utils.errors import PairtuneError, brief

_OPSET = 18


class _Encoder(nn.Module):
    """What model.onnx computes: a cross-encoder's logits, or a bi-encoder's vector."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Tensor:
        fed = {"input_ids": input_ids, "attention_mask": attention_mask}
        if token_type_ids is not None:
            fed["token_type_ids"] = token_type_ids
        if isinstance(self.model, BiEncoder):
            return mean_pool(self.model.base(**fed).last_hidden_state, attention_mask)
        return self.model(**fed).logits


def write_onnx(folder: Path, model: Any, tokenizer: Any) -> None:
    """Write model.onnx, and for a bi-encoder head.onnx."""
    is_bi = isinstance(model, BiEncoder)
    inputs = _example_inputs(model.config, tokenizer)
    with quiet_exporters():
        transformer = model.base if is_bi else model
        transformer.set_attn_implementation("eager")
        output = "embedding" if is_bi else "logits"
        _write(folder / MODEL, _Encoder(model), inputs, {0: "batch", 1: "length"}, output)
        if is_bi:
            vectors = {name: torch.ones(3, model.config.hidden_size) for name in ("u", "v")}
            _write(folder / HEAD, model.head, vectors, {0: "batch"}, "logits")


def _example_inputs(config: Any, tokenizer: Any) -> dict[str, Tensor]:
    """A batch to trace. Its rows differ in length, so no shortcut for unpadded ones is recorded."""
    names = ["input_ids", "attention_mask"]
    if takes_segments(config, tokenizer):
        names.append("token_type_ids")
    not_padding = 2 if tokenizer.pad_token_id == 1 else 1
    offsets = np.array([0, 7, 13, 17])
    ids = np.full(offsets[-1], not_padding, np.int32)
    padded = pad(Tokens(ids, np.zeros(len(ids), np.uint8), offsets), np.arange(3), tokenizer)
    return {name: torch.from_numpy(padded[name]) for name in names}


def _write(
    path: Path, module: nn.Module, inputs: dict[str, Tensor], axes: dict[int, str], output: str
) -> None:
    """Export one graph, with the first of torch's two exporters that can."""
    # The tracer is many times quicker and handles XLNet, but torch has deprecated it.
    ways: list[dict[str, Any]] = [
        {"dynamo": False, "dynamic_axes": dict.fromkeys(inputs, axes) | {output: {0: "batch"}}},
        {"dynamo": True, "dynamic_shapes": [axes] * len(inputs), "external_data": False},
    ]
    failures = []
    for way in ways:
        try:
            torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                str(path),
                input_names=list(inputs),
                output_names=[output],
                opset_version=_OPSET,
                verbose=False,
                **way,
            )
        except OSError:
            raise
        except Exception as error:
            failures.append(error)
        else:
            return
    raise PairtuneError(
        f"torch could not write this model as ONNX: {brief(failures[0]).rstrip('.')}. "
        "Use the checkpoint as it is, or train a model of another family."
    ) from failures[0]


@contextmanager
def quiet_exporters() -> Iterator[None]:
    """Hide the exporters' warnings of all that might go wrong. We check what did."""
    root = logging.getLogger()
    level, handlers = root.manager.disable, root.handlers[:]
    logging.disable(logging.WARNING)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            # When the tracer fails, it prints its whole graph from C++, even with verbose=False.
            mock.patch.object(torch._C, "_jit_onnx_log", create=True),
        ):
            yield
    finally:
        logging.disable(level)
        root.handlers[:] = handlers
