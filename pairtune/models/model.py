"""The `Model`: a checkpoint's weights, tokenizer, limits and head.

torch and transformers take seconds to import, and scoring can often do without one or both. So
this module imports them only in the methods that need them.
"""

import copy
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pairtune.data.tokens.sequences import Limits
from pairtune.data.tokens.tokenizer import length_limit, load_tokenizer, require_fit
from pairtune.models.format import WEIGHTS
from pairtune.models.own_files import OwnFiles
from pairtune.models.spec import Spec, class_names, is_classifier, stored_spec
from pairtune.tasks import task_of_head

if TYPE_CHECKING:
    from torch import Tensor

    from pairtune.models.devices import Hardware
    from pairtune.models.network import Network

_USUAL_LIMIT = 512


class Model:
    """A model in a folder or on the Hub: one of ours, anyone's classifier, or a plain encoder.

    Each part is read when it is first used. To score, call `network`. To train, first give the
    model a head for the task with `set_head`.
    """

    def __init__(self, name: str | Path, *, digest: str | None = None) -> None:
        """`digest` stands in for the checksum of weights that are not the same on every machine."""
        self.name = str(name)
        self.new_weights: frozenset[str] = frozenset()
        """After `set_head`, the tensors that the checkpoint lacked, or had for other labels."""
        self.loaded_weights: dict[str, Tensor] = {}
        """After `set_head`, the weights as loaded, on the CPU. Training never writes to them."""
        self._own_files = OwnFiles.read(Path(name))
        self.must_train_embeddings = False
        """Whether the tokenizer has been extended."""
        self._added_tokens: list[int] = []
        self._digest = digest
        self._spec = self._own_files.spec if self._own_files else None

    @cached_property
    def config(self) -> Any:
        """transformers' config, as the checkpoint has it."""
        from pairtune.models.loading import model_config

        return model_config(self.name)

    @cached_property
    def tokenizer(self) -> Any:
        """transformers' tokenizer."""
        return load_tokenizer(self.name)

    @property
    def scoring_tokenizer(self) -> Any:
        """A tokenizer that gives the same ids, and that opens without transformers if it can."""
        return self._own_files.tokenizer if self._own_files else self.tokenizer

    @property
    def spec(self) -> Spec:
        """What the model expects and returns: as stored, or as inferred for someone else's."""
        if self._spec is None:
            self._spec = stored_spec(self.config, self.name) or self._inferred_spec()
        return self._spec

    def but(self, spec: Spec) -> "Model":
        """The same weights and tokenizer, under another spec."""
        other = copy.copy(self)
        other._spec = spec
        return other

    @cached_property
    def module(self) -> Any:
        """The torch module with its weights, in float32. It must have a trained head."""
        from pairtune.models.loading import load_trained

        require_fit(self.config, self.tokenizer, self.name)
        return load_trained(self.name, self.config, self.spec)

    @property
    def length_limit(self) -> int | None:
        """The most tokens that the model's positions allow, if they set a limit."""
        return length_limit(self.config, self.tokenizer)

    def network(self, hardware: "Hardware", *, trains: bool = False) -> "Network":
        """The fastest network on this device that gives the model's outputs."""
        if self._own_files and not trains:
            network = self._own_files.packed_network(hardware)
            if network is not None:
                return network
        from pairtune.models.build import build_network

        length = self.spec.max_length
        return build_network(self.module, self.tokenizer, hardware, length, trains=trains)

    # Getting ready to train

    def extend_tokenizer(self, extended: Any) -> None:
        """Use this copy of the tokenizer. `set_head` gives each token that it adds an embedding."""
        require_fit(self.config, self.tokenizer, self.name)
        known = self.tokenizer.get_vocab()
        added = [number for token, number in extended.get_vocab().items() if token not in known]
        self.tokenizer, self._added_tokens = extended, sorted(added)
        self.must_train_embeddings = True

    def has_head_for(self, spec: Spec) -> bool:
        """Whether the checkpoint's own head was trained for these labels."""
        from pairtune.models.loading import head_order

        return head_order(self.config, spec) is not None

    def set_head(
        self, spec: Spec, dropout: float | None = None, dropout_scale: float | None = None
    ) -> None:
        """Load the weights under a head for `spec`: the checkpoint's if it fits, or a new one."""
        from pairtune.models.bi_encoder import named_weights
        from pairtune.models.loading import load_with_head, with_dropout

        if not self._added_tokens:
            require_fit(self.config, self.tokenizer, self.name)
        config = with_dropout(self.config, dropout, dropout_scale)
        self.module, new = load_with_head(
            self.name, config, spec, self.tokenizer, self._added_tokens
        )
        self._spec, self._own_files = spec, None
        weights = named_weights(self.module)
        self.loaded_weights = {name: tensor.detach() for name, tensor in weights.items()}
        self.new_weights = frozenset(new & weights.keys())
        self._find_names(weights)

    def swap_texts(self) -> None:
        """Read the second text of each pair first. Users go on giving them in their own order."""
        from pairtune.data.tokens.templates import with_texts_swapped

        self.tokenizer = with_texts_swapped(self.tokenizer)

    def initial_weights(self, seed: int) -> "dict[str, Tensor]":
        """The weights that training starts from. They depend on nothing but the seed."""
        import torch

        generator = torch.Generator().manual_seed(seed)
        spread = getattr(self.config, "initializer_range", 0.02)
        weights = dict(self.loaded_weights)
        for name in sorted(self.new_weights):
            old = weights[name]
            if old.ndim > 1:
                weights[name] = spread * torch.randn(old.shape, generator=generator)
            elif name.endswith("bias"):
                weights[name] = torch.zeros_like(old)
        return weights

    def digest(self) -> str:
        """A checksum of the weights that came from the checkpoint."""
        from pairtune.models.weights import checksum

        if self._digest:
            return self._digest
        weights = self.loaded_weights.items()
        return checksum({name: each for name, each in weights if name not in self.new_weights})

    # Saving

    def save(
        self,
        folder: Path,
        weights: "Mapping[str, Tensor] | None" = None,
        notes: Mapping[str, Any] | None = None,
    ) -> None:
        """Write a folder that pairtune, transformers and sentence-transformers all open.

        `weights` take the place of the module's own. `notes` are stored in the same file as the
        weights, so that one rename commits both.
        """
        from pairtune.models.bi_encoder import named_weights
        from pairtune.models.saving import write_all_but_weights
        from pairtune.models.weights import write_weights

        if weights is None:
            own = named_weights(self.module)
            weights = {name: tensor.detach().clone() for name, tensor in own.items()}
        write_all_but_weights(folder, self.module, self.tokenizer, self.spec)
        write_weights(folder / WEIGHTS, weights, notes or {})

    def _find_names(self, weights: "Mapping[str, Tensor]") -> None:
        """Note which tensors are the last layer and the word embeddings."""
        from pairtune.models.parts import last_linear

        names = {id(tensor): name for name, tensor in weights.items()}
        head = last_linear(self.module)
        encoder = self.module.base if self.spec.encoder == "bi" else self.module
        self.head_weight_name: str = names[id(head.weight)]
        self.head_bias_name: str | None = names.get(id(head.bias))
        self.embeddings_name: str = names.get(id(encoder.get_input_embeddings().weight), "")

    def _inferred_spec(self) -> Spec:
        config = self.config
        limit = min(self.length_limit or _USUAL_LIMIT, self.tokenizer.model_max_length)
        tags = is_classifier(config, per_token=True)
        task = task_of_head(class_names(config), getattr(config, "problem_type", None), tags)
        return Spec.of(task, Limits(limit), foreign=True, single_text=tags)
