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
from pairtune.runs.folder import TRIALS, WINNER
from pairtune.runs.record import Search
from pairtune.tasks.metrics import Scores
from pairtune.training.job import Job
from pairtune.training.loop import Diverged, History, Watcher, fit
from pairtune.utils.console import clock
from pairtune.utils.errors import Interrupted, PairtuneError, require
from pairtune.utils.files import write_json
from pairtune.utils.log import logger, quiet
from pairtune.utils.settings import write_settings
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
    return require("optuna", "search", "--search")


def names_to_tune(config: Config) -> list[str]:
    """A setting that the user gave stays as given."""
    if names := [name for name in TUNABLE if getattr(config, name) is None]:
        return names
    raise PairtuneError(
        "--search has nothing to tune, since --learning_rate, --layer_decay and --epochs are all "
        "given. Leave at least one of them out."
    )


def search(job: Job, folder: Path, names: list[str]) -> tuple[Plan, Search]:
    """The winning plan, and what run.json keeps of the search. Test is never scored."""
    optuna, config, world = require_optuna(), job.plan, job.world
    assert config.search
    log = world.lead(partial(_read_log, folder / TRIALS))
    began = time.monotonic() - log.seconds
    deadline = began + 60 * config.search
    space = {name: _space(optuna, config)[name] for name in names}
    study = _study(optuna, job, log, space)
    logger.info(
        f"Searching over {', '.join(names)} for {clock(max(0, deadline - time.monotonic()))}."
    )

    with StopRequest() as stop:
        while not world.most(time.monotonic() >= deadline)[0]:
            trial = study.ask(space)
            with suppress(_OutOfTime):
                found = _Trial(job, trial, deadline, stop).run()
                log.trials.append(found)
                _tell(optuna, study, trial, job, found)
                logger.info(f"Trial {len(log.trials)}: {_describe(job, found)}")
            log.seconds = time.monotonic() - began
            world.lead(partial(write_json, folder / TRIALS, asdict(log)))
            if signal := world.most(stop.signal)[0]:
                raise Interrupted(signal)

    complete = [trial for trial in log.trials if trial["complete"]]
    if complete:
        best = max(complete, key=lambda trial: max(map(job.merit, trial["dev"])))
        config = replace(config, **best["settings"])
        logger.info(
            f"Winner: {_describe(job, best)} Dev chose it, so only test can judge it fairly."
        )
    else:
        logger.warning(
            "No trial finished in time, so the default recipe stays. Give --search more minutes."
        )
    defaults = asdict(Config())
    kept = {k: v for k, v in asdict(config).items() if v != defaults[k] and k not in _NOT_IN_WINNER}
    comment = f"The best on dev of {len(log.trials)} trials. Use it with --config."
    world.lead(partial(write_settings, folder / WINNER, comment, kept))
    logger.info(f"These settings are in {folder / WINNER}. Training with them now.")
    winner = {name: getattr(config, name) for name in names}
    return config, Search(tuned=names, trials=len(log.trials), winner=winner)


def _space(optuna: Any, config: Any) -> dict[str, Any]:
    kinds, rate = optuna.distributions, config.learning_rate
    return {
        "learning_rate": kinds.FloatDistribution(rate / 5, min(1, rate * 5), log=True),
        "layer_decay": kinds.FloatDistribution(min(0.65, config.layer_decay), 1.0),
        "epochs": kinds.IntDistribution(max(1, config.epochs * 2 // 3), config.epochs * 2),
    }


def _study(optuna: Any, job: Job, log: _Log, space: dict[str, Any]) -> Any:
    """Every process builds the same study and sees the same scores, so all try the same trials."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    seed = (job.plan.seed + len(log.trials)) % 2**32
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=5),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3),
    )
    for earlier in log.trials:
        study.enqueue_trial(earlier["settings"])
        trial = study.ask(space)
        for epoch, scores in enumerate(earlier["dev"]):
            trial.report(job.merit(scores)[0], epoch)
        _tell(optuna, study, trial, job, earlier)
    if not log.trials:
        study.enqueue_trial({name: getattr(job.plan, name) for name in space})
    return study


class _OutOfTime(Exception):
    """The time ran out, or a signal came, before a trial had an outcome."""


class _Trial(Watcher):
    def __init__(self, job: Job, trial: Any, deadline: float, stop: StopRequest) -> None:
        self.job, self.trial, self.deadline, self.stop = job, trial, deadline, stop
        self.dev: list[Scores] = []

    def run(self) -> dict[str, Any]:
        plan = replace(self.job.plan, **self.trial.params)
        with quiet(), suppress(Diverged):
            fit(self.job, plan, self)
        complete = len(self.dev) == plan.epochs
        return {"settings": self.trial.params, "dev": self.dev, "complete": complete}

    def wants_more(self, history: History) -> bool:
        return not (self.dev and self.trial.should_prune())

    def after_step(self, history: History) -> None:
        if self.job.world.most(bool(self.stop.signal) or time.monotonic() >= self.deadline)[0]:
            raise _OutOfTime

    def after_epoch(self, history: History) -> None:
        if not math.isfinite((scores := self.job.dev_scores())["loss"]):
            raise Diverged("the outputs on dev were not finite")
        self.trial.report(self.job.merit(scores)[0], len(self.dev))
        self.dev.append(scores)


def _tell(optuna: Any, study: Any, trial: Any, job: Job, outcome: dict[str, Any]) -> None:
    if outcome["complete"]:
        study.tell(trial, max(map(job.merit, outcome["dev"]))[0])
    else:
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)


def _describe(job: Job, trial: dict[str, Any]) -> str:
    settings = ", ".join(f"{name} {value:.3g}" for name, value in trial["settings"].items())
    if not trial["complete"]:
        return f"{settings}: given up after {len(trial['dev'])} epoch(s)."
    value = max(trial["dev"], key=job.merit)[job.plan.metric]
    return f"{settings}: dev {job.plan.metric} {math.nan if value is None else value:.4f}."


def _read_log(path: Path) -> _Log:
    if not path.exists():
        return _Log()
    try:
        return _Log(**json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        logger.warning(f"{path} is damaged, so the search starts over.")
        return _Log()
