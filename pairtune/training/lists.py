"""`Lists`: what a reranker learns from. Each is a relevant passage beside some worse ones."""

from dataclasses import dataclass, replace

import numpy as np

from pairtune.config import Config
from pairtune.data.pairs import Pairs
from pairtune.tasks.base import Task
from pairtune.tasks.list_loss import ListLoss
from pairtune.utils.errors import PairtuneError

_USUAL_NEGATIVES = 7
_TOO_CLOSE = 0.05
"""A share of the relevant passage's logit."""


@dataclass(frozen=True, eq=False)
class Lists:
    """For each relevant row of train, the rows of its query that it should beat."""

    heads: np.ndarray
    worse: list[np.ndarray]
    size: int
    """The rows of a list: its head, and negatives that are drawn anew in each epoch."""

    @staticmethod
    def of(config: Config, task: Task, train: Pairs) -> "Lists | None":
        """None if training takes all rows one by one."""
        if not _draws_lists(config, task, train):
            return None
        grades, heads, worse = task.targets(train), [], []
        has_text = np.array(list(map(bool, train.text_b or train.text_a)))
        rows = np.flatnonzero(has_text)
        rows = rows[np.argsort(train.groups[rows], kind="stable")]
        for query in np.split(rows, np.flatnonzero(np.diff(train.groups[rows])) + 1):
            for row in query[grades[query] > grades[query].min()]:
                heads.append(row)
                worse.append(query[grades[query] < grades[row]])
        if not heads:
            raise PairtuneError(
                f"No query of {train.source} has both a better and a worse passage to learn from. "
                "Give more passages with --corpus, or check --query_column."
            )
        return Lists(np.array(heads), worse, _list_size(config))

    def __len__(self) -> int:
        return len(self.heads)

    def draw(self, seed: int, epoch: int) -> np.ndarray:
        """(lists, size): an epoch's rows. A list with too few negatives repeats some."""
        rng = np.random.default_rng([seed, epoch])
        drawn = [np.resize(rng.permutation(rows), self.size - 1) for rows in self.worse]
        return rng.permutation(np.column_stack([self.heads, drawn]))

    def among(self, rows: np.ndarray) -> "Lists":
        """Those of some whole queries, with rows numbered by their places in `rows`."""
        kept = np.flatnonzero(np.isin(self.heads, rows))
        worse = [np.searchsorted(rows, self.worse[at]) for at in kept]
        return replace(self, heads=np.searchsorted(rows, self.heads[kept]), worse=worse)

    def without_likely_answers(self, logits: np.ndarray) -> "Lists":
        """Less the negatives that a reranker calls relevant, and scores about as high as the head.

        Many of those are answers that nobody has judged. Each list keeps one negative at least.
        """
        worse = []
        for head, rows in zip(self.heads, self.worse, strict=True):
            is_wrong = logits[rows] < max(0, (1 - _TOO_CLOSE) * logits[head])
            worse.append(rows[is_wrong] if is_wrong.any() else rows[[logits[rows].argmin()]])
        return replace(self, worse=worse)

    @property
    def negatives(self) -> int:
        """How many distinct rows may be drawn as negatives."""
        return len(np.unique(np.concatenate(self.worse)))


def task_to_train(config: Config, task: Task, train: Pairs) -> Task:
    """The task whose loss the engine takes. `train` includes a teacher's unlabelled rows."""
    size, has_teacher = _list_size(config), config.teacher is not None
    is_softmax = config.loss == "softmax" or (config.loss == "auto" and has_teacher)
    if not (is_softmax and _draws_lists(config, task, train)):
        return task
    return ListLoss(task.labels, task.positive, list_size=size, has_teacher=has_teacher)


def _draws_lists(config: Config, task: Task, train: Pairs) -> bool:
    is_possible = task.kind.by_query and None not in train.labels
    if config.loss == "softmax" and not is_possible:
        raise PairtuneError(
            "--loss softmax is for ranking, with a label on each row. Leave it out."
        )
    return is_possible and (train.first_stage is not None or config.loss == "softmax")


def _list_size(config: Config) -> int:
    return 1 + (config.mine_negatives or _USUAL_NEGATIVES)
