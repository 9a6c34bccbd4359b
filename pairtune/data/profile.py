"""What the first rows show about a column: numbers, a few classes, ids or prose."""

import re
from collections.abc import Container, Sequence
from functools import cached_property
from typing import Any

from pairtune.data.folder import split_value
from pairtune.data.labels import is_label_word, label_key, label_number, lean
from pairtune.data.numbers import NO_LABEL, NOT_A_NUMBER, loose_number
from pairtune.data.table import as_list, cell_text, is_nested, leaves

SENTENCE_ENDS = tuple(".?!。？！")
# Thai, Japanese and Chinese put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")
CODE = re.compile(r"(?=.*\d)[A-Za-z\d_.:/#@+-]+|https?://\S+|[\d/.-]{6,10}[ T][\d:.+Z-]+( [AP]M)?")
"""Such things as Q17, a date or a web address."""
_LANGUAGE = re.compile(
    r"(ar|bg|cs|da|de|el|en|es|fa|fi|fr|he|hi|hu|id|it|ja|ko|nl|pl|pt|ro|ru|sv|sw|th|tr|uk|ur|vi|zh"
    r"|ara|deu|eng|fra|hin|ita|jpn|kor|por|rus|spa|zho)([-_][a-z]{2,4})?"
    r"|arabic|chinese|dutch|english|french|german|hindi|italian|japanese|korean|portuguese"
    r"|russian|spanish|swahili|thai|turkish|urdu|vietnamese"
)


def word_count(text: str) -> int:
    """About how many words the start of a text has, in any script."""
    text = text[:300]
    return max(len(text.split()), len(_UNSPACED.findall(text)) // 2)


def is_short(text: str) -> bool:
    """Whether it could be a class or a column's name, and not a sentence."""
    return len(text) <= 40 and word_count(text) <= 3 and not text.endswith(SENTENCE_ENDS)


def mostly(matches: Sequence[object], share: float) -> bool:
    """Whether there are any, and at least this share of them is true."""
    return bool(matches) and sum(map(bool, matches)) >= share * len(matches)


class Profile:
    """The evidence about one column of a sample of rows.

    Each answer is worked out when first asked for, so that an unused column costs little.
    """

    def __init__(self, rows: Sequence[Sequence[Any]], at: int) -> None:
        self._rows, self._at = rows, at

    @property
    def cells(self) -> list[Any]:
        return [row[self._at] for row in self._rows if self._at < len(row)]

    @cached_property
    def texts(self) -> list[str]:
        """A text for each row, so that two columns can be compared row by row."""
        return [cell_text(row[self._at]) if self._at < len(row) else "" for row in self._rows]

    @cached_property
    def nested(self) -> bool:
        """Whether any cell is a list or an object."""
        return any(map(is_nested, self.cells))

    @cached_property
    def lists(self) -> bool:
        """Whether every cell that holds anything is a list."""
        return self.nested and not any(isinstance(cell, dict | str | int) for cell in self.cells)

    @cached_property
    def listed_texts(self) -> list[str]:
        """The lists' items, if most cells are lists and these hold only strings; else empty."""
        lists = [as_list(cell) for cell in self.cells[:100] if is_nested(cell) or cell_text(cell)]
        found = [items for items in lists if items is not None]
        items = list(leaves(found))
        if 2 * len(found) <= len(lists) or not all(isinstance(item, str) for item in items):
            return []
        return items

    @property
    def sentence_lists(self) -> bool:
        """Whether its cells are lists of sentences, and not of words or tags."""
        return mostly([word_count(item) > 1 for item in self.listed_texts], 0.5)

    @cached_property
    def values(self) -> list[str]:
        """The start of each cell that holds a single value."""
        texts = [] if self.nested else map(cell_text, self.cells)
        return [text[:300] for text in texts if text not in NO_LABEL]

    @cached_property
    def keys(self) -> set[str]:
        """The distinct values, if case and the spelling of numbers are ignored."""
        return set(map(label_key, set(self.values)))

    @cached_property
    def numeric(self) -> bool:
        """Like `numbers`, but 20 numbers from all over the sample are proof enough."""
        rows = self._rows[:: len(self._rows) // 20 + 1]
        glance = [cell_text(row[self._at]) for row in rows if self._at < len(row)]
        glance = [text for text in glance if text]
        return (len(glance) > 5 and None not in map(label_number, glance)) or bool(self.numbers)

    @cached_property
    def numbers(self) -> list[float]:
        """The values as numbers, if nearly all of them are; else empty."""
        found = [loose_number(v) for v in self.values if v.casefold() not in NOT_A_NUMBER]
        numbers = [number for number in found if number is not None]
        return numbers if len(numbers) >= 0.9 * len(found) else []

    @cached_property
    def prose(self) -> bool:
        """Whether it holds phrases or sentences that seldom repeat."""
        wordy = [word_count(value) > 1 or not is_short(value) for value in self.values]
        return mostly(wordy, 0.4) and not (self.classes or self.codes or self.numbers)

    @property
    def long(self) -> bool:
        """Whether it holds sentences only."""
        return self.prose and not any(map(is_short, self.values[:50]))

    @property
    def short(self) -> bool:
        """Whether it holds no sentence at all."""
        return all(map(is_short, self.values))

    @cached_property
    def label_words(self) -> bool:
        """Whether it holds such words as yes, false or entailment."""
        return mostly([is_label_word(key) for key in self.keys], 0.6)

    @property
    def judgements(self) -> bool:
        """Whether half of its words approve or disapprove, as good, refutes and accept do."""
        return self.label_words or mostly([lean(key) for key in self.keys], 0.5)

    @property
    def repeats(self) -> bool:
        """Whether its values come twice or more on average."""
        return len(self.keys) <= len(self.values) / 2

    @cached_property
    def classes(self) -> bool:
        """Whether it repeats a few short values."""
        are_few = bool(self.values) and self.repeats and all(map(is_short, self.keys))
        return self.label_words or are_few

    @cached_property
    def codes(self) -> bool:
        """Whether it holds such things as Q17, dates or web addresses."""
        return not self.numbers and mostly([CODE.fullmatch(value) for value in self.values], 0.9)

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

    @property
    def counts_rows(self) -> bool:
        """Whether it holds numbers that go up by one."""
        numbers = self.numbers
        return len(numbers) > 1 and numbers == [int(numbers[0]) + n for n in range(len(numbers))]

    @property
    def usual_labels(self) -> bool:
        """Whether it holds label words, small whole numbers, or fractions."""
        if not self.numbers:
            return self.label_words
        return max(map(abs, self.numbers)) <= 10 or not all(map(float.is_integer, self.numbers))

    @property
    def grades(self) -> bool:
        """Whether it holds three or more small whole numbers, as grades of relevance are."""
        whole = all(number.is_integer() and abs(number) <= 10 for number in self.numbers)
        return whole and len(set(self.numbers)) > 2

    @property
    def splits(self) -> bool:
        """Whether it holds such words as train and test."""
        some = self.values[:: len(self.values) // 50 + 1]
        return mostly([is_short(value) and split_value(value) for value in some], 0.6)

    @property
    def languages(self) -> bool:
        """Whether it holds the names or codes of languages."""
        return mostly([_LANGUAGE.fullmatch(key) for key in self.keys], 0.6)

    def admits(self, text: str) -> bool:
        """Whether a column of numbers or classes could hold this too."""
        text = text.strip()
        if text in NO_LABEL:
            return True
        if self.numeric:
            return loose_number(text) is not None or text.casefold() in NOT_A_NUMBER
        # A few rows do not show every class.
        unseen = len(self.values) < 20 and word_count(text) == 1 and is_short(text)
        return label_key(text) in self.keys or is_label_word(text) or unseen


def profiles(rows: Sequence[Sequence[Any]], width: int) -> list[Profile]:
    """A profile of each column of these rows."""
    return [Profile(rows, at) for at in range(width)]


class RowPattern:
    """Tells a row whose cells are in their columns from one whose cells have shifted."""

    def __init__(self, rows: Sequence[Sequence[Any]], width: int) -> None:
        self._columns = profiles(rows, width)

    @cached_property
    def narrow(self) -> dict[int, Profile]:
        """The columns of numbers or classes, in which a shifted text would show."""
        return {at: each for at, each in enumerate(self._columns) if each.numeric or each.classes}

    def fits(self, cells: Sequence[Any], columns: Container[int] | None = None) -> bool:
        """Whether each narrow column, of these or of all, could hold this row's cell."""
        return all(
            each.admits(cell_text(cells[at]))
            for at, each in self.narrow.items()
            if at < len(cells) and (columns is None or at in columns)
        )
