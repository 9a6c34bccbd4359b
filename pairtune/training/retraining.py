"""`Retraining`: going on from an earlier run of the same task, without forgetting its rows."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from pairtune.config import Config, Running, Scoring
from pairtune.data.labels import label_key, label_number
from pairtune.data.pairs import Pairs, Splits, extend
from pairtune.data.repeats import first_rows, pair_keys, shared_with, take
from pairtune.inference.predictor import Predictor
from pairtune.models.model import Model
from pairtune.models.spec import Spec
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.outputs import scored_rows
from pairtune.runs.record import Change, Retrained
from pairtune.runs.run import Run
from pairtune.runs.stored_data import splits_as_they_are, trained_keys
from pairtune.splits.corrections import relabelled
from pairtune.tasks import TASKS, task_name
from pairtune.tasks.base import Task
from pairtune.tasks.sampling import sample_rows
from pairtune.training.anchor import GREATEST_FALL, Anchor
from pairtune.training.auto.few_shot import OutOfFold
from pairtune.training.inheritance import earlier_run
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet
from pairtune.utils.settings import narrow
from pairtune.utils.wording import count

_EARLIER_FOR_EACH_NEW, _FEWEST_EARLIER = 4, 500
_MOST_SCORED = 1000
_FEWEST_TO_ANCHOR = 100
"""On a smaller dev split, one or two rows would decide."""


@dataclass(frozen=True, eq=False)
class Retraining:
    """The rows to train on when --model is an earlier run, and those that show what it forgot.

    Only training sees the mixed rows. The run's own data stays the user's, so that it can be
    evaluated when the earlier run is gone.
    """

    base: Checkpoint
    own: Splits
    """The user's data."""
    kept: np.ndarray
    """Which of its labelled training rows are trained on: those that no run holds out."""
    train: Pairs
    """Those rows, and after them the earlier ones."""
    earlier_devs: dict[str, Pairs]
    """By its name, the dev split of the earlier run and of each that it went on from."""
    held_out: np.ndarray
    """The `pair_keys` of all that those runs held out."""
    has_all: bool
    """Whether `train` has every row that the earlier model learnt from."""

    @staticmethod
    def of(config: Config, splits: Splits) -> "Retraining | None":
        """None unless --model is a run of this data's task."""
        base = earlier_run(config)
        if base is None or config.earlier_rows == 0 or not splits.train:
            return None
        spec, new = Model(base.model).spec, splits.train.labelled()
        if splits.first_stage or new.first_stage or not _is_same_task(spec, config, new):
            why = "These rows come from a search"
            if not (splits.first_stage or new.first_stage):
                why = f"--model {base.name} was trained for other labels"
            logger.info(f"{why}, so no earlier rows are mixed in, and forgetting is not measured.")
            return None
        task = spec.as_task
        trains, devs, held_out = _earlier_rows(base)
        unwanted = [pairs for name, pairs in splits.items() if name != "train"] + [*devs.values()]

        def is_held_out(rows: Pairs) -> np.ndarray:
            found = [shared_with(rows, each, task.kind.by_query) for each in unwanted]
            return np.any([np.isin(_keys(rows), held_out), *found], axis=0)

        kept = np.flatnonzero(~is_held_out(new))
        _tell_of_held_out(new, len(kept), base)
        train, trained = take(new, kept), trained_keys(base)
        learnt = np.zeros(0, np.uint64) if trained is None else trained
        earlier: Pairs | None = None
        for rows in trains:  # The newest come first, and their labels stand.
            keys, have = _keys(rows), [_keys(each) for each in (train, earlier) if each]
            is_wanted = np.isin(keys, learnt) & ~np.isin(keys, np.concatenate(have))
            if len(wanted := np.flatnonzero(is_wanted & ~is_held_out(rows))):
                earlier = extend(earlier, rows.take(wanted)) if earlier else rows.take(wanted)
        known = np.concatenate([_keys(train), held_out, *map(_keys, unwanted)])
        if earlier:
            most = config.earlier_rows or max(_FEWEST_EARLIER, _EARLIER_FOR_EACH_NEW * len(kept))
            train = extend(train, earlier.take(_sample(task, earlier, most)))
            logger.info(
                f"Mixing in {count(len(train) - len(kept), 'row')} that {base.name} trained on, so "
                "that it does not forget them. If this is another task: --earlier_rows 0"
            )
        has_all = trained is not None and np.isin(trained, np.append(known, _keys(train))).all()
        if not task.head.per_token:
            devs = {name: relabelled(dev, new) for name, dev in devs.items()}
        return Retraining(base, splits, kept, train, devs, held_out, bool(has_all))

    @property
    def splits(self) -> Splits:
        """The data as training sees it."""
        return replace(self.own, train=self.train)

    def anchor(self, task: Task) -> Anchor | None:
        """What holds training back: the earlier dev splits or, with no earlier row, a rule."""
        devs = []
        for dev in self.earlier_devs.values():
            with suppress(PairtuneError):  # It may have a label that no row now has.
                task.targets(dev)
                if len(dev) >= _FEWEST_TO_ANCHOR:
                    devs.append(dev.take(sample_rows(task, dev, _MOST_SCORED)))
        return Anchor(devs) if devs or self._found_nothing else None

    @property
    def _found_nothing(self) -> bool:
        return not self.has_all and len(self.train) == len(self.kept)

    def describe(self) -> Retrained:
        """What the record keeps, before any score is known."""
        return Retrained(
            run=str(Path(self.base.run_folder or self.base.model).resolve()),
            earlier_rows=len(self.train) - len(self.kept),
            digest=self.train.digest,
        )

    def for_own_rows(self, out_of_fold: OutOfFold | None) -> OutOfFold | None:
        """Outputs for `train` as outputs for the user's training rows."""
        if out_of_fold is None or self.own.train is None:
            return None
        found = out_of_fold.model
        outputs = np.full((len(self.own.train.labelled()), found.shape[1]), np.nan, found.dtype)
        outputs[self.kept] = found[: len(self.kept)]
        return OutOfFold(outputs, None)

    def measure(self, run: Run, task: Task, out_of_fold: OutOfFold | None) -> None:
        """Put the scores before and after in the run's record, and warn of what was forgotten."""
        plan, metric = run.record.config, task.usual_metric(self.train)
        running = Scoring(**asdict(narrow(Running, asdict(plan))))
        options = replace(running, kernels=False)  # Compiling would take longer.
        with quiet():
            before, after = (each.predictor(options) for each in (self.base, Checkpoint.find(run)))
        after = replace(after, scorer=after.scorer.but(window_rule=run.record.window_rule))

        def score(model: Predictor, rows: Pairs) -> float | None:
            with quiet(), suppress(PairtuneError):  # It may lack one of the rows' labels.
                outputs = model.outputs(rows, check=False)
                return model.task.metrics(outputs, rows)[metric]
            return None

        def change(name: str, rows: Pairs) -> Change:
            rows = rows.take(sample_rows(task, rows, _MOST_SCORED))
            scores = {"before": score(before, rows), "after": score(after, rows)}
            return Change(name=name, rows=len(rows), metric=metric, **scores)

        old = [change(f"dev of {name}", dev) for name, dev in self.earlier_devs.items()]
        name, rows = [(name, p.labelled()) for name, p in self.own.items() if any(p.labels)][-1]
        if name == "train" and out_of_fold:
            rows, outputs = scored_rows(self.train, out_of_fold.model)
            scores = {"before": score(before, rows), "after": task.metrics(outputs, rows)[metric]}
            new = Change(name="cross-validation", rows=len(rows), metric=metric, **scores)
        else:
            new = change(name, rows)
        run.update(retrained=self.describe().model_copy(update={"old": old, "new": new}))
        self._warn(old)

    def _warn(self, old: list[Change]) -> None:
        for each in old:
            if (each.fall or 0) > GREATEST_FALL:
                logger.warning(
                    f"The model has forgotten some of what it knew: {each}. Mix in more "
                    "--earlier_rows, or train for fewer --epochs."
                )
        if self.has_all or any(each.fall is not None for each in old):
            return
        why = f"the dev rows of {self.base.name} are not at hand"
        if self.base.record and "dev" not in self.base.record.data:
            why = f"{self.base.name} has no dev split"
        if self._found_nothing:
            why += ". No earlier rows were found to mix in, so training stayed close to that model"
        logger.warning(
            f"Forgetting was not measured, since {why}. Check it on old rows with "
            "`pairtune compare OLD NEW --file FILE`."
        )


def _is_same_task(spec: Spec, config: Config, new: Pairs) -> bool:
    """Whether these rows' labels are the model's. Of classes with names, some may come or go."""
    name, old = task_name(config.task, [new]), spec.as_task
    if name != old.name or spec.single_text != (new.text_b is None) or len({*new.labels}) < 2:
        return False
    try:
        with quiet():
            task = TASKS[name].of(new, None)
            targets = task.targets(new)
    except PairtuneError:  # Choosing the task will say what is wrong.
        return False
    if task.kind.scale:  # Scores from 0 to 1 are not those from 0 to 5.
        low, high = spec.label_range or (targets.min(), targets.max())
        span, both = np.ptp(targets), max(high, targets.max()) - min(low, targets.min())
        return bool(both <= 2 * min(span, high - low))
    theirs, ours = ({*map(label_key, each.labels)} for each in (old, task))
    have_names = any(label_number(label) is None for label in theirs & ours)
    return theirs == ours or (have_names and (theirs < ours or ours < theirs))


def _earlier_rows(base: Checkpoint) -> tuple[list[Pairs], dict[str, Pairs], np.ndarray]:
    """Of each run in the `_lineage`: its training rows, its dev, and the keys that it held out."""
    trains, held_out = [], [np.zeros(0, np.uint64)]
    devs: dict[str, Pairs] = {}
    for run in _lineage(base):
        stored, found = run.row_keys(), splits_as_they_are(run)
        named = {name: pairs.labelled() for name, pairs in found.items()} if found else {}
        if train := named.pop("train", None):
            trains.append(train)
        held_out += [stored.held_out] if stored else [_keys(each) for each in named.values()]
        if dev := named.get("dev"):  # The file may have been replaced since, or added to.
            dev = dev.take(np.flatnonzero(np.isin(_keys(dev), np.concatenate(held_out))))
        if dev and all(dev.text_digest != other.text_digest for other in devs.values()):
            folder = Path(run.run_folder or run.name).resolve()
            devs[str(folder) if folder.name in devs else folder.name] = dev
    return trains, devs, np.concatenate(held_out)


def _lineage(run: Checkpoint) -> Iterator[Checkpoint]:
    """The run, and those that it went on from as far as they are still there, newest first."""
    passed = set()
    with suppress(PairtuneError):
        while run.record and run.model not in passed:
            passed.add(run.model)
            yield run
            if run.record.retrained:
                run = Checkpoint.find(run.record.retrained.run)


def _keys(rows: Pairs) -> np.ndarray:
    return pair_keys(rows, either_order=True)


def _sample(task: Task, rows: Pairs, most: int) -> np.ndarray:
    """About `most` of the rows, with one of each class, since the head must keep them all."""
    sample = sample_rows(task, rows, most)
    if not task.head.picks_class:
        return sample
    return np.union1d(sample, first_rows(np.array(rows.labels)))


def _tell_of_held_out(new: Pairs, kept: int, base: Checkpoint) -> None:
    where = f"in dev or test, of this run or of {base.name}"
    if not kept:
        raise PairtuneError(
            f"Every row of {new.source} is {where}, so none is left to train on. Train on other "
            "rows, or give up those splits with --earlier_rows 0."
        )
    if kept < len(new):
        logger.info(f"Not training on {count(len(new) - kept, 'row')} of {new.source}: {where}.")
