"""A `PairClassifier` that release 0.1.0 pickled names this module."""

from pairtune.commands.estimator import PairClassifier

__all__ = ["PairClassifier"]
