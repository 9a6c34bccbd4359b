"""Writing a model folder that transformers and sentence-transformers open as it is."""

import copy
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from pairtune.models.bi_encoder import BiEncoder, named_weights, write_modules
from pairtune.models.record import FORMAT_VERSION
from pairtune.models.spec import Spec
from pairtune.models.stock import last_linear
from pairtune.utils.files import replacing, write_text, writing


def write_all_but_weights(folder: Path, model: Any, tokenizer: Any, spec: Spec) -> None:
    write_config(folder, model, spec)
    if isinstance(model, BiEncoder):
        write_modules(folder, model.config.hidden_size, spec.max_length)
    # `pipeline` and CrossEncoder cut texts at this length, as training did.
    tokenizer = copy.copy(tokenizer)
    tokenizer.model_max_length = spec.max_length
    with writing(folder), tempfile.TemporaryDirectory() as staging:
        try:
            tokenizer.save_pretrained(staging)
        except Exception as error:  # The Rust writer raises a bare Exception on a full disk.
            raise OSError(str(error)) from error
        for file in filter(Path.is_file, Path(staging).iterdir()):
            with replacing(folder / file.name) as partial:
                shutil.copyfile(file, partial)


def write_config(folder: Path, model: Any, spec: Spec) -> None:
    config = copy.deepcopy(model.config)
    config.architectures = [type(model.base if isinstance(model, BiEncoder) else model).__name__]
    config.dtype = "float32"
    config.pairtune = {"format_version": FORMAT_VERSION, **asdict(spec)}
    problems = {"classification": "single_label_classification", "regression": "regression"}
    config.problem_type = problems.get(spec.task)
    # Unless told, CrossEncoder puts a single output through a sigmoid.
    activation = "activation.Sigmoid" if spec.task == "ranking" else "linear.Identity"
    config.sentence_transformers = {"activation_fn": f"torch.nn.modules.{activation}"}
    vars(config).pop("sbert_ce_default_activation_function", None)
    write_text(folder / "config.json", config.to_json_string())


def rescale_outputs(
    tensors: Mapping[str, Tensor], model: Any, centre: float, spread: float
) -> dict[str, Tensor]:
    """Fold `output * spread + centre` into the last layer, so any tool gives the user's scale."""
    names = {id(tensor): name for name, tensor in named_weights(model).items()}
    last, scaled = last_linear(model), dict(tensors)
    scaled[names[id(last.weight)]] = tensors[names[id(last.weight)]] * spread
    if last.bias is not None:
        scaled[names[id(last.bias)]] = tensors[names[id(last.bias)]] * spread + centre
    return scaled
