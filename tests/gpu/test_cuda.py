"""The fast path on a real GPU. None of these needs a network."""

import gc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from engines import engine_for, examples_for
from networks import assert_equals_transformers, assert_near, inputs_of, texts, tokens_of
from tiny import PACKED, PADDED, random_classifier, save_random_model, tokenizer_for, write_data

import pairtune
from pairtune.models.devices import choose_hardware
from pairtune.models.packed.attention import FlashAttention, PaddedAttention
from pairtune.training import graphs as graphs_module

pytestmark = pytest.mark.cuda

WAYS = {
    "fastest": {},
    "t4": {"precision": "fp16", "kernels": False},
    "fp32": {"precision": "fp32"},
}


def hardware_for(way, **changes):
    return choose_hardware(pairtune.Config(device="cuda", **WAYS[way] | changes))


@pytest.mark.parametrize("rows", [9, 200], ids=["short", "over-3072-tokens"])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("family", PACKED)
def test_logits_and_gradients_equal_the_padded_models(family, way, rows, capsys):
    model, tokenizer, pairs = random_classifier(family), tokenizer_for(family), texts(rows)
    share = {"fastest": 0.1, "t4": 0.03, "fp32": 1e-3}[way]
    longest = tokens_of(tokenizer, *pairs).longest
    assert_equals_transformers(model, tokenizer, pairs, hardware_for(way), share, limit=longest)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("width", [384, 768])
def test_replayed_fused_gradients_equal_float32s_at_a_real_width(width, tmp_path):
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_attention_heads": 12}
    model = save_random_model(tmp_path, num_hidden_layers=4, **sizes)
    examples, grads = examples_for("bert", 64, most_words=50), []
    for hardware in (hardware_for("fp32", graphs=False), hardware_for("fastest")):
        engine = engine_for(model, hardware, dropout=0.0)
        for _ in range(3):  # Captured, checked, and only then replayed.
            engine.optimizer.grad.zero_()
            engine.accumulate(examples, examples.rows)
        grads.append(
            {k: g.float() for k, g in engine.optimizer.named(engine.optimizer.grad).items()}
        )
    assert engine.graphs.enabled
    assert engine.describe()["optimizer"] == ("fused" if hardware.triton else "torch")
    assert engine.describe()["layers"] == ("fused" if hardware.triton else "plain")
    assert_near(grads[1], grads[0], 0.06)


@pytest.mark.parametrize("kind", ["flash", "padded"])
def test_attention_with_dropout_is_linear_in_v(kind):
    if kind == "flash" and not hardware_for("fastest").flash:
        pytest.skip("needs compute capability 8")
    inputs = inputs_of(tokens_of(tokenizer_for(), *texts(32)), device="cuda")
    qkv = torch.randn(inputs.shape.tokens, 3, 4, 64, device="cuda").half().requires_grad_()
    attention = FlashAttention(inputs) if kind == "flash" else PaddedAttention(inputs, qkv.dtype)
    out = attention(qkv, 0.3).float()
    total = (out * out.detach()).sum()
    total.backward()
    assert (qkv[:, 2].float() * qkv.grad[:, 2]).sum().item() == pytest.approx(
        total.item(), rel=0.01
    )


@pytest.mark.parametrize(
    ("family", "way"), [*product(["bert", "deberta-v3"], WAYS), *product(PADDED, ["fp32"])]
)
def test_graphs_train_as_eager_steps_do(family, way, tmp_path):
    model, moves = save_random_model(tmp_path, family), []
    examples = examples_for(family, 200, most_words=30)
    for graphs in (False, True):
        engine = engine_for(model, hardware_for(way, graphs=graphs), dropout=0.0, batch_size=16)
        before = engine.optimizer.master.clone()
        for step, start in enumerate(range(0, 200, 16)):
            engine.step(examples, examples.rows[start : start + 16], 1e-3 / (step + 1), step)
        assert engine.totals().rows == 200
        moves.append({"weights": engine.optimizer.master - before})
        if family in ("bert", "deberta-v2", "deberta-v3"):
            assert bool(engine.graphs) == graphs
    assert_near(moves[1], moves[0], 0.02 if way == "fp32" else 0.15)


@pytest.mark.parametrize("way", ["fastest", "t4"])
def test_replayed_dropout_follows_the_seed(way, random_bert):
    engine, examples = engine_for(random_bert, hardware_for(way)), examples_for("bert", 32)
    engine.warm_up(examples, examples.rows)
    losses = []
    for seed in (0, 1, 2, 1):
        engine.clear_totals()
        engine.step(examples, examples.rows, 0.0, seed)
        losses.append(engine.totals().loss)
    assert engine.graphs.enabled and losses[1] == losses[3] != losses[2]


def test_fp16_skips_an_overflow_and_recovers(random_bert):
    engine, examples = engine_for(random_bert, hardware_for("t4")), examples_for("bert", 32)
    engine.optimizer.loss_scale.fill_(2.0**24)
    for step in range(20):
        engine.step(examples, examples.rows, 1e-3, step)
    totals = engine.totals()
    assert 0 < totals.skipped < 20 and totals.skipped_in_a_row == 0
    assert engine.optimizer.steps.unique().tolist() == [20 - totals.skipped]
    assert engine.optimizer.master.isfinite().all()


def test_a_model_that_waits_for_the_gpu_trains_without_graphs(random_bert, capsys):
    engine, examples = engine_for(random_bert, hardware_for("fastest")), examples_for("bert", 32)
    hook = engine.network.last.register_forward_hook(lambda _, __, out: out * bool(out.any()))
    for step in range(4):
        engine.step(examples, examples.rows, 1e-3, step)
    hook.remove()
    assert engine.totals().rows == 4 * 32
    assert "without CUDA graphs" in capsys.readouterr().err


def test_training_goes_on_after_a_capture_that_cannot_end(random_bert, capsys):
    engine, examples = engine_for(random_bert, hardware_for("fastest")), examples_for("bert", 32)
    engine.network.last.register_forward_hook(lambda *_: torch.cuda.synchronize())
    for step in range(4):
        engine.step(examples, examples.rows, 1e-3, step)
    assert engine.totals().rows == 4 * 32
    assert "without CUDA graphs" in capsys.readouterr().err


def test_shapes_past_the_cap_run_eagerly(random_bert, monkeypatch):
    monkeypatch.setattr(graphs_module, "MOST_GRAPHS", 3)
    engine = engine_for(random_bert, hardware_for("fastest"), batch_size=8)
    examples = examples_for("bert", 160, most_words=60)
    for step, rows in enumerate(np.argsort(examples.tokens.lengths[:, 0]).reshape(-1, 8)):
        engine.step(examples, rows, 1e-3, step)
    assert len(engine.graphs) == 3 and engine.totals().rows == 160


def test_real_lack_of_memory_splits_the_batch(tmp_path, capsys):
    model = save_random_model(tmp_path, hidden_size=256, intermediate_size=4096)
    engine = engine_for(model, hardware_for("fastest"), batch_size=2048)
    examples = examples_for("bert", 2048, most_words=60)
    gc.collect()
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 600 * 2**20
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        for step in range(3):
            engine.step(examples, examples.rows, 1e-3, step)
        assert engine.totals().rows == 3 * 2048
        assert np.isfinite(engine.predict(examples.tokens)).all()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "each step still learns from 2048 rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        ("classification", {}),
        ("classification", WAYS["t4"] | {"gradient_accumulation": 2, "freeze_layers": 1}),
        ("classification", {"packed": False, "precision": "fp16"}),
        ("classification", {"encoder": "bi", "seeds": 2}),
        ("regression", {}),
        ("ranking", {"task": "ranking"}),
    ],
)
def test_a_run_learns_and_evaluate_repeats_its_score(task, changes, random_bert, tmp_path):
    data = write_data(tmp_path / "data", task, (400, 48, 48))
    settings = {
        "model": random_bert,
        "learning_rate": 3e-3,
        "epochs": 6,
        "batch_size": 16,
    } | changes
    run = pairtune.train(data, output_dir=tmp_path / "run", **settings)
    metric = run["metric"]
    assert run["engine"]["graphs"] and run.test[metric] > 0.8
    assert run.epochs[-1]["gpu_total_bytes"] > run.epochs[-1]["gpu_peak_bytes"] > 0
    assert pairtune.evaluate(run.output_dir, data)["test"][metric] == pytest.approx(
        run.test[metric]
    )


def test_training_again_holds_no_more_gpu_memory(random_bert, tmp_path):
    config = pairtune.Config(data_dir=write_data(tmp_path), model=random_bert, epochs=1)
    held = []
    for number in range(3):
        pairtune.train(replace(config, output_dir=tmp_path / str(number)))
        held.append(torch.cuda.memory_allocated())
    assert held[2] == held[1]


def test_another_thread_scores_on_the_last_gpu(random_bert, tmp_path, capsys):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    run = pairtune.train(write_data(tmp_path), model=random_bert, output_dir=tmp_path / "run")
    model, pairs = pairtune.load(run.output_dir, device="cuda:1"), [("apple pear", "ship bus")]
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(model.predict_proba, pairs).result()
    np.testing.assert_allclose(found, model.predict_proba(pairs), atol=1e-3)
    assert "Going on without" not in capsys.readouterr().err
