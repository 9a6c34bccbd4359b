"""BERT and its post-norm relatives, which differ in little but where they keep their modules."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from pairtune.models.devices import Hardware
from pairtune.models.network import Inputs
from pairtune.models.packed.bert_layer import Family, Layer, dropout_rate
from pairtune.models.packed.cpu import dropout, look_up
from pairtune.models.packed.encoder import Adopt, Affine, PackedNetwork

_ROBERTA = Family("classifier.dense", torch.tanh, "classifier.dropout", "classifier.dropout", True)
_FAMILIES = {
    "bert": Family("bert.pooler.dense", torch.tanh, None, "dropout"),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
    "electra": Family("classifier.dense", gelu, "classifier.dropout", "classifier.dropout"),
    "distilbert": Family(
        "pre_classifier",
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
# Switches in a config, with the one value of each that is implemented here.
_ALLOWED = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "add_cross_attention": False,
}


class Embeddings(nn.Module):
    """The sum of word, segment and position embeddings, normed."""

    def __init__(self, adopt: Adopt, base: Any, family: Family) -> None:
        super().__init__()
        source = base.embeddings
        segments = getattr(source, "token_type_embeddings", None)
        positions = source.position_embeddings
        project = getattr(base, "embeddings_project", None)
        self.words = adopt(source.word_embeddings.weight)
        self.positions = None if positions is None else adopt(positions.weight)
        self.segments = None if segments is None else adopt(segments.weight)
        self.norm = Affine(adopt, source.LayerNorm)
        self.project = None if project is None else Affine(adopt, project)
        self.pad = source.word_embeddings.padding_idx
        self.pad_position = self.pad if family.positions_after_pad else None
        self.p = source.dropout.p

    def forward(self, inputs: Inputs) -> Tensor:
        positions = inputs.positions
        if self.pad_position is not None:
            # As in transformers, a pad token inside a text is not counted.
            real = inputs.ids != self.pad
            seen = real.cumsum(0)
            first = torch.arange(len(real), device=real.device) - positions
            positions = (seen - seen[first] + real[first]).where(real, 0) + self.pad
        x = look_up(self.words, inputs.ids, self.pad)
        if self.segments is not None:
            # A tokenizer may give two segments to a model that has one.
            segments = inputs.segments if len(self.segments) > 1 else inputs.segments * 0
            x = x + look_up(self.segments, segments, None)
        if self.positions is not None:
            x = x + look_up(self.positions, positions, self.pad_position)
        x = dropout(self.norm.norm(x), self.p, self.training)
        return x if self.project is None else self.project.linear(x)


class Head(nn.Module):
    """What lies between the pooled token and the last linear layer."""

    def __init__(self, adopt: Adopt, model: nn.Module, family: Family) -> None:
        super().__init__()
        self.dense = Affine(adopt, model.get_submodule(family.head)) if family.head else None
        self.activation = family.head_activation
        self.p_before = dropout_rate(model, family.dropout_before_head) if family.head else 0.0
        self.p = dropout_rate(model, family.head_dropout)

    def forward(self, x: Tensor) -> Tensor:
        if self.dense is not None:
            x = self.activation(self.dense.linear(dropout(x, self.p_before, self.training)))
        return dropout(x, self.p, self.training)


class Bert(PackedNetwork):
    """The packed encoder for BERT, RoBERTa, XLM-R, CamemBERT, ELECTRA and DistilBERT."""

    families: ClassVar[dict[str, Family]] = _FAMILIES
    model_types = tuple(families)

    @staticmethod
    def suits(config: Any) -> bool:
        given = {key: getattr(config, key, None) for key in _ALLOWED}
        return all(value == _ALLOWED[key] for key, value in given.items() if value)

    def build_encoder(self, base: Any, at: Callable[[int], Adopt]) -> None:
        self.family = self.families[base.config.model_type]
        self.embeddings = Embeddings(at(0), base, self.family)
        self.layers = nn.ModuleList(
            Layer(at(depth), layer, self.family, self.heads)
            for depth, layer in enumerate(base.get_submodule(self.family.layers), 1)
        )

    def build_head(self, model: Any, adopt: Adopt) -> None:
        on_tokens = replace(self.family, head=None, head_dropout="dropout")
        self.head = Head(adopt, model, on_tokens if self.per_token else self.family)

    def move(self, hardware: Hardware) -> None:
        super().move(hardware)
        head_size = self.width // self.heads
        self.flash = hardware.flash and head_size % 8 == 0 and head_size <= 128
        if self.flash and hardware.triton:
            with suppress(ImportError):
                from pairtune.models.packed.fused import FusedLayers

                self.fused = FusedLayers()
