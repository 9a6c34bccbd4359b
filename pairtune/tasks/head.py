"""The head: a model's last layer, and how its outputs are read."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

LinkFunction = Literal["softmax", "sigmoid", "identity"]


@dataclass(frozen=True)
class Head:
    """What the last layer gives. Baselines, ensembles and distillation all follow from `link`."""

    names: tuple[str, ...]
    """A name for each output: transformers' id2label."""
    meaning: str
    """What the outputs are, for the model card. It follows the words "It gives"."""
    link: LinkFunction = "identity"
    """softmax picks one class, sigmoid makes each output a yes or no, identity is a number."""
    problem_type: str | None = None
    """What transformers is told, in config.json."""
    pipeline: str = "text-classification"
    """The Hub's name for the job."""
    cosine: float | None = None
    """A bi-encoder's head reads the cosine, stretched by this much; with None, both vectors."""
    per_token: bool = False
    """Whether there is an output and a target for each token, and not for each row."""

    @property
    def picks_class(self) -> bool:
        """Whether it gives each row one class out of several."""
        return self.link == "softmax" and not self.per_token

    @property
    def has_several_answers(self) -> bool:
        """Whether it gives each row more than one yes or no."""
        return self.link == "sigmoid" and len(self.names) > 1

    @property
    def activation(self) -> str:
        """The module under torch.nn.modules that CrossEncoder should apply."""
        return "activation.Sigmoid" if self.link == "sigmoid" else "linear.Identity"

    def activate(self, outputs: np.ndarray, temperature: float | None = None) -> np.ndarray:
        """The outputs through the link, in float64. Only a softmax has a temperature."""
        if self.link == "softmax":
            return softmax(outputs, temperature)
        if self.link == "sigmoid":
            return sigmoid(outputs)
        return np.array(outputs, np.float64)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    """(rows, classes): the logarithms of the probabilities."""
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def softmax(logits: np.ndarray, temperature: float | None = None) -> np.ndarray:
    """(rows, classes): the probabilities, in float64."""
    return np.exp(log_softmax(np.asarray(logits, np.float64) / (temperature or 1)))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Each logit as a probability, in float64 and without overflow."""
    return np.exp(-np.logaddexp(0, -np.asarray(logits, np.float64)))
