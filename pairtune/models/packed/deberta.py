"""DeBERTa-v3: BERT, but its attention scores also depend on the distance between two tokens.

    score[i, j] = (q[i] . k[j] + q[i] . K[i - j] + k[j] . Q[i - j]) / sqrt(3 * head_dim)

Q and K are a table of distances, put through the layer's own projection. transformers scores every
token against the whole table and gathers. Here only the distances that a batch holds are scored,
in an order that makes the gather a view.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pairtune.models.devices import Hardware
from pairtune.models.network import Inputs
from pairtune.models.packed.attention import Padding
from pairtune.models.packed.bert import Bert
from pairtune.models.packed.bert_layer import Family
from pairtune.models.packed.cpu import dropout
from pairtune.models.packed.encoder import Adopt, Affine
from pairtune.models.packed.inference import SortedAttention

_SEQUENCES_IN_GROUP = 8
# fp16 ends at 65,504, and mDeBERTa's last layer has scores of 17,000 before any fine-tuning. So in
# fp16 they are computed this much smaller. A power of two changes no digit.
_FP16_HEADROOM = 8
_FAMILY = Family(
    "pooler.dense",
    nn.functional.gelu,
    "pooler.dropout",
    "dropout",
    qkv=("attention.self.query_proj", "attention.self.key_proj", "attention.self.value_proj"),
)


class Deberta(Bert):
    """The packed encoder for DeBERTa-v3 and mDeBERTa."""

    families = {"deberta-v2": _FAMILY}
    model_types = tuple(families)

    @staticmethod
    def suits(config: Any) -> bool:
        # transformers has one type for versions 2 and 3, with many switches.
        width, setting = config.hidden_size, partial(getattr, config)
        head_size = width // config.num_attention_heads
        return (
            Bert.suits(config)
            and config.relative_attention
            and not config.position_biased_input
            and sorted(config.pos_att_type or ()) == ["c2p", "p2c"]
            and config.pooler_hidden_act == "gelu"
            and setting("share_att_key", False)
            and setting("norm_rel_ebd", None) == "layer_norm"
            and not setting("conv_kernel_size", 0)
            and setting("embedding_size", width) == width
            and setting("attention_head_size", head_size) == head_size
        )

    def build_encoder(self, base: Any, at: Callable[[int], Adopt]) -> None:
        super().build_encoder(base, at)
        self.distances = Distances(at(0), base.encoder, base.config)
        self.tables: list[Tensor] = []
        """While frozen on a CPU, what `project_distances` gives."""

    @torch.no_grad()
    def project_distances(self) -> list[Tensor]:
        """Each layer's Q and K: (2, heads, rows, head_dim)."""
        table = self.distances.norm.norm(self.distances.table)
        layers: Any = self.layers
        projected = (
            layer.qkv.linear(table).view(len(table), 3, self.heads, -1) for layer in layers
        )
        return [each[:, :2].permute(1, 2, 0, 3).contiguous() for each in projected]

    def freeze(self) -> None:
        if self.last.weight.is_cpu:
            self.tables = self.project_distances()
        super().freeze()

    def thaw(self) -> None:
        self.tables = []
        super().thaw()

    def attentions(self, inputs: Inputs) -> list[Any]:
        if self.tables:
            plain = SortedAttention(inputs, self.heads)
            rows = self.distances.rows_for(inputs.shape.longest)
            scale = (3 * self.width // self.heads) ** -0.5
            adders = (partial(_add_relative, table, rows) for table in self.tables)
            return [partial(plain, scale=scale, add_scores=each) for each in adders]
        attention: Any = RelativeAttention(inputs, self.distances)
        return [partial(attention, project=layer.qkv) for layer in self.layers]

    def move(self, hardware: Hardware) -> None:
        super().move(replace(hardware, flash=False))


class Distances(nn.Module):
    """The embeddings of distances, which all layers share. Far distances share rows."""

    rows: Tensor
    """The row of each distance, from -reach to reach. Beyond that they stay the same."""

    def __init__(self, adopt: Adopt, encoder: Any, config: Any) -> None:
        super().__init__()
        self.table = adopt(encoder.rel_embeddings.weight)
        self.norm = Affine(adopt, encoder.LayerNorm)
        self.p: float = encoder.layer[0].attention.self.pos_dropout.p
        limit = getattr(config, "max_relative_positions", -1)
        self.reach: int = limit if limit > 0 else config.max_position_embeddings
        ahead = _buckets(self.reach, getattr(config, "position_buckets", -1))
        buckets = torch.cat([-ahead.flip(0), ahead[1:]])
        rows = (buckets + len(self.table) // 2).clamp(0, len(self.table) - 1)
        self.register_buffer("rows", rows)
        self._host_rows: list[int] = rows.tolist()

    def forward(self, longest: int) -> tuple[Tensor, Tensor]:
        """The part of the table in use, and its row for each distance from -longest to longest."""
        reach, used = self.reach, min(longest, self.reach)
        first, last = self._host_rows[reach - used], self._host_rows[reach + used]
        return self.norm.norm(self.table[first : last + 1]), self.rows_for(longest) - first

    def rows_for(self, longest: int) -> Tensor:
        """The table's row for each distance from -longest to longest."""
        distances = torch.arange(-longest, longest + 1, device=self.rows.device)
        return self.rows[distances.clamp(-self.reach, self.reach) + self.reach]


def _buckets(reach: int, count: int) -> Tensor:
    """The bucket of each distance from 0 to `reach`: its own up to count / 2, then logarithmic."""
    distances, half = torch.arange(reach + 1), count // 2
    if count <= 0:
        return distances
    far = (distances.clamp(min=half) / half).log() / torch.tensor((reach - 1) / half).log()
    return distances.where(distances <= half, (far * (half - 1)).ceil().long() + half)


class RelativeAttention:
    """DeBERTa's attention. It is called as those of attention.py are, plus the layer's `qkv`."""

    def __init__(self, inputs: Inputs, distances: Distances) -> None:
        self.longest = inputs.shape.longest
        self.table, self.rows = distances(self.longest)
        self.p_table = distances.p if distances.training else 0.0
        group_size = _SEQUENCES_IN_GROUP if inputs.ids.is_cpu else None
        self.padding = Padding(inputs, self.table.dtype, group_size)

    def __call__(self, qkv: Tensor, p: float, project: Affine) -> Tensor:
        headroom = _FP16_HEADROOM if qkv.dtype == torch.float16 else 1
        scale = (3 * qkv.shape[-1]) ** -0.5
        table = project.linear(dropout(self.table, self.p_table)).view(-1, *qkv.shape[1:])
        queries, keys, _ = table.index_select(0, self.rows).unbind(1)
        queries, keys = queries * scale, keys.flip(0)
        if headroom != 1:
            keys = keys / headroom
        attended = []
        for part, bias in zip(self.padding.pad(qkv), self.padding.biases, strict=True):
            q, k, v = part.permute(2, 3, 0, 1, 4).contiguous()
            q = q * scale  # Before the products, which could overflow in fp16.
            if headroom != 1:
                k = k / headroom  # Not q, whose gradient `scale` has already made large.
            near = slice(self.longest - bias.shape[1], self.longest + bias.shape[1])
            scores = q @ k.mT + bias[:, None]
            scores += _by_offset(q, keys[near].transpose(0, 1))
            scores += _by_offset(k, queries[near].transpose(0, 1)).mT
            if headroom != 1:
                # With the top score at 0, all that can overflow has no weight anyway.
                scores.sub_(scores.detach().amax(-1, keepdim=True)).mul_(headroom)
            attended.append((dropout(scores.softmax(-1), p) @ v).permute(1, 2, 0, 3))
        return self.padding.unpad(attended)


def _add_relative(
    table: Tensor, rows: Tensor, scores: Tensor, q: Tensor, k: Tensor, scale: float
) -> None:
    """Add the two terms that depend on distance to `SortedAttention`'s scores."""
    queries, keys = table[0].index_select(1, rows[:-1]), table[1].index_select(1, rows[1:].flip(0))
    scores.add_(_by_offset(q, keys.to(q.dtype)), alpha=scale)
    scores.add_(_by_offset(k, queries.to(q.dtype)).mT, alpha=scale)


def _by_offset(x: Tensor, table: Tensor) -> Tensor:
    """Scores by distance: result[h, s, i, j] = x[h, s, i] . table[h, length + j - i]

    x:     (heads, sequences, length, head_dim)
    table: (heads, 2 * length, head_dim)
    """
    heads, sequences, length, _ = x.shape
    scores = torch.bmm(x.flatten(1, 2), table.mT).view(heads, sequences, -1)
    # Read in rows that are one shorter, each row starts one place further to the left.
    return scores[..., length:].unflatten(-1, (length, -1))[..., :length]
