"""Pairs and model outputs with known properties, for testing what is computed from them."""

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.runs.record import Record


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


def record_for(assessment, epochs=3, model="owner/model", **changes):
    """The record of a run that ended in `assessment`."""
    dev, steps = assessment.scores["dev"], range(1, 10 * epochs + 1)
    epoch = {"train_loss": 0.6, "train_accuracy": 0.7, "dev": dev, "seconds": 12.5, "elapsed": 13}
    epoch |= {"pairs_per_second": 300.0, "ram_bytes": 2**30, "learning_rate": 5e-5}
    plan = {"model": model, "learning_rate": 5e-5, "layer_decay": 1, "epochs": epochs}
    values = {
        "config": plan | {"metric": assessment.metric, "max_length": 128},
        "model_digest": "0",
        "task": assessment.task.name,
        "metric": assessment.metric,
        "labels": assessment.task.labels,
        "data_dir": None,
        "data": {"train": {"source": "train.csv", "rows": 100, "digest": "0"}},
        "versions": {},
        "engine": {},
        "epochs": [{"epoch": number + 1} | epoch for number in range(epochs)],
        "best_epoch": epochs,
        "curve": [{"step": n, "loss": n**-0.2, "learning_rate": 5e-5 / n} for n in steps],
        "dev": dev,
        "test": assessment.scores.get("test"),
        "parameters": {"total": 4_386_178, "trainable": 4_386_178},
        "warnings": assessment.warnings,
    }
    return Record.model_validate(values | changes)
