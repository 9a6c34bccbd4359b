import numpy as np
import pytest
import torch
from engines import CPU, engine_for
from networks import texts, tokens_for
from runs import trainer_for
from tiny import made_up_rows, random_classifier, save_random_model, tokenizer_for

import pairtune
from pairtune.inference.torch_backend import TorchBackend
from pairtune.models.build import build_network
from pairtune.models.devices import Hardware
from pairtune.models.parts import last_linear


def last_of(engine):
    return [part.detach().numpy() for part in engine.network.last.parameters()]


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["cross", "bi"])
@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("family", ["bert", "distilbert", "mpnet", "xlnet"])
def test_the_last_layer_turns_the_features_into_the_outputs(family, task, encoder, tmp_path):
    engine = engine_for(save_random_model(tmp_path, family), task=task, encoder=encoder)
    tokens, rows = tokens_for(family, *texts(), apart=encoder == "bi"), np.array([7, 0, 3])
    features, (weight, bias) = engine.features(tokens, rows), last_of(engine)
    assert features.dtype == np.float32 and features.shape == (3, weight.shape[1])
    np.testing.assert_allclose(features @ weight.T + bias, engine.predict(tokens)[rows], atol=1e-5)
    assert engine.features(tokens, rows[:0]).shape == (0, weight.shape[1])


@pytest.mark.parametrize("mean", [2003.9, 250_000])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("packed", [True, False])
def test_a_saved_regression_keeps_its_labels_scale_in_16_bits(packed, precision, mean, capsys):
    model, tokenizer = random_classifier(num_labels=1), tokenizer_for()
    with torch.no_grad():
        last_linear(model).bias.add_(mean)
        expected = model(**tokenizer(*texts(), padding=True, return_tensors="pt")).logits
    network = build_network(model, tokenizer, Hardware(CPU.device, precision, packed), 128)
    found = TorchBackend(network, CPU.device, 1).outputs(tokens_for("bert", *texts()))
    np.testing.assert_allclose(found, expected, atol=0.04, rtol=0)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("mean", [2003.9, 250_000])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("encoder", ["cross", "bi"])
def test_an_engine_scores_loaded_weights_on_their_scale(random_bert, encoder, precision, mean):
    hardware, tokens = (
        Hardware(CPU.device, precision),
        tokens_for("bert", *texts(), encoder == "bi"),
    )
    engine = engine_for(random_bert, hardware, task="regression", encoder=encoder)
    before, optimizer = engine.predict(tokens), engine.optimizer
    tensors = optimizer.named(optimizer.master.clone())
    tensors["pair_head.bias" if encoder == "bi" else "classifier.bias"] += mean
    optimizer.load(tensors)
    np.testing.assert_allclose(engine.predict(tokens), before + mean, atol=0.02, rtol=0)


@pytest.mark.parametrize("packed", [True, False])
def test_a_model_with_one_segment_type_reads_zero_whatever_its_tokenizer_gives(packed, capsys):
    model, tokenizer = random_classifier("roberta"), tokenizer_for("bert")
    tokens, fed = (
        tokens_for("bert", *texts()),
        tokenizer(*texts(), padding=True, return_tensors="pt"),
    )
    assert tokens.segments.any() and fed.pop("token_type_ids").any()
    expected = model(**fed).logits.detach()
    network = build_network(model, tokenizer, Hardware(CPU.device, "fp32", packed), 128)
    np.testing.assert_allclose(
        TorchBackend(network, CPU.device, 3).outputs(tokens), expected, atol=1e-5
    )
    assert capsys.readouterr().err == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("encoder", "precision", "mean"), [("cross", "bf16", 2003.9), ("bi", "fp16", 250_000)]
)
def test_a_16_bit_run_scores_on_its_labels_scale(encoder, precision, mean, random_bert, tmp_path):
    """The labels lie within 1 of their mean, so rounding the mean would swamp the loss."""
    for split, count in (("train", 96), ("dev", 12), ("test", 12)):
        rows = made_up_rows(count, "regression", seed=len(split))
        lines = [f"{a},{b},{mean + (label - 140) / 50:.2f}\n" for a, b, label in rows]
        (tmp_path / f"{split}.csv").write_text("".join(["text_a,text_b,label\n", *lines]))
    train = trainer_for(random_bert, tmp_path, task="regression", precision=precision, epochs=1)
    run = train(tmp_path / "run", encoder=encoder)
    again = pairtune.evaluate(run.output_dir, tmp_path, precision=precision)
    assert run.test["loss"] < 2 and again["test"]["loss"] == pytest.approx(
        run.test["loss"], abs=0.05
    )
