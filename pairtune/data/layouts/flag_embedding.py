"""FlagEmbedding's training data: a `query`, a list `pos` and, once they are mined, `neg`."""

from pairtune.data.columns import Columns
from pairtune.data.layouts.base import Layout
from pairtune.data.layouts.candidates import positives_and_negatives

_OWN = ("prompt", "type", "pos_scores", "neg_scores")
"""An instruction for the model, the kind of task, and a teacher's scores."""


def recognise(columns: Columns) -> Layout | None:
    """The table's layout, if it has a query and its positives under FlagEmbedding's names."""
    query, right, wrong = map(columns.named, ("query", "pos", "neg"))
    if not (query and right and columns.holds[right[0]].listed_texts):
        return None
    layout = positives_and_negatives(columns, "FlagEmbedding's lists", right, wrong)
    if layout:
        for at, name in enumerate(layout.columns.titles):
            if name in _OWN:
                layout.columns.reasons[at] = "FlagEmbedding's own, and no part of the pair"
    return layout
