"""What runs a network for a `NetworkScorer`. Each is a module, and a branch in `open_backend`."""

from pathlib import Path
from typing import Protocol

import numpy as np

from pairtune.config import Scoring
from pairtune.data.tokens.sequences import Tokens
from pairtune.inference import onnx_backend
from pairtune.models.model import Model


class Backend(Protocol):
    """Tokens in, numbers out. It makes its own batches."""

    def outputs(self, tokens: Tokens) -> np.ndarray:
        """float32 (rows, outputs); or (tokens, outputs), for a model that labels tokens."""

    def features(self, tokens: Tokens) -> np.ndarray:
        """As `outputs`, but the input of the head's last linear layer, if that can be had."""

    def vectors(self, tokens: Tokens) -> np.ndarray:
        """A bi-encoder's (texts, width)."""


def open_backend(model: Model, options: Scoring) -> Backend:
    """The back end for the files that this model has."""
    if Path(model.name, onnx_backend.MODEL).is_file():
        return onnx_backend.OnnxBackend.open(model, options)
    from pairtune.inference.torch_backend import TorchBackend  # An export runs without torch.

    return TorchBackend.open(model, options)
