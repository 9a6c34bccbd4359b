"""The short cut for opening a folder that pairtune wrote, without importing transformers."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

from pairtune.data.tokens.saved import SavedTokenizer
from pairtune.models.format import FORMAT_VERSION, WEIGHTS
from pairtune.models.spec import Spec, stored_spec

if TYPE_CHECKING:
    from pairtune.models.devices import Hardware
    from pairtune.models.network import Network


@dataclass(frozen=True)
class OwnFiles:
    """A saved model's config and tokenizer.

    The short cut explains nothing: on any fault it gives None, and `Model` goes through
    transformers, whose path says what is wrong.
    """

    folder: Path
    config: SimpleNamespace
    spec: Spec
    tokenizer: SavedTokenizer

    @staticmethod
    def read(folder: Path) -> "OwnFiles | None":
        """The folder's small files, if pairtune wrote them all."""
        with suppress(Exception):  # The Rust loader raises a bare Exception.
            config = SimpleNamespace(**json.loads((folder / "config.json").read_bytes()))
            config.id2label = {int(number): name for number, name in config.id2label.items()}
            config.num_labels = len(config.id2label)
            for usual, distilberts in (("hidden_size", "dim"), ("num_attention_heads", "n_heads")):
                vars(config).setdefault(usual, getattr(config, distilberts, None))
            spec = stored_spec(config, folder)
            if spec and config.pairtune["format_version"] <= FORMAT_VERSION:
                return OwnFiles(folder, config, spec, SavedTokenizer(folder))
        return None

    def packed_network(self, hardware: "Hardware") -> "Network | None":
        """A packed network straight from the weights file, on a CPU.

        A GPU's fast paths must first be checked against transformers' model, so it gets None.
        """
        from pairtune.models.bare import bare_model
        from pairtune.models.packed.encoder import architecture_of
        from pairtune.models.weights import read_weights

        if not hardware.packed or hardware.device.type != "cpu" or hardware.precision == "fp16":
            return None
        with suppress(Exception):
            architecture = architecture_of(self.config)
            vocabulary = self.tokenizer.backend_tokenizer.get_vocab_size()
            if architecture and vocabulary <= self.config.vocab_size:
                weights, _ = read_weights(self.folder / WEIGHTS)
                network = architecture(bare_model(self.config, self.spec, weights)).eval()
                network.move(hardware)
                return network
        return None
