"""Several labels for a row, as a column of 0 and 1 for each."""

import re

from pairtune.data.columns import Columns
from pairtune.data.labels import GUESSED
from pairtune.data.names import name_words, names_label
from pairtune.data.sole import is_yes_or_no, unassigned


def give_label(columns: Columns, fewest: int) -> None:
    """Give the label all the columns of 0 and 1, if there are so many and none stands out."""
    kind = columns.request.kind
    if "label" in columns.roles or not columns.request.needs_labels:
        return
    found = [at for at in unassigned(columns) if is_yes_or_no(columns, at)]
    if not kind.several:
        titles = [columns.titles[at] for at in found]
        one_is_named = sum(map(names_label, titles)) == 1
        # Columns such as vote_1 and vote_2 are several people's answers to one question.
        stems = {re.sub(r"\d+", "", name_words(title)) for title in titles}
        are_votes = len(stems) == 1 and columns.names
        if kind != GUESSED or columns.known.label or one_is_named or are_votes:
            return
    if len(found) >= fewest:
        columns.give("label", found, "content")
