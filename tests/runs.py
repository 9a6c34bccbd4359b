"""Starting, stopping and comparing whole runs."""

import json
from contextlib import contextmanager

import pytest

import pairtune


class Killed(BaseException):
    """Ends a run with no chance to save, as kill -9 does."""


def trainer_for(model, data, **common):
    """train(folder, **changes), with 6 steps an epoch on the usual made-up data."""
    usual = {"model": model, "epochs": 3, "batch_size": 16, "learning_rate": 3e-3}
    usual |= {"data_dir": data, "device": "cpu", "precision": "fp32"} | common
    return lambda folder, **changes: pairtune.train(output_dir=folder, **usual | changes)


@contextmanager
def before_step(number, action):
    """Call `action` just before the given step from now, counted from 1. Yields the steps' rows."""
    from pairtune.training.engine import Engine

    real, seen = Engine.step, []

    def step(engine, examples, rows, *rest):
        if len(seen) + 1 == number:
            action()
        seen.append(rows)
        real(engine, examples, rows, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "step", step)
        yield seen


@contextmanager
def killed_at(number):
    def kill():
        raise Killed

    with before_step(number, kill), pytest.raises(Killed):
        yield


def record_of(folder):
    return json.loads((folder / "run.json").read_text(encoding="utf-8"))


def weights_of(folder):
    from safetensors.torch import load_file

    return load_file(folder / "best" / "model.safetensors")


def results_of(folder):
    """All that must be the same, bit for bit, after a resume."""
    record = record_of(folder)
    assert record["status"] == "complete"
    return {
        "weights": {name: t.numpy().tobytes() for name, t in weights_of(folder).items()},
        "epochs": [(e["train_loss"], e["train_accuracy"], e["dev"]) for e in record["epochs"]],
        **{key: record.get(key) for key in ("curve", "best_epoch", "dev", "test", "seeds")},
    }
