"""The loss that trains a ranker on whole lists."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pairtune.tasks.ranking import Ranking

if TYPE_CHECKING:
    from torch import Tensor

_MARGIN_WEIGHT = 0.1
"""Rerankers' margins run to ten or so. At full weight, their squares would drown the labels."""


@dataclass(frozen=True)
class ListLoss(Ranking):
    """Ranking as the engine sees it when rows come in lists, each with its best row first.

    The loss is a softmax over the list. Every row is given its list's loss, so the mean over a
    batch's rows is the mean over its lists.
    """

    list_size: int = 2
    has_teacher: bool = False
    """Whether the targets are a teacher's logits, whose margins are learnt too."""

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        logits = outputs[:, 0].float().view(-1, self.list_size)
        losses = logits.logsumexp(1) - logits[:, 0]
        if self.has_teacher:
            errors = logits - targets.view(-1, self.list_size)
            losses = losses + _MARGIN_WEIGHT * (errors[:, :1] - errors[:, 1:]).square().mean(1)
        return self._for_each_row(losses)

    def correct(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        logits = outputs[:, 0].view(-1, self.list_size)
        return self._for_each_row((logits[:, 0] > logits[:, 1:].amax(1)).float())

    def _for_each_row(self, values: "Tensor") -> "Tensor":
        return values[:, None].expand(-1, self.list_size).flatten()
