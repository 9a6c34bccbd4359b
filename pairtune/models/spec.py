"""What a saved model expects and returns, beyond what transformers records."""

from dataclasses import dataclass
from typing import Literal

from pairtune.data.tokens.sequences import Limits

TaskName = Literal["classification", "regression", "ranking"]


@dataclass(frozen=True)
class Spec:
    """Stored in a checkpoint's config.json under "pairtune"; inferred for other classifiers."""

    task: TaskName
    labels: tuple[str, ...]
    """Classes in the order of the outputs; for ranking, grades from worst to best; else empty."""
    max_length: int
    max_length_a: int | None = None
    max_length_b: int | None = None
    encoder: Literal["cross", "bi"] = "cross"
    single_text: bool = False
    temperature: float | None = None
    """Fitted on dev. Dividing the logits by it calibrates the probabilities."""
    threshold: float | None = None
    """Fitted on dev, for two classes: the positive class's least calibrated probability."""

    @property
    def outputs(self) -> int:
        return len(self.labels) if self.task == "classification" else 1

    @property
    def limits(self) -> Limits:
        return Limits(self.max_length, self.max_length_a, self.max_length_b, self.encoder == "bi")
