"""An answer beside the one that it is marked against: reference_answer and student_answer."""

import re

from pairtune.data.columns import Columns
from pairtune.data.names import name_words

_REFERENCE = re.compile(r"(?:reference|ref|ideal|model|desired|expected|gold) (\w+)")


def give_texts(columns: Columns) -> None:
    """Give the texts the reference, and the one other column of its kind."""
    words = {at: name_words(columns.titles[at]) for at in columns.spare_texts()}
    found = [
        (first, second)
        for first in words
        if (reference := _REFERENCE.fullmatch(words[first]))
        for second in words
        if words[second].split()[-1:] == [reference[1]] and not _REFERENCE.fullmatch(words[second])
    ]
    if len(found) == 1 and len(columns.open_texts()) == 2 and not columns.usual_pair():
        columns.give("text_a", found[0][:1], "name")
        columns.give("text_b", found[0][1:], "name")
