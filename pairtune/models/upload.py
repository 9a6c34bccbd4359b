"""Uploading a model's folder to the Hugging Face Hub."""

import glob
import re
from fnmatch import fnmatchcase
from pathlib import Path

from huggingface_hub import HfApi

from pairtune.utils.errors import PairtuneError
from pairtune.utils.hub import upload_errors
from pairtune.utils.log import logger

# What some library would load as a part of the model, so that an old one spoils the new model.
_MODEL_FILES = (
    # Weights, whole or in shards, for any framework.
    *("*.safetensors", "*.index.json", "*pytorch_model*.bin", "tf_model*.h5", "flax_model*"),
    *("rust_model.ot", "*.onnx", "*.onnx_data", "*.onnx.data", "*.gguf", "openvino/*"),
    *("adapter_*", "generation_config.json", "training_args.bin"),
    # Tokenizers.
    *("tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "chat_template.*"),
    *("vocab.txt", "vocab.json", "merges.txt", "bpe.codes", "*.model"),
    # sentence-transformers' modules.
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
    "[0-9]_[A-Z]*/*",
    # pairtune's own.
    "export.json",
)
_DATA_FILES = ("*.csv", "*.tsv", "*.jsonl", "*.parquet", "*.xlsx", "*report.html")


def require_repository(name: str) -> None:
    """Refuse what is not the name of a repository."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII):
        raise PairtuneError(f"--push_to_hub is {name!r}, but should be OWNER/NAME.")


def push(folder: Path, files: list[str], repository: str, public: bool) -> str:
    """Upload these files of `folder`, and return the model's address.

    The same commit deletes the files of any earlier model. Others, such as a licence, are kept.
    """
    hub = HfApi()
    with upload_errors(repository):
        address = hub.create_repo(repository, private=not public, exist_ok=True)
        # A repository that was there already has kept its own visibility.
        is_private = hub.model_info(repository).private
        if not is_private and not public:
            raise PairtuneError(
                f"{repository} exists and is public, so nothing was uploaded. Pass --public, or "
                "choose another name."
            )
        others = sorted(set(hub.list_repo_files(repository)) - set(files))
        if is_private and public:
            _require_no_data(repository, others)
        stale = _matching(others, _MODEL_FILES)
        hub.upload_folder(
            repo_id=repository,
            folder_path=folder,
            allow_patterns=files,
            delete_patterns=[glob.escape(file) for file in stale],
            commit_message="Upload a model trained with pairtune",
        )
        if stale:
            logger.info(f"Deleted the earlier model's files from {repository}: {', '.join(stale)}.")
        if is_private and public:
            hub.update_repo_settings(repository, private=False)
            logger.info(f"{repository} was private. It is now public, with its earlier commits.")
    return str(address)


def _require_no_data(repository: str, files: list[str]) -> None:
    """Refuse to open a private repository that may hold the user's texts."""
    data = _matching(files, _DATA_FILES)
    if data:
        raise PairtuneError(
            f"{repository} is private and holds {data[0]}, which --public would show to everyone, "
            "so nothing was uploaded. Choose another name, or make it public on its Hub page first."
        )


def _matching(files: list[str], patterns: tuple[str, ...]) -> list[str]:
    return [file for file in files if any(fnmatchcase(file, each) for each in patterns)]
