"""The bi-encoder: one encoder for both texts, mean pooling, and a small head on the two vectors."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pairtune.models.network import linear_fp32
from pairtune.models.spec import Spec
from pairtune.utils.files import write_json

HEAD = "pair_head"


class PairHead(nn.Module):
    """Reads the cosine of u and v, stretched; or, with no stretch, (u, v, |u - v|, u * v)."""

    def __init__(self, stretch: float | None, weight: nn.Parameter, bias: nn.Parameter) -> None:
        super().__init__()
        self.stretch, self.weight, self.bias = stretch, weight, bias

    def forward(self, u: Tensor, v: Tensor) -> Tensor:
        if self.stretch is None:
            features = torch.cat([u, v, (u - v).abs(), u * v], dim=1)
        else:
            features = (torch.cosine_similarity(u, v)[:, None] - 0.5) * self.stretch
        return linear_fp32(features, self.weight, self.bias)


class BiEncoder(nn.Module):
    """A transformers encoder under a `PairHead`."""

    def __init__(self, base: Any, spec: Spec) -> None:
        super().__init__()
        self.base, self.config = base, base.config
        stretch, outputs = spec.as_task.head.cosine, spec.as_task.outputs
        features = 4 * base.config.hidden_size if stretch is None else 1
        weight, bias = torch.ones(outputs, features), torch.zeros(outputs)
        self.head = PairHead(stretch, nn.Parameter(weight), nn.Parameter(bias))


def named_weights(model: nn.Module) -> dict[str, Tensor]:
    """A model's tensors by their names in a checkpoint. A tied tensor is listed once."""
    if isinstance(model, BiEncoder):
        head = {f"{HEAD}.{name}": tensor for name, tensor in model.head.named_parameters()}
        return named_weights(model.base) | head
    first_names: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        first_names.setdefault(id(tensor), (name, tensor))
    return dict(first_names.values())


def write_modules(folder: Path, width: int, max_length: int) -> None:
    """The files that make a folder a SentenceTransformer with mean pooling."""
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    write_json(
        folder / "modules.json",
        [
            {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for n, (path, kind) in enumerate(modules)
        ],
    )
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": max_length})
    pooling = {"word_embedding_dimension": width, "pooling_mode_mean_tokens": True}
    write_json(folder / "1_Pooling" / "config.json", pooling)
