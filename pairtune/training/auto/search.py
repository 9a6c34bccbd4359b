"""Tuning the rate, the layer decay and the epochs on dev, within a budget of time."""

import json
import math
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from pairtune.config import Config, Plan
from pairtune.runs.layout import TRIALS, WINNER
from pairtune.runs.record import Search
from pairtune.runs.run import Run
from pairtune.runs.selection import selection_key
from pairtune.tasks.metrics import Scores
from pairtune.training.callbacks import Callback
from pairtune.training.schedule import History
from pairtune.training.trainer import Diverged, Trainer
from pairtune.utils.console import clock
from pairtune.utils.errors import Interrupted, PairtuneError, require
from pairtune.utils.log import logger, quiet
from pairtune.utils.signals import StopRequest

TUNABLE = ("learning_rate", "layer_decay", "epochs")
_NOT_IN_WINNER = {"data_dir", "output_dir", "resume", "overwrite", "rebuild_cache", "search"}


@dataclass
class _Log:
    """search.json, from which the study is rebuilt on resuming."""

    seconds: float = 0.0
    trials: list[dict[str, Any]] = field(default_factory=list)
    """Each has `settings`, `dev` (the scores after each epoch) and `complete`."""


def require_optuna() -> ModuleType:
    """The optuna module, or an error that says which extra to install."""
    return require("optuna", "search", "--search")


def names_to_tune(config: Config) -> list[str]:
    """The settings to tune: those of `TUNABLE` that the user has not given."""
    fixed = ("epochs",) if config.max_steps else ()
    if names := [name for name in TUNABLE if getattr(config, name) is None and name not in fixed]:
        return names
    raise PairtuneError(
        "--search has nothing to tune, since --learning_rate, --layer_decay and --epochs are all "
        "given. Leave at least one of them out."
    )


def search(trainer: Trainer, run: Run) -> Trainer:
    """Try settings until the time is up. Note the best in the run, and return a trainer with them.

    Test is never scored.
    """
    world, plan = trainer.world, trainer.plan
    assert plan.search and run.record.search
    names = run.record.search.tuned
    log = world.lead(partial(_read_log, run.output_dir / TRIALS))
    began = time.monotonic() - log.seconds
    deadline = began + 60 * plan.search
    study = _Study(plan, names, log)
    logger.info(
        f"Searching over {', '.join(names)} for {clock(max(0, deadline - time.monotonic()))}."
    )

    with StopRequest() as stop:
        while not world.most(time.monotonic() >= deadline)[0]:
            trial = study.ask()
            with suppress(_OutOfTime):
                outcome = _Trial(trainer, trial, deadline, stop).run()
                log.trials.append(outcome)
                study.tell(trial, outcome)
                logger.info(f"Trial {len(log.trials)}: {_describe(outcome, plan.metric)}")
            log.seconds = time.monotonic() - began
            world.lead(partial(run.save_trials, asdict(log)))
            if signal := world.most(stop.signal)[0]:
                raise Interrupted(signal)

    plan = _winning_plan(plan, log)
    defaults = asdict(Config())
    kept = {k: v for k, v in asdict(plan).items() if v != defaults[k] and k not in _NOT_IN_WINNER}
    comment = f"The best on dev of {len(log.trials)} trials. Use it with --config."
    world.lead(partial(run.save_winner, comment, kept))
    logger.info(f"These settings are in {run.output_dir / WINNER}. Training with them now.")
    winner = {name: getattr(plan, name) for name in names}
    run.update(config=plan, search=Search(tuned=names, trials=len(log.trials), winner=winner))
    world.lead(run.save_record)
    return trainer.but(plan=plan)


def _winning_plan(plan: Plan, log: _Log) -> Plan:
    complete = [trial for trial in log.trials if trial["complete"]]
    if not complete:
        logger.warning(
            "No trial finished in time, so the default recipe stays. Give --search more minutes."
        )
        return plan
    metric = plan.metric
    best = max(complete, key=lambda trial: selection_key(_best_dev(trial, metric), metric))
    logger.info(
        f"Winner: {_describe(best, metric)} Dev chose it, so only test can judge it fairly."
    )
    return replace(plan, **best["settings"])


class _Study:
    """Optuna's study. All processes build the same one and see the same scores, so they agree."""

    def __init__(self, plan: Plan, names: list[str], log: _Log) -> None:
        self._optuna = optuna = require_optuna()
        self._metric, kinds, rate = plan.metric, optuna.distributions, plan.learning_rate
        ranges = {
            "learning_rate": kinds.FloatDistribution(rate / 5, min(1, rate * 5), log=True),
            "layer_decay": kinds.FloatDistribution(min(0.65, plan.layer_decay), 1.0),
            "epochs": kinds.IntDistribution(max(1, plan.epochs * 2 // 3), plan.epochs * 2),
        }
        self._space = {name: ranges[name] for name in names}
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        seed = (plan.seed + len(log.trials)) % 2**32
        self._study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=5),
            pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
        )
        for earlier in log.trials:
            self._study.enqueue_trial(earlier["settings"])
            trial = self.ask()
            for epoch, scores in enumerate(earlier["dev"]):
                trial.report(selection_key(scores, plan.metric)[0], epoch)
            self.tell(trial, earlier)
        if not log.trials:  # The recipe goes first.
            self._study.enqueue_trial({name: getattr(plan, name) for name in names})

    def ask(self) -> Any:
        """The next trial."""
        return self._study.ask(self._space)

    def tell(self, trial: Any, outcome: dict[str, Any]) -> None:
        """Report how a trial ended."""
        if outcome["complete"]:
            self._study.tell(
                trial, selection_key(_best_dev(outcome, self._metric), self._metric)[0]
            )
        else:
            self._study.tell(trial, state=self._optuna.trial.TrialState.PRUNED)


class _OutOfTime(Exception):
    """The time ran out, or a signal came, before a trial had an outcome."""


class _Trial(Callback):
    """One training with a trial's settings, which stops early if it falls behind the others."""

    def __init__(self, trainer: Trainer, trial: Any, deadline: float, stop: StopRequest) -> None:
        self._trainer, self._trial, self._deadline, self._stop = trainer, trial, deadline, stop
        self._dev: list[Scores] = []

    def run(self) -> dict[str, Any]:
        """Train, and return the trial's entry in the log."""
        plan = replace(self._trainer.plan, **self._trial.params)
        with quiet(), suppress(Diverged):
            self._trainer.fit(plan, [self])
        complete = len(self._dev) == plan.epochs
        return {"settings": self._trial.params, "dev": self._dev, "complete": complete}

    def on_step(self, history: History) -> None:
        must_stop = bool(self._stop.signal) or time.monotonic() >= self._deadline
        if self._trainer.world.most(must_stop)[0]:
            raise _OutOfTime

    def on_epoch(self, history: History) -> None:
        scores = history.epochs[-1].dev
        self._trial.report(selection_key(scores, self._trainer.plan.metric)[0], len(self._dev))
        self._dev.append(scores)

    def should_stop(self, history: History) -> bool:
        return self._trial.should_prune()


def _best_dev(trial: dict[str, Any], metric: str) -> Scores:
    """The dev scores of a trial's best epoch."""
    return max(trial["dev"], key=lambda scores: selection_key(scores, metric))


def _describe(trial: dict[str, Any], metric: str) -> str:
    settings = ", ".join(f"{name} {value:.3g}" for name, value in trial["settings"].items())
    if not trial["complete"]:
        return f"{settings}: given up after {len(trial['dev'])} epoch(s)."
    value = _best_dev(trial, metric)[metric]
    return f"{settings}: dev {metric} {math.nan if value is None else value:.4f}."


def _read_log(path: Path) -> _Log:
    if not path.exists():
        return _Log()
    try:
        return _Log(**json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        logger.warning(f"{path} is damaged, so the search starts over.")
        return _Log()
