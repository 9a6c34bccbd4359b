"""Labelled pairs kept as hashes, so that a stored model can know them again without their texts."""

import base64
from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import BaseModel

from pairtune.data.pairs import Pairs
from pairtune.data.vocabulary import text_key

_BYTES = 6
"""A text's hash. In base64 it is eight characters."""
_MOST_MATCHES = 500
_MOST_PAIRS = 2000


def fingerprint(text: str) -> str:
    """Eight characters that stand for a text, whatever its case and spacing."""
    return base64.urlsafe_b64encode(text_key(text).to_bytes(8)[:_BYTES]).decode()


class Fingerprints(BaseModel, frozen=True):
    """Pairs of `fingerprint`s, laid end to end."""

    matches: str = ""
    non_matches: str = ""

    @staticmethod
    def of(pairs: Pairs, is_match: Sequence[bool] | np.ndarray) -> "Fingerprints":
        """Those of a split's rows. A large split is sampled evenly, which keeps its balance."""
        step = max(1, -(-len(pairs) // _MOST_PAIRS), -(-int(np.sum(is_match)) // _MOST_MATCHES))
        kept: dict[bool, list[str]] = {True: [], False: []}
        for label in kept:
            for row in np.flatnonzero(np.asarray(is_match) == label)[::step]:
                first, second = pairs.texts(row)
                kept[label].append(fingerprint(first) + fingerprint(second or ""))
        return Fingerprints(matches="".join(kept[True]), non_matches="".join(kept[False]))

    def pairs(self) -> Iterator[tuple[str, str, bool]]:
        """Each pair's two fingerprints, and whether it is a match."""
        for joined, is_match in ((self.matches, True), (self.non_matches, False)):
            for start in range(0, len(joined), 16):
                yield joined[start : start + 8], joined[start + 8 : start + 16], is_match
