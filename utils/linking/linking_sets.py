"""The public sets that the benchmarks of linking read, and how a result is scored on them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.metrics.cluster import pair_confusion_matrix

TWO_TABLES = ("abt_buy", "walmart_amazon", "dblp_acm", "fodors_zagat")
"""Folders with tableA.csv, tableB.csv, and pairs of ids in train.csv, valid.csv and test.csv."""
ONE_TABLE = ("chicago_sites", "febrl")
"""Folders with records.csv, and each row's entity in truth.csv."""
MAY_DIFFER = {"chicago_sites": "Program Name"}
"""The answer to the one question that `dedupe` asks of a set."""


@dataclass
class LinkingSet:
    """One table or two, with the truth."""

    tables: list[pd.DataFrame]
    entities: list[np.ndarray]
    """For each table, each row's entity."""
    pairs: pd.DataFrame | None = None
    """Of two tables: id_a, id_b, label and split."""

    @staticmethod
    def read(folder: Path) -> "LinkingSet":
        """The set in this folder. Of two tables, the listed matches give the entities."""

        def table(name: str) -> pd.DataFrame:
            return pd.read_csv(folder / f"{name}.csv", dtype=str, keep_default_na=False)

        if folder.name in ONE_TABLE:
            return LinkingSet([table("records")], [table("truth")["entity"].astype(int).to_numpy()])
        a, b = table("tableA"), table("tableB")
        pairs = pd.concat([table(name).assign(split=name) for name in ("train", "valid", "test")])
        pairs.columns = ["id_a", "id_b", "label", "split"]
        # An id is its row's number.
        ends = pairs[pairs["label"] == "1"][["id_a", "id_b"]].astype(int).to_numpy() + [0, len(a)]
        size = len(a) + len(b)
        graph = coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(size, size))
        entities = connected_components(graph, directed=False)[1]
        return LinkingSet([a, b], [entities[: len(a)], entities[len(a) :]], pairs)

    def listed(self, split: str | None = None, label: str | None = None) -> set[tuple[str, str]]:
        """The labelled pairs of ids; only those of a split or with a label, if one is given."""
        if self.pairs is None:
            return set()
        rows = self.pairs.itertuples(index=False)
        return {
            (a, b) for a, b, own, part in rows if split in (None, part) and label in (None, own)
        }

    def f1(self, result: pd.DataFrame, split: str | None = None) -> float:
        """In percent: of the pairs that clusters imply, or of matches on a split or on all rows."""
        if self.pairs is None:
            (_, wrong), (missed, right) = pair_confusion_matrix(self.entities[0], result["cluster"])
            return 200 * right / (2 * right + wrong + missed)
        found = set(zip(result["id_a"], result["id_b"], strict=True))
        if split:
            found &= self.listed(split)
        truth = self.listed(split, "1")
        return 200 * len(found & truth) / (len(found) + len(truth))
