"""Which models the packed encoder can run, and where each keeps its modules."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn


@dataclass(frozen=True)
class Family:
    """Module paths in transformers' implementation of one architecture."""

    head: tuple[str, str]
    """The two linear layers that read the first token."""
    head_activation: Any
    dropout_before_head: str | None
    head_dropout: str
    positions_after_pad: bool = False
    """Positions start at the pad id plus one."""
    relative: bool = False
    """Attention reads the distance between two tokens, and the embeddings hold no positions."""
    layers: str = "encoder.layer"
    qkv: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    mix: str = "attention.output.dense"
    mix_norm: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    down: str = "output.dense"
    down_norm: str = "output.LayerNorm"
    attention_dropout: str = "attention.self.dropout"
    mix_dropout: str | None = "attention.output.dropout"
    down_dropout: str = "output.dropout"


_TWO_LAYER_HEAD = ("classifier.dense", "classifier.out_proj")
_ROBERTA = Family(_TWO_LAYER_HEAD, torch.tanh, "classifier.dropout", "classifier.dropout", True)
_FAMILIES = {
    "bert": Family(("bert.pooler.dense", "classifier"), torch.tanh, None, "dropout"),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
    "electra": Family(
        _TWO_LAYER_HEAD, nn.functional.gelu, "classifier.dropout", "classifier.dropout"
    ),
    "deberta-v2": Family(
        ("pooler.dense", "classifier"),
        nn.functional.gelu,
        "pooler.dropout",
        "dropout",
        relative=True,
        qkv=("attention.self.query_proj", "attention.self.key_proj", "attention.self.value_proj"),
    ),
    "distilbert": Family(
        ("pre_classifier", "classifier"),
        torch.relu,
        None,
        "dropout",
        layers="transformer.layer",
        qkv=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        mix="attention.out_lin",
        mix_norm="sa_layer_norm",
        up="ffn.lin1",
        down="ffn.lin2",
        down_norm="output_layer_norm",
        attention_dropout="attention.dropout",
        mix_dropout=None,
        down_dropout="ffn.dropout",
    ),
}
_ALLOWED = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
}


def family_of(config: Any) -> Family | None:
    """None if the model needs the stock implementation."""
    if any((getattr(config, name, None) or value) != value for name, value in _ALLOWED.items()):
        return None
    if config.model_type == "deberta-v2" and not _is_deberta_v3(config):
        return None
    return _FAMILIES.get(config.model_type)


def _is_deberta_v3(config: Any) -> bool:
    """transformers has one type for both versions, with many switches."""
    width, setting = config.hidden_size, partial(getattr, config)
    head_size = width // config.num_attention_heads
    return (
        config.relative_attention
        and not config.position_biased_input
        and sorted(config.pos_att_type or ()) == ["c2p", "p2c"]
        and config.pooler_hidden_act == "gelu"
        and setting("share_att_key", False)
        and setting("norm_rel_ebd", None) == "layer_norm"
        and not setting("conv_kernel_size", 0)
        and setting("embedding_size", width) == width
        and setting("attention_head_size", head_size) == head_size
    )
