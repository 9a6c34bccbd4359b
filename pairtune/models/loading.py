"""Loading transformers models: to start training from, or trained. Neither ever runs their code."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from pairtune.data.tokens.sequences import Limits
from pairtune.data.tokens.tokenizer import (
    hub_errors,
    length_limit,
    load_config,
    load_tokenizer,
    require_fit,
)
from pairtune.models import lstm
from pairtune.models.bi_encoder import HEAD, BiEncoder, named_weights
from pairtune.models.record import WEIGHTS, require_known_format
from pairtune.models.spec import Spec, class_names, stored_spec
from pairtune.models.stock import last_linear
from pairtune.models.weights import DamagedFile, checksum, read_weights
from pairtune.tasks import task_of_head
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

_USUAL_LIMIT = 512
_HEADS = {False: "ForSequenceClassification", True: "ForTokenClassification"}

lstm.register()


@dataclass(frozen=True)
class Pretrained:
    model: Any
    tensors: dict[str, Tensor]
    """The weights as loaded, on the CPU. Training never writes to them."""
    new: frozenset[str]
    """The tensors that the checkpoint lacked, or had for other labels."""
    head_names: tuple[str, str | None]
    """Of the last layer's weight, and of its bias if it has one."""
    words_name: str

    def digest(self) -> str:
        return checksum({name: t for name, t in self.tensors.items() if name not in self.new})

    def start(self, seed: int) -> dict[str, Tensor]:
        """The weights that a run starts from. They depend on nothing but the seed."""
        generator = torch.Generator().manual_seed(seed)
        spread = getattr(self.model.config, "initializer_range", 0.02)
        tensors = dict(self.tensors)
        for name in sorted(self.new):
            old = tensors[name]
            if old.ndim > 1:
                tensors[name] = spread * torch.randn(old.shape, generator=generator)
            elif name.endswith("bias"):
                tensors[name] = torch.zeros_like(old)
        return tensors


def model_config(name: str) -> Any:
    config = load_config(name)
    if getattr(config, "quantization_config", None):
        raise PairtuneError(f"{name} is quantized. Use the model that it was made from.")
    # A config can name an attention kernel on the Hub, which transformers would fetch and run.
    config._attn_implementation = None
    if isinstance(stored := getattr(config, "pairtune", None), dict):
        require_known_format(stored.get("format_version", 1), name)
    return config


def read_spec(name: str | Path) -> Spec:
    config = model_config(str(name))
    return stored_spec(config, name) or _inferred_spec(config, load_tokenizer(name))


def head_order(config: Any, spec: Spec) -> list[int] | None:
    """Where each of our outputs is in the checkpoint's head; None if that head is of no use."""
    per_token = spec.as_task.head.per_token
    if spec.encoder == "bi" or not is_classifier(config, per_token):
        return None
    theirs = task_of_head(class_names(config), config.problem_type, per_token)
    return spec.as_task.head_order(theirs)


def load_pretrained(
    name: str,
    spec: Spec,
    tokenizer: Any,
    dropout: float | None = None,
    dropout_scale: float | None = None,
    new_word: int | None = None,
) -> Pretrained:
    """The model to train, with a head for `spec`. `new_word` is the id of a token that we added."""
    config = model_config(name)
    if new_word is None:
        require_fit(config, tokenizer, name)
    had_head, order = is_classifier(config), head_order(config, spec)
    old_labels = list(config.id2label.values())
    labels = spec.as_task.head.names
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: number for number, label in enumerate(labels)}
    config.problem_type = None
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    if getattr(config, "pad_token_id", None) is None:
        config.pad_token_id = tokenizer.pad_token_id
    _set_dropout(config, dropout, dropout_scale)

    bi = spec.encoder == "bi"
    model, new = _from_pretrained(name, config, spec)
    if lacking := sorted(_encoder_names(model) & new):
        raise PairtuneError(
            f"{name} lacks {len(lacking)} of its encoder's weights, such as {lacking[0]}, or they "
            "do not fit its config.json. Save or download the model again."
        )
    if new_word is not None:
        _add_word(model, new_word)
    if bi:
        model = BiEncoder(model, spec)
        # A head that reads the cosine starts as the identity.
        new |= {f"{HEAD}.weight"} if spec.as_task.head.cosine is None else set()
    elif order is not None and not new:
        for parameter in last_linear(model).parameters():
            parameter.data = parameter.data[order]
        logger.info(f"Keeping the trained head of {name}: it fits these labels.")
    else:
        last = {id(parameter) for parameter in last_linear(model).parameters()}
        new |= {key for key, tensor in named_weights(model).items() if id(tensor) in last}
    if (had_head or hasattr(config, "pairtune")) and new:
        shown = ", ".join(map(str, old_labels[:6]))
        why = f"it was trained for other labels ({shown})"
        if bi or spec.as_task.kind.scale:
            why = f"{'a bi-encoder' if bi else spec.task} always starts with a new one"
        logger.info(f"Replacing the head of {name}: {why}.")
    tensors = {key: tensor.detach() for key, tensor in named_weights(model).items()}
    names = {id(tensor): key for key, tensor in named_weights(model).items()}
    head, words = last_linear(model), (model.base if bi else model).get_input_embeddings()
    head_names = names[id(head.weight)], names.get(id(head.bias))
    new_names = frozenset(new & tensors.keys())
    return Pretrained(model, tensors, new_names, head_names, names.get(id(words.weight), ""))


def load_trained(name: str | Path) -> tuple[Any, Spec, Any]:
    """(model, spec, tokenizer): float32, and in evaluation mode."""
    config, tokenizer = model_config(str(name)), load_tokenizer(name)
    spec = stored_spec(config, name) or _inferred_spec(config, tokenizer)
    require_fit(config, tokenizer, name)
    tensors: dict[str, Tensor] = {}
    if (path := Path(name, WEIGHTS)).exists():
        try:
            tensors, _ = read_weights(path, ours=False)
        except DamagedFile as error:
            raise PairtuneError(f"{error}. Copy the model again, or train it again.") from error
    model, missing = _from_pretrained(str(name), config, spec)
    if spec.encoder == "bi":
        model = BiEncoder(model, spec)
        head = {key: tensors.get(f"{HEAD}.{key}") for key in ("weight", "bias")}
        missing |= {f"{HEAD}.{key}" for key, tensor in head.items() if tensor is None}
        if not missing:
            model.head.load_state_dict(head)
    if missing:
        raise PairtuneError(
            f"{name} has no trained head: it lacks {min(missing)}, so its predictions would be "
            f"random. Train it first, with `pairtune train --model {name}`."
        )
    return model.eval(), spec, tokenizer


def _from_pretrained(name: str, config: Any, spec: Spec) -> tuple[Any, set[str]]:
    """The model, and the names of the tensors that the checkpoint did not supply."""
    # Else a model with only .bin weights starts a thread that asks the Hub to convert them.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    head = _HEADS[spec.as_task.head.per_token]
    kind = getattr(transformers, "AutoModel" + head * (spec.encoder == "cross"))
    load = partial(
        kind.from_pretrained,
        name,
        config=config,
        dtype=torch.float32,
        trust_remote_code=False,
        weights_only=True,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    with hub_errors(name), quiet_transformers(), torch.random.fork_rng(devices=[]):
        try:
            # A downloaded copy comes first, so that a poor network costs nothing.
            model, report = load(local_files_only=True)
        except OSError:
            model, report = load()
    return model, {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide its table of missing weights, which we check ourselves, and its bar for local loads."""
    logging = transformers.utils.logging
    level = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        logging.set_verbosity(level)
        logging.set_tqdm_hook(hook)


def _encoder_names(model: Any) -> set[str]:
    encoder = {id(p) for key, p in model.base_model.named_parameters() if "pooler" not in key}
    return {key for key, parameter in model.named_parameters() if id(parameter) in encoder}


def _set_dropout(config: Any, rate: float | None, scale: float | None) -> None:
    """A rate of None follows another rate, and so is scaled with it."""
    for key, value in config.to_dict().items():
        is_rate = value is None or (isinstance(value, int | float) and not isinstance(value, bool))
        if not is_rate or not ("dropout" in key or key.endswith("pdrop")):
            continue
        if rate is not None:
            setattr(config, key, float(rate))
        elif scale is not None and value:
            if value * scale >= 1:
                raise PairtuneError(
                    f"--dropout_scale {scale:g} takes {key} from {value:g} to {value * scale:g}, "
                    "but a rate must stay below 1."
                )
            setattr(config, key, value * scale)


@torch.no_grad()
def _add_word(model: Any, number: int) -> None:
    """It starts as the mean of the others."""
    known = model.get_input_embeddings().weight
    mean = known[:number].mean(dim=0)
    if number >= len(known):
        with quiet_transformers(), torch.random.fork_rng(devices=[]):
            model.resize_token_embeddings(number + 1, mean_resizing=False)
    model.get_input_embeddings().weight[number] = mean


def is_classifier(config: Any, per_token: bool = False) -> bool:
    return any(name.endswith(_HEADS[per_token]) for name in config.architectures or ())


def _inferred_spec(config: Any, tokenizer: Any) -> Spec:
    limit = min(length_limit(config, tokenizer) or _USUAL_LIMIT, tokenizer.model_max_length)
    tags = is_classifier(config, per_token=True)
    task = task_of_head(class_names(config), getattr(config, "problem_type", None), tags)
    return Spec.of(task, Limits(limit), foreign=True, single_text=tags)
