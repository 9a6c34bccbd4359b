"""How alike two records are: in one column, and in their codes.

Each class here holds the records of both tables in one list, and compares places in it.
"""

import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

import numpy as np
from rapidfuzz import fuzz, process

from pairtune.data.words import fold
from pairtune.linking.columns import ColumnPair
from pairtune.retrieval.trigrams import count_trigrams, row_products, weigh_by_rarity

_INNER_MARK = re.compile(r"(?<=\w)['’./-](?=\w)")
_OTHER_MARKS = re.compile(r"[!-/:-@\[-`{-~\u2010-\u2027\u3000-\u303f\s]+")
# Chinese, Japanese, Korean and Thai write a number straight against the next word.
_NUMBER_ENDS = re.compile(r"(?<=\d)(?=[^\x00-\x7f\d])|(?<=[^\x00-\x7f\d])(?=\d)")
_WITH_DIGIT = re.compile(r"(?<!\S)[^\s\d]*\d\S*")
_MOST_CHARACTERS = 1000
_EDIT_CHARACTERS = 100
_SAMPLE = 600


def plain_words(cell: str) -> str:
    """A cell as folded words with no punctuation, so that "KX-TG10/32" is "kxtg1032"."""
    joined = _INNER_MARK.sub("", fold(cell[:_MOST_CHARACTERS]))
    if not joined.isascii():
        joined = _NUMBER_ENDS.sub(" ", joined)
    return _OTHER_MARKS.sub(" ", joined).strip()


class Agreement(NamedTuple):
    """One column of some pairs. Each array has an entry for each pair."""

    present: np.ndarray
    """Whether both records have a value. If not, the other entries mean nothing."""
    cosine: np.ndarray
    """Of TF-IDF over trigrams; for numbers, the smaller over the larger."""
    edit: np.ndarray
    """1 less the share of characters that must be added or removed."""
    similarity: np.ndarray
    """From 0 for unrelated values to 1 for equal ones."""
    rarity: np.ndarray
    """From 0 for a value that every record has, to 1 for one that no other has."""
    conflict: np.ndarray
    """1 where the column holds numbers, and these are two short whole ones that differ."""

    def as_if_different(self) -> "Agreement":
        """The same pairs, had their values been unrelated."""
        zeros = np.zeros_like(self.cosine)
        return self._replace(cosine=zeros, edit=zeros + 0.3, similarity=zeros, conflict=zeros + 1)


class ColumnComparison:
    """Compares the records by one pair of columns."""

    def __init__(self, column: ColumnPair, cells: list[str], may_differ: bool = False) -> None:
        """With `may_differ`, two unlike values say no more than a missing one."""
        self.column, self.may_differ = column, may_differ
        plain = {cell: plain_words(cell) for cell in set(cells)}
        numbers: dict[str, int] = {}
        self._value_of = np.array([numbers.setdefault(plain[c], len(numbers)) for c in cells], int)
        self._values = np.array(list(numbers), object)
        self._unspaced = np.array([v.replace(" ", "")[:_EDIT_CHARACTERS] for v in numbers], object)
        self._filled = self._values != ""
        self._trigrams = count_trigrams(list(numbers))
        weigh_by_rarity(self._trigrams, self._trigrams)

        holders = np.bincount(self._value_of) * self._filled
        rarity = np.log((holders.sum() + 1) / np.maximum(holders, 1)) / np.log(len(cells) + 1)
        self._rarity = rarity.astype(np.float32)
        self.distinctness = float(rarity @ holders / max(holders.sum(), 1))
        """The mean rarity of its values: near 1 for a phone number, and near 0 for a country."""
        sample = [_as_number(cell) for cell in islice(filter(None, cells), _SAMPLE)]
        self.holds_numbers = bool(np.isfinite(sample).sum() > 0.9 * len(sample))
        if self.holds_numbers:
            self._numbers = np.abs([_as_number(cell) for cell in cells])
            self._is_short = (self._numbers < 10_000) & (self._numbers % 1 == 0)

    def words(self) -> list[str]:
        """Each record's value as `plain_words`."""
        return self._values[self._value_of].tolist()

    def compare(self, left: np.ndarray, right: np.ndarray) -> Agreement:
        """How the records in `left` agree with those beside them in `right`."""
        a, b = self._value_of[left], self._value_of[right]
        edit = process.cpdist(self._unspaced[a], self._unspaced[b], scorer=fuzz.ratio) / 100
        present = self._filled[a] & self._filled[b]
        cosine, differ = np.ones(len(a), np.float32), present & (edit < 1)
        cosine[differ] = row_products(self._trigrams, a[differ], self._trigrams, b[differ])
        similarity = np.maximum(cosine, 2 * edit - 1)
        conflict = np.zeros(len(a), np.float32)
        if self.holds_numbers:
            x, y = self._numbers[left], self._numbers[right]
            cosine = np.nan_to_num((np.minimum(x, y) + 1e-9) / (np.maximum(x, y) + 1e-9))
            conflict = self._is_short[left] & self._is_short[right] & (x != y)
        if self.may_differ:
            present &= edit == 1
        rarity = np.minimum(self._rarity[a], self._rarity[b])
        return Agreement(present, cosine, edit, similarity, rarity, conflict.astype(np.float32))


class CodeComparison:
    """Compares the words that hold a digit: model numbers, phone numbers, sizes."""

    def __init__(self, texts: list[str], whole_texts: list[str]) -> None:
        """Codes are taken from `texts`, and looked for anywhere in `whole_texts`."""
        self._unspaced = [text.replace(" ", "") for text in whole_texts]
        self._tokens = [tuple(set(_WITH_DIGIT.findall(text))) for text in texts]
        holders = Counter(token for tokens in self._tokens for token in tokens)
        scale = np.log(len(texts) + 1)
        by_holders = {n: (np.log((len(texts) + 1) / n) / scale) ** 2 for n in set(holders.values())}
        self._rarity = {
            token: float(by_holders[count])
            for token, count in holders.items()
            if len(token) > 4 or (len(token) == 4 and not token.isdigit())
        }

    def compare(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each pair: the rarity of a shared code, that of rival codes, and rival numbers."""
        forth = self._look_up(left.tolist(), right.tolist())
        back = self._look_up(right.tolist(), left.tolist())
        # Only where each has what the other lacks do they contradict each other.
        rival = np.minimum(forth, back)
        return np.maximum(forth[:, 0], back[:, 0]), rival[:, 1], rival[:, 2]

    def _look_up(self, owners: list[int], others: list[int]) -> np.ndarray:
        """(pairs, 3): the rarest code found, the rarest missed, and 1 if a short one is missed."""
        rows = []
        for owner, other in zip(owners, others, strict=True):
            found = missed = missed_short = 0.0
            for token in self._tokens[owner]:
                rarity = self._rarity.get(token)
                if token in self._unspaced[other]:
                    found = max(found, rarity or 0.0)
                elif rarity is None:
                    missed_short = 1.0
                else:
                    missed = max(missed, rarity)
            rows.append((found, missed, missed_short))
        return np.array(rows, np.float32).reshape(-1, 3)


def _as_number(cell: str) -> float:
    """The number in a cell such as 12.5 or $1,200; NaN if it holds anything else."""
    try:
        number = float(cell.strip("$€£¥ ").replace(",", ""))
    except ValueError:
        return np.nan
    return number if abs(number) < 1e30 else np.nan
