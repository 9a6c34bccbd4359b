"""A ranker's errors, query by query."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from pairtune.evaluation.analysis.base import Analysis
from pairtune.evaluation.analysis.parts import (
    Mistake,
    Mistakes,
    RowScores,
    TitledTable,
    out_of,
    worst,
)
from pairtune.evaluation.baselines import Baseline, Features, logit_of_share
from pairtune.evaluation.first_stage import CEILING, FIRST_STAGE, SearchOrder, gains, search_outputs
from pairtune.tasks import Ranking
from pairtune.tasks.base import Calibration
from pairtune.tasks.metrics import Scores, Tally, Values, figure
from pairtune.utils.charts import Chart, categories, scale
from pairtune.utils.wording import excerpt

_RANK_BINS = {"1": 1, "2": 2, "3": 3, "4": 4, "5": 5, "6–10": 6, "11+": 11}
"""Each bar's name, and the first rank in it."""
_MOST_MOVED = 8


class _RandomOrders(Baseline):
    """The mean of several random orders. Each is a column of `outputs`."""

    def _each(self) -> list[Baseline]:
        return [Baseline.of(self.task, self.pairs, order[:, None]) for order in self.outputs.T]

    def metrics(self) -> Scores:
        tries = [order.metrics() for order in self._each()]
        return {name: float(np.mean([each[name] for each in tries])) for name in tries[0]}

    def tallies(self) -> list[Tally]:
        tries = [order.tallies() for order in self._each()]
        return [
            replace(alike[0], sums=np.mean([tally.sums for tally in alike], axis=0))
            for alike in zip(*tries, strict=True)
        ]


class RankingAnalysis(Analysis[Ranking]):
    """The analysis of a model that orders each query's candidates."""

    titles = Analysis.titles | {
        "random_order": "a random order",
        FIRST_STAGE: "the first stage alone",
    }
    remedies = ("more labels", "wrong labels")
    row_name = "the query and its best answer"

    @cached_property
    def _per_query(self) -> Values:
        return self.task.per_query(self.split.outputs, self.split.pairs)

    @property
    def _ranks(self) -> np.ndarray:
        """The rank of the first right answer, for each query that has one; or else a vast one."""
        reciprocal = self._per_query["mrr"]
        return np.round(1 / np.maximum(reciprocal[np.isfinite(reciprocal)], 1e-9))

    def fixed_baselines(self) -> dict[str, Baseline]:
        """A random order; and after a search, its own order and a perfect one of its candidates."""
        task, pairs, truth = self.task, self.split.pairs, self.split.truth
        orders = min(20, 1 + 30_000 // len(pairs))
        draws = np.random.default_rng(0).normal(logit_of_share(truth), 1e-6, (orders, len(pairs)))
        baselines: dict[str, Baseline] = {"random_order": _RandomOrders.of(task, pairs, draws.T)}
        if pairs.first_stage is not None:
            baselines[FIRST_STAGE] = SearchOrder.of(task, pairs, search_outputs(pairs))
            baselines[CEILING] = SearchOrder.of(task, pairs, truth[:, None])
        return baselines

    def word_baselines(self, *, has_train: bool) -> dict[str, Features]:
        if self.split.pairs.first_stage:  # The search has counted the words already.
            return {}
        baselines = super().word_baselines(has_train=has_train)
        baselines.pop("text_a_only", None)  # A query alone orders nothing.
        return baselines

    def extra_scores(self) -> Scores:
        """Counts of the queries, and of the relevant passages that the search missed."""
        pairs, truth = self.split.pairs, self.split.truth
        relevance = np.bincount(pairs.groups, truth)
        counts = {"queries": len(relevance), "queries_without_answer": int((relevance == 0).sum())}
        if pairs.first_stage:
            counts["relevant"] = int((truth > 0).sum())
            counts["relevant_missed"] = int(pairs.missed.sum())
        return counts

    def gains_on(self, baseline: Baseline) -> Scores:
        split = self.split
        if not split.pairs.first_stage or len(baseline.pairs) != len(split.pairs):
            return {}
        return gains(self.task, split.pairs, split.outputs, baseline.outputs)

    @property
    def sample_size(self) -> int:
        """The queries that have a right answer."""
        return int(np.count_nonzero(np.bincount(self.split.pairs.groups, self.split.truth)))

    def in_plain_words(self) -> str:
        pairs = self.split.pairs
        sizes = np.bincount(pairs.groups, ~pairs.missed)[np.isfinite(self._per_query["mrr"])]
        first = out_of(int((self._ranks == 1).sum()), len(self._ranks), "queries that have one")
        return (
            f"It puts a right answer first for {first}, out of {sizes.mean():.0f} candidates on "
            "average."
        )

    def tables(self) -> list[TitledTable]:
        """The queries whose nDCG@10 the model moves furthest from the first stage's."""
        pairs = self.split.pairs
        if pairs.first_stage is None:
            return []
        before = self.task.per_query(search_outputs(pairs), pairs)["ndcg_at_10"]
        after, first_rows = self._per_query["ndcg_at_10"], _first_rows(pairs.groups)
        tables = []
        for verb, change in (("gained", after - before), ("lost", before - after)):
            moved = np.flatnonzero(change > 1e-9)
            rows = [
                [excerpt(pairs.text_a[first_rows[at]], 100)]
                + [figure("ndcg_at_10", each[at]) for each in (before, after)]
                for at in moved[np.argsort(-change[moved], kind="stable")][:_MOST_MOVED]
            ]
            if rows:
                header = [f"ndcg_at_10 of {len(moved):,} that {verb}", "first stage", "model"]
                tables.append(TitledTable(f"Queries that {verb} most", [header, *rows]))
        return tables

    def charts(self, fitted: Calibration) -> list[Chart]:
        ranks = self._ranks
        counts, _ = np.histogram(ranks, [*_RANK_BINS.values(), np.inf])
        shares = counts / max(len(ranks), 1)
        chart = Chart(
            "Rank of the first right answer",
            categories("rank", list(_RANK_BINS)),
            scale("share of queries", [0], shares),
            f"Over the queries that have a right answer: {len(ranks):,}.",
        )
        chart.draw("bars", "first", np.arange(len(shares)), shares)
        return [chart]

    def row_scores(self) -> RowScores:
        """Each query's average precision. The row of its best answer stands for the query."""
        rows = _first_rows(self.split.pairs.groups, -self.split.truth)
        values = self._per_query["map"]
        answered = np.isfinite(values)
        return RowScores("MAP", rows[answered], values[answered], highest=1)

    def mistakes(self) -> Mistakes:
        pairs, scores, right = self.split.pairs, self.split.outputs[:, 0], self.split.truth > 0
        scores, queries = np.where(pairs.missed, -np.inf, scores), pairs.groups
        # For each query, the highest-scored right answer and the highest-scored wrong one.
        answer, rival = _first_rows(queries, -scores, ~right), _first_rows(queries, -scores, right)
        was_retrieved = ~pairs.missed[answer]
        lead = scores[rival] - np.where(was_retrieved, scores[answer], 0)
        failed = np.flatnonzero(was_retrieved & right[answer] & ~right[rival] & (lead >= 0))
        what = f"Queries of {self.split.title} with a wrong answer put first"
        listed, caption = worst(failed, lead, what)

        ranks = 1 + np.bincount(queries, ~right & (scores >= scores[answer][queries]))
        sizes, candidates = np.bincount(queries[~pairs.missed]), pairs.text_b or pairs.text_a
        rows = []
        for query in listed:
            texts = {
                "query": pairs.text_a[answer[query]],
                "first": candidates[rival[query]],
                "right": candidates[answer[query]],
            }
            ranked = f"{ranks[query]:.0f} of {sizes[query]}"
            rows.append(Mistake.of(pairs, answer[query], texts, ranked=ranked))
        return Mistakes("Most confident mistakes", caption, rows)


def _first_rows(queries: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Each query's first row when sorted by the keys, of which the last counts most."""
    order = np.lexsort((*keys, queries))
    return order[np.unique(queries[order], return_index=True)[1]]
