"""How many rows of each data set's test split are unfamiliar to a model of each other one.

    python utils/benchmarks/familiarity.py DATA_DIR DATA_DIR...

No model is trained: the summary depends only on the rows. The diagonal has the false alarms.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from pairtune.data.familiarity import Familiarity
from pairtune.data.settings import Reading
from pairtune.splits.loading import load_splits
from pairtune.utils.console import table


def main(folders: list[str]) -> None:
    """Print the share for each pair of data sets, their means, and the time that a row takes."""
    data = {Path(folder).name: load_splits(folder, Reading()) for folder in folders}
    tests = [splits.test for splits in data.values() if splits.test]
    shares, seconds, rows = [], 0.0, 0
    for splits in data.values():
        familiarity = splits.train and Familiarity.of(splits.train, splits.dev)
        assert familiarity and splits.test, "Each data set needs 150 training rows, and a test."
        shares.append([familiarity.estimate(test).share for test in tests])
        started = time.process_time()
        rows += len(familiarity.is_unfamiliar(splits.test))
        seconds += time.process_time() - started
    cells = [[f"{share:.1%}" for share in row] for row in shares]
    print(table([["trained on", *data], *([a, *b] for a, b in zip(data, cells, strict=True))]))
    own = np.eye(len(data), dtype=bool)
    print(f"Own test rows: {np.array(shares)[own].mean():.1%}")
    print(f"Other sets' rows: {np.array(shares)[~own].mean():.1%}")
    print(f"Microseconds a row: {seconds / rows * 1e6:.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", metavar="DATA_DIR")
    main(parser.parse_args().folders)
