"""A checkpoint's tensors in the shape of transformers' model, with none of its code.

That is all that a packed network is built from, and it saves seconds of imports.
"""

from typing import Any

from torch import Tensor, nn

from pairtune.models.bi_encoder import HEAD, BiEncoder
from pairtune.models.spec import Spec


class _Part(nn.Module):
    """Any module. What has no weights is absent, but for dropout, which scoring does not use."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config, self.padding_idx = config, config.pad_token_id
        # DistilBERT's config does not say.
        self.eps = getattr(config, "norm_eps", getattr(config, "layer_norm_eps", 1e-12))

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if "drop" in name:
                return nn.Dropout(0)
            if name in ("bias", "position_embeddings", "attn_norm"):
                return None
            raise

    def __iter__(self) -> Any:
        return (self.get_submodule(str(at)) for at in range(len(self._modules)))

    def __getitem__(self, at: int) -> nn.Module:
        return self.get_submodule(str(at))


class _ForTokenClassification(_Part):
    pass


def bare_model(config: Any, spec: Spec, tensors: dict[str, Tensor]) -> Any:
    """It raises if the tensors are not those of the config."""
    root = (_ForTokenClassification if spec.as_task.head.per_token else _Part)(config)
    # In the model's own order, the layer that gives the outputs comes last.
    for name in sorted(tensors, key=lambda name: (name.startswith("classifier"), name)):
        *path, leaf = name.split(".")
        part: Any = root
        for step in path:
            if step not in part._modules:
                part._modules[step] = _Part(config)
            part = part._modules[step]
        part._parameters[leaf] = nn.Parameter(tensors[name].float(), requires_grad=False)
        part.out_features = len(tensors[name]) if path[0] != HEAD else None
    if spec.encoder == "cross":
        (base,) = (each for each in root.children() if "embeddings" in each._modules)
        vars(root)["base_model"] = base
        return root
    head = root._modules.pop(HEAD)
    model = BiEncoder(root, spec)
    model.head.load_state_dict(head.state_dict() if head else {})
    return model
