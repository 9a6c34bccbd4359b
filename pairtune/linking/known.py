"""Labelled pairs among the records at hand, which show how well they were linked."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from pairtune.data.read.settings import Reading
from pairtune.evaluation.deciding import is_positive
from pairtune.linking.judge import Judge
from pairtune.runs.stored_data import read_inputs
from pairtune.tasks.decisions import in_words, precision_and_recall
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet

Link = tuple[int, int]
Known = dict[str, dict[Link, bool]]
"""For each split, whether the texts at these two places match."""


def known_pairs(judge: Judge, first: Mapping[str, int], second: Mapping[str, int]) -> Known:
    """`first` and `second` give each text's place in its table."""
    predictor, data, known = judge.predictor, judge.options.data_dir, dict[str, dict[Link, bool]]()
    if len(predictor.task.labels) != 2:
        return known
    with suppress(*[PairtuneError] * (data is None)), quiet():
        inputs = read_inputs(data, None, Reading(), predictor.spec, judge.checkpoint.record)
        for name, pairs in ({"train": inputs.train} | inputs.scored).items():
            if pairs and pairs.text_b:
                rows = zip(
                    pairs.text_a, pairs.text_b, is_positive(predictor.task, pairs), strict=True
                )
                known[name] = {
                    (first[a], second[b]): bool(label)
                    for one, other, label in rows
                    for a, b in [(one, other) if one in first and other in second else (other, one)]
                    if a in first and b in second
                }
    if data is not None and not any(known.values()):
        logger.warning(f"No labelled pair of {data} has both its texts among these records.")
    return {name: links for name, links in known.items() if any(links.values())}


def measure(
    known: Known, is_candidate: Callable[[Link], bool], is_linked: Callable[[Link], bool]
) -> dict[str, dict[str, Any]]:
    found = {}
    for name, links in known.items():
        truth = np.array(list(links.values()))
        offered, guess = (
            np.array([test(link) for link in links]) for test in (is_candidate, is_linked)
        )
        found[name] = {
            "pairs": len(truth),
            "candidate_recall": float(offered[truth].mean()),
            **precision_and_recall(guess, truth),
            "f1": float(2 * (guess & truth).sum() / (guess.sum() + truth.sum())),
        }
    return found


def measured_lines(measured: dict[str, dict[str, Any]]) -> list[str]:
    return [
        f"On {scores['pairs']:,} labelled pairs of {name}: the candidates' recall is "
        f"{scores['candidate_recall']:.1%}; {in_words(scores)}, f1 {scores['f1']:.4f}."
        for name, scores in measured.items()
    ]
