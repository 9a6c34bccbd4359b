"""From a checkpoint to a function that scores tokens, with as few imports as it can do with."""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.saved import SavedTokenizer
from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.models.record import FORMAT_VERSION, WEIGHTS
from pairtune.models.spec import Spec, stored_spec
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import quiet

if TYPE_CHECKING:
    from pairtune.models.devices import Hardware
    from pairtune.models.network import Network

# What int8's scales are fitted on: prose, questions, records, numbers and other scripts.
_TRIAL = {
    "How do I reset my password?": "I forgot it, and can't log in. What should I do?",
    "The council voted 7-2 on Tuesday to close the bridge, which opened in 1954, until its "
    'cables are replaced. "Nobody is happy about it," the mayor said.': "The bridge stays open.",
    "name: Steel desk lamp (black), model DL-450X; price: 24.99": "name: DL450X LED lamp; 25",
    "why is the sky blue": "Air scatters short waves of light more than long ones, so blue light "
    "reaches the eye from all directions",
    "A man is playing a guitar": "A man is playing a guitar",
    "Der Zug fährt heute nicht. Où est la gare ?": "今天没有火车。 Поезд не ходит!",
}


class Opened(NamedTuple):
    spec: Spec
    tokenizer: Any
    outputs: Callable[[Tokens], np.ndarray]
    vectors: Callable[[Tokens], np.ndarray]
    """For a bi-encoder."""


def open_export(folder: Path) -> Opened:
    from pairtune.models.onnx import OnnxModel

    if found := _own_files(folder):
        _, spec, tokenizer = found
    else:
        from pairtune.data.tokens.tokenizer import load_tokenizer
        from pairtune.models.loading import read_spec

        spec, tokenizer = read_spec(folder), load_tokenizer(folder)
    model = OnnxModel(folder, spec, tokenizer)
    return Opened(spec, tokenizer, model.outputs, model.vectors)


def open_checkpoint(name: str | Path, hardware: "Hardware", batch_size: int | None) -> Opened:
    # A GPU's fast paths must first be checked against transformers' model.
    quick = hardware.packed and hardware.device.type == "cpu" and hardware.precision != "fp16"
    if not (found := quick and _open_bare(Path(name), hardware)):
        from pairtune.models.build import build_network
        from pairtune.models.loading import load_trained

        model, spec, tokenizer = load_trained(name)
        network = build_network(model, tokenizer, hardware, spec.max_length, trains=False)
        found = network, spec, tokenizer
    return _ready(*found, hardware, batch_size, name)


def open_embedder(name: str, hardware: "Hardware", max_length: int) -> Opened:
    """Any transformers encoder as a mean-pooled bi-encoder, whose head is of no use."""
    from pairtune.data.tokens.tokenizer import load_tokenizer
    from pairtune.models.build import build_network
    from pairtune.models.loading import load_pretrained

    spec = Spec(task="regression", labels=(), max_length=max_length, encoder="bi")
    with quiet():
        tokenizer = load_tokenizer(name)
        model = load_pretrained(name, spec, tokenizer, None).model
        network = build_network(model, tokenizer, hardware, max_length, trains=False)
    return _ready(network, spec, tokenizer, hardware, None, name)


def _ready(
    network: "Network",
    spec: Spec,
    tokenizer: Any,
    hardware: "Hardware",
    batch_size: int | None,
    name: object,
) -> Opened:
    from pairtune.models.runner import Runner

    if hardware.precision == "int8":
        _quantize(network, tokenizer, spec, hardware, name)
    else:
        network.freeze()
    runner = Runner(network, hardware.device, spec.as_task.outputs, batch_size)
    return Opened(spec, tokenizer, runner.outputs, runner.vectors)


def _own_files(folder: Path) -> tuple[Any, Spec, SavedTokenizer] | None:
    """None unless pairtune wrote them all. transformers' loaders then explain any fault."""
    with suppress(Exception):  # The Rust loader raises a bare Exception.
        config = SimpleNamespace(**json.loads((folder / "config.json").read_bytes()))
        config.id2label = {int(number): name for number, name in config.id2label.items()}
        config.num_labels = len(config.id2label)
        for ours, theirs in (("hidden_size", "dim"), ("num_attention_heads", "n_heads")):
            vars(config).setdefault(ours, getattr(config, theirs, None))
        if config.pairtune["format_version"] <= FORMAT_VERSION and (
            spec := stored_spec(config, folder)
        ):
            return config, spec, SavedTokenizer(folder)
    return None


def _open_bare(folder: Path, hardware: "Hardware") -> tuple["Network", Spec, Any] | None:
    from pairtune.models.bare import bare_model
    from pairtune.models.packed.encoder import architecture_of
    from pairtune.models.weights import read_weights

    if found := _own_files(folder):
        config, spec, tokenizer = found
        with suppress(Exception):
            architecture = architecture_of(config)
            if architecture and tokenizer.backend_tokenizer.get_vocab_size() <= config.vocab_size:
                tensors = read_weights(folder / WEIGHTS)[0]
                network = architecture(bare_model(config, spec, tensors)).eval()
                network.move(hardware)
                return network, spec, tokenizer
    return None


def _quantize(
    network: "Network", tokenizer: Any, spec: Spec, hardware: "Hardware", name: object
) -> None:
    from pairtune.models.network import inputs_of
    from pairtune.models.packed.encoder import PackedNetwork

    if not isinstance(network, PackedNetwork):
        raise PairtuneError(
            f"--precision int8 needs a model that runs packed, and {name} does not"
            f"{'' if hardware.packed else ' with --no_packed'}. Use `pairtune export --int8`."
        )
    pairs = Pairs.of([*_TRIAL], [*_TRIAL.values()])
    tokens = encode(
        pairs, tokenizer, Limits(spec.max_length, apart=spec.encoder == "bi" or spec.single_text)
    )
    network.quantize(inputs_of(tokens, hardware.device), hardware.half)
