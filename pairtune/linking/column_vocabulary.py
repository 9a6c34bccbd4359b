"""`Vocabulary`: the words and values that a column uses again and again, such as its sizes."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property

_LONGEST = 20
_RAREST = 1 / 3
"""A spelling that is rarer than this, beside the one that it resembles, is a typo of it."""


class Vocabulary:
    """A column's vocabulary. It tells a typo from another term that is spelt almost the same."""

    def __init__(
        self, uses: Iterable[str] = (), local: Iterable[str] = (), fewest_uses: int = 3
    ) -> None:
        """`uses` has a term once for each thing that has it. With `fewest_uses`, it is common.

        `local` are those that only one family of look-alikes has, such as a customer's name.
        """
        self._uses, self._local, self._fewest_uses = Counter(uses), set(local), fewest_uses

    def is_common(self, term: str) -> bool:
        """Whether several unrelated things have it."""
        return self._uses[term] >= self._fewest_uses and term not in self._local

    def has_both(self, first: str, second: str) -> bool:
        """Whether both are in regular use, so that neither is a typo of the other."""
        rarer, commoner = sorted((self._uses[first], self._uses[second]))
        return self.is_common(first) and self.is_common(second) and rarer >= _RAREST * commoner

    def corrected(self, word: str) -> str:
        """The much commoner term of which the word may be a typo, or else the word itself."""
        near = [self._by_spelling[each] for each in _spellings(word) if each in self._by_spelling]
        best = max(near, key=lambda term: (self._uses[term], term), default=word)
        return best if self._uses[word] < _RAREST * self._uses[best] else word

    @cached_property
    def _by_spelling(self) -> dict[str, str]:
        """For each of the common terms' `_spellings`, the commonest term that has it."""
        common = sorted(filter(self.is_common, self._uses), key=lambda t: (self._uses[t], t))
        return {spelling: term for term in common for spelling in _spellings(term)}


def _spellings(word: str) -> list[str]:
    """The word, whole and with each letter dropped. Words that are one edit apart share one."""
    dropped = (word[:at] + word[at + 1 :] for at in range(len(word) if len(word) < _LONGEST else 0))
    return [word, *filter(None, dropped)]
