"""DeBERTa-v3 without padding. test_networks.py covers what it shares with the other families."""

import pytest
import torch
from networks import assert_equals_transformers, inputs_of, texts, tokens_of
from tiny import random_classifier, tokenizer_for

from pairtune.models.build import build_network
from pairtune.models.devices import Hardware
from pairtune.models.packed import deberta

CPU = Hardware(torch.device("cpu"), "fp32")
FAMILY = "deberta-v3"


def compare(model, hardware=CPU, share=1e-4, limit=None):
    pairs = texts(19, most_words=40)
    network = assert_equals_transformers(
        model, tokenizer_for(FAMILY), pairs, hardware, share, limit
    )
    return network.describe()


@pytest.mark.parametrize(
    "changes",
    [
        {"position_buckets": 256, "max_position_embeddings": 512},
        {"max_relative_positions": 20},
        {"max_relative_positions": 20, "position_buckets": -1},
        {"position_buckets": -1},
        {"type_vocab_size": 2, "pos_att_type": "c2p|p2c"},
    ],
    ids=str,
)
def test_near_and_far_distances_get_the_padded_models_rows(changes):
    assert compare(random_classifier(FAMILY, **changes))["model"] == "packed"


@pytest.mark.parametrize(("precision", "share"), [("fp32", 1e-4), ("bf16", 0.02), ("fp16", 0.01)])
def test_the_way_of_a_gpu_equals_the_padded_model(precision, share, monkeypatch, capsys):
    monkeypatch.setattr(deberta, "_SEQUENCES_IN_GROUP", None)
    hardware = Hardware(torch.device("cpu"), precision, flash=True, triton=True)
    facts = compare(random_classifier(FAMILY), hardware, share, limit=128)
    assert facts == {"model": "packed", "attention": "padded", "layers": "plain"}
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "changes",
    [
        {"relative_attention": False},
        {"position_biased_input": True},
        {"pos_att_type": ["c2p"]},
        {"pooler_hidden_act": "tanh"},
        {"share_att_key": False},
        {"norm_rel_ebd": "none"},
        {"conv_kernel_size": 3},
        {"embedding_size": 16},
    ],
    ids=str,
)
def test_any_other_deberta_is_left_to_the_padded_model(changes, capsys):
    network = build_network(random_classifier(FAMILY, **changes), tokenizer_for(FAMILY), CPU, 128)
    assert network.describe()["model"] == "padded"
    assert capsys.readouterr().err == ""


def test_fp16_holds_attention_scores_beyond_its_range():
    """In mDeBERTa's last layer they reach a quarter of that range before any fine-tuning."""
    model, tokenizer = random_classifier(FAMILY), tokenizer_for(FAMILY)
    attention = model.deberta.encoder.layer[1].attention.self
    # Every key gets the same large part, which adds 600 * 1000 / sqrt(48) to each score.
    for projection, size in ((attention.query_proj, 600), (attention.key_proj, 1000)):
        projection.weight.data[0], projection.bias.data[0] = 0, size
    attention.value_proj.weight.data[:16] = 0  # So rounding in this head's weights has no effect.
    expected = model(**tokenizer(*texts(), padding=True, return_tensors="pt")).logits
    network = deberta.Deberta(model).eval()
    network.move(Hardware(torch.device("cpu"), "fp16"))
    found = network(inputs_of(tokens_of(tokenizer, *texts())))
    torch.testing.assert_close(found, expected, atol=0.01, rtol=0)
