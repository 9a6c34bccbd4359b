"""Yes and no, and the apostrophe that guards a spreadsheet."""

import random

import pytest

from pairtune.data.escaping import escaped, unescaped
from pairtune.data.label_sets import says_yes
from pairtune.data.labels import known_positive
from pairtune.data.vocabulary import NO, YES, is_unsure, yes_or_no


@pytest.mark.parametrize(
    ("meaning", "cells"),
    [
        (True, ["1", "1.00", "1E+00", "１", " Yes.", "TRUE", "✓", "✔️", "WAHR"]),
        (False, ["0", "0,0", "No_Match", "non-match", "nonmatch", "✗", "❌", "Nee"]),
        (None, ["", "x", "-1", ".1", "1.5", "10", "1 0", "yes?", "👀", "perhaps not"]),
    ],
)
def test_a_cell_says_yes_or_no_or_neither(meaning, cells):
    assert [yes_or_no(cell) for cell in cells] == [meaning] * len(cells)


def test_only_a_listed_word_is_unsure():
    assert all(map(is_unsure, ["", " ", "?", "—", "N/A", "Not sure"]))
    assert not any(map(is_unsure, ["👀", "*", "x", "0"]))


def test_every_reader_knows_every_yes_and_no():
    assert all(map(says_yes, YES)) and {says_yes(word) for word in NO} == {False}
    assert all(known_positive([no, yes]) == yes for yes in YES for no in NO)


def test_what_is_escaped_is_read_back_as_it_was():
    draw = random.Random(0)
    texts = ["".join(draw.choices("'=+-@ \t1a.", k=draw.randrange(5))) for _ in range(3000)]
    assert [unescaped(escaped(text)) for text in texts] == texts
    assert [unescaped(cell) for cell in ("'tis", "'007", "'@ada")] == ["'tis", "'007", "@ada"]
