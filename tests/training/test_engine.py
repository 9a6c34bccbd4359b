from dataclasses import replace

import numpy as np
import pytest
import torch
from engines import CPU, SPEC, engine_for, examples_for
from tiny import made_up_rows, tokenizer_for

from pairtune.data.batches import plan_epoch
from pairtune.models.loading import load_pretrained
from pairtune.training.loop import Schedule


def weights_of(engine):
    return engine.optimizer.named(engine.optimizer.master)


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("batch_size", [12, 5], ids=["one-batch", "accumulated"])
def test_steps_equal_a_plain_loop_with_torchs_adamw(random_bert, packed, batch_size):
    settings = {"dropout": 0.0, "layer_decay": 0.5, "weight_decay": 0.3, "max_grad_norm": 0.5}
    engine = engine_for(random_bert, replace(CPU, packed=packed), batch_size=batch_size, **settings)
    examples, tokenizer = examples_for("bert", 36), tokenizer_for()
    pretrained = load_pretrained(random_bert, SPEC, tokenizer, 0.0)
    model = pretrained.model.train()
    model.load_state_dict(pretrained.start(0))

    def group(name, parameter):
        height = 3 if "embeddings" in name else 2 if ".0." in name else 1 if ".1." in name else 0
        decay = 0 if "bias" in name or "LayerNorm" in name else 0.3
        return {"params": [parameter], "lr": 0.01 * 0.5**height, "weight_decay": decay}

    optimizer = torch.optim.AdamW([group(*named) for named in model.named_parameters()])
    first, second, _ = (np.array(column) for column in zip(*made_up_rows(36), strict=True))
    total = 0.0
    for rows in examples.rows.reshape(3, 12):
        engine.step(examples, rows, 0.01, 0)
        fed = tokenizer(
            first[rows].tolist(), second[rows].tolist(), padding=True, return_tensors="pt"
        )
        loss = model(**fed, labels=torch.tensor(examples.targets[rows]).long()).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        total += loss.item() * 12

    assert engine.totals().loss == pytest.approx(total, rel=1e-5)
    for name, parameter in model.named_parameters():
        # A key's bias has no gradient but rounding noise, which Adam blows up.
        if "key.bias" not in name:
            torch.testing.assert_close(weights_of(engine)[name], parameter.data, atol=5e-5, rtol=0)


def test_batches_shaped_for_graphs_give_the_same_gradient(random_bert, monkeypatch):
    examples, grads = examples_for("bert", 11), []
    for graphs in (False, True):
        engine = engine_for(random_bert, dropout=0.0, batch_size=8)
        engine.graphs.enabled = graphs
        monkeypatch.setattr(engine.graphs, "run", lambda kind, shape, work: work())
        engine.accumulate(examples, examples.rows)
        grads.append(engine.optimizer.grad)
    assert grads[0].norm() > 0.01
    torch.testing.assert_close(grads[1], grads[0], atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("packed", [True, False])
def test_frozen_layers_are_left_out(random_bert, packed):
    engine = engine_for(random_bert, replace(CPU, packed=packed), freeze_layers=1)
    examples = examples_for("bert", 8)
    engine.step(examples, examples.rows, 0.01, 0)
    trained = list(weights_of(engine))
    assert not any("embeddings" in name or "layer.0" in name for name in trained)
    assert any("layer.1" in name for name in trained) and "classifier.weight" in trained
    assert all(w.parameter.grad is None for w in engine.network.weights if w.depth < 2)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("packed", [True, False])
def test_16_bit_training_learns(random_bert, precision, packed):
    engine = engine_for(random_bert, replace(CPU, precision=precision, packed=packed))
    examples = examples_for("bert", 24)
    for step in range(30):
        engine.step(examples, examples.rows, 3e-3, step)
    assert (engine.predict(examples.tokens).argmax(1) == examples.targets).mean() > 0.9


def test_each_epoch_holds_every_row_once_in_a_new_order():
    first, second = (np.concatenate(plan_epoch(101, 8, 0, epoch)) for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(101))
    assert first.tolist() != second.tolist()


def test_the_rate_rises_and_then_falls_in_straight_lines():
    schedule = Schedule(rows=100, step_rows=10, epochs=2, rate=1.0, warmup=0.2, seed=0)
    rates = [schedule.rate_at(step) for step in range(schedule.steps)]
    assert rates[:5] == pytest.approx([0.2, 0.4, 0.6, 0.8, 1.0])
    assert rates[4:] == pytest.approx([n / 16 for n in range(16, 0, -1)])
