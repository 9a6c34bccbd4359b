"""Loading a model's tokenizer and config, and saying plainly why a model cannot be loaded."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pairtune.utils.errors import PairtuneError, brief
from pairtune.utils.hub import download_errors

Tokenizer = Any
"""A transformers tokenizer. Naming its class would import transformers."""

# These number their positions from the pad id + 1, so 514 rows hold 512 tokens.
_COUNT_FROM_PAD = frozenset(
    {"camembert", "data2vec-text", "esm", "ibert", "longformer", "luke", "mpnet", "roberta"}
    | {"roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod"}
)
_NO_LIMIT = 10**6
"""transformers writes "no limit" as a huge number."""
_MOST_INVENTED_TOKENS = 8


def load_tokenizer(name: str | Path) -> Tokenizer:
    """The tokenizer of a model in a folder or on the Hub."""
    from transformers import AutoTokenizer

    name = _expanded(name)
    load = partial(AutoTokenizer.from_pretrained, name, trust_remote_code=False)
    with loading_errors(name):
        # A downloaded copy comes first. Otherwise transformers asks the Hub about each optional
        # file, which is slow, and without a network can fail though all that matters is here.
        with suppress(Exception):
            tokenizer = load(local_files_only=True)
            if _has_vocabulary(tokenizer, name):
                return tokenizer
        tokenizer = load()
    if not _has_vocabulary(tokenizer, name):
        raise PairtuneError(
            f"{name} has no tokenizer, or one with no vocabulary. Save the model's tokenizer "
            "into the same folder with tokenizer.save_pretrained(FOLDER)."
        )
    return tokenizer


def load_config(name: str | Path) -> Any:
    """transformers' config of a model in a folder or on the Hub."""
    from transformers import AutoConfig

    with loading_errors(name):
        return AutoConfig.from_pretrained(_expanded(name), trust_remote_code=False)


def require_fit(config: Any, tokenizer: Tokenizer, name: str | Path) -> None:
    """Refuse a tokenizer that can give an id for which the model has no embedding."""
    rows = getattr(config, "vocab_size", None)
    if not rows:
        return
    tokens = max(tokenizer.get_vocab().values()) + 1
    if tokens > rows:
        raise PairtuneError(
            f"The tokenizer of {name} has {tokens:,} tokens, but its model has only {rows:,} "
            "embeddings. Save the model's own tokenizer into its folder; or, if you added tokens, "
            "call model.resize_token_embeddings(len(tokenizer)) and save the model again."
        )


def length_limit(config: Any, tokenizer: Tokenizer) -> int | None:
    """The most tokens that the model takes, or None if it has no limit.

    The tokenizer's own figure comes second: a saved run holds its training length there.
    """
    rows = getattr(config, "max_position_embeddings", None)
    if rows is None:
        return tokenizer.model_max_length if tokenizer.model_max_length < _NO_LIMIT else None
    if rows <= 0:
        return None
    if config.model_type in _COUNT_FROM_PAD:
        pad_id = 1 if config.pad_token_id is None else config.pad_token_id
        return rows - pad_id - 1
    return rows


@contextmanager
def loading_errors(name: str | Path) -> Iterator[None]:
    """Turn a failure to load a model, from a folder or the Hub, into a message with the cause."""
    name = _expanded(name)
    _check_path(name)
    with download_errors("model", name):
        try:
            yield
        except (PairtuneError, MemoryError):
            raise
        except Exception as error:  # The Rust loaders raise a bare Exception for a damaged file.
            message = _explain_own_fault(name, error)
            if message is None:
                raise
            raise PairtuneError(message) from error


def _expanded(name: str | Path) -> str:
    """The name with `~` expanded, as a string: a Path would respell a Hub name on Windows."""
    return os.path.expanduser(name)  # noqa: PTH111


def _has_vocabulary(tokenizer: Tokenizer, name: str | Path) -> bool:
    """Whether the tokenizer is real. Given no files, transformers invents one of a few tokens."""
    files = {"tokenizer.json", *tokenizer.vocab_files_names.values()}
    has_file = any(Path(name, file).is_file() for file in files)
    invented = 0 if has_file else _MOST_INVENTED_TOKENS
    return tokenizer.vocab_size > len(tokenizer.all_special_ids) + invented


def _check_path(name: str | Path) -> None:
    """Keep what is plainly a local path from being asked of the Hub."""
    text = str(name)
    if os.path.isdir(text):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        return
    if os.path.exists(text):  # noqa: PTH110
        raise PairtuneError(f"{name} is a file. Give the folder that holds the model.")
    if Path(text).is_absolute() or text.startswith((".", "~")) or text.count("/") > 1:
        raise PairtuneError(
            f"The model folder {name} does not exist. Give a folder, or a name on the Hugging "
            "Face Hub such as google-bert/bert-base-uncased."
        )


def _explain_own_fault(name: str, error: Exception) -> str | None:
    """The message for a fault in the model's own files. None if the Hub may be the cause."""
    if "trust_remote_code" in str(error):
        return f"{name} needs to run its own code, which pairtune never does. Choose another model."
    if not os.path.isdir(name):  # noqa: PTH112
        return None
    if not Path(name, "config.json").is_file():
        return f"{name} is not a model folder: it has no config.json."
    return f"Could not load the model in {name}: a file is missing or damaged ({brief(error)})"
