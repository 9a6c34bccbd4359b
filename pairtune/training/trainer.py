"""The `Trainer`: the one training loop, and the one cross-validation that is built on it."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from pairtune.config import Plan
from pairtune.data.pairs import Pairs
from pairtune.evaluation.cross_validation import out_of_fold
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.inference.scorer import Answers
from pairtune.models.model import Model
from pairtune.models.spec import WindowRule
from pairtune.runs.record import Epoch, Point, Start
from pairtune.runs.selection import selection_key
from pairtune.tasks.calibration import shifts_to_shares
from pairtune.tasks.metrics import Scores
from pairtune.training.anchor import Anchor
from pairtune.training.callbacks import Callback
from pairtune.training.checkpointer import Checkpointer
from pairtune.training.data import TrainingData
from pairtune.training.engine import Engine, Examples
from pairtune.training.linear_probe import ONE_STANDARD_ERROR, LinearProbe, is_better
from pairtune.training.long_rows import choose_rule, pick_windows, tell_of_rule
from pairtune.training.monitor import Monitor
from pairtune.training.schedule import Best, History, Schedule
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger
from pairtune.utils.memory import keep_freed_memory
from pairtune.utils.settings import advise

_CURVE_POINTS = 200
# fp16 may skip 14 steps in a row while its loss scale falls to 1.
_MOST_SKIPS_IN_A_ROW = {"fp16": 20, "bf16": 10, "fp32": 10}
_ROWS_TO_LOOK_AHEAD = 2_000_000


class Diverged(PairtuneError):
    """Training cannot go on with these settings."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"Stopped, because {what}. These weights were not saved. Train again with a lower "
            f"--learning_rate{advise(', or with {}', '--precision fp32')}."
        )


class Trainer:
    """Trains a model on its data. Seeds, a search's trials and folds are all calls of `fit`."""

    def __init__(
        self,
        model: Model,
        data: TrainingData,
        engine: Engine,
        probe: LinearProbe,
        plan: Plan,
        start: Start,
    ) -> None:
        self.model, self.data, self.engine = model, data, engine
        self._plan, self._start = self._within_max_steps(plan), start
        self._anchor: Anchor | None = None
        self.task, self.world = data.task, engine.world
        self.probe = probe
        self.scorer = NetworkScorer.on(model, engine)
        self._rule_is_open = model.spec.window_rule is None and self.task.unit.has_window_rule
        """Whether dev may still choose how long rows are read."""
        self.base_model_on_dev: np.ndarray | None = None
        """The base model's outputs, if it competes with the epochs."""
        self._latest_on_dev = np.empty(0)
        self._monitor = Monitor(engine.hardware)

    @property
    def plan(self) -> Plan:
        """The settings that it trains with."""
        return self._plan

    @property
    def start(self) -> Start:
        """How its training begins."""
        return self._start

    def but(
        self, *, plan: Plan | None = None, start: Start | None = None, anchor: Anchor | None = None
    ) -> "Trainer":
        """A trainer with another plan, start or anchor. It takes over the engine and the probe."""
        other = copy.copy(self)
        other._plan, other._start = self._within_max_steps(plan or self._plan), start or self._start
        other._anchor = anchor or self._anchor
        return other

    def for_fold(self, rows: np.ndarray) -> "Trainer":
        """A trainer that takes nothing from the labels of other training rows than these."""
        other = copy.copy(self)
        other.data = self.data.for_fold(self.plan, self.model, rows)
        other.probe = self.probe.on(other.data)
        return other

    def schedule(self, plan: Plan, rows: np.ndarray | None = None) -> Schedule:
        """The steps on these rows of train, or on all. --max_steps ends a fold in proportion."""
        whole = Schedule.of(plan, len(self.data.examples.rows), self.data.lists)
        if rows is None:
            return whole
        part = Schedule.of(plan, len(self.data.examples_of(rows).rows), self.data.lists_of(rows))
        return replace(part, last_epoch=whole.last_epoch)

    def fit(
        self,
        plan: Plan,
        callbacks: Sequence[Callback] = (),
        checkpointer: Checkpointer | None = None,
        rows: np.ndarray | None = None,
    ) -> History:
        """Train from the initial weights, or from where the checkpointer last saved.

        A fold gives the `rows` to train on. With no checkpointer, its epochs are not scored.
        """
        examples = self.data.examples_of(rows)
        schedule = self.schedule(plan, rows)
        self.engine.limit_batches(plan.batch_size)
        self._load_initial_weights(plan, rows)
        pull_back = None
        if self._anchor and not self.start.head_only:
            pull_back = self._anchor.attach(self.engine, self.scorer, self.task)
        history = self._begin(checkpointer, schedule) if checkpointer else History()
        for callback in callbacks:
            callback.on_begin(history)

        while not history.is_finished(plan):
            examples = self._with_new_windows(examples, schedule, history)

            # Step. A state that was saved on an epoch's last step has none of it left to do.
            for step_rows in self._steps_left(examples, schedule, history):
                started = time.perf_counter()
                rate, seed = schedule.rate_at(history.step), schedule.dropout_seed(history.step)
                self.engine.step(examples, step_rows, rate, seed)
                history.step += 1
                self._watch_loss(schedule, history)
                history.seconds += time.perf_counter() - started
                for callback in callbacks:
                    callback.on_step(history)
                if checkpointer:
                    checkpointer.after_step(history)
                is_late = any(each.is_out_of_time(history) for each in callbacks)
                if is_late and history.step < schedule.steps:
                    history.out_of_time = True
                    break

            # In a retraining, stay near the earlier model. A fold is only scored at its end.
            if pull_back and rows is None and (kept := pull_back()) < 1:
                logger.info(f"So as not to forget, {kept:.0%} of the change so far is kept.")
            if pull_back and rows is not None and history.step == schedule.steps:
                pull_back()

            if self.start.matches_dev_shares:
                self._match_dev_shares()

            # Score.
            dev = self._score_epoch(plan, history, rows) if rows is None or checkpointer else {}
            history.window_rule = self.scorer.spec.rule
            history.epochs.append(self._describe_epoch(schedule, history, dev))
            for callback in callbacks:
                callback.on_epoch(history)

            # Keep the best, and save.
            if checkpointer:
                self._keep_if_best(dev, history, checkpointer)
                checkpointer.after_epoch(history)
            history.stopped_by_callback = any(each.should_stop(history) for each in callbacks)
        return history

    def cross_validate(
        self,
        folds: list[np.ndarray],
        keep_going: Callable[[np.ndarray, np.ndarray], bool] = lambda outputs, scored: True,
    ) -> np.ndarray:
        """Each training row's outputs from a model that was fine-tuned without its fold.

        After each fold, `keep_going` gets the outputs and a mask of the rows that have some.
        """
        train = self.data.labelled["train"]

        def fit_and_score(held_out: np.ndarray) -> np.ndarray:
            self.fit(self.plan, rows=np.flatnonzero(~held_out))
            return self.predict(train.take(np.flatnonzero(held_out))).outputs

        return out_of_fold(self.task, train, folds, fit_and_score, keep_going=keep_going)

    # Scoring with the weights in training

    def predict(self, pairs: Pairs) -> Answers:
        """The answers for any rows, on the user's scale."""
        return self._on_users_scale(self.scorer.score(pairs))

    def predict_split(self, split: str) -> Answers:
        """As `predict`, for the labelled rows of a split, which are already tokenized.

        Scoring dev also chooses the rule by which long rows are read from then on.
        """
        pairs, tokens = self.data.labelled[split], self.data.tokens[split]
        if self.start.head_only and self.probe.reads_all_of(split) and not tokens.cut:
            # The encoder has not changed, so its one pass over the rows serves every head.
            refit = self.start.fitted_head
            return Answers.plain(self.probe.outputs(self.plan.seed, split, refit=refit))
        if split != "dev" or not self._rule_is_open:
            return self._on_users_scale(self.scorer.score_tokens(pairs, tokens))
        rule, answers = choose_rule(self.model.spec, self.scorer, self.data, self.plan.metric)
        self.scorer = self.scorer.but(window_rule=rule)
        return self._on_users_scale(answers)

    def score_dev(self) -> Scores:
        """The metrics on dev."""
        outputs, dev = self.predict_split("dev").outputs, self.data.labelled["dev"]
        self._latest_on_dev = outputs
        return self.task.tuned(outputs, dev).metrics(outputs, dev)

    def settle_window_rule(self) -> WindowRule | None:
        """Keep the rule that dev last chose, so that all later seeds read long rows alike."""
        rule = self.scorer.spec.window_rule
        if rule and self._rule_is_open:
            tell_of_rule(rule)
        self._rule_is_open = False
        return rule

    def count_parameters(self) -> dict[str, int]:
        """How many numbers the model has, and how many of them are trained."""
        parameters = [weight.parameter for weight in self.engine.network.weights]
        trained = [each.numel() for each in parameters if each.requires_grad]
        if self.start.head_only:
            head = (self.model.head_weight_name, self.model.head_bias_name)
            trained = [self.model.loaded_weights[name].numel() for name in head if name]
        return {"total": sum(each.numel() for each in parameters), "trainable": sum(trained)}

    def _on_users_scale(self, answers: Answers) -> Answers:
        return answers._replace(outputs=self.data.to_users_scale(answers.outputs))

    def _within_max_steps(self, plan: Plan) -> Plan:
        """The plan, less the epochs that --max_steps does not reach."""
        if plan.max_steps is None:
            return plan
        reached = math.ceil(plan.max_steps / self.schedule(plan).epoch_steps)
        return replace(plan, epochs=min(plan.epochs, reached))

    # The parts of the loop

    def warm_up(self, examples: Examples, schedule: Schedule) -> None:
        """With CUDA graphs, capture the largest step before any other."""
        if self.engine.graphs.enabled and not self.engine.graphs:
            self.engine.warm_up(examples, _heaviest_step(examples, schedule))

    def _load_initial_weights(self, plan: Plan, rows: np.ndarray | None) -> None:
        """A fitted head learns only from these rows of train."""
        weights = self.model.initial_weights(plan.seed)
        if self.start.head_only:  # Reading features resets the engine, so all are read now.
            for split in self.data.labelled:
                self.probe.features(plan.seed, split, every_window=True)
        if self.start.fitted_head:
            head = self.probe.fit(plan.seed, rows, final=self.start.head_only)
            assert self.model.head_bias_name
            weights[self.model.head_weight_name] = torch.from_numpy(head.weight).float()
            weights[self.model.head_bias_name] = torch.from_numpy(head.bias).float()
        self.engine.start(weights, plan.layer_decay)

    def _begin(self, checkpointer: Checkpointer, schedule: Schedule) -> History:
        """Resume if there is a state. A trained reranker competes on dev as epoch 0."""
        dev_rows, is_trained = self.data.labelled.get("dev"), self.probe.own_head is not None
        is_changed = self.start.fitted_head or self.start.cross_validation
        competes = self.task.favours_base_model and dev_rows and is_trained and not is_changed
        if competes and self.base_model_on_dev is None:
            self.base_model_on_dev = self.predict_split("dev").outputs
        history = checkpointer.resume(schedule, self._rank_epoch)
        if self.base_model_on_dev is not None and dev_rows and not (history.best or history.step):
            history.best = Best(0, self.task.metrics(self.base_model_on_dev, dev_rows))
            checkpointer.save_best(history.best)
        if history.epochs and history.best is None:  # best/ is lost, so this state takes its place.
            dev = self.score_dev() if "dev" in self.data.labelled else history.epochs[-1].dev
            self._keep_if_best(dev, history, checkpointer)
            checkpointer.save_record(history)
        return history

    def _with_new_windows(
        self, examples: Examples, schedule: Schedule, history: History
    ) -> Examples:
        """A long row is learnt from its typical window at first, and then from one picked anew."""
        if self.data.windows is None or not history.epochs:
            return examples
        if history.step == len(history.epochs) * schedule.epoch_steps:
            rule, seed = history.window_rule, schedule.dropout_seed(history.step)
            picked = pick_windows(self.data.windows, examples, self.engine, rule, seed)
            history.windows = picked.tolist()
        return replace(examples, rows=np.array(history.windows))

    def _steps_left(
        self, examples: Examples, schedule: Schedule, history: History
    ) -> Iterator[np.ndarray]:
        """The rows of each step that the current epoch has still to take, under a progress bar."""
        if self.start.head_only:  # A head on the frozen model counts as one epoch of no steps.
            history.seconds = self.probe.seconds_on_train
            return
        epoch, engine = len(history.epochs), self.engine
        done = history.step - epoch * schedule.epoch_steps
        if done == 0:
            engine.clear_totals()
            history.seconds, history.last_point = 0.0, (0.0, 0.0)
        started = time.perf_counter()
        self.warm_up(examples, schedule)
        history.seconds += time.perf_counter() - started
        with (
            Progress(f"Epoch {epoch + 1}/{schedule.epochs}", schedule.steps, history.step) as bar,
            keep_freed_memory(engine.hardware.device.type == "cpu"),
        ):
            for number, step in enumerate(schedule.plan(epoch)[done:]):
                yield examples.rows[step]
                bar.advance()
                if number == 0:
                    self._monitor.sample()

    def _watch_loss(self, schedule: Schedule, history: History) -> None:
        """Now and then, check that training has not diverged, and add a point to the curve."""
        # Reading the loss makes a GPU wait, so there it is done seldom.
        look_every = 32 if self.engine.hardware.cuda else 1
        point_every = look_every * math.ceil(schedule.steps / (_CURVE_POINTS * look_every))
        ends_epoch = history.step % schedule.epoch_steps == 0 or history.step == schedule.steps
        if not ends_epoch and history.step % look_every:
            return
        totals = self.engine.totals()
        if totals.skipped_in_a_row >= _MOST_SKIPS_IN_A_ROW[self.engine.hardware.precision]:
            raise Diverged(
                f"the loss or its gradient was not finite in the {totals.skipped_in_a_row} steps "
                f"up to step {history.step}"
            )
        loss, rows = totals.loss - history.last_point[0], totals.rows - history.last_point[1]
        if rows and (ends_epoch or history.step % point_every == 0):
            rate = schedule.rate_at(history.step - 1)
            history.curve.append(Point(step=history.step, loss=loss / rows, learning_rate=rate))
            history.last_point = totals.loss, totals.rows

    def _match_dev_shares(self) -> None:
        """Move the head's bias, so that it gives each class as often as dev has it."""
        optimizer, truth = self.engine.optimizer, self.task.targets(self.data.labelled["dev"])
        shifts = shifts_to_shares(self.predict_split("dev").outputs, truth)
        bias = optimizer.named(optimizer.master).get(self.model.head_bias_name or "")
        if bias is not None and np.isfinite(shifts).all():
            bias += torch.from_numpy(shifts).to(bias)
            optimizer.refresh()

    def _score_epoch(self, plan: Plan, history: History, rows: np.ndarray | None) -> Scores:
        """Dev's scores. With no dev, those of the fold that is left out, or of cross-validation."""
        number = len(history.epochs) + 1
        has_learnt = self.start.head_only or self.engine.totals().rows > 0
        if not has_learnt and self.engine.hardware.precision != "fp16":
            raise Diverged(f"no step of epoch {number} had a finite loss and gradient")
        if "dev" not in self.data.labelled and rows is not None:
            train = self.data.labelled["train"]
            fold = train.take(np.setdiff1d(np.arange(len(train)), rows))
            return self.task.metrics(self.predict(fold).outputs, fold)
        if "dev" not in self.data.labelled:
            is_last = number == plan.epochs or history.out_of_time
            estimate = self.start.cross_validation if is_last else None
            return {name: (estimate or {}).get(name, math.nan) for name in self.task.metric_names}
        dev = self.score_dev()
        if not math.isfinite(dev["loss"]):
            raise Diverged(f"the model's outputs on dev were not finite after epoch {number}")
        return dev

    def _describe_epoch(self, schedule: Schedule, history: History, dev: Scores) -> Epoch:
        """The epoch's entry in run.json."""
        if self.start.head_only:
            outputs = self.probe.outputs(self.plan.seed, "train", refit=self.start.fitted_head)
            scores = self.task.metrics(outputs, self.probe.pairs("train"))
            loss, accuracy, rate = scores["loss"], scores.get("accuracy", math.nan), 0.0
        else:
            totals = self.engine.totals()
            rows = totals.rows or math.nan
            loss = totals.loss / rows * self.data.scale.loss_factor
            accuracy, rate = totals.correct / rows, schedule.rate_at(history.step - 1)
        steps = history.step - len(history.epochs) * schedule.epoch_steps
        read = min(schedule.rows, steps * schedule.step_rows) or schedule.rows
        return Epoch(
            epoch=len(history.epochs) + 1,
            train_loss=loss,
            train_accuracy=accuracy if self.task.has_accuracy() else None,
            dev=dev,
            learning_rate=rate,
            seconds=history.seconds,
            elapsed=max(time.perf_counter() - history.began, history.seconds),
            pairs_per_second=read / history.seconds,
            **self._monitor.memory(),
        )

    def _keep_if_best(self, dev: Scores, history: History, checkpointer: Checkpointer) -> None:
        latest = Best(len(history.epochs), dev)
        if history.best and history.best.epoch == 0 and not self._beats_base_model():
            return
        if history.best is None or self._rank_epoch(latest) > self._rank_epoch(history.best):
            history.best = latest
            checkpointer.save_best(latest)

    def _beats_base_model(self) -> bool:
        """The base model wins ties. With few queries, a lead of under a standard error is one."""
        dev, base, metric = self.data.labelled["dev"], self.base_model_on_dev, self.plan.metric
        assert base is not None
        return is_better(self.task, dev, self._latest_on_dev, base, metric, ONE_STANDARD_ERROR)

    def _rank_epoch(self, epoch: Best) -> tuple[float, float]:
        """A sort key by which the better epoch is higher."""
        # Cross-validation judged the last epoch, and a handful of dev rows may not overrule it.
        # Nor may the rows that a fold leaves out choose its epoch.
        if self.start.cross_validation or "dev" not in self.data.labelled:
            return epoch.epoch, 0
        return selection_key(epoch.dev, self.plan.metric)


def _heaviest_step(examples: Examples, schedule: Schedule) -> np.ndarray:
    """The rows of the step with the most tokens, with the longest row of all among them."""
    lengths = examples.tokens.lengths.sum(1)[examples.rows]
    epochs = min(schedule.epochs, max(1, _ROWS_TO_LOOK_AHEAD // schedule.rows))
    steps = (step for epoch in range(epochs) for step in schedule.plan(epoch))
    heaviest = max(steps, key=lambda step: lengths[step].sum()).copy()
    heaviest[lengths[heaviest].argmax()] = lengths.argmax()
    return examples.rows[heaviest]
