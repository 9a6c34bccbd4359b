"""The Triton kernels against their plain-torch twins: on a GPU, or in Triton's interpreter."""

from itertools import pairwise

import pytest
import torch
from networks import assert_near, inputs_of, network_results, tokens_of
from tiny import random_classifier, tokenizer_for

from pairtune.models._hardware import Hardware
from pairtune.models._networks import _packed
from pairtune.models._networks._families import family_of
from pairtune.models._networks._network import Weight
from pairtune.training._step._optimizer import Optimizer

pytest.importorskip("triton")
from pairtune.models._networks import _fused  # noqa: E402

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


def dropped(x, index, key, p):
    """The kernels' dropout, in plain torch."""
    bits = (index * 0x61C88647 % 2**32) ^ int(key[0])
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD % 2**32
    bits = (bits ^ (bits >> 15)) * 0x735A2D97 % 2**32
    return x * (bits >> 8 >= int(p * 2**24)) / (1 - p)


def test_hashed_dropout_is_even_and_uncorrelated():
    index, ones = torch.arange(2**20), torch.ones(2**20)
    one, other = (dropped(ones, index, [key], 0.1) == 0 for key in (12345, 12346))
    assert one.float().mean() == pytest.approx(0.1, abs=0.002)
    for partner in (other, *(one.roll(shift) for shift in (1, 2, 64, 768, 4096))):
        assert (one & partner).float().mean() == pytest.approx(0.01, abs=0.0006)


@pytest.mark.parametrize("p", [0.0, 0.25])
def test_fused_layers_equal_the_plain_ones(p, monkeypatch):
    rates = {"hidden_dropout_prob": p, "attention_probs_dropout_prob": p}
    model = random_classifier(hidden_size=48, num_attention_heads=3, intermediate_size=160, **rates)
    network = _packed.PackedNetwork(model, family_of(model.config)).to(DEVICE).train()
    # One pair spans two tiles, and filler follows.
    tokens = tokens_of(tokenizer_for(), ["apple red " * 20, "plum"], ["bus blue " * 15, "red ship"])
    inputs = inputs_of(tokens, network.graph_shape(tokens.lengths.ravel(), 128), DEVICE)
    keys = _fused.draw_keys(2, DEVICE)
    next_key = iter(keys.flatten(0, 1))

    def add_dropped(residual, x, p):
        index = torch.arange(x.numel(), device=DEVICE).view(x.shape)
        return residual + dropped(x, index, next(next_key), p)

    def attention(qkv, p):
        key, outputs, heads = next(next_key), [], torch.arange(3, device=DEVICE)[:, None, None]
        for start, end in pairwise(inputs.offsets.tolist()):
            q, k, v = qkv[start:end].permute(1, 2, 0, 3)
            rows = torch.arange(start, end, device=DEVICE)
            index = (rows[:, None] * 3 + heads) * 4096 + rows - start
            weights = dropped((q @ k.mT / 4).softmax(-1), index, key, p)
            outputs.append((weights @ v).transpose(0, 1).flatten(1))
        return torch.cat(outputs)

    monkeypatch.setattr(_fused, "draw_keys", lambda *_: keys)
    if p:
        monkeypatch.setattr(_packed, "add_dropped", add_dropped)
        monkeypatch.setattr(_packed, "choose_attention", lambda *_: attention)
    torch.manual_seed(0)
    logits, grads = network_results(network, inputs)
    network.fused = _fused.FusedLayers()
    torch.manual_seed(0)
    fused_logits, fused_grads = network_results(network, inputs)
    torch.testing.assert_close(fused_logits, logits, atol=1e-5, rtol=1e-4)
    assert_near(fused_grads, grads, 1e-4)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_fused_adamw_equals_the_plain_one(precision):
    states = []
    for triton in (False, True):
        hardware = Hardware(DEVICE, precision, triton=triton)
        torch.manual_seed(0)
        start = {"a": torch.randn(50, 50), "b": torch.randn(7), "c": torch.randn(3, 5)}
        weights = [
            Weight(torch.nn.Parameter(tensor.to(DEVICE, hardware.dtype)), (name,), depth)
            for depth, (name, tensor) in enumerate(start.items())
        ]
        optimizer = Optimizer(weights, hardware, weight_decay=0.1, max_norm=1.0)
        optimizer.start(start, layer_decay=0.5)
        for size in (1.0, 0.001, float("inf"), 0.1):
            for weight in weights:
                grad = torch.randn(weight.parameter.shape) * size / 8
                weight.parameter.grad.copy_(grad * optimizer.loss_scale.item())
            optimizer.set_rate(0.01)
            assert optimizer.step() == (size < 2)
            assert not optimizer.grad.any()
        assert optimizer.triton == triton
        assert torch.equal(optimizer.working, optimizer.master.to(hardware.dtype))
        states.append(optimizer.state())
    torch.testing.assert_close(states[1], states[0], atol=1e-6, rtol=1e-4)
