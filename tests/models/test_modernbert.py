"""ModernBERT without padding. test_networks.py covers what it shares with the other families."""

import pytest
from engines import CPU
from networks import assert_equals_transformers, texts
from tiny import random_classifier, tokenizer_for

from pairtune.models.packed import modernbert

FAMILY = "modernbert"


def compare(limit=None, **changes):
    model, pairs = random_classifier(FAMILY, **changes), texts(19, most_words=40)
    return assert_equals_transformers(
        model, tokenizer_for(FAMILY), pairs, CPU, 1e-4, limit
    ).describe()


@pytest.mark.slow
@pytest.mark.parametrize("limit", [None, 128], ids=["exact", "filler"])
@pytest.mark.parametrize("window", [2, 8, 50, 256])
def test_blocks_of_queries_see_the_padded_models_window(window, limit, monkeypatch):
    monkeypatch.setattr(modernbert, "_QUERIES_IN_BLOCK", 16)
    assert compare(limit, local_attention=window, num_hidden_layers=4)["model"] == "packed"


@pytest.mark.parametrize(
    ("changes", "runs"),
    [
        ({"classifier_pooling": "mean"}, "packed"),
        ({f"{part}_bias": True for part in ("norm", "mlp", "attention", "classifier")}, "packed"),
        ({"hidden_activation": "silu"}, "padded"),
    ],
    ids=["mean", "biases", "silu"],
)
def test_other_configs(changes, runs, capsys):
    assert compare(**changes)["model"] == runs
    assert capsys.readouterr().err == ""
