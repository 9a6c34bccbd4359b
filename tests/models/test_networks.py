import numpy as np
import pytest
import torch
from networks import assert_near, inputs_of, network_results, texts, tokens_of, transformers_results
from tiny import PACKED, PADDED, random_classifier, tokenizer_for

from pairtune.data.batches import round_length, round_tokens
from pairtune.models.build import build_network
from pairtune.models.devices import Hardware
from pairtune.models.packed.attention import PaddedAttention
from pairtune.models.packed.cpu import GroupedAttention, add_dropped, dropout

CPU = Hardware(torch.device("cpu"), "fp32")


@pytest.mark.slow
@pytest.mark.parametrize("filler", [False, True])
@pytest.mark.parametrize("family", PACKED + PADDED)
def test_logits_and_gradients_equal_the_padded_models(family, filler):
    model, tokenizer, pairs = random_classifier(family), tokenizer_for(family), texts()
    logits, grads = transformers_results(model, tokenizer, *pairs)
    network = build_network(model, tokenizer, CPU, 128)
    assert network.describe()["model"] == ("packed" if family in PACKED else "padded")

    tokens = tokens_of(tokenizer, *pairs)
    shape = network.graph_shape(tokens.lengths.ravel(), 128) if filler else None
    found_logits, found_grads = network_results(network, inputs_of(tokens, shape))
    torch.testing.assert_close(found_logits, logits, atol=1e-5, rtol=1e-4)
    assert_near(found_grads, grads, 1e-4)
    with torch.no_grad():
        torch.testing.assert_close(network(inputs_of(tokens, shape)), logits, atol=1e-5, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("family", PACKED + PADDED)
def test_bf16_gradients_on_a_cpu_stay_close_over_thousands_of_tokens(family):
    model, tokenizer, pairs = random_classifier(family), tokenizer_for(family), texts(128, 40)
    _, grads = transformers_results(model, tokenizer, *pairs)
    network = build_network(model, tokenizer, Hardware(torch.device("cpu"), "bf16"), 128)
    assert_near(network_results(network, inputs_of(tokens_of(tokenizer, *pairs)))[1], grads, 0.06)


@pytest.mark.slow
@pytest.mark.parametrize("family", PACKED)
def test_packed_dropout_varies_the_logits_as_much_as_the_padded_models(family):
    model, tokenizer = random_classifier(family), tokenizer_for(family)
    first, second = (side[:1] * 1500 for side in texts(most_words=4))
    network = build_network(model, tokenizer, CPU, 128).train()
    with torch.no_grad():
        ours = network(inputs_of(tokens_of(tokenizer, first, second)))
        theirs = model.train()(**tokenizer(first, second, return_tensors="pt")).logits
    torch.testing.assert_close(ours.std(0), theirs.std(0), rtol=0.1, atol=0)
    torch.testing.assert_close(
        ours.mean(0), theirs.mean(0), rtol=0, atol=0.15 * theirs.std(0).max()
    )


@pytest.mark.parametrize("family", PACKED + PADDED)
def test_depths_run_from_the_embeddings_to_the_head(family):
    network = build_network(random_classifier(family), tokenizer_for(family), CPU, 128)
    for weight in network.weights:
        name = weight.names[0]
        expected = 1 if ".0." in name else 2 if ".1." in name else 3
        if any(word in name for word in ("emb", "relative_attention", "encoder.LayerNorm")):
            expected = expected if expected < 3 else 0
        assert weight.depth == expected, name


def test_an_unlisted_config_value_gets_the_padded_model():
    network = build_network(random_classifier(hidden_act="relu"), tokenizer_for(), CPU, 128)
    assert network.describe()["model"] == "padded"


def test_the_cpus_attention_has_the_gradient_of_its_own_dropout():
    inputs = inputs_of(tokens_of(tokenizer_for(), *texts(8, most_words=3)))
    attention = GroupedAttention(inputs, torch.float64, 2)

    def attend(qkv):
        torch.manual_seed(0)
        return attention(qkv, 0.3)

    qkv = torch.randn(inputs.shape.tokens, 3, 2, 4, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(attend, qkv, fast_mode=True)


def test_attention_with_dropout_is_linear_in_v():
    inputs = inputs_of(tokens_of(tokenizer_for(), *texts()))
    qkv = torch.randn(inputs.shape.tokens, 3, 2, 16, requires_grad=True)
    out = PaddedAttention(inputs, torch.float32)(qkv, 0.3)
    total = (out * torch.randn_like(out)).sum()
    total.backward()
    torch.testing.assert_close((qkv[:, 2] * qkv.grad[:, 2]).sum(), total, rtol=1e-4, atol=1e-3)


def test_cpu_dropout_keeps_the_mean_and_follows_torchs_seed():
    ones = torch.ones(400_001)
    torch.manual_seed(1)
    first, second = dropout(ones, 0.1), dropout(ones, 0.1)
    assert (first == 0).float().mean() == pytest.approx(0.1, abs=0.002)
    assert first.mean() == pytest.approx(1, abs=0.003)
    assert not torch.equal(first, second)
    torch.manual_seed(1)
    assert torch.equal(add_dropped(ones, ones, 0.1), first + 1)


def test_rounding_wastes_little_and_leaves_few_shapes():
    counts = np.arange(1024, 65537, 7)
    rounded = np.array([round_tokens(int(count)) for count in counts])
    assert (rounded >= counts).all() and (rounded <= counts * 1.125).all()
    assert len(set(rounded)) <= 8 * 6 + 1
    lengths = [round_length(length, 500) for length in range(1, 501)]
    assert all(500 >= rounded >= length for length, rounded in enumerate(lengths, 1))
    assert len(set(lengths)) <= 20


@pytest.mark.parametrize("family", ["bert", "deberta-v3", "modernbert"])
def test_a_step_with_filler_reads_no_value_back(family, monkeypatch):
    """A CUDA graph cannot hold such a read. The meta device has no values, so one would raise."""
    monkeypatch.setattr("pairtune.models.network.linear_fp32", torch.nn.functional.linear)
    tokenizer = tokenizer_for(family)
    network = build_network(random_classifier(family), tokenizer, CPU, 128).to("meta").train()
    tokens = tokens_of(tokenizer, *texts())
    inputs = inputs_of(tokens, network.graph_shape(tokens.lengths.ravel(), 128), "meta")
    grads = torch.autograd.grad(network(inputs).sum(), list(network.parameters()))
    assert [grad.shape for grad in grads] == [weight.shape for weight in network.parameters()]
