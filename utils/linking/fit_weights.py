"""Fit the starting weights of `pairtune.linking.field_scorer`, and score them on left-out sets.

python utils/linking/fit_weights.py --sets FOLDER

Every set is posed four ways: as two tables and as one, each with its matches and with none. No
pair of a test split is fitted on.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import made_up_records
import numpy as np
import pandas as pd
import tyro
from linking_sets import MAY_DIFFER, ONE_TABLE, TWO_TABLES, LinkingSet

import pairtune
from pairtune.linking import field_scorer
from pairtune.linking.logistic import fit_logistic
from pairtune.linking.matcher import Matcher
from pairtune.linking.settings import Linking
from pairtune.linking.signals import GENERAL
from pairtune.utils.log import quiet

_ENTITIES = 700
_AGAINST = ("disagreement", "rival_", "crowding")
"""These signals may only count against a match, and the others only for one."""
_SHORT = {
    "abt_buy": ["name"],
    "dblp_acm": ["title", "authors"],
    "fodors_zagat": ["name", "addr"],
    "chicago_sites": ["Site name", "Address"],
    "febrl": ["given_name", "surname", "suburb"],
}
"""Each of these sets is also posed as one column, which joins these."""


@dataclass
class Options:
    """The flags."""

    sets: Path
    """The folder that holds the six sets of `linking_sets`."""


@dataclass
class Example:
    """The candidates of one way of posing a set."""

    source: str
    one_partner: bool
    signals: np.ndarray
    truth: np.ndarray
    weight: float


def sources(sets: dict[str, LinkingSet]) -> Iterator[tuple[str, LinkingSet]]:
    """The public sets, whole and as one column, and made-up ones that have no look-alikes."""
    for name, data in sets.items():
        yield name, data
        if name in _SHORT:
            joined = [t[_SHORT[name]].agg(" ".join, axis=1) for t in data.tables]
            tables = [
                t[["id"]].assign(text=text) for t, text in zip(data.tables, joined, strict=True)
            ]
            yield name, LinkingSet(tables, data.entities, data.pairs)
    people, entities = made_up_records.people(_ENTITIES, families=[1])
    yield "people", LinkingSet([people], [entities])
    yield (
        "people",
        LinkingSet([people[["id", "first_name", "surname", "street", "city"]]], [entities]),
    )
    full_names = people["first_name"] + " " + people["surname"]
    yield (
        "people",
        LinkingSet([people[["id", "street", "phone"]].assign(name=full_names)], [entities]),
    )
    crowds, entities = made_up_records.organisations(80, copies=(1, 2, 5, 15, 60))
    yield "crowds", LinkingSet([crowds], [entities])


def examples(name: str, data: LinkingSet) -> Iterator[Example]:
    """A set posed in each of the four ways, with a sample of its entities."""
    rows = pd.concat(
        [
            table.assign(entity=entities, side=side)
            for side, (table, entities) in enumerate(zip(data.tables, data.entities, strict=True))
        ],
        ignore_index=True,
    ).sample(frac=1, random_state=0)
    if name == "walmart_amazon":  # Its list of matches is incomplete, so lone rows are unknown.
        rows = rows[rows.duplicated("entity", keep=False)]
    # Neighbouring entities of a made-up set are relatives, and must stay together.
    entities = (
        rows["entity"].unique() if data.pairs is not None else np.sort(rows["entity"].unique())
    )
    rows = rows[rows["entity"].isin(entities[:_ENTITIES])]
    if data.pairs is None:
        rows["side"] = rows.groupby("entity").cumcount()
    once = rows.drop_duplicates(["entity", "side"])
    first, second = once[once["side"] == 0], once[once["side"] == 1]
    poses = [
        [rows],
        [first],
        [first[first["entity"] % 4 > 0], second],
        [first[first["entity"] % 2 == 0], second[second["entity"] % 2 == 1]],
    ]
    tested = data.listed("test")
    for frames in poses:
        tables = [frame.drop(columns=["id", "entity", "side"]) for frame in frames]
        matcher = Matcher(Linking(embedder="none"), tables)
        assert matcher.fields is not None
        sides = matcher.tables.left, matcher.tables.right
        a, b = (
            frame.iloc[np.array(side.first_rows)[records]]
            for frame, side, records in zip(
                (frames[0], frames[-1]), sides, matcher.candidates.T, strict=True
            )
        )
        ids = zip(a["id"].tolist(), b["id"].tolist(), strict=True)
        usable = np.array([(x, y) not in tested and (y, x) not in tested for x, y in ids])
        signals = matcher.fields.signals.of(matcher.candidates[usable])[:, : len(GENERAL)]
        truth = (a["entity"].to_numpy() == b["entity"].to_numpy())[usable]
        yield Example(name, len(frames) == 2, signals, truth, 300 / max(len(frames[0]), 300))


def fit(chosen: list[Example]) -> dict[str, float]:
    """Weights with the signs that their signals should have; one that has not is dropped."""
    signals = np.vstack([example.signals for example in chosen])
    truth = np.concatenate([example.truth for example in chosen])
    row_weights = np.concatenate([np.full(len(each.truth), each.weight) for each in chosen])
    signs = np.array([-1 if name.startswith(_AGAINST) else 1 for name in GENERAL])
    signs[0] = 0
    regularisation = np.append(1e-3, np.full(len(GENERAL) - 1, 0.5))
    while True:
        weights = fit_logistic(signals, truth, np.zeros(len(GENERAL)), regularisation, row_weights)
        if not (weights * signs < 0).any():
            rounded = zip(GENERAL, weights.round(1).tolist(), strict=True)
            return {name: weight for name, weight in rounded if weight}
        signals[:, weights * signs < 0] = 0


def fit_both(chosen: list[Example]) -> dict[str, dict[str, float]]:
    """Both sets of starting weights, by their names in `field_scorer`."""
    return {
        "ONE_PARTNER": fit([example for example in chosen if example.one_partner]),
        "MANY_PARTNERS": fit([example for example in chosen if not example.one_partner]),
    }


def main(options: Options) -> None:
    """Print the weights, and then each set's score when it is left out of the fit."""
    sets = {name: LinkingSet.read(options.sets / name) for name in (*TWO_TABLES, *ONE_TABLE)}
    with quiet():
        every = [each for name, data in sources(sets) for each in examples(name, data)]
    for name, weights in fit_both(every).items():
        print(f"{name} = {weights}", flush=True)
    for name, data in sets.items():
        others: Any = fit_both([example for example in every if example.source != name])
        with patch.multiple(field_scorer, **others), quiet():
            command = pairtune.match if len(data.tables) == 2 else pairtune.dedupe
            result = command(None, *data.tables, may_differ=MAY_DIFFER.get(name)).to_frame()
        split = "test" if name in TWO_TABLES[:2] else None
        print(f"{name}, with weights fitted on the other sets: F1 {data.f1(result, split):.1f}")


if __name__ == "__main__":
    main(tyro.cli(Options, use_underscores=True))
