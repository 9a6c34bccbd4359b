"""The start-up check, against faults planted in what would be a GPU's kernels."""

import pytest
import torch
from networks import inputs_of, texts, tokens_of
from tiny import PACKED, TINY_BERT, random_classifier, tokenizer_for
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from pairtune.models.build import build_network
from pairtune.models.devices import Hardware
from pairtune.models.packed import attention, encoder
from pairtune.models.packed.inference import SortedAttention

CPU = torch.device("cpu")


def flash(fault=None):
    """Flash attention in plain torch, right or with one of the faults that such kernels have."""

    def attend(self, q, k, v, p):
        places = torch.arange(len(q))
        span = torch.bucketize(places, self.offsets[1:].long(), right=True)
        seen = span[:, None] == span
        if fault == "sees other sequences":
            seen = torch.ones_like(seen)
        elif fault == "sees filler":
            seen |= (span >= 2) & (span[:, None] == 1)
        elif fault == "stops at one tile":
            seen &= places - self.offsets[span] < 64
        elif fault == "no gradient for k":
            k = k.detach()
        q, k, values = (part.transpose(0, 1).float() for part in (q, k, v))
        scores = q @ k.mT * (1 if fault == "unscaled" else q.shape[-1] ** -0.5)
        weights = scores.masked_fill(~seen, -torch.inf).softmax(-1)
        out = torch.dropout(weights, p, True) @ values
        if fault == "drops anew in backward":
            out = out + (torch.dropout(weights, p, True) @ values - out).detach()
        out = out.transpose(0, 1).flatten(1).to(v.dtype)
        if fault == "NaN in filler":
            out = out.masked_fill(span[:, None] >= 2, torch.nan)
        return out * (fault != "zeroed")

    return attend


@pytest.fixture(params=["random", pytest.param("pretrained", marks=pytest.mark.downloads)])
def model(request):
    if request.param == "random":
        return random_classifier(), tokenizer_for()
    tokenizer = AutoTokenizer.from_pretrained(TINY_BERT)
    return AutoModelForSequenceClassification.from_pretrained(TINY_BERT), tokenizer


def build(model, precision="bf16", **changes):
    hardware = Hardware(CPU, precision, graphs=True, flash=True)
    return build_network(*model, hardware, 128, **changes).describe()


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_sound_kernel_is_kept(model, precision, monkeypatch):
    monkeypatch.setattr(attention.FlashAttention, "attend", flash())
    assert build(model, precision)["attention"] == "flash"


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ("zeroed", "differ"),
        ("unscaled", "differ"),
        ("sees other sequences", "differ"),
        ("sees filler", "differ"),
        ("stops at one tile", "differ"),
        ("NaN in filler", "differ"),
        ("no gradient for k", "gradients differ"),
        ("drops anew in backward", "with dropout"),
    ],
)
def test_a_faulty_kernel_is_dropped(model, fault, said, monkeypatch, capsys):
    monkeypatch.setattr(attention.FlashAttention, "attend", flash(fault))
    assert build(model) == {"model": "packed", "attention": "padded", "layers": "plain"}
    assert said in capsys.readouterr().err.partition("without flash attention")[2]


@pytest.mark.parametrize(("fault", "kept"), [("zeroed", False), ("no gradient for k", True)])
def test_for_scoring_only_the_forward_pass_counts(model, fault, kept, monkeypatch):
    monkeypatch.setattr(attention.FlashAttention, "attend", flash(fault))
    with torch.inference_mode():
        assert (build(model, trains=False)["attention"] == "flash") == kept


def test_a_missing_kernel_is_dropped(model, capsys):
    assert build(model)["attention"] == "padded"
    assert "without flash attention" in capsys.readouterr().err


@pytest.mark.parametrize("family", PACKED)
def test_a_fault_in_the_plainest_way_leaves_the_padded_model_whole(family, monkeypatch, capsys):
    real = attention._Regroup.backward
    monkeypatch.setattr(attention._Regroup, "backward", lambda ctx, grad: real(ctx, grad * 0.8))
    model, ids = random_classifier(family), torch.tensor([[2, 5, 9, 3]])
    before = model(ids).logits
    assert build((model, tokenizer_for(family)))["model"] == "padded"
    assert "gradients differ" in capsys.readouterr().err
    assert torch.equal(model(ids).logits, before)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_zeroed_attention_shows_in_float32_behind_a_large_mean(model, monkeypatch, capsys):
    model[0].classifier.bias.data += 250_000
    monkeypatch.setattr(SortedAttention, "__call__", lambda _, qkv, p: qkv[:, 0].flatten(1) * 0)
    assert build_network(*model, Hardware(CPU, "fp32"), 128).describe()["model"] == "padded"
    assert "outputs differ from the plain model's" in capsys.readouterr().err


@pytest.mark.parametrize("packed", [True, False])
def test_a_model_that_overflows_fp16_runs_in_fp32(packed, capsys):
    model, tokenizer = random_classifier(num_hidden_layers=4), tokenizer_for()
    model.bert.encoder.layer[3].output.dense.bias.data[0] = 1e5
    expected = model(**tokenizer(*texts(), padding=True, return_tensors="pt")).logits
    network = build_network(model, tokenizer, Hardware(CPU, "fp16", packed), 128)
    torch.testing.assert_close(network(inputs_of(tokens_of(tokenizer, *texts()))), expected)
    (said,) = capsys.readouterr().err.splitlines()
    assert "Going on in fp32" in said


@pytest.mark.parametrize("layers", [1, 4])
def test_the_check_leaves_no_trace(layers):
    model = random_classifier(num_hidden_layers=layers, max_position_embeddings=16)
    random = torch.get_rng_state()
    network = build_network(model, tokenizer_for(), Hardware(CPU, "bf16", graphs=True), 16)
    assert len(network.layers) == len(model.bert.encoder.layer) == layers
    assert all(each.requires_grad and each.grad is None for each in network.parameters())
    assert torch.equal(torch.get_rng_state(), random)


def test_an_architecture_is_found_by_its_file_alone():
    for family, file in [("electra", "bert"), ("deberta-v3", "deberta"), ("modernbert",) * 2]:
        found = encoder.architecture_of(random_classifier(family).config)
        assert found.__module__ == f"pairtune.models.packed.{file}"
