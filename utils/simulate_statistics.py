"""Check by simulation that the 95% intervals cover, and that equal models rarely differ.

    python utils/simulate_statistics.py [--trials 1000]

Made-up models score rows drawn from a population so large that its scores serve as the truth.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.evaluation import paired
from pairtune.evaluation.comparison import Side, Trial, paired_test
from pairtune.evaluation.intervals import BLOCKS, scores_with_intervals
from pairtune.tasks import Classification, Ranking, Regression
from pairtune.tasks.base import Task
from pairtune.utils.console import table

POPULATION = 300_000
CANDIDATES = 6

Rng = np.random.Generator


@dataclass(frozen=True)
class World:
    """A kind of data set, and the sizes that it is tried at."""

    name: str
    task: Task
    labels: Callable[[Rng, int], np.ndarray]
    sizes: tuple[int, ...]
    """Rows; for ranking, queries."""
    metrics: tuple[str, ...]
    """Those that `compare` is tried with."""

    def draw(self, rng: Rng, size: int, skills: list[float]) -> tuple[Pairs, list[np.ndarray]]:
        """Rows, and each model's outputs. Real models share most of their noise, as these do."""
        per_query = CANDIDATES if self.task.name == "ranking" else 1
        labels = self.labels(rng, size * per_query)
        rows = np.arange(len(labels))
        queries = (rows // per_query).astype(str).tolist()
        pairs = Pairs(self.name, queries, None, labels.astype(str).tolist(), rows)
        classes = self.task.outputs
        signal = np.eye(classes)[labels] if classes > 1 else labels[:, None]
        shared = 0.9 * rng.normal(size=signal.shape)
        return pairs, [
            skill * signal + shared + 0.45 * rng.normal(size=signal.shape) for skill in skills
        ]

    def test(self, pairs: Pairs, outputs: list[np.ndarray], metric: str) -> paired.Difference:
        """The first half of `outputs` against the second, by the test that `compare` picks."""
        trials = []
        for each in outputs:
            tallies = self.task.tallies(each, pairs, BLOCKS)
            tally = next(tally for tally in tallies if metric in tally.values())
            hits = each.argmax(axis=1) == self.task.targets(pairs) if metric == "accuracy" else None
            trials.append(Trial(tally, hits, {}))
        half = len(trials) // 2
        return paired_test(Side("first", trials[:half]), Side("second", trials[half:]), metric)[1]


def classes(*shares: float) -> Callable[[Rng, int], np.ndarray]:
    """A way to draw class numbers, in these shares."""
    return lambda rng, rows: rng.choice(len(shares), rows, p=shares)


def scores(rng: Rng, rows: int) -> np.ndarray:
    """Ratings from 0 to 3."""
    return rng.integers(16, size=rows) / 5


TWO, THREE = Classification(("0", "1")), Classification(("0", "1", "2"))
WORLDS = [
    World("two classes", TWO, classes(0.35, 0.65), (50, 400, 2000), ("accuracy", "f1", "auc")),
    World("5% positives", TWO, classes(0.95, 0.05), (400,), ("f1",)),
    World("three classes", THREE, classes(0.15, 0.3, 0.55), (400,), ("macro_f1",)),
    World("regression", Regression(), scores, (50, 400), ("spearman",)),
    World("ranking", Ranking(("0", "1")), classes(0.85, 0.15), (50, 400), ("map",)),
]
WEAK, STRONG = 1.4, 1.6


def coverage(world: World, size: int, trials: int) -> dict[str, float]:
    """For each metric, the share of its intervals that hold the truth."""
    rng = np.random.default_rng(size)
    pairs, (outputs,) = world.draw(rng, POPULATION, [WEAK])
    truth = world.task.metrics(outputs, pairs)
    held = dict.fromkeys(truth, 0)
    for _ in range(trials):
        pairs, (outputs,) = world.draw(rng, size, [WEAK])
        found = scores_with_intervals(world.task, outputs, pairs)
        for metric, value in truth.items():
            low, high = found.get(f"{metric}_interval", (np.nan, np.nan))
            held[metric] += low <= value <= high
    return {metric: hits / trials for metric, hits in held.items()}


def comparisons(
    world: World, size: int, metric: str, trials: int, seeds: int = 1, luck: float = 0.0
) -> dict[str, float]:
    """How often equal models are called different, and how often a difference's interval holds.

    `luck` is the spread of skill between the seeds of one recipe.
    """
    rng = np.random.default_rng(size)
    pairs, outputs = world.draw(rng, POPULATION, [WEAK, STRONG])
    weak, strong = (world.task.metrics(each, pairs)[metric] for each in outputs)

    def trial(second: float) -> paired.Difference:
        skills = np.repeat([WEAK, second], seeds) + luck * rng.normal(size=2 * seeds)
        return world.test(*world.draw(rng, size, skills.tolist()), metric)

    alarms = [trial(WEAK).p_value < 0.05 for _ in range(trials)]
    intervals = [trial(STRONG).interval for _ in range(trials)]
    covered = [low <= strong - weak <= high for low, high in intervals]
    return {"equal ones differ": float(np.mean(alarms)), "interval covers": float(np.mean(covered))}


def main() -> None:
    """Print the coverage of the intervals, then the error rates of the tests."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print("How often an interval holds the true score:")
    for world in WORLDS:
        for size in world.sizes:
            shares = ", ".join(f"{k} {v:.1%}" for k, v in coverage(world, size, trials).items())
            print(f"{world.name}, {size}: {shares}", flush=True)
    rows = [["compare", "equal ones differ", "interval covers"]]
    for world in WORLDS:
        for size in world.sizes[:2]:
            for metric in world.metrics:
                found = comparisons(world, size, metric, trials)
                rows.append(
                    [f"{world.name}, {size}, {metric}", *map("{:.1%}".format, found.values())]
                )
    for seeds in (1, 3, 5):
        found = comparisons(WORLDS[0], 2000, "accuracy", trials, seeds, luck=0.07)
        rows.append(
            [f"recipes, 2000, seeds a side: {seeds}", *map("{:.1%}".format, found.values())]
        )
    print(f"\n{table(rows)}")


if __name__ == "__main__":
    main()
