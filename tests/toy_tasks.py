"""Tasks that pairtune does not have, each written as a newcomer would add it."""

import numpy as np

from pairtune.data.labels import LabelKind
from pairtune.tasks import Ranking, Regression, metrics
from pairtune.tasks.base import UNCALIBRATED, Task, row_losses
from pairtune.tasks.head import Head


class Absolute(Regression):
    name = "absolute"

    def loss(self, outputs, targets):
        return (outputs[:, 0] - targets).abs()


class Topics(Task):
    """Each row has any number of topics, written as "food+travel"."""

    name = "topics"
    kind = LabelKind(scale=False)
    metric_names = ("exact_match", "loss")

    @classmethod
    def of(cls, pairs, positive=None):
        return cls(tuple(sorted({topic for cell in pairs.labels for topic in cell.split("+")})))

    @property
    def head(self):
        meaning = "one logit for each topic"
        return Head(self.labels, meaning, "sigmoid", problem_type="multi_label_classification")

    @property
    def classes(self):
        return self.labels

    def targets(self, pairs):
        rows = [cell.split("+") for cell in pairs.labels]
        return np.array([[topic in row for topic in self.labels] for row in rows], float)

    def loss(self, outputs, targets):
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(outputs.float(), targets, reduction="none").mean(1)

    def predictions(self, outputs, calibration=UNCALIBRATED):
        return [np.array(self.labels)[row > 0].tolist() for row in outputs]

    def tallies(self, outputs, pairs, most_blocks, threshold=None):
        blocks = metrics.deal(len(pairs), most_blocks)
        exact = ((outputs > 0) == self.targets(pairs)).all(axis=1)
        return [
            metrics.fractions(blocks, {"exact_match": exact}),
            metrics.means(blocks, loss=row_losses(self, outputs, pairs)),
        ]


class Listwise(Ranking):
    """A softmax over those of a query's candidates that share a batch."""

    name = "listwise"
    has_hits = False

    def loss_targets(self, targets, pairs):
        return np.column_stack([targets, pairs.groups + 1])  # Padding rows have the query 0.

    def loss(self, outputs, targets):
        logits, (gains, queries) = outputs[:, 0].float(), targets.T
        rivals = logits.expand(len(logits), -1).masked_fill(queries[:, None] != queries, -1e9)
        return gains * (rivals.logsumexp(1) - logits)

    def hits(self, outputs, targets):
        return None
