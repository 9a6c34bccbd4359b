"""A layer of BERT, and where each of its relatives keeps the parts of one."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from pairtune.models.packed.cpu import add_dropped
from pairtune.models.packed.encoder import Adopt, Affine
from pairtune.models.packed.inference import SortedAttention


@dataclass(frozen=True)
class Family:
    """Module paths in transformers' implementation of one architecture."""

    head: str | None
    """The linear layer before the last one."""
    head_activation: Any
    dropout_before_head: str | None
    head_dropout: str
    positions_after_pad: bool = False
    """Positions start at the pad id plus one."""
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


class Layer(nn.Module):
    """One encoder layer: attention and `mix`, then the MLP of `up` and `down`, each with a norm."""

    def __init__(self, adopt: Adopt, source: nn.Module, family: Family, heads: int) -> None:
        super().__init__()
        find = source.get_submodule
        self.qkv = Affine(adopt, *map(find, family.qkv))
        self.mix = Affine(adopt, find(family.mix))
        self.mix_norm = Affine(adopt, find(family.mix_norm))
        self.up = Affine(adopt, find(family.up))
        self.down = Affine(adopt, find(family.down))
        self.down_norm = Affine(adopt, find(family.down_norm))
        self.heads = heads
        paths = family.attention_dropout, family.mix_dropout, family.down_dropout
        self._rates = [dropout_rate(source, path) for path in paths]

    @property
    def rates(self) -> list[float]:
        """Dropout on the attention weights, after `mix`, and after `down`."""
        return self._rates if self.training else [0.0, 0.0, 0.0]

    def forward(self, x: Tensor, attention: Any, keep: Tensor | None) -> Tensor:
        """Run the layer on (tokens, width). With `keep`, only those tokens go on past attention."""
        p_attention, p_mix, p_down = self.rates
        if keep is not None and isinstance(attention, SortedAttention):
            attended = attention.of_first(x, self.qkv.weight, self.qkv.bias, self.heads)
        else:
            attended = attention(self.qkv.linear(x).view(len(x), 3, self.heads, -1), p_attention)
            attended = attended if keep is None else attended.index_select(0, keep)
        x = x if keep is None else x.index_select(0, keep)
        x = self.mix_norm.norm(add_dropped(x, self.mix.linear(attended), p_mix))
        wide = self.up.linear(x, gelu=True)
        return self.down_norm.norm(add_dropped(x, self.down.linear(wide), p_down))


def dropout_rate(module: nn.Module, path: str | None) -> float:
    """The rate of the dropout at this path, or 0 without one."""
    found: Any = module.get_submodule(path) if path else None
    return found.p if found else 0.0
