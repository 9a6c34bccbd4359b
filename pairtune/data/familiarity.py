"""`Familiarity`: a summary of a model's training rows, by which it notices rows of another kind.

A row's profile counts its words by how common they were in training: each of the commonest few,
some bands of rarer ones, and those that were never seen twice. It also has the bytes that a
character takes, which tell scripts apart. A row is unfamiliar if its profile is further from the
mean, by Mahalanobis distance, than those of 99% of held-out rows. No network is needed, so every
back end and export gives the same answer.
"""

import re
import zlib
from dataclasses import dataclass
from itertools import chain

import numpy as np
from pydantic import BaseModel

from pairtune.data.pairs import Pairs
from pairtune.utils.blocks import in_blocks

_BUCKETS = 8192
"""Words are hashed into so few buckets that each stands for many."""
_BAND_ENDS = (1, 2, 3, 4, 5, 6, 7, 8, 16, 32, 64, 256, 1024, _BUCKETS)
"""The ranks at which the bands end, from the commonest bucket down."""
_UNSEEN = len(_BAND_ENDS)
_FEWEST_ROWS, _MOST_ROWS, _SAMPLE_ROWS = 150, 6000, 1000
_FEWEST_QUERIES = 75
"""Or distinct first texts. With fewer, only a dev split can show how far new ones lie."""
_MOST_CHARACTERS = 2000
_RIDGE = 0.05
_SCRIPT_WEIGHT = 4
"""Enough for another script to outweigh the counts, and too little for a few accents to."""
_FAMILIAR_SHARE = 0.99
_SHARE_TO_WARN_OF, _ROWS_TO_WARN_OF = 0.15, 5

# In UTF-8: a run of letters of one or two bytes, such as Latin, Cyrillic or Arabic ones; a number;
# one longer character, such as a Chinese one; or a mark. Stored models depend on it.
_WORD = re.compile(rb"[a-z\x80-\xdf]+|0+|[\xe0-\xff][\x80-\xbf]*|\S")
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"000000000")


class Familiarity(BaseModel, frozen=True):
    """What a model's training rows were like. It holds no word, no order of words and no row."""

    bands: str
    """For each bucket, its band as a letter from "a"."""
    mean: tuple[float, ...]
    covariance: tuple[float, ...]
    """Of the profiles, with the matrix's rows laid end to end."""
    limit: float
    """The greatest squared distance of a familiar row."""

    @staticmethod
    def of(train: Pairs, dev: Pairs | None) -> "Familiarity | None":
        """The summary of these rows; None if they are too few to say what is usual."""
        if len(train) < _FEWEST_ROWS or (not dev and train.groups.max() < _FEWEST_QUERIES):
            return None
        # A row's own words would look common to it, so each step has other rows.
        for_bands, for_mean, for_limit = _in_thirds(_sample(train, _MOST_ROWS))
        bands = _bands(for_bands)
        profiles = _profiles(for_mean, bands)
        covariance = np.cov(profiles.T)
        covariance += _RIDGE * max(covariance.diagonal().mean(), 0.01) * np.eye(len(covariance))
        fitted = Familiarity(
            bands=bands,
            mean=tuple(profiles.mean(axis=0).round(5).tolist()),
            covariance=tuple(covariance.ravel().round(5).tolist()),
            limit=0,
        )
        held_out = [for_limit, _sample(dev, _MOST_ROWS)] if dev else [for_limit]
        limit = max(
            np.quantile(fitted._distances(rows), _FAMILIAR_SHARE, method="higher")
            for rows in held_out
        )
        # The margin keeps rounding from marking a row that lies at the limit.
        return fitted.model_copy(update={"limit": round(float(limit) + 0.01, 3)})

    def is_unfamiliar(self, pairs: Pairs) -> np.ndarray:
        """(rows,) bool: the rows that are unlike the training rows."""
        unfamiliar = np.zeros(len(pairs), bool)
        for rows in in_blocks(len(pairs), _MOST_ROWS):
            unfamiliar[rows.start : rows.stop] = self._distances(pairs.take(rows)) > self.limit
        return unfamiliar

    def estimate(self, pairs: Pairs) -> "Unfamiliar":
        """How many of these rows are unfamiliar, judged by a sample."""
        marks = self.is_unfamiliar(_sample(pairs, _SAMPLE_ROWS))
        return Unfamiliar(round(len(pairs) * marks.sum() / max(1, len(marks))), len(pairs))

    def _distances(self, pairs: Pairs) -> np.ndarray:
        offsets = _profiles(pairs, self.bands) - self.mean
        inverse = np.linalg.inv(np.reshape(self.covariance, (len(self.mean), -1)))
        return (offsets @ inverse * offsets).sum(axis=1)


@dataclass(frozen=True)
class Unfamiliar:
    """How many of some rows are unfamiliar."""

    rows: int = 0
    total: int = 0

    def __add__(self, other: "Unfamiliar") -> "Unfamiliar":
        return Unfamiliar(self.rows + other.rows, self.total + other.total)

    @property
    def share(self) -> float:
        return self.rows / max(1, self.total)

    @property
    def is_alarming(self) -> bool:
        """Whether they are far more than the few that any file has."""
        return self.rows >= _ROWS_TO_WARN_OF and self.share >= _SHARE_TO_WARN_OF

    def warning(self, name: str) -> str:
        """What to tell the user of the rows that go by this name."""
        return (
            f"{self.share:.0%} of the rows of {name} are unfamiliar: unlike those that the model "
            "was trained on. Its dev scores and promises do not cover them. Label some, and "
            "train on from this model."
        )


def _sample(pairs: Pairs, most: int) -> Pairs:
    if len(pairs) <= most:
        return pairs
    return pairs.take(np.random.default_rng(0).choice(len(pairs), most, replace=False))


def _in_thirds(pairs: Pairs) -> list[Pairs]:
    """Three parts that share no query or first text, unless there are too few of those."""
    part = pairs.groups % 3
    if np.bincount(part, minlength=3).min() < len(pairs) / 5:
        part = np.arange(len(pairs)) % 3
    return [pairs.take(np.flatnonzero(part == number)) for number in range(3)]


def _texts(pairs: Pairs) -> list[str]:
    """Each row as one text, in lower case."""
    if pairs.text_b is None:
        return [text[:_MOST_CHARACTERS].lower() for text in pairs.text_a]
    both = zip(pairs.text_a, pairs.text_b, strict=True)
    return [f"{a[:_MOST_CHARACTERS]} {b[:_MOST_CHARACTERS]}".lower() for a, b in both]


def _buckets(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """For each word of all the texts: its bucket, and the number of its text."""
    words = [_WORD.findall(text.translate(_DIGITS_AS_ZERO)) for text in texts]
    hashes = np.fromiter(map(zlib.crc32, chain.from_iterable(words)), np.int64)
    return hashes % _BUCKETS, np.repeat(np.arange(len(words)), list(map(len, words)))


def _bands(pairs: Pairs) -> str:
    """`Familiarity.bands`, from how often these rows use each bucket."""
    buckets, _ = _buckets([text.encode(errors="replace") for text in _texts(pairs)])
    counts = np.bincount(buckets, minlength=_BUCKETS)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    bands = np.where(counts < 2, _UNSEEN, np.searchsorted(_BAND_ENDS, ranks, side="right"))
    return (bands + ord("a")).astype(np.uint8).tobytes().decode()


def _profiles(pairs: Pairs, bands: str) -> np.ndarray:
    """(rows, bands + 1). The counts are under a square root, which evens out their spreads."""
    texts = _texts(pairs)
    encoded = [text.encode(errors="replace") for text in texts]
    buckets, rows = _buckets(encoded)
    band_of, width = np.frombuffer(bands.encode(), np.uint8) - ord("a"), _UNSEEN + 1
    counts = np.bincount(rows * width + band_of[buckets], minlength=len(pairs) * width)
    script = np.divide(list(map(len, encoded)), np.maximum(1, list(map(len, texts))))
    return np.column_stack([np.sqrt(counts.reshape(-1, width)), _SCRIPT_WEIGHT * script])
