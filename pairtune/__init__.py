"""Fine-tune BERT-family models on sentence pairs.

The names in `__all__` are the public interface. Each loads on first use, so that importing
pairtune, reading a file and `--help` never wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "Config": "config",
    "PairtuneError": "utils.errors",
    "PairClassifier": "commands.estimator",
    "check": "commands.check",
    "compare": "commands.compare",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "load": "commands.load",
    "predict": "commands.predict",
    "suspects": "commands.suspects",
    "train": "commands.train",
}

__all__ = [
    "Config",
    "PairClassifier",
    "PairtuneError",
    "check",
    "compare",
    "evaluate",
    "export",
    "load",
    "predict",
    "suspects",
    "train",
]

if TYPE_CHECKING:
    from pairtune.commands.check import check
    from pairtune.commands.compare import compare
    from pairtune.commands.estimator import PairClassifier
    from pairtune.commands.evaluate import evaluate
    from pairtune.commands.export import export
    from pairtune.commands.load import load
    from pairtune.commands.predict import predict
    from pairtune.commands.suspects import suspects
    from pairtune.commands.train import train
    from pairtune.config import Config
    from pairtune.utils.errors import PairtuneError


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pairtune' has no attribute {name!r}")
    return getattr(import_module(f"pairtune.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
