"""Pairs and model outputs with known properties, for testing what is computed from them."""

import numpy as np

from pairtune.data.pairs import Pairs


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


def record_for(assessment, epochs=3, **changes):
    """What run.json would hold after a run that ended in `assessment`."""
    dev, steps = assessment.scores["dev"], range(1, 10 * epochs + 1)
    epoch = {"train_loss": 0.6, "train_accuracy": 0.7, "dev": dev, "seconds": 12.5}
    epoch |= {"pairs_per_second": 300.0, "ram_bytes": 2**30, "gpu_peak_bytes": None}
    return {
        "config": {"model": "owner/model", "learning_rate": 5e-5, "epochs": epochs},
        "task": assessment.task.name,
        "metric": assessment.metric,
        "labels": list(assessment.task.labels),
        "epochs": [{"epoch": number + 1} | epoch for number in range(epochs)],
        "best_epoch": epochs,
        "curve": [{"step": n, "loss": n**-0.2, "learning_rate": 5e-5 / n} for n in steps],
        "dev": dev,
        "test": assessment.scores.get("test"),
        "parameters": {"total": 4_386_178, "trainable": 4_386_178},
    } | changes
