"""Check by simulation how often a promised precision or recall fails, and what a promise costs.

    python utils/simulate_promises.py [--trials 1000] [--ignore_epochs] [--predictions FILE]

A threshold is chosen on a dev split that is drawn from a large population, and judged on all of
that population. With --predictions, the population is a real run's test_predictions.csv.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from pairtune.tasks.promises import choose_for_goal
from pairtune.tasks.thresholds import Curve, choose_threshold
from pairtune.utils.console import table

POPULATION = 200_000
HEADER = ["world", "dev", "goal", "promised", "broken", "of those made", "other score"]
HEADER += ["with no bound: missed", "other score"]


@dataclass(frozen=True)
class World:
    """Labelled rows, with the scores that each of a run's epochs gives them."""

    name: str
    scores: np.ndarray
    """(epochs, rows)."""
    truth: np.ndarray

    @staticmethod
    def made_up(name: str, skill: float, epochs: int = 1, mislabelled: float = 0.0) -> "World":
        """Two rows in five are positive. The epochs are equally good, and share most noise."""
        rng = np.random.default_rng(0)
        truth = rng.random(POPULATION) < 0.4
        noise = 0.9 * rng.normal(size=POPULATION) + 0.44 * rng.normal(size=(epochs, POPULATION))
        scores = special.expit(skill * (skill * (truth - 0.5) + noise) + special.logit(0.4))
        return World(name, scores, truth ^ (rng.random(POPULATION) < mislabelled))

    @staticmethod
    def of_run(file: str) -> "World":
        """From a prediction file of two classes, of which the last is the positive."""
        rows = pd.read_csv(file, dtype={"label": str})
        column = [name for name in rows.columns if name.startswith("probability_")][-1]
        truth = rows["label"] == column.removeprefix("probability_")
        return World("a real run", rows[column].to_numpy()[None], truth.to_numpy())

    def trials(self, size: int, goal: str, least: float, count: int, tried: int) -> list[str]:
        """A row of the table. The dev split chooses the epoch by accuracy, then the threshold.

        `tried` is the number of epochs that the bound allows for.
        """
        rng, other = np.random.default_rng(size), "recall" if goal == "precision" else "precision"
        drawn = []
        for _ in range(count):
            dev = rng.integers(len(self.truth), size=size)
            scores, truth = self.scores[:, dev], self.truth[dev]
            epoch = ((scores >= 0.5) == truth).sum(axis=1).argmax()
            choice = choose_for_goal(scores[epoch], truth, goal, least, tried)
            daring = choose_threshold(scores[epoch], truth, (goal, least))
            drawn.append((epoch, choice.is_promised, choice.threshold, daring))
        epochs, promised, *both = map(np.array, zip(*drawn, strict=True))

        missed, gained = np.zeros((2, count), bool), np.zeros((2, count))
        for epoch in np.unique(epochs):
            for way, thresholds in enumerate(both):
                curve = Curve.of(self.scores[epoch], self.truth, thresholds[epochs == epoch])
                missed[way, epochs == epoch] = getattr(curve, goal) < least
                gained[way, epochs == epoch] = getattr(curve, other)
        broken = promised & missed[0]
        shares = [promised.mean(), broken.mean(), broken.sum() / max(promised.sum(), 1)]
        shares += [gained[0].mean(), missed[1].mean(), gained[1].mean()]
        return [self.name, str(size), f"{goal} {least}", *map("{:.1%}".format, shares)]


def main() -> None:
    """Print a row for each world, size of dev and goal."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--predictions")
    parser.add_argument("--ignore_epochs", action="store_true", help="show how dev flatters")
    options = parser.parse_args()
    if options.predictions:
        cases = [(World.of_run(options.predictions), 0.72)]
    else:
        cases = [
            (World.made_up("weak", 1.0), 0.72),
            (World.made_up("good", 2.5), 0.9),
            (World.made_up("good, 3% mislabelled", 2.5, mislabelled=0.03), 0.9),
            (World.made_up("good, best of 3 epochs", 2.5, epochs=3), 0.9),
            (World.made_up("good, best of 10 epochs", 2.5, epochs=10), 0.9),
        ]
    rows = [
        world.trials(
            size, goal, least, options.trials, 1 if options.ignore_epochs else len(world.scores)
        )
        for world, precision in cases
        for goal, least in (("precision", precision), ("recall", 0.9))
        for size in (600, 3000)
    ]
    print(table([HEADER, *rows]))


if __name__ == "__main__":
    main()
