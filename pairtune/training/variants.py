"""Opening the base model, in the variants that flags ask for: a new LSTM, and memory tokens.

The rest of training sees only a `Model`.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pairtune.config import Config
from pairtune.data.pairs import Splits
from pairtune.models.devices import Hardware
from pairtune.models.format import LSTM_FAMILY
from pairtune.models.lstm.language_model import learned_lstm
from pairtune.models.memory_tokens import with_memory
from pairtune.models.model import Model
from pairtune.runs.checkpoint import Checkpoint
from pairtune.training.auto.base_model import warn_of_language
from pairtune.training.distillation import read_unlabelled
from pairtune.training.distributed import World
from pairtune.utils.errors import PairtuneError


def check_variants(config: Config) -> None:
    """Refuse the flags that a variant cannot honour."""
    is_lstm = _is_new_lstm(config.model)
    if config.freeze_layers and is_lstm:
        raise PairtuneError("--freeze_layers is for pretrained models; the LSTM must learn whole.")
    if config.freeze_layers and config.memory_tokens:
        raise PairtuneError("--memory_tokens learns an embedding, which --freeze_layers freezes.")


def is_pretrained(config: Config) -> bool:
    """Whether the base model exists before the run, so that it can be tried out frozen."""
    return not _is_new_lstm(config.model)


@contextmanager
def open_base_model(
    name: str, config: Config, splits: Splits, hardware: Hardware, world: World
) -> Iterator[Model]:
    """The model of this name. Its files may be gone after the block, so set its head inside."""
    assert splits.train
    with ExitStack() as stack:
        if _is_new_lstm(name):
            more = None if config.unlabelled is None else read_unlabelled(config, splits.train)
            folder = stack.enter_context(learned_lstm(splits, more, hardware.device, world.lead))
            # It goes by its texts, since another machine would round its weights otherwise.
            model = Model(folder, digest=folder.name)
        else:
            model = Model(Checkpoint.find(name).model)
        if model.config.model_type != LSTM_FAMILY and config.model is not None:
            warn_of_language(name, model.tokenizer, splits.train.labelled())
        if config.memory_tokens:
            model.extend_tokenizer(with_memory(model.tokenizer, config.memory_tokens, name))
        yield model


def _is_new_lstm(name: str | None) -> bool:
    """Whether --model asks for a new LSTM. A folder of that name is a model like any other."""
    return name == "lstm" and not Path("lstm", "config.json").exists()
