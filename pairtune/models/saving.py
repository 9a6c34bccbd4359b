"""Writing a model folder that transformers and sentence-transformers open as it is."""

import copy
import shutil
import tempfile
from pathlib import Path
from typing import Any

from pairtune.models.bi_encoder import BiEncoder, write_modules
from pairtune.models.format import FORMAT_VERSION
from pairtune.models.parts import takes_segments
from pairtune.models.spec import Spec
from pairtune.utils.files import replacing, write_text, writing


def write_all_but_weights(folder: Path, model: Any, tokenizer: Any, spec: Spec) -> None:
    """Write a model's config and tokenizer."""
    write_config(folder, model, spec)
    if isinstance(model, BiEncoder):
        write_modules(folder, model.config.hidden_size, spec.max_length)
    # `pipeline` and CrossEncoder cut texts at this length, as training did.
    tokenizer = copy.copy(tokenizer)
    tokenizer.model_max_length = spec.max_length
    if not takes_segments(model.config, tokenizer):
        names = [name for name in tokenizer.model_input_names if name != "token_type_ids"]
        tokenizer.model_input_names = names
    # Spelled out, so that the files can be read without the tokenizer's class.
    stated = ("model_input_names", "padding_side", "truncation_side")
    tokenizer.init_kwargs = tokenizer.init_kwargs | {key: getattr(tokenizer, key) for key in stated}
    with writing(folder), tempfile.TemporaryDirectory() as staging:
        try:
            tokenizer.save_pretrained(staging)
        except Exception as error:  # The Rust writer raises a bare Exception on a full disk.
            raise OSError(str(error)) from error
        for file in filter(Path.is_file, Path(staging).iterdir()):
            with replacing(folder / file.name) as partial:
                shutil.copyfile(file, partial)


def write_config(folder: Path, model: Any, spec: Spec) -> None:
    """Write config.json, with the spec under "pairtune"."""
    config = copy.deepcopy(model.config)
    config.architectures = [type(model.base if isinstance(model, BiEncoder) else model).__name__]
    config.dtype = "float32"
    config.pairtune = {"format_version": FORMAT_VERSION, **spec.model_dump(mode="json")}
    head = spec.as_task.head
    config.problem_type = head.problem_type
    # Unless told, CrossEncoder puts a single output through a sigmoid.
    config.sentence_transformers = {"activation_fn": f"torch.nn.modules.{head.activation}"}
    vars(config).pop("sbert_ce_default_activation_function", None)
    write_text(folder / "config.json", config.to_json_string())
