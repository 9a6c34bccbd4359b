"""--minutes: the time that a run may take, and the base model that suits it.

The choice goes by timing a model on the user's rows. `pacing.py` then sets the steps.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.sequences import Limits
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.models.devices import Hardware
from pairtune.models.model import Model
from pairtune.models.spec import Spec
from pairtune.runs.checkpoint import Checkpoint
from pairtune.training.auto import catalog
from pairtune.training.auto.base_model import ModelChoice, guess_machine, is_at_hand
from pairtune.training.auto.catalog import BaseModel
from pairtune.training.auto.job import SCORING_SHARE, START_SECONDS, TrainingJob, about
from pairtune.training.distributed import World
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import quiet

FEWEST_STEPS = 5
"""With time for fewer, a run is refused."""

_AIM = 0.97
"""The share of the time that a run plans to take."""
_FAIR_SHARE = 0.6
"""A larger model is taken if it has time for this share of its recipe's steps."""
_TRIAL_SHARE, _TRIAL_ROWS = 0.15, 1000
"""A choice that reads about so many rows with the frozen model may take this share of the time."""
_TIMING_SHARE, _LONGEST_TIMING = 0.015, 8.0
_SURELY_LATE = 1.3
_LUCKIEST = 4
"""How many times faster than its guess a machine may be."""


@dataclass(frozen=True)
class TimeBudget:
    """The minutes that the whole command may take."""

    minutes: float
    began: float
    """By `time.monotonic`."""

    def left(self, share: float = _AIM) -> float:
        """The seconds until this share of the time has passed."""
        return self.began + share * 60 * self.minutes - time.monotonic()

    @property
    def timing_seconds(self) -> float:
        """What one measurement of speed may take."""
        return min(_LONGEST_TIMING, _TIMING_SHARE * 60 * self.minutes)

    def refusal(self, seconds: float) -> PairtuneError:
        """The error for a run that would need at least these further seconds."""
        needed = time.monotonic() - self.began + seconds
        enough = math.ceil(10 * max(1.25 * needed / 60, 1.5 * self.minutes)) / 10
        return PairtuneError(
            f"--minutes {self.minutes:g} is too little: on this machine, the shortest run on these "
            f"rows takes {about(needed)}, scoring included. Pass --minutes {enough:g} or more, or "
            "use fewer rows with --max_rows."
        )

    def seconds_per_token(
        self, score: Callable[[Pairs], object], job: TrainingJob, world: World
    ) -> float:
        """The speed of scoring, on more and more rows of the largest split, in every process."""
        pairs = max(job.splits.values(), key=len)
        order, count = np.random.default_rng(0).permutation(len(pairs)), 8
        began, fastest = time.monotonic(), math.inf
        while True:
            some, started = pairs.take(order[:count]), time.monotonic()
            score(some)
            fastest = min(fastest, (time.monotonic() - started) / job.tokens_in(some))
            has_all = count >= 2 * len(pairs)  # A first call also sets things up.
            is_enough = count > 8 and time.monotonic() - began > self.timing_seconds / 2
            if world.most(has_all or is_enough)[0]:
                return fastest
            count *= 3

    def choose_model(self, job: TrainingJob, hardware: Hardware) -> tuple[str, bool]:
        """The base model's name, and whether there is time to try things on it frozen."""
        config, choice = job.config, ModelChoice(job, hardware, guess_machine(hardware))
        if config.model is not None:
            source = Checkpoint.find(config.model).model
            own = BaseModel.of(source, Model(source).config)
            return config.model, self._has_time_to_try(self._timed(choice, own, own), own)
        if settled := choice.asked_for() or choice.spare_for(job.candidates.usual):
            model, why = settled
            choice = self._timed(choice, model, model)
        else:
            usual, models = job.candidates.usual, self._largest_first(choice)
            choice = self._timed(choice, usual, models[-1])
            model = next((each for each in models if self._suits(choice, each, usual)), usual)
            why = f"it is {model.knows} and suits --minutes {self.minutes:g}"
            if model == usual and self._has_time_to_try(choice, usual):
                model, why = choice.better_rival(usual, math.inf) or (model, why)
        choice.tell(model, why)
        return model.name, self._has_time_to_try(choice, model)

    def _timed(self, choice: ModelChoice, model: BaseModel, smallest: BaseModel) -> ModelChoice:
        """The choice, with the speed at which this model runs. It refuses what cannot fit."""
        job, guess = choice.job, choice.machine
        lucky = replace(choice, machine=guess._replace(speed=_LUCKIEST * guess.speed))
        if self._has_time(lucky, smallest, FEWEST_STEPS):  # If not, nothing is downloaded.
            with quiet():
                spec = Spec.of(job.task, Limits(min(512, Model(model.name).length_limit or 512)))
                scorer = NetworkScorer.frozen(model.name, spec, choice.hardware)
                per_token = self.seconds_per_token(scorer.features, job, World())
            speed = SCORING_SHARE * model.cost / per_token
            choice = replace(choice, machine=guess._replace(speed=speed))
            if self._has_time(choice, smallest, FEWEST_STEPS, _SURELY_LATE):
                return choice
        raise self.refusal(job.seconds(smallest, choice.machine, FEWEST_STEPS) - START_SECONDS)

    def _has_time_to_try(self, choice: ModelChoice, model: BaseModel) -> bool:
        train = choice.job.splits["train"]
        tokens = choice.job.tokens_in(train) * min(2, _TRIAL_ROWS / len(train))
        seconds = tokens * SCORING_SHARE * model.cost / choice.machine.speed
        return seconds < _TRIAL_SHARE * self.left()

    @staticmethod
    def _largest_first(choice: ModelChoice) -> list[BaseModel]:
        usual, larger, _ = choice.job.candidates
        models = {usual, larger or usual}
        if larger == catalog.NLI:
            models.add(choice.presets["best"])
        if choice.presets["fast"].cost < usual.cost:
            models.add(choice.presets["fast"])
        return sorted(models, key=lambda model: -model.cost)

    def _suits(self, choice: ModelChoice, model: BaseModel, usual: BaseModel) -> bool:
        """The usual model knows so much more than a smaller one that a few steps are enough."""
        steps = float(FEWEST_STEPS)
        if model.cost > usual.cost:
            steps = _FAIR_SHARE * choice.job.steps(model)
        return self._has_time(choice, model, steps) and is_at_hand(model)

    def _has_time(
        self, choice: ModelChoice, model: BaseModel, steps: float, share: float = _AIM
    ) -> bool:
        return choice.job.seconds(model, choice.machine, steps) - START_SECONDS <= self.left(share)
