"""Linear heads on a frozen model's features: what the start is worth before any fine-tuning."""

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.sequences import Limits
from pairtune.evaluation import paired
from pairtune.evaluation.baselines import out_of_fold
from pairtune.evaluation.intervals import BLOCKS
from pairtune.inference.torch_backend import TorchBackend
from pairtune.models.devices import Hardware
from pairtune.models.model import Model
from pairtune.models.spec import Spec
from pairtune.tasks.base import Linear, Task
from pairtune.tasks.metrics import Tally
from pairtune.utils.log import quiet

FEW_ROWS = 300
"""Up to this many training rows, fine-tuning must beat the frozen start to be kept."""
FOLDS = 4
_TRIAL_ROWS, _TRIAL_LIMITS = 200, Limits(128)


def fit_head(
    task: Task,
    features: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    final: bool = True,
) -> Linear:
    """A head on (rows, width) features.

    A trained head's input varies mostly along the few directions that its own task needed. So a
    `final` head is fitted after half whitening, which lets weaker directions count. That makes
    its weights large, which dropout turns into noise, so a head for fine-tuning goes without.
    """
    mean = features.mean(axis=0, dtype=np.float64)
    _, spreads, directions = np.linalg.svd(features - mean, full_matrices=False)
    top = spreads[0] or 1
    basis = directions.T / (spreads / top + 0.01) ** (0.5 if final else 0)
    basis /= np.sqrt((((features - mean) @ basis) ** 2).sum(axis=1).mean()) or 1
    fitted = task.fit_linear((features - mean) @ basis, targets, 10.0 if final else 0.3, weights)
    weight = fitted.weight @ basis.T
    return Linear(weight, fitted.bias - weight @ mean)


def tally_of(task: Task, outputs: np.ndarray, pairs: Pairs, metric: str) -> Tally:
    tallies = task.tallies(outputs.astype(np.float64), pairs, BLOCKS)
    return next(each for each in tallies if metric in each.values())


def is_clearly_better(rival: str, usual: str, task: Task, train: Pairs, hardware: Hardware) -> bool:
    """Whether `rival` has the lower cross-validated loss, frozen, on some of the training rows."""
    pairs = train.take(task.sample(train, _TRIAL_ROWS))
    old, new = (_cross_validated(name, task, pairs, hardware) for name in (usual, rival))
    return bool(np.isfinite([old, new]).all()) and has_clearly_lower_loss(new, old, task, pairs)


def has_clearly_lower_loss(new: np.ndarray, old: np.ndarray, task: Task, pairs: Pairs) -> bool:
    """Of two sets of outputs for the same rows."""
    first, second = (tally_of(task, each, pairs, "loss") for each in (old, new))
    found = paired.permutation(first, second, "loss")
    return found.difference < 0 and found.p_value < 0.01


def _cross_validated(name: str, task: Task, pairs: Pairs, hardware: Hardware) -> np.ndarray:
    with quiet():
        model = Model(name)
        model.set_head(Spec.of(task, _TRIAL_LIMITS))
        network, tokenizer = model.network(hardware), model.tokenizer
        runner = TorchBackend(network, hardware.device, task.outputs)
        features = runner.features(encode(pairs, tokenizer, _TRIAL_LIMITS))
    targets = task.targets(pairs)

    def fit_and_score(held: np.ndarray) -> np.ndarray:
        return fit_head(task, features[~held], targets[~held])(features[held])

    return out_of_fold(task, pairs, FOLDS, fit_and_score)
