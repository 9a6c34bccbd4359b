from dataclasses import replace

import numpy as np
import pytest
import torch
from engines import CPU, KINDS, SPEC, engine_for, engine_of_kind, examples_for
from networks import assert_near
from tiny import PACKED, PADDED, made_up_rows, random_classifier, tokenizer_for

from pairtune.data.batches import plan_epoch
from pairtune.models.model import Model
from pairtune.training.distributed import World
from pairtune.training.schedule import Schedule


def weights_of(engine):
    return engine.optimizer.named(engine.optimizer.master)


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("batch_size", [12, 5], ids=["one-batch", "accumulated"])
def test_steps_equal_a_plain_loop_with_torchs_adamw(random_bert, packed, batch_size):
    settings = {"dropout": 0.0, "layer_decay": 0.5, "weight_decay": 0.3, "max_grad_norm": 0.5}
    engine = engine_for(random_bert, replace(CPU, packed=packed), batch_size=batch_size, **settings)
    examples, tokenizer = examples_for("bert", 36), tokenizer_for()
    pretrained = Model(random_bert)
    pretrained.tokenizer = tokenizer
    pretrained.set_head(SPEC, 0.0)
    model = pretrained.module.train()
    model.load_state_dict(pretrained.initial_weights(0))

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


@pytest.mark.slow
@pytest.mark.parametrize("rounded", [False, True], ids=["exact", "filler"])
@pytest.mark.parametrize("family", PACKED + PADDED)
@pytest.mark.parametrize("kind", KINDS)
def test_other_targets_give_transformers_outputs_and_gradient(kind, family, rounded, monkeypatch):
    if rounded:
        round_shapes(monkeypatch)
    task, rows = KINDS[kind], np.array([9, 2, 5, 0, 7])
    engine, examples = (
        engine_of_kind(kind, family, batch_size=3, dropout=0),
        task.examples(family, 11),
    )
    assert engine.describe()["model"] == ("packed" if family in PACKED else "padded")

    first, second, _ = zip(*np.array(made_up_rows(11))[rows].tolist(), strict=True)
    fed = tokenizer_for(family)(list(first), list(second), padding=True, return_tensors="pt")
    model = random_classifier(family, task.per_token)
    logits, targets = model(**fed).logits, torch.from_numpy(examples.targets[rows])
    if task.per_token:
        real = fed["attention_mask"].bool()
        logits, targets = logits[real], (fed["input_ids"][real] - 4) // 6
    loss = torch.nn.functional.cross_entropy(
        logits, targets, ignore_index=-1 if task.per_token else -100
    )
    loss.backward()

    np.testing.assert_allclose(engine.predict(examples.tokens, rows), logits.detach(), atol=1e-5)
    engine.accumulate(examples, rows)
    grads = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    assert_near(engine.optimizer.named(engine.optimizer.grad), grads, 1e-4)
    engine.step(examples, rows[:0], 0.0, 0)
    totals = engine.totals()
    assert totals.rows == ((targets >= 0).sum() if task.per_token else len(rows))
    assert totals.loss / totals.rows == pytest.approx(loss.item(), rel=1e-5)


def test_labels_on_tokens_are_learnt_and_a_step_may_have_none():
    engine, examples = engine_of_kind("tokens", "bert"), KINDS["tokens"].examples("bert", 24)
    for step in range(20):
        engine.step(examples, examples.rows, 1e-2, step)
    engine.step(replace(examples, targets=examples.targets * 0 - 1), examples.rows, 0.0, 0)
    right = engine.predict(examples.tokens).argmax(1) == examples.targets
    assert right[examples.targets >= 0].all() and not engine.totals().skipped


def test_the_shares_of_token_outputs_join_in_the_order_of_the_rows(monkeypatch):
    tokens, rows = examples_for("bert", 7).tokens, np.array([4, 1, 6, 0, 2])
    alone = engine_of_kind("tokens", "bert")
    parts = [alone.predict(tokens, rows[rank::2]) for rank in (0, 1)]
    monkeypatch.setattr(World, "gather", lambda *_: parts)
    joined = engine_of_kind("tokens", "bert", world=World(1, 2)).predict(tokens, rows)
    np.testing.assert_allclose(joined, alone.predict(tokens, rows), atol=1e-5)


def round_shapes(monkeypatch):
    for module in ("training.engine", "inference.torch_backend"):
        monkeypatch.setattr(f"pairtune.{module}.compiles_each_shape", lambda _: True)


def test_a_device_that_compiles_each_shape_meets_few(random_bert, monkeypatch):
    examples, results = examples_for("bert", 403, most_words=20), []
    for rounded in (False, True):
        if rounded:
            round_shapes(monkeypatch)
        engine, shapes = engine_for(random_bert, dropout=0.0, batch_size=8), set()
        engine.network.embeddings.register_forward_pre_hook(
            lambda _, fed, shapes=shapes: shapes.add(fed[0].shape)
        )
        engine.accumulate(examples, examples.rows)
        results.append((len(shapes), engine.optimizer.grad, engine.predict(examples.tokens)))
    assert results[0][0] > 40 and results[1][0] <= 8
    torch.testing.assert_close(results[1][1:], results[0][1:], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("packed", [True, False])
def test_frozen_layers_are_left_out(random_bert, packed):
    engine = engine_for(random_bert, replace(CPU, packed=packed), freeze_layers=1)
    examples = examples_for("bert", 8)
    engine.step(examples, examples.rows, 0.01, 0)
    trained = list(weights_of(engine))
    assert not any("embeddings" in name or "layer.0" in name for name in trained)
    assert any("layer.1" in name for name in trained) and "classifier.weight" in trained
    assert all(w.parameter.grad is None for w in engine.network.weights if w.depth < 2)


@pytest.mark.slow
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


def test_a_cpu_takes_a_step_of_many_tokens_in_parts_with_the_same_gradient(
    random_bert, monkeypatch
):
    examples, found = examples_for("bert", 12), []
    for most in (10_000, 50):
        monkeypatch.setattr("pairtune.training.engine._MOST_TOKENS_ON_A_CPU", most)
        engine, sizes = engine_for(random_bert, dropout=0), []
        engine.network.register_forward_pre_hook(
            lambda _, given, sizes=sizes: sizes.append(given[0].shape.sequences)
        )
        engine.accumulate(examples, examples.rows)
        found.append((sizes, engine.optimizer.grad))
    (whole, wanted), (parts, gradient) = found
    assert whole == [12] and len(parts) > 1 and sum(parts) == 12
    torch.testing.assert_close(gradient, wanted, atol=1e-6, rtol=1e-4)
