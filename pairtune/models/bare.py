"""A checkpoint's raw weights, arranged like transformers' modules but with none of their code.

A packed network needs only the tensors. Not importing transformers saves seconds at start-up, and
about 200 MiB.
"""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from pairtune.models.bi_encoder import HEAD, BiEncoder
from pairtune.models.spec import Spec

_OPTIONAL_PARTS = ("bias", "position_embeddings", "attn_norm")
"""transformers sets these to None where a model lacks them, so a checkpoint does not list them."""


class _Part(nn.Module):
    """Stands in for any module of transformers' model: a layer, a norm, or a list of layers."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        self.padding_idx = config.pad_token_id
        # ModernBERT's name, then BERT's. DistilBERT's config does not say.
        self.eps = getattr(config, "norm_eps", getattr(config, "layer_norm_eps", 1e-12))

    def __getattr__(self, name: str) -> Any:
        """A child or a tensor. Dropout has no weights to be listed by, and scoring uses none."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if "drop" in name:
                return nn.Dropout(0)
            if name in _OPTIONAL_PARTS:
                return None
            raise

    def __iter__(self) -> Iterator[nn.Module]:
        return (self[index] for index in range(len(self._modules)))

    def __getitem__(self, index: int) -> nn.Module:
        return self.get_submodule(str(index))

    def descendant(self, path: list[str]) -> "_Part":
        """The part at this path of names, which is made if it is new."""
        part: Any = self
        for name in path:
            if name not in part._modules:
                part._modules[name] = _Part(self.config)
            part = part._modules[name]
        return part


class _ForTokenClassification(_Part):
    """A tagger's root. A packed network tells one by the ending of its class's name."""


def bare_model(config: Any, spec: Spec, tensors: dict[str, Tensor]) -> Any:
    """A tree of modules that holds these tensors under their names."""
    root = _ForTokenClassification(config) if spec.as_task.head.per_token else _Part(config)
    # As in transformers' model, the layer that gives the outputs comes last.
    for name in sorted(tensors, key=lambda name: (name.startswith("classifier"), name)):
        *path, leaf = name.split(".")
        part: Any = root.descendant(path)
        part._parameters[leaf] = nn.Parameter(tensors[name].float(), requires_grad=False)
        part.out_features = None if path[0] == HEAD else len(tensors[name])
    if spec.encoder == "cross":
        (base,) = (child for child in root.children() if "embeddings" in child._modules)
        vars(root)["base_model"] = base  # Plain assignment would list it as a second child.
        return root
    head = root._modules.pop(HEAD)
    model = BiEncoder(root, spec)
    model.head.load_state_dict(head.state_dict() if head else {})
    return model
