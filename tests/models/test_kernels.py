"""The Triton kernels against their plain-torch twins: on a GPU, or in Triton's interpreter."""

import pytest
import torch
from networks import assert_near, inputs_of, network_results, texts, tokens_of
from tiny import random_classifier, tokenizer_for

from pairtune.models.devices import Hardware
from pairtune.models.network import Weight
from pairtune.models.packed import bert, encoder
from pairtune.models.packed.attention import PaddedAttention
from pairtune.training.optimizer import Optimizer

pytest.importorskip("triton")
from pairtune.models.packed import fused  # noqa: E402

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


@pytest.mark.slow
@pytest.mark.parametrize("p", [0.0, 0.25])
def test_fused_layers_equal_the_plain_ones(p, monkeypatch):
    model = random_classifier(
        hidden_size=24, intermediate_size=160, hidden_dropout_prob=p, attention_probs_dropout_prob=0
    )
    network = bert.Bert(model).to(DEVICE).train()
    inputs = inputs_of(tokens_of(tokenizer_for(), *texts(3, most_words=9)), device=DEVICE)

    def same_masks(residual, x, p):
        mask = torch.empty_like(x, dtype=torch.uint8).bernoulli_(1 - p) if p else 1
        return residual + x * mask / (1 - p)

    def attend(self, q, k, v, p):
        return self(torch.stack([q, k, v], 1), p)

    monkeypatch.setattr("pairtune.models.packed.bert_layer.add_dropped", same_masks)
    monkeypatch.setattr(
        encoder, "choose_attention", lambda *_: PaddedAttention(inputs, torch.float32)
    )
    monkeypatch.setattr(PaddedAttention, "attend", attend, raising=False)
    torch.manual_seed(0)
    logits, grads = network_results(network, inputs)
    network.fused = fused.FusedLayers()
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
