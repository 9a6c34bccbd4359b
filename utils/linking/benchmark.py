"""Score `match` and `dedupe` on public sets, with Splink beside them.

python utils/linking/benchmark.py --sets FOLDER
python utils/linking/benchmark.py --sets FOLDER --only abt_buy --checkpoint RUN

The truth answers the questions, and leaves those about a test pair unanswered. Splink comes with
the `benchmarks` extra.
"""

import logging
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pandas as pd
import tyro
from linking_sets import MAY_DIFFER, ONE_TABLE, TWO_TABLES, LinkingSet

import pairtune
from pairtune.utils.log import quiet

_BLOCKING = {
    "abt_buy": ["substr(name, 1, 12)", "substr(name, -7)"],
    "walmart_amazon": ["modelno", "substr(title, 1, 15)"],
    "dblp_acm": ["substr(title, 1, 15)", "substr(authors, 1, 10)"],
    "fodors_zagat": ["substr(name, 1, 8)", "substr(addr, 1, 8)"],
    "chicago_sites": ["Phone", "Address", "Site_name", "Zip"],
    "febrl": ["soc_sec_id", "date_of_birth", "surname", "postcode"],
}
"""Splink needs rules for each set that say which pairs to compare."""


@dataclass
class Options:
    """The flags."""

    sets: Path
    """The folder that holds the six sets of `linking_sets`."""
    only: tuple[str, ...] = (*TWO_TABLES, *ONE_TABLE)
    rounds: int = 2
    """The 100 answers are given in this many rounds."""
    checkpoint: str | None = None
    """A model that was trained on the one set in --only, to score in place of the rest."""
    skip: tuple[str, ...] = ()
    """Methods to leave out, by their names."""


def link(data: LinkingSet, checkpoint: str | None = None, **settings: Any) -> Any:
    """`match` or `dedupe`, whichever suits the set."""
    command = pairtune.match if len(data.tables) == 2 else pairtune.dedupe
    with quiet():
        return command(checkpoint, *data.tables, **settings)


def after_answers(data: LinkingSet, rounds: int, folder: Path) -> Any:
    """The result after 100 questions have been asked."""
    entities = [
        dict(zip(t["id"], e, strict=True)) for t, e in zip(data.tables, data.entities, strict=True)
    ]
    tested, files = data.listed("test"), list[str]()
    for number in range(rounds):
        path = folder / f"round-{number}.csv"
        link(
            data, labels=",".join(files) or None, questions=path, top=100 // rounds, overwrite=True
        )
        asked = pd.read_csv(path, dtype=str, keep_default_na=False)
        asked["label"] = [
            "" if (a, b) in tested else str(int(entities[0][a] == entities[-1][b]))
            for a, b in zip(asked["id_a"], asked["id_b"], strict=True)
        ]
        asked.to_csv(path, index=False)
        files.append(str(path))
    return link(data, labels=",".join(files))


def splink(data: LinkingSet, rules: list[str]) -> pd.DataFrame:
    """Splink with no labels, and one plain comparison for every column."""
    from splink import DuckDBAPI, Linker, SettingsCreator, block_on
    from splink.comparison_library import JaroWinklerAtThresholds

    frames = []
    for side, table in enumerate(data.tables):
        frame = table.drop(columns="id").rename(columns=lambda name: name.replace(" ", "_"))
        frame = frame.apply(lambda cells: cells.str.lower().str.strip()).replace("", None)
        frames.append(frame.assign(unique_id=range(len(frame)), source_dataset="ab"[side]))
    comparisons: list[Any] = [
        JaroWinklerAtThresholds(name, [0.92, 0.8]).configure(term_frequency_adjustments=True)
        for name in frames[0].columns[:-2]
    ]
    settings = SettingsCreator(
        "link_only" if len(frames) == 2 else "dedupe_only",
        blocking_rules_to_generate_predictions=[block_on(rule) for rule in rules],
        comparisons=comparisons,
    )
    logging.disable(logging.WARNING)
    linker = Linker(DuckDBAPI().register(pd.concat(frames)), settings)
    linker.training.estimate_probability_two_random_records_match([block_on(rules[0])], recall=0.7)
    linker.training.estimate_u_using_random_sampling(1e6, seed=0)
    for rule in rules[:2]:
        linker.training.estimate_parameters_using_expectation_maximisation(block_on(rule))
    if len(frames) == 2:
        found = linker.inference.predict(threshold_match_probability=0.95).as_pandas_dataframe()
        return found[["unique_id_l", "unique_id_r"]].astype(str).set_axis(["id_a", "id_b"], axis=1)
    clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(
        linker.inference.predict(), 0.95
    )
    return (
        clusters.as_pandas_dataframe()
        .sort_values("unique_id")
        .rename(columns={"cluster_id": "cluster"})
    )


def methods(name: str, data: LinkingSet, options: Options, folder: Path) -> dict[str, Callable]:
    """Ways to link the set, by their names."""
    if options.checkpoint is None:
        ways: dict[str, Callable] = {
            "no labels": partial(link, data, may_differ=MAY_DIFFER.get(name)),
            "100 answers": partial(after_answers, data, options.rounds, folder),
        }
        if find_spec("splink"):
            ways["Splink, no labels"] = partial(splink, data, _BLOCKING[name])
        return ways
    assert data.pairs is not None
    labels = folder / "labels.csv"
    # A few pairs are listed twice, so one may be in test too, or have two labels.
    pairs = data.pairs.drop_duplicates(["id_a", "id_b"], keep="last")
    pairs[pairs["split"] != "test"].to_csv(labels, index=False)
    with_model = partial(link, data, options.checkpoint)
    return {
        "all labels": partial(link, data, labels=labels),
        "the model": with_model,
        "all labels and the model": partial(with_model, labels=labels),
        "the model alone, on every candidate": partial(with_model, threshold=0.5, embedder="none"),
    }


def main(options: Options) -> None:
    """Print a line for each set and method."""
    for name in options.only:
        data = LinkingSet.read(options.sets / name)
        # The lists of matches of these two are incomplete, so they are judged on the test pairs.
        split = "test" if name in ("abt_buy", "walmart_amazon") else None
        with tempfile.TemporaryDirectory() as folder:
            for method, run in methods(name, data, options, Path(folder)).items():
                if method in options.skip:
                    continue
                started = time.process_time()
                result = run()
                seconds = time.process_time() - started
                frame = result if isinstance(result, pd.DataFrame) else result.to_frame()
                line = f"{name}, {method}: F1 {data.f1(frame, split):.1f}, {seconds:.0f} CPU s"
                if options.checkpoint:
                    line += f", {result['scored_pairs']:,} pairs read by the model"
                print(line, flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, use_underscores=True))
