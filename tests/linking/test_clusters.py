"""How scored links become clusters."""

import numpy as np
import pandas as pd

from pairtune.data.records import read_records
from pairtune.data.settings import Reading
from pairtune.linking.clusters import Clusters
from pairtune.linking.labelled import LabelledPairs
from pairtune.linking.scores import Scores
from pairtune.linking.tables import DistinctRecords, Tables


def chain(other_pairs, labels=()):
    """The clusters of 30 records, each linked to the next. Every other pair has this score."""
    table = DistinctRecords(
        read_records(pd.DataFrame({"name": [f"a thing {at % 30}" for at in range(31)]}), Reading())
    )
    tables, links = Tables(table, table), np.array([(at, at + 1) for at in range(29)])
    scores = Scores(tables, links, np.full(29, 0.9), 0.5, lambda p: np.full(len(p), other_pairs))
    return Clusters(scores, LabelledPairs.of(tables, labels)).home


def test_a_chain_of_links_does_not_merge_everything():
    assert np.bincount(chain(0.1)).max() == 2


def test_a_group_is_found_whole_though_most_of_its_pairs_were_no_candidates():
    assert len(set(chain(0.9))) == 1


def test_records_marked_as_different_are_not_joined_through_others():
    home = chain(0.9, [(0, 29, False)])
    assert home[0] != home[29]
    assert len(set(home)) == 2
