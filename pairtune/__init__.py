"""Fine-tune BERT-family models on sentence pairs.

The names in `__all__` are the public interface. Each loads on first use, so that importing
pairtune, reading a file and `--help` never wait for torch.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

_HOMES = {
    "Config": "config",
    "PairtuneError": "utils.errors",
    "PairClassifier": "commands.estimator",
    "PairRegressor": "commands.estimator",
    "load": "runs.checkpoint",
}

if TYPE_CHECKING:  # Editors and type checkers cannot follow `__getattr__`.
    from pairtune.commands.check import check as check
    from pairtune.commands.compare import compare as compare
    from pairtune.commands.dedupe import dedupe as dedupe
    from pairtune.commands.encode import encode as encode
    from pairtune.commands.estimator import PairClassifier as PairClassifier
    from pairtune.commands.estimator import PairRegressor as PairRegressor
    from pairtune.commands.evaluate import evaluate as evaluate
    from pairtune.commands.export import export as export
    from pairtune.commands.label import label as label
    from pairtune.commands.match import match as match
    from pairtune.commands.predict import predict as predict
    from pairtune.commands.rerank import rerank as rerank
    from pairtune.commands.serve import serve as serve
    from pairtune.commands.suggest import suggest as suggest
    from pairtune.commands.suspects import suspects as suspects
    from pairtune.commands.train import train as train
    from pairtune.config import Config as Config
    from pairtune.runs.checkpoint import load as load
    from pairtune.utils.errors import PairtuneError as PairtuneError


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"pairtune.{_HOMES[name]}"), name)
    # `from pairtune import compat` asks here first, and must not start importing the commands.
    if name == "__all__" or not (name.startswith("_") or find_spec(f"pairtune.{name}")):
        commands = import_module("pairtune.cli").COMMANDS
        if name == "__all__":
            return sorted([*_HOMES, *commands])
        if name in commands:
            return getattr(import_module(f"pairtune.commands.{name}"), name)
    raise AttributeError(f"module 'pairtune' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]
