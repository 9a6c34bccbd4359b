"""A cross-encoder's head that sentence-transformers keeps beside the model, in modules.json.

Pooling, Dense, LayerNorm and Dense, as in the Ettin rerankers, compute just what the head of
transformers' ModernBERT classifier does. So such a model is opened as that classifier, runs on
the same fast paths, and is saved as an ordinary checkpoint. Any other head is refused.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from safetensors.torch import load_file
from torch import Tensor

from pairtune.data.tokens.tokenizer import loading_errors
from pairtune.models.format import WEIGHTS
from pairtune.models.spec import is_classifier
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand

_HEAD = ["Pooling", "Dense", "LayerNorm", "Dense"]
_ACTIVATIONS = {
    "GELU": "gelu",
    "Tanh": "tanh",
    "ReLU": "relu",
    "SiLU": "silu",
    "Identity": "linear",
}
"""transformers' names for torch's modules."""
_NORM_EPS = 1e-5
"""That of sentence-transformers' LayerNorm, which has no setting for it."""
_POOLED = "sentence_embedding"
_CHANGE_THE_INPUT = ("processing_kwargs", "do_lower_case", "query_length", "document_length")


@dataclass(frozen=True)
class _Module:
    """An entry of modules.json."""

    kind: str
    """Its class: as in "Dense" for one of sentence-transformers' own, else the full name."""
    path: str
    settings: dict[str, Any]

    @property
    def activation(self) -> str | None:
        """A Dense module's, by transformers' name; None if that has no such function."""
        name = self.settings.get("activation_function", "torch.nn.Tanh")
        return _ACTIVATIONS.get(name.rpartition(".")[2]) if name.startswith("torch.") else None

    @property
    def pooling(self) -> str:
        """A Pooling module's mode; several are joined by "+"."""
        flagged = [key for key, on in self.settings.items() if "_mode_" in key and on is True]
        earlier_form = [key.removeprefix("pooling_mode_").split("_token")[0] for key in flagged]
        modes = self.settings.get("pooling_mode") or earlier_form or "mean"
        return modes if isinstance(modes, str) else "+".join(modes)

    @property
    def route(self) -> tuple[str, str]:
        """The names of what a Dense module reads and writes."""
        source = self.settings.get("module_input_name", _POOLED)
        return source, self.settings.get("module_output_name") or source


@dataclass(frozen=True)
class ModuleHead:
    """The four modules that follow a cross-encoder's transformer."""

    name: str
    pooling: _Module
    dense: _Module
    norm: _Module
    last: _Module

    @staticmethod
    def find(name: str, config: Any) -> "ModuleHead | None":
        """The model's head; None for an embedder, or if transformers' model is the whole of it.

        It refuses a cross-encoder whose scores pairtune would not reproduce.
        """
        with loading_errors(name):
            modules = _read_modules(name)
            whole = _read_json(name, "config_sentence_transformers.json", {}) if modules else {}
            gives_scores = any(each.route[1] == "scores" for each in modules)
            if not (whole.get("model_type") == "CrossEncoder" or gives_scores):
                return None
            why = _input_fault(modules[0], whole) or _head_fault(modules, config)
        if why:
            raise PairtuneError(
                f"pairtune cannot reproduce the scores of {name}, whose modules.json {why}. Use "
                "it with sentence-transformers' CrossEncoder. To train on from its encoder alone, "
                "give --model a copy of its folder without modules.json."
            )
        return ModuleHead(name, *modules[1:]) if modules[1:] else None

    def state_in(self, config: Any) -> None:
        """Make the encoder's config that of a classifier with this head."""
        config.architectures = ["ModernBertForSequenceClassification"]
        config.classifier_pooling = self.pooling.pooling
        config.classifier_activation = self.dense.activation
        config.classifier_bias = self.dense.settings.get("bias", True)
        if config.num_labels != self.last.settings["out_features"]:
            config.num_labels = self.last.settings["out_features"]

    def load_into(self, model: Any) -> set[str]:
        """Give the classifier these weights, where they fit its labels. Returns their names."""
        with loading_errors(self.name):
            tensors = self._tensors(model.config.norm_bias)
            if len(tensors["classifier.bias"]) != model.config.num_labels:
                del tensors["classifier.weight"], tensors["classifier.bias"]
            model.load_state_dict(tensors, strict=False)
        return set(tensors)

    def _tensors(self, norm_has_bias: bool) -> dict[str, Tensor]:
        """The weights, under the classifier's names."""
        dense, norm, last = map(self._read_weights, (self.dense, self.norm, self.last))
        weight = last["linear.weight"]
        bias = last.get("linear.bias", torch.zeros(len(weight)))
        tensors = {"head.dense.weight": dense["linear.weight"]}
        if self.dense.settings.get("bias", True):
            tensors["head.dense.bias"] = dense["linear.bias"]
        tensors["head.norm.weight"] = norm["norm.weight"]
        if norm_has_bias:
            tensors["head.norm.bias"] = norm["norm.bias"]
        else:  # The last layer is linear, so it can add the norm's bias itself.
            bias = bias + weight @ norm["norm.bias"]
        return tensors | {"classifier.weight": weight, "classifier.bias": bias}

    def _read_weights(self, module: _Module) -> dict[str, Tensor]:
        file = _fetch(self.name, f"{module.path}/{WEIGHTS}")
        if file is None:
            raise PairtuneError(
                f"{self.name} lacks {module.path}/{WEIGHTS}, which holds a part of its head. Save "
                "or download the model again."
            )
        return {name: tensor.float() for name, tensor in load_file(file).items()}


def _input_fault(transformer: _Module, whole: dict[str, Any]) -> str | None:
    """How sentence-transformers would feed the model something else than the two texts."""
    settings = transformer.settings
    if transformer.kind != "Transformer" or transformer.path not in ("", "."):
        return "does not begin with the transformer in the folder itself"
    if (whole.get("prompts") or {}).get(whole.get("default_prompt_name")):
        return "comes with a default prompt"
    if "message" in (settings.get("modality_config") or {}):
        return "reads its texts through a chat template"
    changed = [name for name in _CHANGE_THE_INPUT if settings.get(name)]
    return f"has a transformer with {changed[0]}" if changed else None


def _head_fault(modules: list[_Module], config: Any) -> str | None:
    """Why these modules are not one of transformers' classifiers, if they are not."""
    kinds = [each.kind for each in modules[1:]]
    if not kinds:
        return None if is_classifier(config) else "lists no head"
    if kinds != _HEAD or config.model_type != "modernbert":
        return (
            f"has the head {', '.join(kinds)} on a {config.model_type} model, and only "
            f"{', '.join(_HEAD)} on a ModernBERT is read"
        )
    transformer, pooling, dense, _, last = modules
    if transformer.settings.get("transformer_task", "feature-extraction") != "feature-extraction":
        return "does not pool the encoder's last states"
    if pooling.pooling not in ("cls", "mean"):
        return f"pools by {pooling.pooling}, and not by cls or mean"
    if (dense.route, last.route) != ((_POOLED, _POOLED), (_POOLED, "scores")):
        return "has Dense modules that do not lead from the pooled vector to the scores"
    if dense.settings["out_features"] != config.hidden_size:
        return "has a first Dense module that changes the width"
    if dense.activation is None or last.activation != "linear":
        return "has a Dense module with an activation that transformers' head lacks"
    if dense.settings.get("use_residual") or last.settings.get("use_residual"):
        return "has a Dense module with a residual connection"
    if config.norm_eps != _NORM_EPS:
        return "has a LayerNorm with another epsilon than the encoder's"
    return None


def _read_modules(name: str) -> list[_Module]:
    """The entries of modules.json, each with its settings; none if there is no such file."""
    modules = []
    for entry in _read_json(name, "modules.json", []):
        kind, path = entry["type"], entry["path"]
        if kind.startswith("sentence_transformers."):
            kind = kind.rpartition(".")[2]
        settings = {}
        if kind == "Transformer":
            settings = _read_json(name, "sentence_bert_config.json", {})
        elif kind in ("Pooling", "Dense"):
            settings = _read_json(name, f"{path}/config.json", {})
        modules.append(_Module(kind, path, settings))
    return modules


def _read_json(name: str, file: str, default: Any) -> Any:
    path = _fetch(name, file)
    return default if path is None else json.loads(path.read_bytes())


def _fetch(name: str, file: str) -> Path | None:
    """One of a model's files, from its folder, the cache or the Hub; None if it has none such."""
    folder = expand(name)
    if folder.is_dir():
        return folder / file if (folder / file).is_file() else None
    cached = try_to_load_from_cache(name, file)
    if cached is not None:  # The cache also remembers which files a model lacks.
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(hf_hub_download(name, file))
    except EntryNotFoundError:
        return None
