"""Pairs and model outputs with known properties, for testing what is computed from them."""

import numpy as np

from pairtune.data._pairs import Pairs


def labelled(labels, queries=None, source="pairs.csv"):
    """A row for each label, with texts that no other row or source has."""
    rows = range(len(labels))
    return Pairs(
        source,
        [f"first text {row} of {source}" for row in rows],
        [f"second text {row}" for row in rows],
        [None if label is None else str(label) for label in labels],
        np.arange(len(labels)) + 2,
        None if queries is None else [str(query) for query in queries],
    )


def logits_for(truth, classes, rng, skill=1.5):
    """Noisy logits that favour the true class. They are calibrated as they stand."""
    noisy = skill * np.eye(classes)[truth] + rng.normal(size=(len(truth), classes))
    return (skill * noisy).astype(np.float32)
