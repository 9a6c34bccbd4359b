"""`StoredRows`: which rows a run held out and which it added, as hashes and never as texts."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from pairtune.data.labels import LabelKind
from pairtune.data.model_labels import ModelLabels
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.repeats import row_ids
from pairtune.data.settings import Reading
from pairtune.data.vocabulary import exact_key
from pairtune.splits.splitter import HELD_OUT, Splitter
from pairtune.utils.errors import PairtuneError

Arrays = dict[str, np.ndarray]
"""One split with its negatives. Each array but the first two has an item for each row.

source:      one hash of all that the negatives were chosen from
label_names: the labels
rows:        the row of the split as it was read, which gives the query; empty if none was added
text_b:      a hash of the second text
labels:      a place in `label_names`, or -1 for no label
id_b:        a hash of the passage's id, if there are ids
first_stage: the search's score, if there was a search
"""


@dataclass(frozen=True, eq=False)
class StoredRows(Splitter):
    """Gives a run its own rows again, whatever today's hold-out, miner and search would choose.

    A held-out row is known by its texts, so it stays in its split when the file is sorted,
    relabelled or added to. Negatives hold for a split as long as it and its corpus are unchanged;
    otherwise they are chosen anew.
    """

    held_out: Arrays
    """The `row_ids` of dev and test, if they were cut from the training file."""
    with_negatives: dict[str, Arrays]
    """Every split, if the run mined or searched."""
    model_labels: Arrays = field(default_factory=dict)
    """Those of `ModelLabels`, if an LLM labelled the training file."""

    @staticmethod
    def of(splits: Splits, options: Reading) -> "StoredRows":
        """What to keep of splits that are ready for training."""
        before, mined = splits.before_negatives, {}
        if before is not None:
            corpus = _corpus_key(before, options)
            for name, pairs in before.items():
                mined[name] = {"source": _source_key(pairs, corpus)}
                mined[name] |= _describe(getattr(splits, name), pairs)
        return StoredRows(splits.held_out, mined, splits.model_labels)

    def to_arrays(self) -> Arrays:
        """All of it, under flat names such as "held_out/dev" and "negatives/dev/rows"."""
        arrays = {f"held_out/{name}": ids for name, ids in self.held_out.items()}
        for name, stored in self.with_negatives.items():
            arrays |= {f"negatives/{name}/{each}": values for each, values in stored.items()}
        return arrays | self.model_labels

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "StoredRows":
        """Undo `to_arrays`. Other names are passed over."""
        rows = StoredRows({}, {})
        for name in arrays:
            match name.split("/"):
                case ["held_out", split]:
                    rows.held_out[split] = arrays[name]
                case ["negatives", split, each]:
                    rows.with_negatives.setdefault(split, {})[each] = arrays[name]
                case ["model_labels", _]:
                    rows.model_labels[name] = arrays[name]
        return rows

    def with_labels(self, splits: Splits) -> Splits:
        labels = ModelLabels.from_arrays(self.model_labels)
        if labels is None or splits.train is None:
            return splits
        return replace(splits, train=labels.given_to(splits.train), model_labels=self.model_labels)

    def held_out_splits(self, splits: Splits) -> tuple[str, ...]:
        return ("dev",) if self.held_out.keys() == {"dev"} else super().held_out_splits(splits)

    def assign(self, train: Pairs, parts: int, kind: LabelKind) -> np.ndarray:
        if any(name not in self.held_out for name in HELD_OUT[:parts]):
            return super().assign(train, parts, kind)  # The run had a file for that split.
        ids, part = row_ids(train), np.zeros(len(train), np.int8)
        for number, name in enumerate(HELD_OUT[:parts], 1):
            is_held_out = np.isin(ids, self.held_out[name])
            if not is_held_out.any():
                raise PairtuneError(
                    f"{train.source} has none of the {len(self.held_out[name]):,} rows that the "
                    f"run held out as {name}: its texts have changed, or other columns are read. "
                    "Go back to the run's file and columns. To score all its rows: --file"
                )
            part[is_held_out] = number
        return part

    def negatives_wanted(self, splits: Splits, options: Reading, kind: LabelKind) -> int | None:
        if not self.with_negatives:
            return options.mine_negatives
        return super().negatives_wanted(splits, options, kind)

    def add_negatives(self, splits: Splits, options: Reading, count: int | None) -> Splits:
        found: dict[str, Any] = self._find(splits, options) if self.with_negatives else {}
        if len(found) < len(splits.items()):
            splits = super().add_negatives(splits, options, count)
        if not found:
            return splits
        note = f"The negatives of {' and '.join(found)} are those that the run chose."
        return replace(splits, notes=[*splits.notes, note], **found)

    def _find(self, splits: Splits, options: Reading) -> dict[str, Pairs]:
        """Those of the splits that are as the run read them, each with its negatives."""
        corpus = splits.first_stage and splits.first_stage.corpus
        named = dict(splits.items())
        passages = corpus.texts if corpus else splits.pool or ()
        texts = _by_key(chain(passages, *(pairs.text_b or () for pairs in named.values())))
        ids = _by_key(
            chain([""], corpus.ids if corpus else (), *(p.id_b or () for p in named.values()))
        )
        corpus_key, found = _corpus_key(splits, options), {}
        for name, pairs in named.items():
            stored = self.with_negatives.get(name)
            if stored and stored["source"] == _source_key(pairs, corpus_key):
                with suppress(KeyError):  # A negative came from another split, which has changed.
                    found[name] = _rebuild(pairs, stored, texts, ids)
        return found


def _describe(final: Pairs, read: Pairs) -> Arrays:
    """The arrays from which `_rebuild` makes `final` out of `read`."""
    if final is read:
        return {"rows": np.zeros(0, np.int32)}
    first_row: dict[tuple, int] = {}
    for row, query in enumerate(_queries(read)):
        first_row.setdefault(query, row)
    names = [label for label in dict.fromkeys(final.labels) if label is not None]
    numbers: dict[str | None, int] = {None: -1} | {name: at for at, name in enumerate(names)}
    arrays = {
        "label_names": np.array(names, str),
        "rows": np.array([first_row[query] for query in _queries(final)], np.int32),
        "text_b": _keys(final.text_b or ()),
        "labels": np.array([numbers[label] for label in final.labels], np.int32),
    }
    if final.id_b is not None:
        arrays["id_b"] = _keys(final.id_b)
    if final.first_stage is not None:
        arrays["first_stage"] = np.array(final.first_stage, np.float64)
    return arrays


def _rebuild(read: Pairs, stored: Arrays, texts: dict[int, str], ids: dict[int, str]) -> Pairs:
    """A split with its negatives. Raises KeyError if one of them is nowhere to be found."""
    if not len(stored["rows"]):
        return read
    names = [*stored["label_names"].tolist(), None]
    return replace(
        read.take(stored["rows"]),
        text_b=[texts[key] for key in stored["text_b"].tolist()],
        labels=[names[number] for number in stored["labels"].tolist()],
        id_b=[ids[key] for key in stored["id_b"].tolist()] if "id_b" in stored else None,
        first_stage=stored["first_stage"].tolist() if "first_stage" in stored else None,
        row_keys=None,
        origin=(),
        places=None,
    )


def _queries(pairs: Pairs) -> Iterable[tuple]:
    """What a negative shares with the row that it was added for."""
    return zip(pairs.lines.tolist(), pairs.text_a, pairs.queries or pairs.text_a, strict=True)


def _corpus_key(splits: Splits, options: Reading) -> str:
    """Stands for the corpus, the run file and the flags from which negatives are chosen."""
    stage, passages, results = splits.first_stage, splits.pool or [], []
    if stage and stage.corpus.source:
        passages = stage.corpus.texts
    if stage and stage.run:
        hits = stage.run.hits.items()
        results = [f"{query} {hit.doc_id} {hit.score}" for query, each in hits for hit in each]
    sums = [int(np.unique(_keys(texts)).sum()) for texts in (passages, results)]
    return f"{sums} {options.mine_negatives} {options.candidates}"


def _source_key(pairs: Pairs, corpus_key: str) -> np.ndarray:
    return _keys([f"{pairs.digest} {corpus_key}"])[0]


def _keys(texts: Iterable[str]) -> np.ndarray:
    """(texts,) uint64: a hash of each text, exactly as it is written."""
    return np.fromiter(map(exact_key, texts), np.uint64)


def _by_key(texts: Iterable[str]) -> dict[int, str]:
    distinct = list(dict.fromkeys(texts))
    return dict(zip(_keys(distinct).tolist(), distinct, strict=True))
