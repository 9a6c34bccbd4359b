"""Measure whether choosing the rows to label beats taking them at random.

    python utils/benchmarks/asking.py --data SETS

The truth answers, and each draw has a pool of its own. A linear head on the frozen base model
learns from the answers, as in `pairtune label`, and is scored on rows of train that are in no pool.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import tyro

from pairtune.config import Scoring
from pairtune.data.pairs import Pairs
from pairtune.inference.active_learning import most_worth_labelling
from pairtune.labelling.features import features_of_start
from pairtune.labelling.texts import AT_RANDOM
from pairtune.tasks import Classification
from pairtune.tasks.base import UNCALIBRATED
from pairtune.tasks.outputs import uncertainty
from pairtune.training.linear_probe import fit_head

ROWS, SCORED, POOL = 4500, 1500, 1500
BUDGETS = (50, 100, 200, 400)


@dataclass(frozen=True)
class Options:
    data: Path
    only: tuple[str, ...] = ("qqp", "sick")
    draws: int = 5


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows, as the frozen base model sees them."""

    task: Classification
    features: np.ndarray
    classes: np.ndarray
    texts: Sequence[tuple[str, ...]]

    def outputs(self, answered: list[int], features: np.ndarray) -> np.ndarray:
        """Those of a head that has learnt from the answered rows."""
        return fit_head(self.task, self.features[answered], self.classes[answered])(features)

    def ask(self, rounds: list[int]) -> list[int]:
        """The rows in the order asked, when the head is refitted after each of these counts."""
        answered = list(range(rounds[0]))
        for total in rounds[1:]:
            rest = np.setdiff1d(np.arange(len(self.classes)), answered)
            doubts = uncertainty(
                self.task, self.outputs(answered, self.features[rest]), UNCALIBRATED
            )
            texts = [self.texts[row] for row in rest]
            answered += rest[most_worth_labelling(doubts, texts, total - len(answered))].tolist()
        return answered


WAYS: dict[str, Callable[[Rows], list[int]]] = {
    "at random": lambda pool: pool.ask([BUDGETS[-1]]),
    "by doubt after 30": lambda pool: pool.ask([*range(30, BUDGETS[-1] + 1, 10)]),
    "as on the page": lambda pool: pool.ask([*range(AT_RANDOM, BUDGETS[-1] + 1, 10)]),
    "100 at random, then 300 at once": lambda pool: pool.ask([100, BUDGETS[-1]]),
}


def read(folder: Path) -> Rows:
    frame = pd.read_csv(folder / "train.csv", keep_default_na=False, dtype=str)
    frame = frame.sample(ROWS, random_state=0)
    labels, classes = np.unique(frame.label, return_inverse=True)
    task, pairs = Classification(tuple(labels)), Pairs.of(list(frame.text_a), list(frame.text_b))
    texts = list(zip(frame.text_a, frame.text_b, strict=True))
    return Rows(task, features_of_start(task, pairs, Scoring())(pairs), classes, texts)


def measure(rows: Rows, draws: int) -> None:
    """Print each way's accuracy after each budget, and in how many draws it beats chance's."""
    found: dict[str, list[list[float]]] = {name: [] for name in WAYS}
    for draw in range(draws):
        picked = SCORED + np.random.default_rng(draw).permutation(ROWS - SCORED)[:POOL]
        texts = [rows.texts[row] for row in picked]
        pool = Rows(rows.task, rows.features[picked], rows.classes[picked], texts)
        for name, way in WAYS.items():
            asked = way(pool)
            guesses = [pool.outputs(asked[:n], rows.features[:SCORED]).argmax(1) for n in BUDGETS]
            found[name].append([100 * np.mean(each == rows.classes[:SCORED]) for each in guesses])
    for name, scores in found.items():
        wins = (np.array(scores) > found["at random"]).sum(axis=0)
        cells = zip(BUDGETS, np.mean(scores, axis=0), wins, strict=True)
        print(f"  {name}:", "; ".join(f"{n}: {mean:.1f} ({won} won)" for n, mean, won in cells))


def main(options: Options) -> None:
    for name in options.only:
        print(name, flush=True)
        measure(read(options.data / name), options.draws)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__, use_underscores=True))
