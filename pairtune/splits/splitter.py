"""From the splits as they were read to those of a training, which have a dev and negatives."""

from dataclasses import replace
from typing import Any

import numpy as np

from pairtune.data.holdout import Holdout
from pairtune.data.labels import GUESSED, LabelKind
from pairtune.data.ledger import PAST_MAX_ROWS, Unused
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.repeats import row_ids
from pairtune.data.settings import Reading
from pairtune.data.units import unit_of
from pairtune.retrieval import matches
from pairtune.retrieval.candidates import with_candidates
from pairtune.splits.corrections import with_corrections
from pairtune.utils.errors import PairtuneError

HELD_OUT = ("dev", "test")
_TRIAL_ROWS = 500


class Splitter:
    """Chooses the rows to hold out, and the negatives to add.

    These rules are free to change, since a run stores what they chose. A stored run has a subclass.
    """

    def with_labels(self, splits: Splits) -> Splits:
        """The splits with any labels that their files do not hold."""
        return splits

    def held_out_splits(self, splits: Splits) -> tuple[str, ...]:
        """Those to cut from train, if there is no dev."""
        return HELD_OUT if splits.whole else HELD_OUT[:1]

    def assign(self, train: Pairs, parts: int, kind: LabelKind) -> np.ndarray:
        """(rows,) int8: 0 for a row that stays, 1 for dev and, with two `parts`, 2 for test."""
        return Holdout(train, parts, kind).assign()

    def negatives_wanted(self, splits: Splits, options: Reading, kind: LabelKind) -> int | None:
        """How many to mine for each match: as the flag says, or some if all rows are matches."""
        may_mine = options.mine_negatives is None and not (kind.scale or options.max_rows)
        if may_mine and matches.only_matches([pairs for _, pairs in splits.items()]):
            return matches.USUAL_NEGATIVES
        return options.mine_negatives

    def add_negatives(self, splits: Splits, options: Reading, count: int | None) -> Splits:
        """The splits with their first stage's results, or `count` negatives for each match."""
        return with_negatives(splits, count)


def for_training(
    splits: Splits,
    options: Reading,
    kind: LabelKind,
    few_rows: int = 0,
    place: str = "The data",
    needs_labels: bool = True,
    is_trial: bool = False,
    splitter: Splitter | None = None,
) -> Splits:
    """The splits as training takes them: with a dev split, and with negatives if all rows match.

    What is missing is held out from train, unless that has at most `few_rows` labelled rows. Then
    it stays whole, and there is no dev. `place` is the data's name in messages. A trial, which
    only asks whether training would accept the data, mines negatives for just the first rows.
    """
    splitter = splitter or Splitter()
    splits = splitter.with_labels(splits)
    if options.mine_negatives:
        splits = _as_matches(splits)
    negatives = splitter.negatives_wanted(splits, options, kind)
    _require_train(splits, place, needs_labels)
    splits = _hold_out(splits, kind, few_rows, splitter)
    if is_trial and (stage := splits.first_stage):
        corpus = stage.corpus if stage.run else stage.corpus.first(_TRIAL_ROWS)
        splits = replace(first_rows(splits, _TRIAL_ROWS), first_stage=replace(stage, corpus=corpus))
    elif is_trial and negatives:
        splits = replace(first_rows(splits, _TRIAL_ROWS), pool=(splits.pool or [])[:_TRIAL_ROWS])
    kind = _implied_kind(splits, kind)
    splits = with_corrections(first_rows(splits, options.max_rows), options.corrections, kind)
    ready = splitter.add_negatives(splits, options, negatives)
    return ready if ready is splits else replace(ready, before_negatives=splits)


def _require_train(splits: Splits, place: str, needs_labels: bool) -> None:
    if splits.train is None:
        raise PairtuneError(
            f"{place} has no train split, only {' and '.join(dict(splits.items()))}. Add "
            "train.csv (train_demo.csv for --demo), pass --train_file, or give a single file."
        )
    has_dev = splits.dev is not None and any(splits.dev.labels)
    if not any(splits.train.labels) and (needs_labels or not has_dev):
        raise PairtuneError(
            f"{splits.train.source} has no labels to train on. Add a column named label, or name "
            "the one that holds them with --label_column. If all its pairs match: "
            "--mine_negatives 3"
        )


def _hold_out(splits: Splits, kind: LabelKind, few_rows: int, splitter: Splitter) -> Splits:
    """Cut a dev split from train if there is none, and a test split too from a lone file."""
    train, notes = splits.train, list(splits.notes)
    if train is None or (splits.dev is not None and any(splits.dev.labels)):
        return splits
    if splits.dev is not None:
        notes.append(f"{splits.dev.source} has no labels, so it cannot serve as dev.")
    kind = _implied_kind(splits, kind)
    if unit_of(kind).can_cross_validate and len(train) - train.labels.count(None) <= few_rows:
        return replace(splits, dev=None, notes=notes)
    names = splitter.held_out_splits(splits)
    part, ids = splitter.assign(train, len(names), kind), row_ids(train)
    rows = Holdout(train, len(names), kind).cut(part, notes)
    named: dict[str, Any] = dict(zip(("train", *names), rows, strict=True))
    held_out = {name: ids[part == number] for number, name in enumerate(names, 1)}
    return replace(splits, notes=notes, held_out=held_out, **named)


def _implied_kind(splits: Splits, kind: LabelKind) -> LabelKind:
    """What --task asks for, or else what the shape of the data says."""
    implied = splits.items()[0][1].implied
    return implied if kind == GUESSED and implied else kind


def first_rows(splits: Splits, max_rows: int | None) -> Splits:
    """The first rows of each split, as --max_rows asks."""
    kept: dict[str, Any] = {}
    unused = list(splits.unused)
    for name, pairs in splits.items():
        kept[name] = pairs.first(max_rows)
        if len(kept[name]) < len(pairs):
            last = len(kept[name]) - 1
            unused.append(Unused("rows", f"{name}, after {pairs.where(last)}", PAST_MAX_ROWS))
    return replace(splits, unused=unused, **kept)


def with_negatives(splits: Splits, count: int | None) -> Splits:
    """The splits with their first stage's results, or `count` mined negatives for each match."""
    if splits.first_stage:
        return with_candidates(splits, splits.first_stage)
    if not count:
        return splits
    return matches.with_negatives(_as_matches(splits), count, corpus=splits.pool or ())


def _as_matches(splits: Splits) -> Splits:
    """If no row has a label, every pair is a match."""
    if any(any(pairs.labels) for _, pairs in splits.items()):
        return splits
    labelled: dict[str, Any] = {name: matches.as_matches(pairs) for name, pairs in splits.items()}
    return replace(splits, **labelled)
