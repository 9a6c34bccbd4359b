"""Fine-tune BERT-family models on sentence pairs.

The names in `__all__` are the public interface. Each loads on first use, so that importing
pairtune, reading a file and `--help` never wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "Config": "config",
    "PairtuneError": "utils._errors",
    "PairClassifier": "training._estimator",
    "check": "data._checking._check",
    "compare": "evaluation._compare",
    "evaluate": "evaluation._evaluate",
    "export": "evaluation._using._export",
    "load": "evaluation._using._predictor",
    "predict": "evaluation._using._predict",
    "suspects": "training._suspects",
    "train": "training._train",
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
    from pairtune.config import Config
    from pairtune.data._checking._check import check
    from pairtune.evaluation._compare import compare
    from pairtune.evaluation._evaluate import evaluate
    from pairtune.evaluation._using._export import export
    from pairtune.evaluation._using._predict import predict
    from pairtune.evaluation._using._predictor import load
    from pairtune.training._estimator import PairClassifier
    from pairtune.training._suspects import suspects
    from pairtune.training._train import train
    from pairtune.utils._errors import PairtuneError


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'pairtune' has no attribute {name!r}")
    return getattr(import_module(f"pairtune.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
