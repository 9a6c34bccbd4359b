"""Tasks that pairtune does not have, each written as a newcomer would add it.

The first two are the very examples of docs/architecture.md.
"""

import numpy as np
from manual import examples

from pairtune.tasks import Ranking

_defined = {"__name__": __name__}
for _example in examples("docs/architecture.md"):
    exec(_example, _defined)
Absolute, Topics = _defined["Absolute"], _defined["Topics"]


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
