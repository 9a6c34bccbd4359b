"""Loading a `Model`'s weights through transformers. No code of a model's own is ever run."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from pairtune.data.tokens.tokenizer import (
    load_config,
    loading_errors,
)
from pairtune.models.bi_encoder import HEAD, BiEncoder, named_weights
from pairtune.models.format import WEIGHTS, require_known_format
from pairtune.models.lstm.architecture import register_lstm
from pairtune.models.module_head import ModuleHead
from pairtune.models.parts import last_linear
from pairtune.models.spec import Spec, class_names, head_suffix, is_classifier
from pairtune.models.weights import DamagedFile, read_weights
from pairtune.tasks import task_of_head
from pairtune.tasks.conversion import output_order
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import logger

register_lstm()

# On CUDA their constructors fetch a kernel from the Hub and run it, whatever `use_kernels` says.
_FETCH_KERNELS = frozenset({"mra", "rwkv", "yoso"})


def model_config(name: str) -> Any:
    """A checkpoint's config, if pairtune can use the model."""
    config = load_config(name)
    if getattr(config, "quantization_config", None):
        raise PairtuneError(f"{name} is quantized. Use the model that it was made from.")
    if config.model_type in _FETCH_KERNELS:
        raise PairtuneError(
            f"{name} needs to run code from the Hub, which pairtune never does. "
            "Choose another model."
        )
    # A config can name an attention kernel on the Hub, which transformers would fetch and run.
    config._attn_implementation = None
    stored = getattr(config, "pairtune", None)
    if isinstance(stored, dict):
        require_known_format(stored.get("format_version", 1), name)
    # A classifier on the Hub has its head already, and is spared a request for modules.json.
    may_have_modules = expand(name).is_dir() or not is_classifier(config)
    if may_have_modules and (head := ModuleHead.find(name, config)):
        head.state_in(config)
    return config


def head_order(config: Any, spec: Spec) -> list[int] | None:
    """Where each of our outputs is in the checkpoint's head; None if that head is of no use."""
    per_token = spec.as_task.head.per_token
    if spec.encoder == "bi" or not is_classifier(config, per_token):
        return None
    theirs = task_of_head(class_names(config), config.problem_type, per_token)
    return output_order(spec.as_task, theirs)


def with_dropout(config: Any, rate: float | None, scale: float | None) -> Any:
    """A copy of the config, with every dropout rate set to `rate` or multiplied by `scale`."""
    config = copy.deepcopy(config)
    for key, value in config.to_dict().items():
        # A rate of None follows another rate, and so is scaled with it.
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
    return config


def load_with_head(
    name: str, config: Any, spec: Spec, tokenizer: Any, added_tokens: list[int]
) -> tuple[Any, set[str]]:
    """A module to train, with a head for `spec`, and the names of its tensors that are new.

    `config` is changed to fit the head. `added_tokens` are the ids that need an embedding.
    """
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

    module, new = _from_pretrained(name, config, spec)
    lacking = sorted(_encoder_names(module) & new)
    if lacking:
        raise PairtuneError(
            f"{name} lacks {len(lacking)} of its encoder's weights, such as {lacking[0]}, or they "
            "do not fit its config.json. Save or download the model again."
        )
    for number in added_tokens:
        _add_embedding(module, number)
    if spec.encoder == "bi":
        module = BiEncoder(module, spec)
        if spec.as_task.head.cosine is None:  # A head that reads the cosine starts as the identity.
            new.add(f"{HEAD}.weight")
    elif order is not None and not new:
        for parameter in last_linear(module).parameters():
            parameter.data = parameter.data[order]
        logger.info(f"Keeping the trained head of {name}: it fits these labels.")
    else:
        last = {id(parameter) for parameter in last_linear(module).parameters()}
        new |= {key for key, tensor in named_weights(module).items() if id(tensor) in last}
    if (had_head or hasattr(config, "pairtune")) and new:
        logger.info(f"Replacing the head of {name}: {_why_replaced(spec, old_labels)}.")
    return module, new


def _why_replaced(spec: Spec, old_labels: list[str]) -> str:
    if spec.encoder == "bi":
        return "a bi-encoder always starts with a new one"
    if spec.as_task.kind.scale:
        return f"{spec.task} always starts with a new one"
    return f"it was trained for other labels ({', '.join(map(str, old_labels[:6]))})"


def load_trained(name: str, config: Any, spec: Spec) -> Any:
    """A module with a trained head: float32, and in evaluation mode."""
    tensors: dict[str, Tensor] = {}
    path = Path(name, WEIGHTS)
    if path.exists():
        try:
            tensors, _ = read_weights(path, ours=False)
        except DamagedFile as error:
            raise PairtuneError(f"{error}. Copy the model again, or train it again.") from error
    module, missing = _from_pretrained(name, config, spec)
    if spec.encoder == "bi":
        module = BiEncoder(module, spec)
        head = {key: tensors.get(f"{HEAD}.{key}") for key in ("weight", "bias")}
        missing |= {f"{HEAD}.{key}" for key, tensor in head.items() if tensor is None}
        if not missing:
            module.head.load_state_dict(head)
    if missing:
        raise PairtuneError(
            f"{name} has no trained head: it lacks {min(missing)}, so its predictions would be "
            f"random. Train it first, with `pairtune train --model {name}`."
        )
    return module.eval()


def _from_pretrained(name: str, config: Any, spec: Spec) -> tuple[Any, set[str]]:
    """The model, and the names of the tensors that the checkpoint did not supply."""
    # Else a model with only .bin weights starts a thread that asks the Hub to convert them.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    kind = transformers.AutoModel
    if spec.encoder == "cross":
        kind = getattr(transformers, "AutoModel" + head_suffix(spec.as_task.head.per_token))
    load = partial(
        kind.from_pretrained,
        name,
        config=config,
        dtype=torch.float32,
        trust_remote_code=False,
        # Else a model on CUDA fetches kernels from the Hub, and runs them.
        use_kernels=False,
        weights_only=True,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    with loading_errors(name), quiet_transformers(), torch.random.fork_rng(devices=[]):
        try:
            # A downloaded copy comes first, so that a poor network costs nothing.
            model, report = load(local_files_only=True)
        except OSError:
            model, report = load()
    missing = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
    lacks_its_head = "head.dense.weight" in missing and not spec.as_task.head.per_token
    if lacks_its_head and (head := ModuleHead.find(name, config)):
        missing -= head.load_into(model)
    return model, missing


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


@torch.no_grad()
def _add_embedding(model: Any, number: int) -> None:
    """Give a new token an embedding, which starts as the mean of the others."""
    known = model.get_input_embeddings().weight
    mean = known[:number].mean(dim=0)
    if number >= len(known):
        with quiet_transformers(), torch.random.fork_rng(devices=[]):
            model.resize_token_embeddings(number + 1, mean_resizing=False)
    model.get_input_embeddings().weight[number] = mean
