"""What the first rows show about a column: numbers, a few classes, ids or prose."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pairtune.data.labels import is_label_word, label_key
from pairtune.data.read.table import cell_text, is_nested
from pairtune.data.spellings import NO_LABEL, NOT_A_NUMBER, loose_number

# Thai, Japanese and Chinese put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")
_CODE = re.compile(r"(?=.*\d)[A-Za-z\d_.:/#@+-]+|https?://\S+|[\d/.-]{6,10}[ T][\d:.+Z-]+( [AP]M)?")


def word_count(text: str) -> int:
    text = text[:300]
    return max(len(text.split()), len(_UNSPACED.findall(text)) // 2)


def is_short(text: str) -> bool:
    """Whether it could be a class or a column's name, and not a sentence."""
    return len(text) <= 40 and word_count(text) <= 3 and not text.endswith(tuple(".?!。？！"))


class Profile:
    def __init__(self, cells: Sequence[Any]) -> None:
        self.nested = any(map(is_nested, cells))
        texts = [] if self.nested else map(cell_text, cells)
        self.values = [text[:300] for text in texts if text not in NO_LABEL]

    def _mostly(self, matches: Sequence[object], share: float) -> bool:
        return bool(matches) and sum(map(bool, matches)) >= share * len(matches)

    @cached_property
    def keys(self) -> set[str]:
        return set(map(label_key, set(self.values)))

    @cached_property
    def numbers(self) -> list[float]:
        """Empty unless nearly all the values are numbers."""
        found = [loose_number(v) for v in self.values if v.casefold() not in NOT_A_NUMBER]
        numbers = [number for number in found if number is not None]
        return numbers if len(numbers) >= 0.9 * len(found) else []

    @cached_property
    def length(self) -> float:
        return sum(map(len, self.values)) / max(1, len(self.values))

    @cached_property
    def prose(self) -> bool:
        wordy = [word_count(value) > 1 or not is_short(value) for value in self.values]
        return self._mostly(wordy, 0.4) and not (self.classes or self.codes or self.numbers)

    @cached_property
    def label_words(self) -> bool:
        """Whether it holds such words as yes, false or entailment."""
        return self._mostly([is_label_word(key) for key in self.keys], 0.6)

    @cached_property
    def classes(self) -> bool:
        """Whether it repeats a few short values."""
        repeats = len(self.keys) <= len(self.values) / 2 and all(map(is_short, self.keys))
        return self.label_words or (bool(self.values) and repeats)

    @cached_property
    def codes(self) -> bool:
        """Whether it holds such things as Q17, dates or addresses."""
        return not self.numbers and self._mostly([_CODE.fullmatch(v) for v in self.values], 0.9)

    @cached_property
    def serial(self) -> bool:
        """Whether it holds whole numbers that look like ids, not like ratings."""
        numbers = self.numbers
        if len(numbers) < 2 or not all(number.is_integer() for number in numbers):
            return False
        distinct, highest = len(set(numbers)), max(numbers)
        if distinct == len(numbers) and (distinct > 20 or numbers == sorted(numbers)):
            return highest > 10
        return highest > 1000 or (highest > 100 and distinct > len(numbers) / 2)

    def admits(self, text: str) -> bool:
        """Whether a column of numbers or classes could hold this too."""
        if (text := text.strip()) in NO_LABEL:
            return True
        if self.numbers:
            return loose_number(text) is not None or text.casefold() in NOT_A_NUMBER
        # A few rows do not show every class.
        unseen = len(self.values) < 20 and word_count(text) == 1 and is_short(text)
        return label_key(text) in self.keys or is_label_word(text) or unseen


def profiles(rows: Sequence[Sequence[Any]], width: int) -> list[Profile]:
    return [Profile([row[at] for row in rows if at < len(row)]) for at in range(width)]


class Shape:
    """Tells a row whose cells are in their columns from one whose cells have shifted."""

    def __init__(self, rows: Sequence[Sequence[Any]], width: int) -> None:
        columns = enumerate(profiles(rows, width))
        self.narrow = {at: each for at, each in columns if each.numbers or each.classes}

    def fits(self, cells: Sequence[Any]) -> bool:
        present = ((each, cells[at]) for at, each in self.narrow.items() if at < len(cells))
        return all(each.admits(cell_text(cell)) for each, cell in present)
