"""The captured step, replayed from tapes on a CPU. gpu/test_cuda.py runs it on a real GPU."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from engines import CPU, KINDS, engine_for, engine_of_kind, examples_for
from networks import assert_near
from runs import before_step, killed_at, results_of, trainer_for
from tiny import PACKED, save_random_model, write_data

from pairtune import PairtuneError
from pairtune.models.devices import Hardware
from pairtune.training import graphs
from pairtune.training.graphs import CaptureSpoiled
from pairtune.training.optimizer import Optimizer

GRAPHS = replace(CPU, graphs=True)
STEPS = 7


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    return cache(lambda family: save_random_model(tmp_path_factory.mktemp(family), family))


def train(engine, examples, steps=range(STEPS), size=6):
    """The rate changes at every step, and the last step is short. Returns all that was learnt."""
    for step in steps:
        rows = examples.rows[step * size : (step + 1) * size - 2 * (step == STEPS - 1)]
        engine.step(examples, rows, 1e-2 / (step + 1), step)
    state = {name: tensor.clone() for name, tensor in engine.optimizer.state().items()}
    return state | {"totals": torch.tensor(list(vars(engine.totals()).values()))}


def assert_replays_equal_eager(tape, make, examples, size=6):
    """Bit for bit and with dropout on, against the same batches run by Python."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graphs, "MOST_GRAPHS", 0)
        patch.setattr(graphs.Graphs, "capture_update", lambda *_: None)
        eager = train(make(), examples, size=size)
    engine = make()
    tape.replays = 0
    replayed = train(engine, examples, size=size)
    # Each update is a replay, and so is each graph's check.
    assert engine.graphs.enabled and tape.replays > STEPS + len(engine.graphs), "nothing replayed"
    torch.testing.assert_close(replayed, eager, atol=0, rtol=0)
    assert eager["steps"] > 0
    return engine


@pytest.mark.slow
@pytest.mark.parametrize("family", [*PACKED, "mpnet", "deberta-v2"])
def test_every_family(tape, model_of, family):
    def make():
        return engine_for(model_of(family), GRAPHS, batch_size=6)

    engine = assert_replays_equal_eager(tape, make, examples_for(family, 42))
    assert engine.describe()["model"] == ("packed" if family in PACKED else "padded")


@pytest.mark.slow
@pytest.mark.parametrize("packed", [True, False], ids=["packed", "padded"])
@pytest.mark.parametrize("encoder", ["cross", "bi"])
@pytest.mark.parametrize("task", ["classification", "regression", "ranking"])
def test_every_task(tape, random_bert, task, encoder, packed):
    def make():
        return engine_for(random_bert, replace(GRAPHS, packed=packed), task, encoder, batch_size=6)

    assert_replays_equal_eager(tape, make, examples_for("bert", 42, apart=encoder == "bi"))


@pytest.mark.parametrize("packed", [True, False], ids=["packed", "padded"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_target(tape, kind, packed):
    def make():
        return engine_of_kind(kind, "bert", replace(GRAPHS, packed=packed), batch_size=6)

    assert_replays_equal_eager(tape, make, KINDS[kind].examples("bert", 42))


def test_accumulation_and_frozen_layers(tape, random_bert):
    def make():
        settings = {"batch_size": 4, "gradient_accumulation": 3, "freeze_layers": 1}
        return engine_for(random_bert, GRAPHS, layer_decay=0.5, **settings)

    engine = assert_replays_equal_eager(tape, make, examples_for("bert", 84), size=12)
    assert engine.totals().rows == 82


@pytest.mark.parametrize(("packed", "power"), [(True, 20), (False, 26)], ids=["packed", "padded"])
def test_fp16_skips_overflows_and_lowers_its_loss_scale(tape, random_bert, packed, power):
    def make():
        hardware = replace(GRAPHS, precision="fp16", packed=packed)
        engine = engine_for(random_bert, hardware, batch_size=6)
        engine.optimizer.loss_scale.fill_(2.0**power)
        return engine

    engine = assert_replays_equal_eager(tape, make, examples_for("bert", 42))
    skipped = engine.totals().skipped
    assert 1 < skipped < STEPS and engine.optimizer.loss_scale == 2.0 ** (power - skipped)
    assert engine.optimizer.steps.unique().tolist() == [STEPS - skipped]


def test_shapes_past_the_cap_run_eagerly(tape, random_bert, monkeypatch):
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 1)
    examples = examples_for("bert", 42, most_words=40)
    examples = replace(examples, rows=np.resize(examples.rows[:12], 42))
    engine = assert_replays_equal_eager(
        tape, lambda: engine_for(random_bert, GRAPHS, batch_size=6), examples
    )
    assert len(engine.graphs) == 1 and tape.replays < 2 * STEPS - 2


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "deberta-v3", "modernbert", "mpnet"])
def test_replays_learn_what_a_cpu_learns_without_filler(model_of, family, request):
    examples, settings = examples_for(family, 42), {"batch_size": 6, "dropout": 0.0}
    plain = train(engine_for(model_of(family), **settings), examples)
    tape = request.getfixturevalue("tape")
    replayed = train(engine_for(model_of(family), GRAPHS, **settings), examples)
    assert tape.replays
    assert_near(replayed, {name: plain[name] for name in plain if "first/" in name}, 0.01)
    torch.testing.assert_close(replayed["totals"], plain["totals"], rtol=1e-4, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_state_resumes_under_graphs_that_were_captured_before(tape, random_bert, precision):
    examples, hardware = examples_for("bert", 42), replace(GRAPHS, precision=precision)
    first, second = (engine_for(random_bert, hardware, batch_size=6) for _ in range(2))
    saved, totals = train(first, examples, range(3)), first.totals()
    train(second, examples)
    for name, tensor in second.optimizer.state().items():
        tensor.copy_(saved[name])
    second.optimizer.restored()
    second.set_totals(totals)
    ends = [train(engine, examples, range(3, STEPS)) for engine in (first, second)]
    torch.testing.assert_close(*ends, atol=0, rtol=0)


def test_warming_up_captures_and_moves_nothing(tape, random_bert):
    examples = examples_for("bert", 42)
    cold, warm = (engine_for(random_bert, GRAPHS, batch_size=6) for _ in range(2))
    warm.warm_up(examples, examples.rows[:6])
    assert len(warm.graphs) == 1
    torch.testing.assert_close(train(warm, examples), train(cold, examples), atol=0, rtol=0)


def test_a_planted_item_is_caught_and_training_goes_on_eagerly(tape, random_bert, capsys):
    engines = []

    def make():
        engines.append(engine_for(random_bert, GRAPHS, batch_size=6))
        engines[-1].network.last.register_forward_hook(
            lambda _, __, out: out + 0 * out.sum().item()
        )
        return engines[-1]

    with pytest.raises(AssertionError, match="nothing replayed"):
        assert_replays_equal_eager(tape, make, examples_for("bert", 42))
    assert "without CUDA graphs" in capsys.readouterr().err
    assert engines[-1].totals().rows == 40


def test_a_planted_rebound_learning_rate_is_caught(tape, random_bert, monkeypatch, capsys):
    def set_rate(optimizer, rate):
        optimizer._rates = optimizer._scales * rate

    monkeypatch.setattr(Optimizer, "set_rate", set_rate)
    assert not engine_for(random_bert, GRAPHS).graphs.enabled
    assert "a replay did not give the result" in capsys.readouterr().err


def test_a_graph_that_keeps_its_first_batch_is_caught(tape, random_bert, monkeypatch, capsys):
    examples, settings = examples_for("bert", 42), {"batch_size": 6, "dropout": 0.0}
    expected = train(engine_for(random_bert, **settings), examples)
    engine = engine_for(random_bert, GRAPHS, **settings)
    monkeypatch.setattr(
        "pairtune.training.engine.to_device", lambda values, *_: torch.from_numpy(values)
    )
    found = train(engine, examples)
    assert "a replay did not give the result" in capsys.readouterr().err
    torch.testing.assert_close(found["totals"], expected["totals"], rtol=1e-4, atol=0)


def test_training_recovers_from_a_capture_that_cannot_end(tape, random_bert, monkeypatch, capsys):
    examples, settings = examples_for("bert", 42), {"batch_size": 6, "dropout": 0.0}
    expected = train(engine_for(random_bert, **settings), examples)
    engine = engine_for(random_bert, GRAPHS, **settings)
    spoiled = tape.spoil(monkeypatch, for_good=False)
    found = train(engine, examples)
    assert "without CUDA graphs" in capsys.readouterr().err
    assert spoiled.failures == 1 and not spoiled.generator and not spoiled.allocator
    torch.testing.assert_close(found["totals"], expected["totals"], rtol=1e-4, atol=0)


def test_a_capture_that_spoils_the_device_leaves_the_state(tape, random_bert, monkeypatch):
    examples, engine = examples_for("bert", 42), engine_for(random_bert, GRAPHS, batch_size=6)
    before = train(engine, examples, [0])
    tape.spoil(monkeypatch, for_good=True)
    with pytest.raises(CaptureSpoiled, match="--no_graphs"):
        train(engine, examples_for("bert", 42, most_words=40), [1])
    torch.testing.assert_close(train(engine, examples, []), before, atol=0, rtol=0)


@pytest.fixture
def run(tape, random_bert, data, monkeypatch):
    """Whole runs, with graphs on."""
    monkeypatch.setattr(
        "pairtune.models.devices.Hardware",
        lambda *args, **rest: Hardware(*args, **rest | {"graphs": True}),
    )
    return trainer_for(random_bert, data, epochs=2)


@pytest.mark.slow
def test_a_killed_run_resumes_bit_for_bit(run, tmp_path):
    assert run(tmp_path / "whole")["engine"]["graph_count"] > 0
    with killed_at(9):
        run(tmp_path / "cut", save_steps=4)
    run(tmp_path / "cut", save_steps=4, resume=True)
    assert results_of(tmp_path / "cut") == results_of(tmp_path / "whole")


@pytest.mark.slow
def test_a_run_is_saved_when_a_capture_spoils_the_device(run, tape, tmp_path, capsys):
    settings = {"data_dir": write_data(tmp_path / "data", most_words=30), "dropout": 0.0}
    whole = run(tmp_path / "whole", **settings)
    with (
        pytest.MonkeyPatch.context() as patch,
        before_step(1, lambda: tape.spoil(patch, for_good=True)),
        pytest.raises(PairtuneError, match="--resume --no_graphs"),
    ):
        run(tmp_path / "cut", **settings)
    resumed = run(tmp_path / "cut", resume=True, graphs=False, **settings)
    assert re.search(r"Resuming at step \d+ of 12", capsys.readouterr().err)
    assert resumed.test["loss"] == pytest.approx(whole.test["loss"], rel=1e-3)
